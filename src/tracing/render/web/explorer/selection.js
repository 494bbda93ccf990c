// What the address selects among the stacks that pass the filters.

import { address } from "../address.js";
import { GROUPINGS, placeOf } from "../stacks.js";
import { stacks } from "./data.js";

/**
 * @typedef {object} Selection
 * @property {string | undefined} title There is none if nothing is selected.
 * @property {boolean[]} has By stack.
 * @property {number[]} heaviest Its stacks that have a part in the figure, the heaviest first and the pooled last.
 * @property {import("../stacks.js").Call | undefined} call The one that stands for it.
 * @property {number | undefined} line The id of its group, if it is one line.
 */

/**
 * @param {string} kind @param {number[]} ids Of calls. @param {boolean} isFolded
 * @returns {{has: boolean[], title: (stack: import("../stacks.js").Stack) => string,
 *   isMeant?: (call: import("../stacks.js").Call) => boolean} | undefined}
 */
function parseSelection(kind, ids, isFolded) {
  if (!ids.every(id => stacks.calls[id])) return undefined;
  const call = stacks.calls[ids[ids.length - 1]];
  const grouping = GROUPINGS.find(it => it === kind);
  if (grouping) {
    const groups = stacks.groups(grouping);
    const has = stacks.all.map(stack => groups[stack.line.id] === groups[call.id]);
    return has.includes(true) ? { has, title: stack => stacks.groupName(grouping, stack) } : undefined;
  }
  const groups = stacks.groups(kind === "at" ? "line" : "function");
  const isMeant = (/** @type {import("../stacks.js").Call} */ it) => groups[it.id] === groups[call.id];
  const has = stacks.through(stacks.calls.map(isMeant));
  if (kind === "at") return { has, isMeant, title: () => `Through ${call.name} ${placeOf(call)}` };
  if (kind === "through") return { has, isMeant, title: () => `Through ${call.name}` };
  if (kind !== "down" && kind !== "up") return undefined;
  const isOnPath = (/** @type {number[]} */ chain) => ids.every((fn, at) => chain[at] === fn);
  return {
    has: has.map((isThrough, stack) => isThrough && isOnPath(stacks.chain(stack, isFolded, kind === "up"))),
    isMeant,
    title: () => `Through ${call.name}, on this path`,
  };
}

/**
 * @param {import("./state.js").State} state @param {import("./query.js").Query} query
 * @returns {Selection}
 */
export function readSelection({ figure, isFolded }, query) {
  const [kind, path] = (address().get("select") ?? "").split(":");
  const parsed = path ? parseSelection(kind, path.split(".").map(Number), isFolded) : undefined;
  const has = parsed?.has ?? stacks.all.map(() => true);
  const values = query.of(figure);
  const heaviest = [...values.keys()].filter(stack => has[stack] && values[stack] > 0);
  heaviest.sort((a, b) => Number(stacks.all[a].isPooled) - Number(stacks.all[b].isPooled) || values[b] - values[a]);
  const first = heaviest[0] ?? (parsed ? has.indexOf(true) : -1);
  if (first < 0) return { title: undefined, has, heaviest, call: undefined, line: undefined };
  const stack = stacks.all[first];
  return {
    title: parsed?.title(stack),
    has,
    heaviest,
    call: parsed?.isMeant ? stacks.callsOf(first).find(parsed.isMeant) : stack.line,
    line: parsed && kind === "line" ? stacks.groups("line")[stack.line.id] : undefined,
  };
}
