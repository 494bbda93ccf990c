// Tables in which each row has a figure, its share and a name.

import { html } from "../dom.js";
import { capital, count, percent } from "../format.js";
import { upAndDown, walkByKeys } from "../keys.js";
import { written } from "./state.js";

/**
 * @typedef {object} Row
 * @property {number} value
 * @property {HTMLElement} [second] The cell of one more figure.
 * @property {import("../dom.js").Child[]} name The keys move between the elements of class `item` in it.
 * @property {boolean} [isCurrent]
 */

/**
 * @param {import("./data.js").Resource} resource @param {number} value @param {boolean} inBytes
 * @returns {HTMLElement} The figure, with its exact value under the pointer.
 */
export const exact = (resource, value, inBytes) =>
  html("data", { value, title: inBytes && `${count(value)} B` }, written(resource, value, inBytes));

/** @param {number} value @param {number} whole @param {import("../dom.js").Child} content @returns {HTMLElement} */
export const shareCell = (value, whole, content = percent(value, whole)) =>
  html("td", { class: "share", style: `--share:${percent(value, whole)}` }, content);

/**
 * @param {import("./state.js").State} state
 * @param {object} table
 * @param {string} table.key Its scrolling lasts as long as this does.
 * @param {string} table.heading Of the names.
 * @param {string} [table.second] The heading of one more figure.
 * @param {Row[]} table.rows
 * @param {Row} [table.footer]
 * @param {number} table.whole
 * @param {(key: string, index: number) => number | undefined} [table.move]
 * @returns {HTMLElement}
 */
export function figureTable({ resource, figure }, { key, heading, second, rows, footer, whole, move = upAndDown }) {
  /** @param {Row} row @returns {HTMLElement} */
  const line = row =>
    html("tr", { "aria-current": row.isCurrent },
      html("td", {}, exact(resource, row.value, figure.inBytes)),
      shareCell(row.value, whole),
      second && html("td", {}, row.second),
      html("td", { class: "name" }, ...row.name),
    );
  const headings = [capital(figure.words), "Share", second].map(it => it && html("th", {}, it));
  const body = html("tbody", {}, ...rows.map(line));
  const items = /** @type {HTMLElement[]} */ ([...body.querySelectorAll(".item")]);
  walkByKeys(body, items, rows.findIndex(row => row.isCurrent), move);
  return html("div", { class: "scroll", "data-key": key },
    html("table", {},
      html("thead", {}, html("tr", {}, ...headings, html("th", { class: "name" }, heading))),
      body,
      footer && html("tfoot", {}, line(footer)),
    ),
  );
}
