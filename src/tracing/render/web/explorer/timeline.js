// The timeline by line, with the choice of a span.

import { go, link } from "../address.js";
import { choice } from "../controls.js";
import { html, note, redraw } from "../dom.js";
import { capital, size, time } from "../format.js";
import { chart } from "./chart.js";
import { data, slices, startOf } from "./data.js";
import { historyOf } from "./history.js";
import { readState, written } from "./state.js";

/** @param {[number, number] | undefined} span @returns {import("../address.js").Changes} */
function spanChanges(span) {
  if (!span || (span[0] === 0 && span[1] === slices)) return { span: "" };
  // A span asks what is still held. What is lost is a part of that.
  const { figure, resource, span: before } = readState();
  const keepsFigure = before || resource.isFlow || figure.name === "lost";
  return { span: span.join("-"), figure: keepsFigure ? figure.name : "live" };
}

/** @param {import("./history.js").History} history @returns {(import("./chart.js").Layer & {line?: number})[]} */
function layersOf({ bands, rest, highest }) {
  let tops = Array.from({ length: slices }, () => 0);
  /** @param {ArrayLike<number>} values @returns {number[]} */
  const stacked = values => (tops = tops.map((top, at) => top + values[at]));
  /** @type {ReturnType<typeof layersOf>} */
  const layers = bands.map(({ line, name, values }, at) => ({ line, name, colour: `var(--band${at})`, tops: stacked(values) }));
  if (rest.some(value => value > 0)) layers.push({ name: "other lines", colour: "var(--rest)", tops: stacked(rest) });
  if (highest.some((value, at) => value > tops[at])) {
    const name = `held briefly, or ${data.hasOlder ? "from before the trace" : "inherited"}`;
    layers.push({ name, colour: "var(--beyond)", tops: tops.map((top, at) => Math.max(top, highest[at])) });
  }
  return layers;
}

/**
 * @returns {{element: HTMLElement, show: (state: import("./state.js").State,
 *   query: import("./query.js").Query, chosenLine: number | undefined) => void}}
 */
export function timeline() {
  const whole = () => readState().span ?? [0, slices];
  const from = choice("From", "from", value => spanChanges([Number(value), whole()[1]]));
  const to = choice("to", "to", value => spanChanges([whole()[0], Number(value)]));
  const [heading, reset, picture] = [html("h2"), html("span"), html("div")];
  const bar = html("div", { class: "controls" }, heading, from.element, to.element, reset);
  /** @param {number} first @param {number} last @returns {import("../controls.js").Options} */
  const edges = (first, last) =>
    Array.from({ length: last - first + 1 }, (_, at) => [String(first + at), time(startOf(first + at))]);
  return {
    element: html("section", { id: "timeline" }, bar, picture),
    show(state, query, chosenLine) {
      const { resource, figure, span } = state;
      const [first, last] = span ?? [0, slices];
      const history = historyOf(state, query, chosenLine);
      const layers = layersOf(history);
      const slice = time(data.slice);
      const held = figure.name === "lost" ? "Lost, from when it was acquired" : "Held over time";
      heading.textContent = history.isRate ? `${capital(figure.words)} in each ${slice}` : held;
      from.show(edges(0, last - 1), String(first));
      to.show(edges(first + 1, slices), String(last));
      const hint = `The file resolves ${slice}. Drag to see what a span acquired and still held at its end.`;
      const readout = note(hint);
      redraw(reset, span && link({ span: "" }, {}, "Whole trace"));
      const { element, hasTwoScales } = chart({
        width: Math.max(picture.clientWidth, 300),
        layers,
        inBytes: figure.inBytes,
        resident: history.resident,
        span,
        onSpan: next => go(spanChanges(next)),
        onPoint(at) {
          if (at === undefined) return void (readout.textContent = hint);
          const value = written(resource, layers.at(-1)?.tops[at] ?? 0, figure.inBytes);
          const resident = history.resident.findLast(it => it[0] <= at);
          readout.textContent = `From ${time(startOf(at))} to ${time(startOf(at + 1))}: ${value}` +
            (resident ? `; resident ${size(resident[1])}` : "");
        },
      });
      const legend = layers.map(({ line, name, colour }) =>
        html("li", { title: name }, html("i", { style: `background:${colour}` }),
          line === undefined ? name : link({ select: `line:${line}` }, {}, name)),
      );
      const scale = hasTwoScales ? ", on the right" : "";
      if (history.resident.length) legend.push(html("li", {}, html("i", { class: "resident" }), `resident size${scale}`));
      redraw(picture, element, html("ul", { class: "legend" }, ...legend), readout);
    },
  };
}
