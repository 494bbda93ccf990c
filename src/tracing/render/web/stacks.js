// The stacks of a page, and the groups and searches over them.

import { baseName } from "./format.js";

/**
 * @typedef {object} StacksJson
 * @property {string[]} texts
 * @property {number[][]} calls
 * @property {number[]} nodes
 * @property {number[][]} stacks
 *
 * @typedef {object} Call
 * @property {number} id
 * @property {string} name Its function, with templates and parameters folded.
 * @property {string} whole Its function's whole name.
 * @property {string} file
 * @property {string} library
 * @property {number} line
 * @property {boolean} isFoldable
 * @property {number} fn The id of the first call in the same function.
 *
 * @typedef {object} Stack
 * @property {number} node
 * @property {Call} line The call after which it is named.
 * @property {string} name
 * @property {boolean} isPooled Whether it stands for stacks that the page lacks.
 *
 * @typedef {"line" | "function" | "file" | "library"} Grouping
 */

/** @type {Grouping[]} */
export const GROUPINGS = ["line", "function", "file", "library"];

/** @param {Call} call @returns {string} Its file's name, or else its library's, unless its own name has that. */
export function fileOf({ name, file, library }) {
  const base = baseName(file || library);
  return name.startsWith(`${base}+0x`) ? "" : base;
}

/** @param {Call} call @returns {string} Such as `db.c:17`. */
export const placeOf = call => fileOf(call) + (call.line ? `:${call.line}` : "");

/** @param {Call} call @returns {boolean} Whether it is code, and no label such as the wrapped function. */
export const hasPlace = call => Boolean(call.file || call.library);

export class Stacks {
  /** @type {(number[] | undefined)[][]} */
  #chains = [[], [], [], []];
  /** @type {Map<Grouping, Int32Array>} */
  #groups = new Map();
  /** @type {string[] | undefined} */
  #lowered;
  /** @type {Int32Array} By call, its function, or -1 if it folds away. */
  #foldedFunctions;

  /** @param {StacksJson} json @param {boolean} isPortable Whether a file is the same in any directory. */
  constructor(json, isPortable) {
    this.json = json;
    /** @type {(path: string) => string} */
    this.pathKey = path => (isPortable ? baseName(path) : path);
    /** @type {Call[]} */
    this.calls = json.calls.map(([name, whole, file, library, line, isFoldable], id) => ({
      id,
      name: json.texts[name],
      whole: json.texts[whole],
      file: json.texts[file],
      library: json.texts[library],
      line,
      isFoldable: isFoldable === 1,
      fn: id,
    }));
    this.groups("function").forEach((fn, id) => (this.calls[id].fn = fn));
    this.#foldedFunctions = Int32Array.from(this.calls, call => (call.isFoldable ? -1 : call.fn));
    /** By function, whether it has a call that never folds away. */
    this.isOwn = new Uint8Array(this.calls.length);
    for (const call of this.calls) if (!call.isFoldable && hasPlace(call)) this.isOwn[call.fn] = 1;
    this.callers = new Int32Array(json.nodes.length / 2 + 1);
    this.nodeCalls = new Int32Array(this.callers.length);
    for (let node = 1; node < this.callers.length; node++) {
      this.callers[node] = node - json.nodes[2 * node - 2];
      this.nodeCalls[node] = json.nodes[2 * node - 1];
    }
    /** @type {Stack[]} */
    this.all = json.stacks.map(([node, line, name, isPooled]) => ({
      node,
      line: this.calls[line],
      name: json.texts[name],
      isPooled: isPooled === 1,
    }));
  }

  /**
   * For each call, the id of the first in its group. The groups are those of `--group`.
   * @param {Grouping} grouping @returns {Int32Array}
   */
  groups(grouping) {
    const known = this.#groups.get(grouping);
    if (known) return known;
    /** @type {Map<string, number>} */
    const firsts = new Map();
    const groups = Int32Array.from(this.calls, call => {
      let key = this.pathKey(grouping === "library" ? call.library : call.file || call.library);
      if (grouping === "line" && call.line) key += `\n${call.line}`;
      else if (grouping === "line" || grouping === "function" || !hasPlace(call)) key += `\t${call.name}`;
      if (!firsts.has(key)) firsts.set(key, call.id);
      return firsts.get(key) ?? 0;
    });
    this.#groups.set(grouping, groups);
    return groups;
  }

  /** @param {Grouping} grouping @param {Stack} stack Any of the group. @returns {string} */
  groupName(grouping, stack) {
    const { name, file, library } = stack.line;
    const noLibrary = file ? "[no library]" : name;
    return { line: stack.name, function: name, file: file || library || name, library: library || noLibrary }[grouping];
  }

  /** @param {number} stack @returns {Call[]} Innermost first. */
  callsOf(stack) {
    const calls = [];
    for (let node = this.all[stack].node; node; node = this.callers[node]) {
      calls.push(this.calls[this.nodeCalls[node]]);
    }
    return calls;
  }

  /**
   * A stack's functions in the order of a tree. Upwards it starts at the user's line, or with nothing
   * folded at the caller of the wrapped function.
   * @param {number} stack @param {boolean} isFolded @param {boolean} isUpward @returns {number[]}
   */
  chain(stack, isFolded, isUpward) {
    const cache = this.#chains[Number(isFolded) + 2 * Number(isUpward)];
    const known = cache[stack];
    if (known) return known;
    const { callers, nodeCalls } = this;
    const functions = isFolded ? this.#foldedFunctions : this.groups("function");
    let node = this.all[stack].node;
    if (isUpward && isFolded) while (nodeCalls[node] !== this.all[stack].line.id) node = callers[node];
    else if (isUpward) node = callers[node] || node;
    const chain = [];
    for (; node; node = callers[node]) if (functions[nodeCalls[node]] >= 0) chain.push(functions[nodeCalls[node]]);
    return (cache[stack] = isUpward ? chain : chain.reverse());
  }

  /**
   * By call, whether a text is in its function's name, its file or its library, or is its `file:line`.
   * @param {string} text @returns {boolean[]}
   */
  search(text) {
    const lowered = (this.#lowered ??= this.json.texts.map(it => it.toLowerCase()));
    const wanted = text.toLowerCase();
    const has = lowered.map(it => it.includes(wanted));
    const [, path, line] = /^(.+):(\d+)$/.exec(wanted) ?? [];
    return this.json.calls.map(
      ([name, whole, file, library, number]) =>
        has[name] || has[whole] || has[file] || has[library] ||
        (number === Number(line) && lowered[file].endsWith(path)),
    );
  }

  /** @param {boolean[]} calls By call. @returns {boolean[]} By stack, whether it has one of those. */
  through(calls) {
    const nodes = new Uint8Array(this.callers.length);
    for (let node = 1; node < nodes.length; node++) {
      nodes[node] = nodes[this.callers[node]] | Number(calls[this.nodeCalls[node]]);
    }
    return this.all.map(stack => nodes[stack.node] === 1);
  }
}
