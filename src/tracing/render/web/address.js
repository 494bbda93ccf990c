// The page's state, which is all in its address.

import { html } from "./dom.js";

/** @typedef {Record<string, string | number | undefined>} Changes An undefined or empty value removes its key. */

/** @returns {URLSearchParams} */
export const address = () => new URLSearchParams(location.hash.slice(1));

/** @param {Changes} changes @returns {string} */
function changed(changes) {
  const next = address();
  for (const [key, value] of Object.entries(changes)) {
    if (value === undefined || value === "") next.delete(key);
    else next.set(key, String(value));
  }
  // With nothing after the `#`, the browser would scroll to the top.
  return `#${next.toString() || "&"}`;
}

/**
 * @param {Changes} changes @param {boolean} isPassing Whether this takes the place of the last step.
 * @returns {void}
 */
export function go(changes, isPassing = false) {
  if (isPassing) location.replace(changed(changes));
  else location.assign(changed(changes));
}

/**
 * @param {Changes} changes @param {import("./dom.js").Attributes} attributes
 * @param {import("./dom.js").Child[]} children @returns {HTMLAnchorElement}
 */
export const link = (changes, attributes, ...children) =>
  html("a", { href: changed(changes), "data-key": JSON.stringify(changes), ...attributes }, ...children);

/**
 * The value of a key if it is one of `allowed`, and otherwise the first of those.
 * @template {string} T
 * @param {string} key @param {readonly T[]} allowed @returns {T}
 */
export function oneOf(key, allowed) {
  const wanted = address().get(key);
  return allowed.find(value => value === wanted) ?? allowed[0];
}

/**
 * Draws now, and whenever the address or the width changes.
 * @param {HTMLElement} main @param {() => void} draw @returns {void}
 */
export function follow(main, draw) {
  let width = 0;
  const update = () => {
    draw();
    width = main.clientWidth;
    main.dataset.address = location.hash;
  };
  addEventListener("hashchange", update);
  addEventListener("resize", () => width === main.clientWidth || update());
  addEventListener("pageshow", event => event.persisted && update());
  update();
}

/** @returns {number} How many rows a list shows before it sums the rest. */
export const rowLimit = () => Math.max(100, Math.floor(Number(address().get("rows"))) || 0);
