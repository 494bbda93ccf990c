// What the page was given.

import { shellPart } from "../dom.js";
import { Stacks } from "../stacks.js";

/**
 * @typedef {Record<string, number>} Resident Bytes, by slice of time.
 *
 * @typedef {object} Resource
 * @property {string} name
 * @property {boolean} isHeap
 * @property {boolean} isSized
 * @property {boolean} isFlow Whether it is only acquired, and never held.
 * @property {boolean} isEstimate
 * @property {[count: number, bytes: number]} live By the exact totals, which have what no site has.
 * @property {number[]} highest The most that was live in each slice.
 * @property {[stack: number, owner: number, cells: number][]} rows
 * @property {number[]} cells The `FIELD`s of each.
 * @property {[stack: number, owner: number, acquired: number, text: string][]} examples
 *
 * @typedef {object} ExplorerJson
 * @property {boolean} isSnapshot
 * @property {boolean} isComplete
 * @property {boolean} isFiltered Whether the command left out some acquisitions or releases.
 * @property {boolean} hasOlder Whether a process was running before the trace began.
 * @property {[scanned: number, all: number]} scanned Processes.
 * @property {string} unreleased The words for what is live at the end.
 * @property {number} slice In nanoseconds, as are the next two.
 * @property {number} duration
 * @property {number} step The precision of the trace's times.
 * @property {Resident} resident
 * @property {{pid: number, names: string[], scanBegan: number | null, resident: Resident | null}[]} processes
 * @property {[pid: number | null, thread: number | null, contexts: string[] | null][]} owners
 * @property {Resource[]} resources
 * @property {import("../stacks.js").StacksJson} stacks
 * @property {{path: string, isNewer: boolean, lines: Record<number, string>}[] | null} source
 */

/** @type {ExplorerJson} */
export const data = JSON.parse(shellPart("#data").textContent ?? "");
export const stacks = new Stacks(data.stacks, false);
export const slices = Math.ceil(data.duration / data.slice);

/**
 * A cell sums the blocks that are alike in the first five. `acquired` is a slice, and `held` the number
 * of slices until they, or their process, were gone. They have at most 2 ** `size` bytes, and lived for
 * less than 10 ** `lifetime` steps.
 */
export const FIELD = { acquired: 0, held: 1, size: 2, lifetime: 3, figures: 4, count: 5, bytes: 6 };
export const CELL_LENGTH = 7;

/** The bits of a cell's `figures`, by their numbers. */
export const BIT = { allocated: 0, live: 1, lost: 2, peak: 3, temporary: 4 };

/** @param {number} slice @returns {number} When it begins. */
export const startOf = slice => Math.min(slice * data.slice, data.duration);
