// The table by line, function, file or library.

import { address, link, rowLimit } from "../address.js";
import { tabs } from "../controls.js";
import { html } from "../dom.js";
import { capital, counted, size } from "../format.js";
import { GROUPINGS, fileOf } from "../stacks.js";
import { sumOver } from "../tree.js";
import { BIT, stacks } from "./data.js";
import { total } from "./query.js";
import { exact, figureTable } from "./rows.js";

/**
 * @param {import("./state.js").State} state @param {import("./query.js").Query} query
 * @returns {HTMLElement[]}
 */
export function tableView(state, query) {
  const { resource, figure, grouping } = state;
  const [groups, limit] = [query.groups(grouping, figure), rowLimit()];
  // Beside bytes stands their count, and beside a count its bytes.
  const others = query.of({ bit: figure.bit, inBytes: !figure.inBytes });
  /** @param {number[]} some @returns {HTMLElement} */
  const second = some => exact(resource, sumOver(others, some), !figure.inBytes);
  const examples = figure.bit === BIT.live ? query.examples() : [];
  const selected = address().get("select");

  /** @type {import("./rows.js").Row[]} */
  const rows = groups.slice(0, limit).map(group => {
    const [select, stack] = [`${grouping}:${group.id}`, stacks.all[group.heaviest]];
    const lost = figure.bit === BIT.live && sumOver(query.bytes[BIT.lost], group.stacks);
    const example = examples.find(it => group.stacks.includes(it[0]))?.[1];
    const title = grouping === "line" || grouping === "function" ? stack.line.whole : undefined;
    return {
      value: group.total,
      second: second(group.stacks),
      isCurrent: select === selected,
      name: [
        link({ select }, { class: "item", title }, stacks.groupName(grouping, stack)),
        grouping === "function" && html("span", { class: "note" }, ` ${fileOf(stack.line)}`),
        lost ? html("span", { class: "bad" }, ` ${size(lost)} of it lost`) : undefined,
        example && html("div", { class: "note" }, example),
      ],
    };
  });
  const hidden = groups.slice(limit).flatMap(group => group.stacks);
  if (hidden.length) {
    const more = link({ rows: 4 * limit }, { class: "item" }, counted(groups.length - limit, `more ${grouping}`));
    rows.push({ value: sumOver(query.of(figure), hidden), second: second(hidden), name: [more] });
  }
  const whole = total(query.of(figure));
  return [
    tabs("group", GROUPINGS.map(it => [it, `by ${it}`]), grouping, { rows: "" }),
    figureTable(state, {
      key: `table ${resource.name} ${figure.name} ${grouping}`,
      heading: capital(grouping),
      second: figure.inBytes ? "Count" : resource.isSized ? "Size" : undefined,
      rows,
      footer: { value: whole, second: exact(resource, total(others), !figure.inBytes), name: [counted(groups.length, grouping)] },
      whole,
    }),
  ];
}
