// Making elements. A name reaches the page only as a text node or an attribute's value, never as markup.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | undefined>} Attributes */

/**
 * @template {Element} E
 * @param {E} element @param {Attributes} attributes @param {Child[]} children @returns {E}
 */
function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value !== undefined) element.setAttribute(name, String(value));
  }
  for (const child of children) if (child) element.append(child);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag @param {Attributes} attributes @param {Child[]} children
 * @returns {HTMLElementTagNameMap[T]}
 */
export const html = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);

/** @param {string} tag @param {Attributes} attributes @param {Child[]} children @returns {SVGElement} */
export const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @param {Child[]} children @returns {HTMLElement} */
export const note = (...children) => html("p", { class: "note" }, ...children);

/** @param {string} selector @returns {HTMLElement} */
export const shellPart = selector => /** @type {HTMLElement} */ (document.querySelector(selector));

/**
 * Replaces an element's content. The focus and the scrolling pass to the new elements with the same `data-key`.
 * @param {Element} parent @param {Child[]} children @returns {void}
 */
export function redraw(parent, ...children) {
  /** @param {Element} old @returns {HTMLElement | null} */
  const successor = old =>
    parent.querySelector(`[data-key="${CSS.escape(old.getAttribute("data-key") ?? "")}"]`);
  const focused = parent.contains(document.activeElement) && document.activeElement;
  const scrolled = [...parent.querySelectorAll(".scroll[data-key]")].map(box => {
    return { box, top: box.scrollTop, left: box.scrollLeft };
  });
  parent.replaceChildren();
  filled(parent, {}, children);
  for (const { box, top, left } of scrolled) if (top || left) successor(box)?.scrollTo(left, top);
  if (focused) (successor(focused) ?? parent.querySelector("a"))?.focus({ preventScroll: true });
}
