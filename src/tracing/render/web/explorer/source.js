// The source around a line, with each line's figure.

import { link } from "../address.js";
import { html, note } from "../dom.js";
import { data, stacks } from "./data.js";
import { exact } from "./rows.js";

const LINES_AROUND = 8;

/**
 * What passes through each line of a file. A stack counts once in a line.
 * @param {string} file @param {Float64Array} values By stack.
 * @returns {Map<number, {call: number, total: number, latest: number}>}
 */
function lineFigures(file, values) {
  const numbers = Int32Array.from(stacks.calls, call => (call.file === file ? call.line : 0));
  /** @type {ReturnType<typeof lineFigures>} */
  const lines = new Map();
  values.forEach((value, stack) => {
    for (let node = value && stacks.all[stack].node; node; node = stacks.callers[node]) {
      const call = stacks.nodeCalls[node];
      if (!numbers[call]) continue;
      const line = lines.get(numbers[call]);
      if (!line) lines.set(numbers[call], { call, total: value, latest: stack });
      else if (line.latest !== stack) [line.total, line.latest] = [line.total + value, stack];
    }
  });
  return lines;
}

/**
 * @param {import("./state.js").State} state @param {import("./query.js").Query} query
 * @param {import("../stacks.js").Call} call @returns {import("../dom.js").Child[]}
 */
export function sourceAround({ resource, figure }, query, call) {
  if (!call.line) return [];
  const lines = lineFigures(call.file, query.of(figure));
  const file = data.source?.find(it => it.path === call.file);
  const around = Array.from({ length: 2 * LINES_AROUND + 1 }, (_, at) => call.line - LINES_AROUND + at);
  const rows = around.filter(number => lines.has(number) || file?.lines[number] !== undefined).map(number => {
    const line = lines.get(number);
    return html("tr", { "aria-current": number === call.line },
      html("td", {}, line && exact(resource, line.total, figure.inBytes)),
      html("td", {}, line ? link({ select: `at:${line.call}` }, {}, String(number)) : String(number)),
      html("td", { class: "name" }, file?.lines[number]),
    );
  });
  const why = !data.source ? "Make the page with --source to see the text."
    : !file ? "Its text is not in the page: it is a library's, or did not fit."
    : "The file could not be read when the page was made, or has no such line.";
  return [
    html("h3", {}, call.file),
    file?.isNewer && html("p", { class: "warning" }, "This file changed after the trace began, so its lines may have moved."),
    html("div", { class: "scroll source" }, html("table", {}, html("tbody", {}, ...rows))),
    file?.lines[call.line] === undefined && note(why),
  ];
}
