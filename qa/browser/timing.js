// Prints, as JSON, the seconds that a page takes to open, and those of its slowest click in any view.

import { Page, launch } from "./page.js";

const browser = await launch();
const page = await Page.new(browser);
await page.open(process.argv[2]);
const painted = () => new Promise(done => requestAnimationFrame(() => setTimeout(() => done(performance.now()))));
const open = await page.tab.evaluate(painted);

/** From a click, or a change of a control, to the paint that follows. */
const timed = (selector, value) =>
  page.tab.evaluate(async (selector, value) => {
    const [element, start] = [[...document.querySelectorAll(selector)].slice(0, 3).at(-1), performance.now()];
    if (!element) throw new Error(`no ${selector} at ${location.hash}`);
    const before = location.href;
    if (value === undefined) element.click();
    else Object.assign(element, { value }).dispatchEvent(new Event(element.type === "search" ? "input" : "change"));
    if (location.href === before) return 0;
    await new Promise(done => addEventListener("hashchange", done, { once: true }));
    await new Promise(done => requestAnimationFrame(() => setTimeout(done)));
    return performance.now() - start;
  }, selector, value);

const clicks = [];
const step = async (name, ...what) => clicks.push([await timed(...what), name]);
for (const fold of ["folded", "unfolded"]) {
  for (const figure of ["live", "count"]) {
    await step(`${figure}, ${fold}`, "[name=figure]", figure);
    for (const view of [2, 3, 4, 5, 1]) {
      await step(`view ${view} by ${figure}, ${fold}`, `#views a:nth-child(${view})`);
      await step(`a row of view ${view} by ${figure}, ${fold}`, "#view .item, .flame button");
      await step(`clearing view ${view} by ${figure}, ${fold}`, "#selection > .note a:last-child");
    }
  }
  await step("a search", "[type=search]", "e");
  await step("its end", "[type=search]", "");
  await step("a span", "[name=from]", "10");
  await step("its end", "[name=from]", "0");
  await step("folding", "[name=fold]");
}
await browser.close();
if (page.faults.length) throw new Error(page.faults.join("\n"));
clicks.sort((a, b) => b[0] - a[0]);
console.log(JSON.stringify({ open: open / 1000, click: clicks[0][0] / 1000, slowest: clicks[0][1], clicks: clicks.filter(it => it[0]) }));
