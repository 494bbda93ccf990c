// The address, read as choices that this file allows.

import { address, oneOf } from "../address.js";
import { count, size } from "../format.js";
import { GROUPINGS } from "../stacks.js";
import { BIT, CELL_LENGTH, FIELD, data, slices } from "./data.js";

/**
 * @typedef {import("./data.js").Resource} Resource
 *
 * @typedef {object} Figure
 * @property {string} name
 * @property {string} words Such as `held at the peak`.
 * @property {number} bit
 * @property {boolean} inBytes
 *
 * @typedef {object} Scope What the filters select.
 * @property {Resource} resource
 * @property {string} pid Empty for all, as are the next three.
 * @property {string} thread
 * @property {string} context
 * @property {string} text
 * @property {[from: number, to: number] | undefined} span Slices, without the last.
 *
 * @typedef {Scope & {figure: Figure, isFolded: boolean, view: string, grouping: import("../stacks.js").Grouping}} State
 */

/** @type {import("../controls.js").Options} */
export const VIEWS = [
  ["table", "Table"],
  ["flame", "Flame graph"],
  ["down", "Top-down"],
  ["up", "Bottom-up"],
  ["callers", "Callers and callees"],
];

/** The value of a filter for what the page has summed with no process, thread or context. */
export const POOLED = "[other]";

/** For each resource, the bits that any of its cells has. */
const presentBits = new Map(data.resources.map(resource => {
  let bits = 0;
  for (let at = FIELD.figures; at < resource.cells.length; at += CELL_LENGTH) bits |= resource.cells[at];
  return [resource, bits];
}));

/** @param {Resource} resource @param {boolean} hasSpan @returns {Figure[]} Those that it has. */
export function figuresOf({ isHeap, isSized, isFlow }, hasSpan) {
  const hasHistory = !isFlow && !data.isSnapshot;
  /** @type {[isThere: boolean, name: string, words: string, bit: number, inBytes: boolean][]} */
  const all = [
    [isHeap && data.scanned[0] > 0, "lost", "lost", BIT.lost, true],
    [!isFlow, "live", hasSpan ? "still held" : data.unreleased, BIT.live, isSized],
    [hasHistory, "peak", "held at the peak", BIT.peak, isSized],
    [isSized, "allocated", "allocated", BIT.allocated, true],
    [true, "count", "allocations", BIT.allocated, false],
    [hasHistory, "temporary", "temporary", BIT.temporary, false],
  ];
  return all.filter(it => it[0]).map(([, name, words, bit, inBytes]) => ({ name, words, bit, inBytes }));
}

/** @param {Resource} resource @param {number} value @param {boolean} inBytes @returns {string} */
export const written = (resource, value, inBytes) =>
  (resource.isEstimate && value ? "~" : "") + (inBytes ? size(value) : count(value));

/** @param {Resource} resource @returns {Scope} */
export const wholeOf = resource => ({ resource, pid: "", thread: "", context: "", text: "", span: undefined });

/** @param {Resource} resource @returns {typeof data.owners} Those that have any of it. */
const ownersOf = resource => [...new Set(resource.rows.map(row => row[1]))].map(it => data.owners[it]);
const ownersByResource = new Map(data.resources.map(resource => [resource, ownersOf(resource)]));

/** @param {(typeof data.owners)[0]} owner @returns {[string, string, string[]]} As the filters name it. */
export const ownerKeys = ([pid, thread, contexts]) => [
  String(pid ?? POOLED),
  String(thread ?? POOLED),
  contexts?.length === 0 ? ["none"] : (contexts ?? [POOLED]),
];

/**
 * @param {Resource} resource @param {string} pid
 * @returns {{pids: string[], threads: string[], contexts: string[]}} The threads are those of `pid`.
 */
export function ownerChoices(resource, pid) {
  const keys = (ownersByResource.get(resource) ?? []).map(ownerKeys);
  /** @param {string[]} values @returns {string[]} */
  const distinct = values => [...new Set(values)].sort((a, b) => Number(a) - Number(b) || (a < b ? -1 : 1));
  return {
    pids: distinct(keys.map(it => it[0])),
    threads: distinct(keys.filter(it => !pid || it[0] === pid).map(it => it[1])),
    contexts: distinct(keys.flatMap(it => it[2])),
  };
}

/** @returns {State} */
export function readState() {
  const raw = address();
  const resource = data.resources.find(it => it.name === raw.get("resource")) ?? data.resources[0];
  const [, from, to] = (/^(\d+)-(\d+)$/.exec(raw.get("span") ?? "") ?? []).map(Number);
  const hasSpan = !data.isSnapshot && from < to && to <= slices;
  const figures = figuresOf(resource, hasSpan);
  const isPresent = (/** @type {Figure} */ it) => ((presentBits.get(resource) ?? 0) >> it.bit) & 1;
  const pid = oneOf("pid", ["", ...ownerChoices(resource, "").pids]);
  const { threads, contexts } = ownerChoices(resource, pid);
  return {
    resource,
    figure: figures.find(it => it.name === raw.get("figure")) ?? figures.find(isPresent) ?? figures[0],
    pid,
    thread: oneOf("thread", ["", ...threads]),
    context: oneOf("context", ["", ...contexts]),
    text: raw.get("text") ?? "",
    span: hasSpan ? [from, to] : undefined,
    isFolded: raw.get("libraries") !== "shown",
    view: oneOf("view", VIEWS.map(it => it[0])),
    grouping: oneOf("group", GROUPINGS),
  };
}
