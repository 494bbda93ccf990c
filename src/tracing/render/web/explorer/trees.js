// The flame graph, and the top-down and bottom-up trees.

import { address, go, link, rowLimit } from "../address.js";
import { html } from "../dom.js";
import { flameGraph } from "../flame.js";
import { counted, percent } from "../format.js";
import { upAndDown } from "../keys.js";
import { fileOf } from "../stacks.js";
import { Tree, pathOf } from "../tree.js";
import { stacks } from "./data.js";
import { figureTable } from "./rows.js";
import { written } from "./state.js";

/** @typedef {import("../tree.js").Branch} Branch */

/** @param {string} kind @returns {string} The path of the selection, if it is in that kind of tree. */
function selectedPath(kind) {
  const [selectedKind, path] = (address().get("select") ?? "").split(":");
  return selectedKind === kind ? (path ?? "") : "";
}

/**
 * @param {import("./state.js").State} state @param {import("./query.js").Query} query
 * @param {number} width @returns {HTMLElement[]}
 */
export function flameView({ resource, figure, isFolded }, query, width) {
  const tree = new Tree(stacks, query.of(figure), isFolded, false);
  const matched = new Set(stacks.calls.filter(call => query.matches?.[call.id]).map(call => call.fn));
  return [flameGraph({
    tree,
    zoom: tree.find(selectedPath("down")),
    width,
    colour({ fn }) {
      if (matched.has(fn)) return "var(--match)";
      return stacks.isOwn[fn] ? `hsl(${12 + ((fn * 17) % 30)} 70% var(--frame))` : "hsl(212 16% var(--frame))";
    },
    figure: ({ total }) => `${written(resource, total, figure.inBytes)} (${percent(total, tree.root.total)})`,
    onZoom: path => go({ select: path && `down:${path}` }),
  })];
}

/** @param {Tree} tree @param {Branch} branch @returns {Branch} As far as one child has most of it. */
function hotEnd(tree, branch) {
  const [first] = tree.children(branch);
  return first && first.total > branch.total / 2 && first.total > tree.root.total / 5 ? hotEnd(tree, first) : branch;
}

/**
 * @param {import("./state.js").State} state @param {import("./query.js").Query} query
 * @returns {HTMLElement[]}
 */
export function treeView(state, query) {
  const { view, figure, isFolded } = state;
  const tree = new Tree(stacks, query.of(figure), isFolded, view === "up");
  const selected = tree.find(selectedPath(view));
  // The address has the deepest open branches, or `-` for none. At first the way to the selection is open.
  const first = selected.parent ?? (view === "up" ? tree.root : hotEnd(tree, tree.root));
  const ends = address().get("open")?.split("_").map(path => tree.find(path)) ?? [first];
  const open = new Set([tree.root]);
  for (let branch of ends) for (; branch.parent; branch = branch.parent) open.add(branch);
  /** @param {Branch[]} branches @returns {string} */
  const openText = branches => {
    const paths = branches.map(pathOf);
    const deepest = paths.filter(path => path && !paths.some(other => other.startsWith(`${path}.`)));
    return [...new Set(deepest)].join("_") || "-";
  };
  /** @param {Branch} branch @returns {import("../address.js").Changes} Opens a run of only children at once. */
  const toggled = branch => {
    const path = `${pathOf(branch)}.`;
    if (open.has(branch)) {
      return { open: openText([...ends.filter(end => !`${pathOf(end)}.`.startsWith(path)), branch.parent ?? branch]) };
    }
    while (tree.children(branch).length === 1) [branch] = tree.children(branch);
    return { open: openText([...ends, branch]) };
  };

  /** @type {import("./rows.js").Row[]} */
  const rows = [];
  /** @type {(Branch | undefined)[]} */
  const listed = [];
  const [limit, stillOpen] = [rowLimit() / 2, openText(ends)];
  /** @param {Branch} parent @param {number} level An only child is not indented. @returns {void} */
  const list = (parent, level) => {
    const children = tree.children(parent);
    const indent = { style: `margin-left:${10 * level}px` };
    for (const branch of children.slice(0, limit)) {
      const [call, path, isOpen] = [stacks.calls[branch.fn], pathOf(branch), open.has(branch)];
      const twist = html("a", { class: "twist", ...indent });
      if (tree.children(branch).length) {
        Object.assign(twist, { role: "button", ariaExpanded: String(isOpen), textContent: isOpen ? "▾" : "▸" });
        twist.onclick = () => go(toggled(branch));
      }
      const item = link({ select: `${view}:${path}`, open: stillOpen }, { class: "item", "data-key": path, title: call.whole }, call.name);
      const place = html("span", { class: "note" }, ` ${fileOf(call)}`);
      rows.push({ value: branch.total, name: [twist, item, place], isCurrent: branch === selected });
      listed.push(branch);
      if (isOpen) list(branch, level + Number(tree.children(branch).length > 1 || children.length > 1));
    }
    if (children.length > limit) {
      const more = link({ rows: 8 * limit }, { class: "item" }, counted(children.length - limit, "more function"));
      const value = children.slice(limit).reduce((sum, it) => sum + it.total, 0);
      rows.push({ value, name: [html("span", { class: "twist", ...indent }), more] });
      listed.push(undefined);
    }
  };
  list(tree.root, 0);

  /** @param {string} key @param {number} index @returns {number | undefined} */
  const move = (key, index) => {
    const branch = listed[index];
    if (!branch || (key !== "ArrowLeft" && key !== "ArrowRight")) return upAndDown(key, index);
    const hasChildren = tree.children(branch).length > 0;
    if (hasChildren && open.has(branch) === (key === "ArrowLeft")) go(toggled(branch));
    else if (key === "ArrowRight") return index + Number(hasChildren);
    else if (branch.depth > 1) return listed.indexOf(branch.parent);
    return index;
  };
  const heading = view === "up" ? "Function, and under it its callers" : "Function, and under it what it calls";
  const whole = tree.root.total;
  const table = figureTable(state, { key: view, heading, rows, footer: { value: whole, name: ["all"] }, whole, move });
  table.classList.add("tree");
  return [table];
}
