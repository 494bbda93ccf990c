// The explorer: puts the parts together, and draws them for each address.

import { follow } from "../address.js";
import { tabs } from "../controls.js";
import { html, note, redraw, shellPart } from "../dom.js";
import { capital, counted, percent, time } from "../format.js";
import { answer } from "./answer.js";
import { callersView } from "./callers.js";
import { BIT, data, stacks, startOf } from "./data.js";
import { details } from "./details.js";
import { filterBar } from "./filters.js";
import { queryOf, total } from "./query.js";
import { readSelection } from "./selection.js";
import { VIEWS, readState, wholeOf } from "./state.js";
import { tableView } from "./table.js";
import { timeline } from "./timeline.js";
import { flameView, treeView } from "./trees.js";

/**
 * @param {import("./state.js").State} state @param {import("./query.js").Query} query
 * @returns {string} What the figures mean now.
 */
function meaning(state, query) {
  const { resource, figure, span, thread, context, text } = state;
  const sentences = [];
  if (span) {
    const [from, to] = span.map(slice => time(startOf(slice)));
    const held = figure.bit === BIT.live ? `, and still held at ${to}` : "";
    sentences.push(`Only what was acquired from ${from} to ${to}${held}.`);
  }
  if (figure.bit === BIT.peak && (span || thread || context || text)) {
    sentences.push("The peak is that of each whole process.");
  } else if (figure.bit === BIT.peak && !state.pid && data.processes.length > 1) {
    sentences.push("Each process counts at its own peak.");
  }
  if (figure.bit === BIT.temporary) sentences.push("Temporary blocks were released before their thread acquired the next.");
  if (text && resource.examples.length && resource.examples.length < total(queryOf(wholeOf(resource)).counts[BIT.live])) {
    sentences.push(`A search sees the arguments of only the ${counted(resource.examples.length, "example")} in the file.`);
  }
  if (resource.isEstimate) sentences.push("~ marks an estimate from samples.");
  const values = (text ? queryOf({ ...state, text: "" }) : query).of(figure);
  const pooled = values.reduce((sum, value, stack) => (stacks.all[stack].isPooled ? sum + value : sum), 0);
  if (pooled) {
    const share = pooled < total(values) / 1000 ? "Under 0.1%" : percent(pooled, total(values));
    sentences.push(`${share} is in small stacks whose callers the file lacks${text ? ", and a search cannot see" : ""}.`);
  }
  return sentences.join(" ");
}

/** @param {HTMLElement} main @returns {void} */
function explore(main) {
  const filters = filterBar();
  const history = data.isSnapshot ? undefined : timeline();
  const [views, view] = [html("div", { id: "views" }), html("section", { id: "view" })];
  const pane = html("section", { id: "selection", "aria-label": "Selection" });
  const panes = html("div", { id: "panes" }, view, pane);
  main.append(filters.element, history?.element ?? note("A snapshot has no history."), views, panes);
  follow(main, () => {
    const state = readState();
    const query = queryOf(state);
    const selection = readSelection(state, query);
    const width = main.clientWidth;
    /** @returns {HTMLElement[]} */
    const content = () => {
      if (!total(query.counts[state.figure.bit])) {
        return [note(`${capital(state.figure.words)}: nothing here. Try another figure, or fewer filters.`)];
      }
      if (state.view === "table" || !total(query.of(state.figure))) return tableView(state, query);
      if (state.view === "flame") return flameView(state, query, width);
      if (state.view === "callers") return callersView(state, query, selection.call?.fn ?? 0);
      return treeView(state, query);
    };
    filters.show(state);
    history?.show(state, query, selection.line);
    panes.classList.toggle("wide", state.view === "flame");
    const sentences = meaning(state, query);
    redraw(views, tabs("view", VIEWS, state.view, { open: "", rows: "" }), sentences && note(sentences));
    redraw(view, ...content());
    redraw(pane, ...details(state, query, selection));
  });
}

const answerPart = shellPart("#answer");
if (!answerPart.hasChildNodes()) answerPart.append(...answer());
if (data.resources.length) explore(shellPart("main"));
