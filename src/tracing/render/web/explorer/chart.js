// Drawing the timeline's series, and dragging over them.

import { svg } from "../dom.js";
import { count, size, time } from "../format.js";
import { data, slices, startOf } from "./data.js";

/** @typedef {{colour: string, name: string, tops: number[]}} Layer Its upper edge in each slice. */

const PLOT = { left: 68, right: 68, top: 8, bottom: 128, height: 148 };

/** @param {number} top @param {number} number @param {number} base @returns {number[]} Round values up to `top`. */
function ticks(top, number, base) {
  const unit = base ** Math.floor(Math.log(Math.max(top, 1)) / Math.log(base));
  const rough = top / unit / number;
  const decade = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max(1, unit * decade * ([1, 2, 5].find(it => it * decade >= rough) ?? 10));
  return Array.from({ length: Math.floor(top / step) + 1 }, (_, at) => Math.round(at * step));
}

/**
 * @param {object} chart
 * @param {number} chart.width In pixels.
 * @param {Layer[]} chart.layers The lowest first.
 * @param {boolean} chart.inBytes
 * @param {[slice: number, bytes: number][]} chart.resident
 * @param {[number, number] | undefined} chart.span
 * @param {(slice: number | undefined) => void} chart.onPoint
 * @param {(span: [number, number] | undefined) => void} chart.onSpan
 * @returns {{element: SVGElement, hasTwoScales: boolean}} The resident size has its own where it dwarfs the rest.
 */
export function chart({ width, layers, inBytes, resident, span, onPoint, onSpan }) {
  const most = Math.max(1, ...(layers.at(-1)?.tops ?? []));
  const mostResident = Math.max(0, ...resident.map(it => it[1]));
  const hasTwoScales = mostResident > 3 * most;
  const top = 1.05 * (hasTwoScales ? 1.15 * most : Math.max(most, mostResident));
  const residentTop = hasTwoScales ? 1.05 * mostResident : top;
  const right = width - (hasTwoScales ? PLOT.right : 24);
  /** @param {number} nanoseconds @returns {number} */
  const x = nanoseconds => PLOT.left + ((right - PLOT.left) * nanoseconds) / data.duration;
  /** @param {number} value @param {number} full @returns {number} */
  const y = (value, full) => PLOT.bottom - ((PLOT.bottom - PLOT.top) * value) / full;
  /** @param {number} across @param {number} down @param {string} anchor @param {string} text @returns {SVGElement} */
  const label = (across, down, anchor, text) => svg("text", { x: across, y: down + 4, "text-anchor": anchor }, text);

  const element = svg("svg", { width, height: PLOT.height, role: "img", "aria-label": "Timeline by line" });
  for (const tick of ticks(top, 6, inBytes ? 1024 : 10)) {
    element.append(
      svg("line", { class: "grid", x1: PLOT.left, x2: right, y1: y(tick, top), y2: y(tick, top) }),
      label(PLOT.left - 6, y(tick, top), "end", inBytes ? size(tick) : count(tick)),
    );
  }
  for (const tick of hasTwoScales ? ticks(residentTop, 6, 1024) : []) {
    element.append(label(right + 6, y(tick, residentTop), "start", size(tick)));
  }
  for (const tick of ticks(data.duration, width / 110, 10)) element.append(label(x(tick), PLOT.bottom + 10, "middle", time(tick)));
  for (const { colour, name, tops } of layers.toReversed()) {
    const steps = tops.map((value, slice) => `V${y(value, top).toFixed(1)}H${x(startOf(slice + 1)).toFixed(1)}`);
    const d = `M${PLOT.left} ${PLOT.bottom}${steps.join("")}V${PLOT.bottom}Z`;
    element.append(svg("path", { d, style: `fill:${colour}` }, svg("title", {}, name)));
  }
  const readings = resident.map(([slice, bytes]) => `${x(startOf(slice + 0.5))},${y(bytes, residentTop)}`);
  // The last reading holds to the end.
  if (resident.length) readings.push(`${right},${y(resident[resident.length - 1][1], residentTop)}`);
  element.append(svg("polyline", { class: "resident", points: readings.join(" ") }));

  const shade = svg("rect", { class: "span", y: PLOT.top, height: PLOT.bottom - PLOT.top });
  /** @param {[number, number]} shaded @returns {void} */
  const showSpan = ([from, to]) => {
    shade.setAttribute("x", String(x(startOf(from))));
    shade.setAttribute("width", String(x(startOf(to)) - x(startOf(from))));
  };
  element.append(shade);
  showSpan(span ?? [0, 0]);
  /** @param {PointerEvent} event @returns {number} */
  const sliceAt = event => {
    const share = (event.clientX - element.getBoundingClientRect().left - PLOT.left) / (right - PLOT.left);
    return Math.max(0, Math.min(slices - 1, Math.floor((share * data.duration) / data.slice)));
  };
  /** @type {{slice: number, x: number} | undefined} */
  let start;
  /** @param {PointerEvent} event @returns {[number, number] | undefined} A click is no drag. */
  const dragged = event =>
    start && Math.abs(event.clientX - start.x) > 3
      ? [Math.min(start.slice, sliceAt(event)), Math.max(start.slice, sliceAt(event)) + 1]
      : undefined;
  element.onpointerdown = event => {
    if (event.button !== 0) return;
    start = { slice: sliceAt(event), x: event.clientX };
    element.setPointerCapture(event.pointerId);
  };
  element.onpointermove = event => {
    onPoint(sliceAt(event));
    showSpan(dragged(event) ?? span ?? [0, 0]);
  };
  element.onpointerup = event => {
    if (start && (dragged(event) || span)) onSpan(dragged(event));
    start = undefined;
  };
  element.onpointercancel = () => (start = undefined);
  element.onpointerleave = () => onPoint(undefined);
  return { element, hasTwoScales };
}
