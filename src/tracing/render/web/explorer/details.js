// The pane about the selection: its figures, examples, source, stacks, sizes and lifetimes.

import { link } from "../address.js";
import { html, note } from "../dom.js";
import { capital, counted, size, time } from "../format.js";
import { stackList } from "../stack-text.js";
import { hasPlace } from "../stacks.js";
import { BIT, FIELD, data, stacks } from "./data.js";
import { exact, shareCell } from "./rows.js";
import { sourceAround } from "./source.js";
import { figuresOf } from "./state.js";

/** @typedef {import("./state.js").State} PaneState */
/** @typedef {import("./query.js").Query} PaneQuery */

const SHOWN_STACKS = 5;
const SHOWN_EXAMPLES = 10;

/**
 * @param {PaneState} state @param {string} title @param {number[]} values Sparse, by class.
 * @param {(index: number) => string} name @returns {HTMLElement}
 */
function histogram({ resource, figure }, title, values, name) {
  const most = Math.max(...Object.values(values));
  const rows = Object.entries(values).map(([index, value]) =>
    html("tr", {}, html("td", {}, name(Number(index))), shareCell(value, most, exact(resource, value, figure.inBytes))),
  );
  return html("div", { "data-histogram": title }, html("h3", {}, title), html("table", {}, html("tbody", {}, ...rows)));
}

/** @param {PaneState} state @param {PaneQuery} query @param {boolean[]} has @returns {HTMLElement} */
function sizesAndLifetimes(state, query, has) {
  const { resource, figure } = state;
  const UNRELEASED = 99;
  /** @type {number[][]} */
  const [sizes, lifetimes] = [[], []];
  query.eachCell(state.span, (at, stack, figures) => {
    if (!has[stack] || !((figures >> figure.bit) & 1)) return;
    const value = resource.cells[at + (figure.inBytes ? FIELD.bytes : FIELD.count)];
    const isLive = (resource.cells[at + FIELD.figures] >> BIT.live) & 1;
    const [size, lifetime] = [resource.cells[at + FIELD.size], isLive ? UNRELEASED : resource.cells[at + FIELD.lifetime]];
    sizes[size] = (sizes[size] ?? 0) + value;
    lifetimes[lifetime] = (lifetimes[lifetime] ?? 0) + value;
  });
  /** @param {number} digits @returns {string} */
  const lived = digits => (digits === UNRELEASED ? data.unreleased : `under ${time(data.step * 10 ** digits)}`);
  return html("div", { class: "pair" },
    resource.isSized && histogram(state, "By size", sizes, power => `up to ${size(2 ** power).replace(".0", "")}`),
    !resource.isFlow && histogram(state, "By lifetime", lifetimes, lived),
  );
}

/** @param {PaneState} state @param {PaneQuery} query @param {number[]} heaviest @returns {HTMLElement[]} */
function heaviestStacks({ resource, figure, isFolded }, query, heaviest) {
  const lists = heaviest.slice(0, SHOWN_STACKS).map((stack, place) =>
    html("details", { open: place === 0 },
      html("summary", {}, exact(resource, query.of(figure)[stack], figure.inBytes), ` from ${stacks.all[stack].name}`),
      html("div", { class: "scroll" }, stackList(stacks.callsOf(stack), isFolded, call =>
        hasPlace(call) ? link({ select: `at:${call.id}` }, {}, call.name) : call.name)),
    ),
  );
  const all = counted(heaviest.length, "stack");
  return [html("h3", {}, heaviest.length > SHOWN_STACKS ? `The heaviest of ${all}` : all), ...lists];
}

/**
 * @param {PaneState} state @param {PaneQuery} query @param {import("./selection.js").Selection} selection
 * @returns {import("../dom.js").Child[]}
 */
export function details(state, query, { title, has, heaviest, call }) {
  const { resource } = state;
  const figures = figuresOf(resource, state.span !== undefined).map(figure => {
    const sum = query.of(figure).reduce((sum, value, stack) => (has[stack] ? sum + value : sum), 0);
    return html("div", { "data-figure": figure.name },
      html("dt", {}, capital(figure.words)), html("dd", {}, exact(resource, sum, figure.inBytes)));
  });
  const examples = new Set(query.examples().filter(it => has[it[0]]).map(it => it[1]));
  const isShown = heaviest.length > 0;
  return [
    html("h2", {}, title ?? "All that is shown"),
    title === undefined ? note("Select a row or a frame to narrow this.") : note(
      call && link({ view: "callers", select: `through:${call.fn}` }, {}, "Callers and callees"),
      " · ", link({ select: "" }, {}, "Clear the selection")),
    html("dl", {}, ...figures),
    examples.size > 0 && html("h3", {}, `${capital(data.unreleased)}, such as`),
    html("ul", { class: "examples" }, ...[...examples].slice(0, SHOWN_EXAMPLES).map(it => html("li", {}, it))),
    ...(call && isShown ? sourceAround(state, query, call) : []),
    ...(isShown ? heaviestStacks(state, query, heaviest) : []),
    isShown && !data.isSnapshot && sizesAndLifetimes(state, query, has),
  ];
}
