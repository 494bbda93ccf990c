// The callers and the callees of one function, and the list of all functions.

import { link, rowLimit } from "../address.js";
import { html, note } from "../dom.js";
import { counted } from "../format.js";
import { fileOf } from "../stacks.js";
import { stacks } from "./data.js";
import { total } from "./query.js";
import { exact, figureTable } from "./rows.js";

/**
 * Sums by function. A stack counts once in each, however often it recurs.
 * @returns {{totals: Float64Array, add: (fn: number, stack: number, value: number) => void}}
 */
function tally() {
  const totals = new Float64Array(stacks.calls.length);
  const latest = new Int32Array(totals.length).fill(-1);
  return {
    totals,
    add(fn, stack, value) {
      if (latest[fn] !== stack) totals[fn] += value;
      latest[fn] = stack;
    },
  };
}

/**
 * @param {import("./state.js").State} state @param {import("./query.js").Query} query
 * @param {number} chosen A function. @returns {HTMLElement[]}
 */
export function callersView(state, query, chosen) {
  const values = query.of(state.figure);
  const [all, own, callers, callees] = [tally(), tally(), tally(), tally()];
  // A library's function that is chosen must not fold away.
  const isFolded = state.isFolded && stacks.calls.some(call => call.fn === chosen && !call.isFoldable);
  values.forEach((value, stack) => {
    if (!value) return;
    own.add(stacks.all[stack].line.fn, stack, value);
    const chain = stacks.chain(stack, isFolded, false);
    for (let at = 0; at < chain.length; at++) {
      all.add(chain[at], stack, value);
      if (chain[at] !== chosen) continue;
      if (at > 0) callers.add(chain[at - 1], stack, value);
      if (at + 1 < chain.length) callees.add(chain[at + 1], stack, value);
    }
  });

  /**
   * @param {string} heading @param {Float64Array} totals @param {number} whole @param {string} [second]
   * @returns {HTMLElement}
   */
  const table = (heading, totals, whole, second) => {
    const functions = [...totals.keys()].filter(fn => totals[fn] > 0).sort((a, b) => totals[b] - totals[a]);
    if (!functions.length) return note(`${heading}: none.`);
    const rows = functions.slice(0, rowLimit()).map(fn => ({
      value: totals[fn],
      second: exact(state.resource, own.totals[fn], state.figure.inBytes),
      isCurrent: Boolean(second) && fn === chosen,
      name: [
        link({ select: `through:${fn}` }, { class: "item", "data-key": `${heading} ${fn}`, title: stacks.calls[fn].whole }, stacks.calls[fn].name),
        html("span", { class: "note" }, ` ${fileOf(stacks.calls[fn])}`),
      ],
    }));
    const more = functions.length - rows.length;
    return html("div", { "data-list": heading },
      figureTable(state, { key: second ? heading : `${heading} ${chosen}`, heading, second, rows, whole }),
      more > 0 && note(link({ rows: 4 * rows.length }, {}, counted(more, "more function"))),
    );
  };
  return [
    table("Callers", callers.totals, all.totals[chosen]),
    html("h2", { class: "chosen", title: stacks.calls[chosen].whole },
      `${stacks.calls[chosen].name}: `, exact(state.resource, all.totals[chosen], state.figure.inBytes), ` ${state.figure.words}`),
    table("Callees", callees.totals, all.totals[chosen]),
    html("h3", {}, "Every function, with all that it calls"),
    table("Function", all.totals, total(values), "Own lines"),
  ];
}
