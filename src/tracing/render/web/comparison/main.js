// The comparison of traces: its answer, its differential flame graph and its table.

import { address, follow, go, oneOf } from "../address.js";
import { choice, foldBox, searchBox, tabs } from "../controls.js";
import { html, note, redraw, shellPart } from "../dom.js";
import { flameGraph } from "../flame.js";
import { GROUPINGS } from "../stacks.js";
import { Tree, sumOver } from "../tree.js";
import { amount, comparedGroups, data, gain, growthOf, stacks } from "./data.js";
import { changeTable } from "./table.js";

/** @typedef {import("./data.js").ComparedResource} Resource */

/** @param {Resource} resource @param {number[]} figures @returns {string} */
const changeInWords = (resource, figures) =>
  `${gain(resource, growthOf(figures))} (${figures.map(it => amount(resource, it)).join(" → ")})`;

/** @param {Resource} resource @param {number} place @returns {HTMLElement[]} */
function changesOf(resource, place) {
  const groups = comparedGroups(resource.rows, "line");
  const changed = groups.filter(group => growthOf(group.figures));
  const lines = changed.slice(0, place ? 1 : 3).map(({ figures, latest }) =>
    html("li", {}, `${stacks.all[latest[0]].name}: ${changeInWords(resource, figures)}`));
  const heading = `${resource.name}, ${data.state}: ${changeInWords({ ...resource, isEstimate: false }, resource.totals)}`;
  return place && !changed.length ? [] : [html("p", {}, html("b", {}, heading)), html("ol", {}, ...lines)];
}

/**
 * @param {Resource} resource @param {import("./data.js").Compared[]} rows @param {boolean} isFolded
 * @param {number} width @returns {{graph: HTMLElement, under: Set<number>}} And the stacks under the zoom.
 */
function differentialFlame(resource, rows, isFolded, width) {
  const [first, last] = [0, 1].map(() => new Float64Array(stacks.all.length));
  for (const [stack, , , figures] of rows) {
    first[stack] += figures[0];
    last[stack] += figures[figures.length - 1];
  }
  // With the greater of its two figures as a stack's width, what is gone shows too.
  const tree = new Tree(stacks, first.map((it, stack) => Math.max(it, last[stack])), isFolded, false);
  const zoom = tree.find(address().get("zoom") ?? "");
  /** @param {import("../tree.js").Branch} branch @returns {number[]} */
  const ends = branch => [sumOver(first, branch.stacks), sumOver(last, branch.stacks)];
  const graph = !zoom.total ? note("Nothing here is in the first or the last trace.") : flameGraph({
    tree,
    zoom,
    width,
    colour(branch) {
      const share = growthOf(ends(branch)) / branch.total;
      const strength = share && 20 + 80 * Math.abs(share);
      return `color-mix(in srgb, hsl(${share > 0 ? 4 : 212} 90% calc(var(--frame) - 4%)) ${strength}%, var(--beyond))`;
    },
    figure: branch => changeInWords(resource, ends(branch)),
    onZoom: path => go({ zoom: path }),
  });
  return { graph, under: new Set(zoom.parent ? zoom.stacks : stacks.all.keys()) };
}

/** @param {HTMLElement} main @returns {void} */
function compare(main) {
  const chooser = choice("Resource", "resource", value => ({ resource: value, zoom: "", rows: "" }));
  const [search, fold] = [searchBox(), foldBox(() => ({ zoom: "" }))];
  const view = html("section", { id: "view" });
  main.append(html("div", { id: "filters", class: "controls" }, chooser.element, search.element, fold.element), view);
  follow(main, () => {
    const resource = data.resources.find(it => it.name === address().get("resource")) ?? data.resources[0];
    const [text, isFolded] = [address().get("text") ?? "", address().get("libraries") !== "shown"];
    const grouping = oneOf("group", GROUPINGS);
    chooser.show(data.resources.map(it => [it.name, it.name]), resource.name);
    search.show(text);
    fold.show(isFolded);
    const has = stacks.through(stacks.search(text.trim()));
    const rows = resource.rows.filter(row => has[row[0]]);
    const { graph, under } = differentialFlame(resource, rows, isFolded, main.clientWidth);
    const isPooled = resource.rows.some(row => stacks.all[row[0]].isPooled);
    redraw(view,
      note("Red has grown from the first trace to the last, and blue has shrunk. Each stack is as wide as its greater figure.",
        isPooled && " The file lacks the callers of some small stacks.",
        resource.isEstimate && " ~ marks an estimate from samples, whose small changes may be chance."),
      graph,
      html("div", { id: "views" }, tabs("group", GROUPINGS.map(it => [it, `by ${it}`]), grouping, { rows: "" })),
      changeTable(resource, rows.filter(row => under.has(row[0])), grouping, isFolded),
    );
  });
}

/** @param {Resource} resource @returns {number} Those with a line that changed come first, and of equals the heap. */
const rankOf = ({ rows, name }) =>
  2 * Number(!comparedGroups(rows, "line").some(it => growthOf(it.figures))) + Number(name !== "memory");

const ranks = new Map(data.resources.map(it => [it, rankOf(it)]));
data.resources.sort((a, b) => (ranks.get(a) ?? 0) - (ranks.get(b) ?? 0));
shellPart("#answer").append(...data.resources.flatMap(changesOf));
if (data.resources.length) compare(shellPart("main"));
else shellPart("#answer").append("There is nothing to compare.");
