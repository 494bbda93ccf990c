// The answer, in words: the lines that lose or grow most. No filter of the page changes it.

import { html } from "../dom.js";
import { counted, size } from "../format.js";
import { sumOver } from "../tree.js";
import { BIT, FIELD, data, slices, stacks } from "./data.js";
import { queryOf, total } from "./query.js";
import { wholeOf, written } from "./state.js";

/** @typedef {import("./query.js").Group} Line */
/** @typedef {import("./query.js").Query} Query */

/** In fewer slices of time, growth cannot be told from a start. */
const SHORTEST_LIFE = 8;

/** @param {import("./data.js").Resource} resource @param {number} number @param {number} bytes @returns {string} */
function inWords(resource, number, bytes) {
  const allocations = counted(number, "allocation");
  return resource.isSized ? `${written(resource, bytes, true)} in ${allocations}` : allocations;
}

/** @param {Query} query @param {number} bit @param {number[] | undefined} some Stacks. @returns {string} */
function amountOf(query, bit, some) {
  const [number, bytes] = [query.counts[bit], query.bytes[bit]].map(it => (some ? sumOver(it, some) : total(it)));
  return inWords(query.scope.resource, number, bytes);
}

/** @param {Query} query @param {number} bit @returns {Line[]} */
function linesOf(query, bit) {
  const lines = query.groups("line", { bit, inBytes: query.scope.resource.isSized });
  // The first stack is all that was left out, which is no line.
  return lines.filter(line => line.heaviest !== 0);
}

/**
 * The lines that acquired, in each of the last three quarters of their process's life, something that it never released.
 * @param {Query} query @returns {Line[]} Those that gained most in that time first.
 */
function growingLines(query) {
  const { cells, isSized } = query.scope.resource;
  const gains = [0, 1, 2, 3].map(() => new Float64Array(stacks.all.length));
  /** @type {Map<number | null, number>} By pid. */
  const starts = new Map();
  query.eachCell(undefined, (at, _stack, _figures, owner) => {
    const [pid] = data.owners[owner];
    starts.set(pid, Math.min(cells[at + FIELD.acquired], starts.get(pid) ?? slices));
  });
  /** @type {Map<number | null, number | null>} By pid. A scan can take longer than the program did. */
  const scans = new Map(data.processes.map(it => [it.pid, it.scanBegan]));
  query.eachCell(undefined, (at, stack, figures, owner) => {
    const [[pid], acquired] = [data.owners[owner], cells[at + FIELD.acquired]];
    const start = starts.get(pid) ?? 0;
    const end = Math.min(acquired + cells[at + FIELD.held], scans.get(pid) ?? slices - 1);
    const life = Math.max(end, acquired) + 1 - start;
    if (!((figures >> BIT.live) & 1) || life < SHORTEST_LIFE) return;
    gains[Math.floor((4 * (acquired - start)) / life)][stack] += cells[at + (isSized ? FIELD.bytes : FIELD.count)];
  });
  return linesOf(query, BIT.live)
    .map(line => ({ line, late: gains.slice(1).map(it => sumOver(it, line.stacks)) }))
    .filter(({ late }) => Math.min(...late) > Math.max(...late) / 10)
    .map(({ line, late }) => ({ line, gain: late[0] + late[1] + late[2] }))
    .sort((a, b) => b.gain - a.gain)
    .map(it => it.line);
}

/**
 * @param {Query} query @param {"lost" | "live" | "peak" | "allocated"} figure @param {Line} line
 * @param {string} remark @returns {HTMLElement}
 */
function lineInWords(query, figure, line, remark) {
  const { name, isSized } = query.scope.resource;
  const example = figure === "live" && query.examples().find(it => line.stacks.includes(it[0]));
  const shown = figure === "allocated" && !isSized ? "count" : figure;
  const state = new URLSearchParams({ resource: name, figure: shown, select: `line:${line.id}` });
  return html("span", {},
    html("a", { href: `#${state}` }, stacks.all[line.heaviest].name),
    `: ${amountOf(query, BIT[figure], line.stacks)}${remark}`,
    example && html("span", { class: "note" }, ` such as ${example[1]}`),
  );
}

/** @param {string} heading @param {HTMLElement[]} lines @param {number} all @returns {HTMLElement} */
function paragraph(heading, lines, all) {
  const more = all > lines.length ? `, from ${counted(all, "line")}` : "";
  const end = !lines.length ? "." : more && lines.length === 1 ? ", led by" : ":";
  const start = html("b", {}, `${heading}${more}${end}`);
  if (lines.length < 2) return html("p", {}, start, " ", lines[0]);
  return html("div", {}, html("p", {}, start), html("ol", {}, ...lines.map(line => html("li", {}, line))));
}

/** @param {import("./data.js").Resource} resource @param {boolean} isFirst @returns {HTMLElement[]} */
function answerFor(resource, isFirst) {
  const query = queryOf(wholeOf(resource));
  /** @param {"lost" | "peak" | "allocated"} figure @param {string} words @param {number} most */
  const leaders = (figure, words, most) => {
    const lines = linesOf(query, BIT[figure]);
    const heading = `${resource.name}: ${amountOf(query, BIT[figure], undefined)} ${words}`;
    return paragraph(heading, lines.slice(0, most).map(it => lineInWords(query, figure, it, "")), lines.length);
  };
  if (resource.isFlow) return isFirst ? [leaders("allocated", "in all", 3)] : [];
  const [lost, live] = [BIT.lost, BIT.live].map(bit => total(query.counts[bit]));
  const parts = lost ? [leaders("lost", "lost", 3)] : [];
  const isAllScanned = data.scanned[0] >= data.scanned[1];
  if (resource.isHeap && !lost && data.scanned[0]) {
    const limit = data.isFiltered ? " in what the filter selects" : data.isComplete && isAllScanned ? "" : " in what it saw";
    parts.push(paragraph(`${resource.name}: the scan found nothing lost${limit}`, [], 0));
  }
  const growing = growingLines(query);
  if (live && (!lost || growing.length || !isAllScanned)) {
    const all = linesOf(query, BIT.live);
    const lines = [...growing, ...all.filter(line => !growing.some(it => it.id === line.id))];
    const named = lines.slice(0, isFirst && !lost ? 3 : 1).map((line, place) =>
      lineInWords(query, "live", line, place < growing.length ? ", and growing to the end" : ""),
    );
    // A snapshot's sites are estimates, and its totals are not.
    const isExact = data.isSnapshot && !data.isFiltered;
    const whole = isExact ? inWords({ ...resource, isEstimate: false }, ...resource.live) : amountOf(query, BIT.live, undefined);
    parts.push(paragraph(`${resource.name}: ${whole} ${data.unreleased}`, named, all.length));
  }
  const older = resource.live[1] - total(query.bytes[BIT.live]);
  if (data.hasOlder && !data.isSnapshot && isFirst && older > 0) {
    parts.push(html("p", {}, `${size(older)} more is from before the trace began, and has no line.`));
  }
  const [atPeak, atEnd] = [BIT.peak, BIT.live].map(bit => total(query.of({ bit, inBytes: resource.isSized })));
  if (isFirst && !lost && atPeak > 2 * atEnd) parts.push(leaders("peak", "held at the peak", live ? 1 : 3));
  return parts;
}

/** @returns {HTMLElement[]} */
export function answer() {
  const parts = data.resources.flatMap((resource, place) => answerFor(resource, place === 0));
  return parts.length ? parts : [html("p", {}, "Nothing is held.")];
}
