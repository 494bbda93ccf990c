// What the page was given, and its sums by group.

import { shellPart } from "../dom.js";
import { change, count, size } from "../format.js";
import { Stacks } from "../stacks.js";

/**
 * @typedef {[stack: number, line: number | null, trace: number, figures: number[]]} Compared
 *   `line` is the same in every build, and `trace` is the last that has the stack.
 *
 * @typedef {object} ComparedResource
 * @property {string} name
 * @property {boolean} inBytes
 * @property {boolean} isEstimate
 * @property {number[]} totals By trace. Those of snapshots are exact, and have what no site has.
 * @property {Compared[]} rows
 *
 * @typedef {object} ComparisonJson
 * @property {string[]} traces
 * @property {string} state What the figures are.
 * @property {ComparedResource[]} resources
 * @property {import("../stacks.js").StacksJson} stacks
 *
 * @typedef {object} ComparedGroup
 * @property {number[]} figures By trace.
 * @property {Compared} latest It has the group's present name.
 * @property {Compared} mostChanged
 */

/** @type {ComparisonJson} */
export const data = JSON.parse(shellPart("#data").textContent ?? "");
export const stacks = new Stacks(data.stacks, true);

/** @param {number[]} figures @returns {number} From the first trace to the last. */
export const growthOf = figures => figures[figures.length - 1] - figures[0];

/** @param {{figures: number[]}[]} parts @returns {number[]} */
export const sumOf = parts => data.traces.map((_, trace) => parts.reduce((sum, it) => sum + it.figures[trace], 0));

/** @param {ComparedResource} resource @param {number} value @returns {string} */
export const amount = ({ inBytes, isEstimate }, value) => (isEstimate && value ? "~" : "") + (inBytes ? size : count)(value);

/** @param {ComparedResource} resource @param {number} growth @returns {string} */
export const gain = ({ inBytes, isEstimate }, growth) =>
  growth ? (isEstimate ? "~" : "") + change(growth, inBytes ? size : count) : "no change";

/**
 * @param {Compared[]} rows @param {import("../stacks.js").Grouping} grouping
 * @returns {ComparedGroup[]} Those that changed most first.
 */
export function comparedGroups(rows, grouping) {
  const ids = stacks.groups(grouping);
  /** @type {Map<number, ComparedGroup>} */
  const groups = new Map();
  for (const row of rows) {
    const [stack, line, trace, figures] = row;
    const key = grouping === "line" && line !== null ? -line : ids[stacks.all[stack].line.id];
    const group = groups.get(key) ?? { figures: figures.map(() => 0), latest: row, mostChanged: row };
    groups.set(key, group);
    figures.forEach((figure, at) => (group.figures[at] += figure));
    if (trace > group.latest[2]) group.latest = row;
    if (Math.abs(growthOf(figures)) > Math.abs(growthOf(group.mostChanged[3]))) group.mostChanged = row;
  }
  const rank = (/** @type {ComparedGroup} */ it) => Math.abs(growthOf(it.figures));
  return [...groups.values()].sort((a, b) => rank(b) - rank(a) || b.figures[0] - a.figures[0]);
}
