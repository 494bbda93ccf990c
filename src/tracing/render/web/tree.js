// Stacks merged by function. A branch is split only when it is looked at.

/**
 * @typedef {object} Branch
 * @property {number} fn -1 at the root.
 * @property {number} depth
 * @property {Branch | undefined} parent
 * @property {number[]} stacks
 * @property {number} total
 * @property {Branch[] | undefined} children
 */

/** @param {Branch} branch @returns {string} Its functions from the root, as an address has them. */
export const pathOf = branch =>
  branch.parent?.parent ? `${pathOf(branch.parent)}.${branch.fn}` : branch.parent ? String(branch.fn) : "";

/** @param {ArrayLike<number>} figures @param {number[]} stacks @returns {number} */
export const sumOver = (figures, stacks) => stacks.reduce((sum, stack) => sum + figures[stack], 0);

export class Tree {
  /**
   * @param {import("./stacks.js").Stacks} stacks @param {Float64Array} figures By stack.
   * @param {boolean} isFolded @param {boolean} isUpward
   */
  constructor(stacks, figures, isFolded, isUpward) {
    this.stacks = stacks;
    this.figures = figures;
    this.isFolded = isFolded;
    this.isUpward = isUpward;
    const all = [...figures.keys()].filter(stack => figures[stack] > 0);
    /** @type {Branch} */
    this.root = { fn: -1, depth: 0, parent: undefined, stacks: all, total: sumOver(figures, all), children: undefined };
  }

  /** @param {Branch} parent @returns {Branch[]} The heaviest first. */
  children(parent) {
    if (parent.children) return parent.children;
    /** @type {Map<number, Branch>} */
    const byFunction = new Map();
    for (const stack of parent.stacks) {
      const chain = this.stacks.chain(stack, this.isFolded, this.isUpward);
      if (chain.length <= parent.depth) continue;
      const fn = chain[parent.depth];
      let child = byFunction.get(fn);
      if (!child) {
        child = { fn, depth: parent.depth + 1, parent, stacks: [], total: 0, children: undefined };
        byFunction.set(fn, child);
      }
      child.stacks.push(stack);
      child.total += this.figures[stack];
    }
    return (parent.children = [...byFunction.values()].sort((a, b) => b.total - a.total));
  }

  /** @param {string} path @returns {Branch} The deepest branch on it that the tree has. */
  find(path) {
    let branch = this.root;
    for (const fn of path.split(".")) {
      const child = this.children(branch).find(it => String(it.fn) === fn);
      if (!child) break;
      branch = child;
    }
    return branch;
  }
}
