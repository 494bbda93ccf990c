// A flame graph, with each function above those that it calls.

import { html, note } from "./dom.js";
import { walkByKeys } from "./keys.js";
import { fileOf } from "./stacks.js";
import { pathOf } from "./tree.js";

/** @typedef {import("./tree.js").Branch} FlameBranch */
/** @typedef {{branch: FlameBranch, left: number, share: number}} Box Shares of the width. */

const FRAME_HEIGHT = 20;
const MAX_FRAMES = 1200;

/**
 * @param {import("./tree.js").Tree} tree @param {FlameBranch} zoom
 * @param {number} least The narrowest share that is drawn.
 * @returns {Box[]} Each before its callees.
 */
function layOut(tree, zoom, least) {
  /** @type {Box[]} */
  const boxes = [];
  for (let above = zoom.parent; above; above = above.parent) boxes.unshift({ branch: above, left: 0, share: 1 });
  /** @param {FlameBranch} branch @param {number} left @returns {void} */
  const place = (branch, left) => {
    const share = branch.total / zoom.total;
    if (share < least || boxes.length > MAX_FRAMES) return;
    boxes.push({ branch, left, share });
    for (const child of tree.children(branch)) {
      place(child, left);
      left += child.total / zoom.total;
    }
  };
  place(zoom, 0);
  return boxes.length > MAX_FRAMES && least < 1 ? layOut(tree, zoom, 1.5 * least) : boxes;
}

/** @param {Box[]} boxes @param {string} key @param {number} index @returns {number | undefined} */
function neighbour(boxes, key, index) {
  const { branch } = boxes[index];
  /** @type {Record<string, (() => number) | undefined>} */
  const moves = {
    ArrowUp: () => boxes.findIndex(it => it.branch === branch.parent),
    ArrowDown: () => boxes.findIndex(it => it.branch.parent === branch),
    ArrowLeft: () => boxes.findLastIndex((it, at) => at < index && it.branch.depth === branch.depth),
    ArrowRight: () => boxes.findIndex((it, at) => at > index && it.branch.depth === branch.depth),
  };
  const next = moves[key]?.();
  return next === -1 ? index : next;
}

/**
 * @param {object} flame
 * @param {import("./tree.js").Tree} flame.tree
 * @param {FlameBranch} flame.zoom It takes the whole width.
 * @param {number} flame.width In pixels.
 * @param {(branch: FlameBranch) => string} flame.colour
 * @param {(branch: FlameBranch) => string} flame.figure
 * @param {(path: string) => void} flame.onZoom
 * @returns {HTMLElement}
 */
export function flameGraph({ tree, zoom, width, colour, figure, onZoom }) {
  const boxes = layOut(tree, zoom, 3 / Math.max(width, 100));
  /** @param {FlameBranch} branch @returns {string} */
  const describe = branch => {
    const call = tree.stacks.calls[branch.fn];
    const place = call && fileOf(call);
    return `${figure(branch)}: ${call?.name ?? "all"}${place ? ` in ${place}` : ""}`;
  };
  const readout = note("Click a frame to zoom, and one above it to go back.");
  readout.classList.add("readout");
  const buttons = boxes.map(({ branch, left, share }) => {
    const call = tree.stacks.calls[branch.fn];
    const button = html("button", {
      class: branch.depth < zoom.depth && "above",
      title: describe(branch),
      "data-key": `frame ${branch.depth} ${branch.fn}`,
      "data-value": branch.total,
      style: `left:${100 * left}%;width:${100 * share}%;top:${branch.depth * FRAME_HEIGHT}px;background:${colour(branch)}`,
    }, share * width > 24 && (call?.name ?? `all: ${figure(branch)}`));
    if (call && share * width > 160) button.append(html("span", {}, ` ${fileOf(call)}`));
    button.onclick = () => onZoom(pathOf(branch));
    button.onfocus = button.onpointerenter = () => (readout.textContent = button.title);
    return button;
  });
  const rows = boxes.reduce((most, box) => Math.max(most, box.branch.depth + 1), 0);
  const graph = html("div", { class: "flame", style: `height:${rows * FRAME_HEIGHT}px` }, ...buttons);
  walkByKeys(graph, buttons, zoom.depth, (key, index) => neighbour(boxes, key, index));
  return html("div", {}, readout, html("div", { class: "scroll", "data-key": "flame" }, graph));
}
