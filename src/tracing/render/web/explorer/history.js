// The series of the timeline.

import { BIT, FIELD, data, slices, stacks } from "./data.js";

/**
 * @typedef {object} Band
 * @property {number} line The id of its group.
 * @property {string} name
 * @property {Float64Array} values By slice.
 *
 * @typedef {object} History
 * @property {boolean} isRate Whether a value is what was acquired in a slice, and not what is held at its end.
 * @property {Band[]} bands
 * @property {Float64Array} rest The other lines.
 * @property {number[]} highest With what was inherited or held briefly. A filter leaves it empty.
 * @property {[slice: number, bytes: number][]} resident
 */

const MAX_BANDS = 7;

/**
 * @param {import("./state.js").State} state @param {import("./query.js").Query} query
 * @param {number | undefined} chosen A line that must have a band.
 * @returns {History}
 */
export function historyOf({ resource, figure, pid, thread, context, text }, query, chosen) {
  const { cells } = resource;
  const isRate = figure.bit === BIT.allocated || figure.bit === BIT.temporary;
  const field = figure.inBytes ? FIELD.bytes : FIELD.count;
  const groups = stacks.groups("line");
  const lines = stacks.all.map(stack => groups[stack.line.id]);
  /** @param {(stack: number, from: number, to: number, value: number) => void} visit */
  const eachPeriod = visit =>
    query.eachCell(undefined, (at, stack, figures) => {
      const from = cells[at + FIELD.acquired];
      const length = isRate ? (figures >> figure.bit) & 1 : figure.bit === BIT.lost ? slices : cells[at + FIELD.held];
      const isShown = figure.bit !== BIT.lost || (figures >> BIT.lost) & 1;
      if (length && isShown) visit(stack, from, Math.min(from + length, slices), cells[at + field]);
    });

  // Lines rank by their area in the chart.
  const areas = new Float64Array(stacks.calls.length);
  const named = new Int32Array(stacks.calls.length);
  eachPeriod((stack, from, to, value) => {
    areas[lines[stack]] += (to - from) * value;
    named[lines[stack]] ||= stack;
  });
  const ranked = [...areas.keys()].filter(line => areas[line] > 0 && named[line]).sort((a, b) => areas[b] - areas[a]);
  const shown = ranked.slice(0, MAX_BANDS);
  if (chosen !== undefined && ranked.indexOf(chosen) >= MAX_BANDS) shown[MAX_BANDS - 1] = chosen;

  const series = [...shown, undefined].map(() => new Float64Array(slices + 1));
  const places = new Int32Array(areas.length).fill(shown.length);
  shown.forEach((line, place) => (places[line] = place));
  eachPeriod((stack, from, to, value) => {
    series[places[lines[stack]]][from] += value;
    series[places[lines[stack]]][to] -= value;
  });
  for (const values of series) for (let at = 1; at <= slices; at++) values[at] += values[at - 1];

  const resident = pid ? data.processes.find(it => String(it.pid) === pid)?.resident : data.resident;
  return {
    isRate,
    bands: shown.map((line, place) => ({ line, name: stacks.all[named[line]].name, values: series[place] })),
    rest: series[shown.length],
    highest: isRate || figure.bit === BIT.lost || pid || thread || context || text.trim() ? [] : resource.highest,
    resident: Object.entries((resource.isHeap && !isRate && resident) || {}).map(([at, bytes]) => [Number(at), bytes]),
  };
}
