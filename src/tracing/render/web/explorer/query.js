// Summing the cells that the filters select.

import { BIT, CELL_LENGTH, FIELD, data, slices, stacks } from "./data.js";
import { ownerKeys } from "./state.js";

/**
 * @typedef {object} Group The stacks of one line, function, file or library.
 * @property {number} id One of its calls.
 * @property {number[]} stacks
 * @property {number} heaviest
 * @property {number} total
 */

export class Query {
  /** @param {import("./state.js").Scope} scope */
  constructor(scope) {
    const { resource, pid, thread, context } = scope;
    const text = scope.text.trim();
    this.scope = scope;
    this.hasOwner = data.owners.map(ownerKeys).map(
      keys => (!pid || keys[0] === pid) && (!thread || keys[1] === thread) && (!context || keys[2].includes(context)),
    );
    /** By call, whether it has the text. */
    this.matches = text ? stacks.search(text) : undefined;
    this.hasStack = this.matches ? stacks.through(this.matches) : stacks.all.map(() => true);
    for (const [stack, , , example] of resource.examples) {
      this.hasStack[stack] ||= example.toLowerCase().includes(text.toLowerCase());
    }
    const empty = () => Object.values(BIT).map(() => new Float64Array(stacks.all.length));
    /** By bit and by stack, as is the next. */
    const counts = (this.counts = empty());
    const bytes = (this.bytes = empty());
    this.eachCell(scope.span, (at, stack, figures) => {
      for (let bit = 0; figures >> bit; bit++) {
        if (!((figures >> bit) & 1)) continue;
        counts[bit][stack] += resource.cells[at + FIELD.count];
        bytes[bit][stack] += resource.cells[at + FIELD.bytes];
      }
    });
  }

  /**
   * Visits the selected cells that were acquired in a span, each with its figures as at the span's end.
   * @param {[number, number] | undefined} span
   * @param {(at: number, stack: number, figures: number, owner: number) => void} visit @returns {void}
   */
  eachCell(span, visit) {
    const { rows, cells } = this.scope.resource;
    const [from, to] = span ?? [0, Infinity];
    let end = 0;
    for (const row of rows) {
      const start = end;
      end += row[2] * CELL_LENGTH;
      if (!this.hasStack[row[0]] || !this.hasOwner[row[1]]) continue;
      for (let at = start; at < end; at += CELL_LENGTH) {
        const acquired = cells[at + FIELD.acquired];
        if (acquired < from || acquired >= to) continue;
        const figures = cells[at + FIELD.figures];
        const gone = acquired + cells[at + FIELD.held];
        if (gone >= to) visit(at, row[0], (figures | (1 << BIT.live)) & ~(1 << BIT.temporary), row[1]);
        // A process that has ended holds nothing. At the trace's end, what it never released counts as ever.
        else visit(at, row[0], gone < to - 1 && to < slices ? figures & ~(1 << BIT.live) : figures, row[1]);
      }
    }
  }

  /** @param {{bit: number, inBytes: boolean}} figure @returns {Float64Array} By stack. */
  of({ bit, inBytes }) {
    return (inBytes ? this.bytes : this.counts)[bit];
  }

  /**
   * @param {import("../stacks.js").Grouping} grouping @param {{bit: number, inBytes: boolean}} figure
   * @returns {Group[]} Those that have a part in the figure, the heaviest first.
   */
  groups(grouping, figure) {
    const [ids, values] = [stacks.groups(grouping), this.of(figure)];
    /** @type {Map<number, Group>} */
    const groups = new Map();
    this.counts[figure.bit].forEach((count, stack) => {
      if (!count && !values[stack]) return;
      const id = ids[stacks.all[stack].line.id];
      const group = groups.get(id) ?? { id, stacks: [], heaviest: stack, total: 0 };
      groups.set(id, group);
      group.stacks.push(stack);
      group.total += values[stack];
      if (values[stack] > values[group.heaviest]) group.heaviest = stack;
    });
    return [...groups.values()].sort((a, b) => b.total - a.total);
  }

  /** @returns {[stack: number, text: string][]} Of the selected blocks that were never released, those with the text first. */
  examples() {
    const [from, to] = this.scope.span ?? [0, Infinity];
    const hasText = (/** @type {string} */ it) => Number(it.toLowerCase().includes(this.scope.text.trim().toLowerCase()));
    return this.scope.resource.examples
      .filter(([stack, owner, at]) => this.hasStack[stack] && this.hasOwner[owner] && at >= from && at < to)
      .sort((a, b) => hasText(b[3]) - hasText(a[3]))
      .map(([stack, , , text]) => [stack, text]);
  }
}

/** @param {Float64Array} values @returns {number} */
export const total = values => values.reduce((sum, value) => sum + value, 0);

/** @type {Map<string, Query>} The latest few, since most clicks change no filter. */
const recentQueries = new Map();

/** @param {import("./state.js").Scope} scope @returns {Query} */
export function queryOf({ resource, pid, thread, context, text, span }) {
  const key = JSON.stringify([resource.name, pid, thread, context, text, span]);
  const query = recentQueries.get(key) ?? new Query({ resource, pid, thread, context, text, span });
  if (recentQueries.size >= 8) recentQueries.clear();
  recentQueries.set(key, query);
  return query;
}
