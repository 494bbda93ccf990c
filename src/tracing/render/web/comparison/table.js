// The table of changes.

import { link, rowLimit } from "../address.js";
import { html } from "../dom.js";
import { baseName, capital, counted } from "../format.js";
import { upAndDown, walkByKeys } from "../keys.js";
import { stackList } from "../stack-text.js";
import { amount, comparedGroups, data, gain, growthOf, stacks, sumOf } from "./data.js";

/**
 * @param {import("./data.js").ComparedResource} resource @param {import("./data.js").Compared[]} rows
 * @param {import("../stacks.js").Grouping} grouping @param {boolean} isFolded @returns {HTMLElement}
 */
export function changeTable(resource, rows, grouping, isFolded) {
  const [groups, limit] = [comparedGroups(rows, grouping), rowLimit()];
  /** @param {number[]} figures @param {import("../dom.js").Child} name @returns {HTMLElement} */
  const line = (figures, name) => {
    const growth = growthOf(figures);
    return html("tr", {},
      html("td", { class: growth > 0 ? "bad" : growth < 0 ? "good" : "note" }, html("data", { value: growth }, gain(resource, growth))),
      ...figures.map(value => html("td", {}, html("data", { value }, amount(resource, value)))),
      html("td", { class: "name" }, name),
    );
  };
  const lines = groups.slice(0, limit).map(({ figures, latest, mostChanged }) => {
    const state = !growthOf(figures) ? "" : !figures[0] ? " new" : !figures.at(-1) ? " gone" : "";
    const name = html("span", { class: "title" }, stacks.groupName(grouping, stacks.all[latest[0]]));
    const opener = html("details", {}, html("summary", { class: "item" }, name, html("span", { class: "note" }, state)));
    const fill = () => opener.append(stackList(stacks.callsOf(mostChanged[0]), isFolded, call => call.name));
    opener.addEventListener("toggle", fill, { once: true });
    return line(figures, opener);
  });
  if (groups.length > limit) {
    const more = link({ rows: 4 * limit }, { class: "item" }, counted(groups.length - limit, `more ${grouping}`));
    lines.push(line(sumOf(groups.slice(limit)), more));
  }
  const body = html("tbody", {}, ...lines);
  walkByKeys(body, /** @type {HTMLElement[]} */ ([...body.querySelectorAll(".item")]), 0, upAndDown);
  // The files of two builds often have one name, in two directories.
  const areDistinct = new Set(data.traces.map(baseName)).size === data.traces.length;
  const headings = data.traces.map((title, at) => html("th", { title }, areDistinct ? baseName(title) : `Trace ${at + 1}`));
  return html("div", { class: "scroll", "data-key": `table ${grouping}` },
    html("table", {},
      html("thead", {}, html("tr", {}, html("th", {}, "Change"), ...headings, html("th", { class: "name" }, capital(grouping)))),
      body,
      html("tfoot", {}, line(sumOf(groups), counted(groups.length, grouping))),
    ),
  );
}
