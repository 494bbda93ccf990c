// Moving through a list with the arrow keys, so that Tab passes it in one step.

/**
 * @param {HTMLElement} list @param {HTMLElement[]} items @param {number} first The one that Tab comes to.
 * @param {(key: string, index: number) => number | undefined} move The item to which a key leads.
 * @returns {void}
 */
export function walkByKeys(list, items, first, move) {
  let current = Math.max(first, 0);
  items.forEach((item, index) => (item.tabIndex = index === current ? 0 : -1));
  list.addEventListener("focusin", event => {
    const index = items.findIndex(item => item === event.target);
    if (index < 0) return;
    items[current].tabIndex = -1;
    items[index].tabIndex = 0;
    current = index;
  });
  list.addEventListener("keydown", event => {
    // Alt with an arrow is the browser's Back and Forward.
    const next = event.altKey ? undefined : move(event.key, current);
    if (next === undefined) return;
    event.preventDefault();
    items[Math.max(0, Math.min(next, items.length - 1))].focus();
  });
}

/** @param {string} key @param {number} index @returns {number | undefined} */
export const upAndDown = (key, index) =>
  ({ ArrowUp: index - 1, ArrowDown: index + 1, Home: 0, End: Infinity })[key];
