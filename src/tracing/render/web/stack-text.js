// One stack as a list.

import { html } from "./dom.js";
import { counted } from "./format.js";
import { placeOf } from "./stacks.js";

/**
 * @param {import("./stacks.js").Call[]} calls Innermost first. @param {boolean} isFolded
 * @param {(call: import("./stacks.js").Call) => import("./dom.js").Child} name
 * @returns {HTMLElement}
 */
export function stackList(calls, isFolded, name) {
  const list = html("ul", { class: "stack" });
  let hidden = 0;
  for (const call of calls) {
    if (isFolded && call.isFoldable) {
      hidden++;
      continue;
    }
    if (hidden) list.append(html("li", { class: "note" }, `… ${counted(hidden, "library frame")}`));
    hidden = 0;
    const place = html("span", { class: "note", title: call.file || call.library }, placeOf(call));
    list.append(html("li", { title: call.whole }, name(call), " ", place));
  }
  return list;
}
