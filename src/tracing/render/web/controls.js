// Controls for keys of the address. They outlive each drawing, so that typing is not disturbed.

import { go, link } from "./address.js";
import { html } from "./dom.js";

/** @typedef {import("./address.js").Changes} Changes */
/** @typedef {[value: string, text: string][]} Options */

/**
 * A list to choose from, which hides when there is no choice.
 * @param {string} title @param {string} name @param {(value: string) => Changes} changes
 * @returns {{element: HTMLElement, show: (options: Options, value: string) => void}}
 */
export function choice(title, name, changes = value => ({ [name]: value })) {
  const select = html("select", { name, autocomplete: "off" });
  const element = html("label", {}, `${title} `, select);
  let listed = "";
  select.addEventListener("change", () => go(changes(select.value)));
  return {
    element,
    show(options, value) {
      if (listed !== options.join("\n")) {
        select.replaceChildren(...options.map(([value, text]) => new Option(text, value)));
      }
      listed = options.join("\n");
      select.value = value;
      element.hidden = options.length < 2;
    },
  };
}

/** @returns {{element: HTMLElement, show: (text: string) => void}} */
export function searchBox() {
  const placeholder = "function, file:line or library";
  const input = html("input", { type: "search", name: "text", autocomplete: "off", placeholder });
  // Back undoes a whole search, and not each letter.
  let isTyping = false;
  input.addEventListener("input", () => {
    go({ text: input.value }, isTyping);
    isTyping = true;
  });
  input.addEventListener("blur", () => (isTyping = false));
  return {
    element: html("label", {}, "Search", input),
    show(text) {
      if (input.value !== text) [input.value, isTyping] = [text, false];
    },
  };
}

/**
 * @param {() => Changes} outdated What depends on the folding.
 * @returns {{element: HTMLElement, show: (isFolded: boolean) => void}}
 */
export function foldBox(outdated) {
  const input = html("input", { type: "checkbox", name: "fold", autocomplete: "off" });
  input.addEventListener("change", () => go({ libraries: input.checked ? "" : "shown", ...outdated() }));
  return { element: html("label", {}, input, " Fold libraries"), show: isFolded => (input.checked = isFolded) };
}

/**
 * @param {string} name @param {Options} options @param {string} current @param {Changes} outdated
 * @returns {HTMLElement}
 */
export function tabs(name, options, current, outdated = {}) {
  const links = options.map(([value, text]) =>
    link({ [name]: value, ...outdated }, { "aria-current": value === current }, text),
  );
  return html("nav", { "aria-label": name }, ...links);
}
