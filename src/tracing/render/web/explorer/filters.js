// The choices that every view shares.

import { address } from "../address.js";
import { choice, foldBox, searchBox } from "../controls.js";
import { html } from "../dom.js";
import { data } from "./data.js";
import { figuresOf, ownerChoices } from "./state.js";

/** @returns {import("../address.js").Changes} A path through a tree means nothing with other frames. */
function withoutPaths() {
  return /^(down|up):/.test(address().get("select") ?? "") ? { open: "", select: "" } : { open: "" };
}

/** @returns {{element: HTMLElement, show: (state: import("./state.js").State) => void}} */
export function filterBar() {
  const resource = choice("Resource", "resource", value => ({
    resource: value, figure: "", pid: "", thread: "", context: "", select: "", open: "", rows: "",
  }));
  const figure = choice("Figure", "figure");
  const process = choice("Process", "pid", value => ({ pid: value, thread: "" }));
  const [thread, context] = [choice("Thread", "thread"), choice("Context", "context")];
  const [search, fold] = [searchBox(), foldBox(withoutPaths)];
  const controls = [resource, figure, process, thread, context, search, fold];
  const titles = new Map(data.processes.map(it => [String(it.pid), `${it.names.join(", ")} (pid ${it.pid})`]));
  /**
   * @param {string[]} values @param {string} chosen @param {(value: string) => string} title
   * @returns {import("../controls.js").Options}
   */
  const orAll = (values, chosen, title = value => value) =>
    ["", ...(values.length > 1 || chosen ? values : [])].map(it => [it, it ? title(it) : "all"]);
  return {
    element: html("div", { id: "filters", class: "controls" }, ...controls.map(it => it.element)),
    show(state) {
      const { pids, threads, contexts } = ownerChoices(state.resource, state.pid);
      resource.show(data.resources.map(it => [it.name, it.name]), state.resource.name);
      figure.show(figuresOf(state.resource, false).map(it => [it.name, it.name]), state.figure.name);
      process.show(orAll(pids, state.pid, pid => titles.get(pid) ?? pid), state.pid);
      thread.show(orAll(threads, state.thread), state.thread);
      context.show(orAll(contexts, state.context), state.context);
      search.show(state.text);
      fold.show(state.isFolded);
    },
  };
}
