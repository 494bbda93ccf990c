// The other pages: of a check, a snapshot, a trace cut short, a trace too large to fit, and two builds.

import assert from "node:assert/strict";
import { readFileSync, statSync } from "node:fs";
import { after, afterEach, test } from "node:test";

import { METRICS, Page, json, launch, rtrace, sum } from "./page.js";

const browser = await launch();
const page = await Page.new(browser);
afterEach(() => assert.deepEqual(page.faults.splice(0), []));
after(() => browser.close());

test("a check has its entries, and does not call lost what is suppressed", async () => {
  await page.open("check.html");
  assert.match(await page.text("h1"), /^check failed: 2 processes scanned, 1 allocation suppressed/);
  assert.match(await page.text(".leak summary"), /^memory lost: 40 B in 1 allocation from lose_a_little.*$/);
  assert.deepEqual((await page.rows()).map(it => it.slice(1)), [[40, 1]]);
  assert.match(await page.text(".source [aria-current]"), /malloc\(40\)/);
  await page.choose("figure", "live");
  assert.ok((await page.rows()).some(([name, bytes]) => name.startsWith("grow") && bytes === 40 * 30000));
});

test("a trace that is cut short says so", async () => {
  rtrace("report", "cut", "--html", "cut.html");
  await page.open("cut.html");
  assert.match(await page.text("header .warning"), /the trace is incomplete/);
});

test("a worker that grows is named, with a warning of one that had no scan", async () => {
  rtrace("report", "workers", "--html", "workers.html");
  await page.open("workers.html");
  assert.match(await page.text("header .warning"), /only 2 of 3 processes had a scan/);
  assert.match(await page.text("#answer li"), /^serve workers.c:\d+: 29\.3 KiB in 30 allocations, and growing to the end/);
  assert.match(await page.text("#answer"), /such as start=idle/);
  await page.goTo({ resource: "file.fd", text: "25.dat" });
  assert.match(await page.text("#view tbody .name"), /^serve.*path=25\.dat/);
});

test("a line still grows to the end if the scan took longer than the program", async () => {
  rtrace("report", "scanned", "--html", "scanned.html");
  await page.open("scanned.html");
  assert.match(await page.text("#answer"), / in 40 allocations, and growing to the end/);
});

test("a snapshot shows only what it has, as estimates", async () => {
  rtrace("report", "snapshot", "--html", "snapshot.html");
  await page.open("snapshot.html");
  const { sites } = json("report", "snapshot", "-r", "memory");
  const total = key => sites.reduce((total, site) => total + site.metrics[key], 0);
  assert.deepEqual(await page.figures(), { live: total("live.bytes"), allocated: total("alloc.bytes"), count: total("alloc.count") });
  const [, live] = /memory +([\d,]+) /.exec(rtrace("report", "snapshot"));
  assert.match(await page.text("#answer"), new RegExp(`^memory: [^~]* in ${live} allocations held.*: ~`));
  assert.deepEqual(await page.texts("#timeline, [data-histogram]"), []);
});

test("what does not fit is summed, and nothing lost is left out", async () => {
  rtrace("report", "large", "--html", "large.html");
  assert.ok(statSync("large.html").size < 10e6);
  await page.open("large.html");
  const { sites } = json("report", "large", "-r", "memory", "--group", "line");
  const shown = await page.figures();
  for (const figure of Object.keys(METRICS)) assert.equal(shown[figure], sum(sites, figure), figure);
  // Its one lost block has the lightest of all stacks.
  assert.deepEqual((await page.rows()).map(it => it.slice(1)), [[1, 1]]);
  assert.equal((await page.texts(".stack a")).length, 19);
  await page.goTo({ figure: "allocated", view: "down", open: "-" });
  assert.match(await page.text("#views"), /% is in small stacks/);
  const rows = await page.rows();
  assert.ok(rows.some(it => it[0] === "[other callers]"));
  assert.equal(rows.reduce((total, it) => total + it[1], 0), sum(sites, "allocated"));
});

test("two builds are compared across moved lines", async () => {
  for (const [by, key] of [["live", "live.requested"], ["peak", "peak.requested"], ["count", "alloc.count"], ["allocated", "alloc.requested"]]) {
    assert.equal(rtrace("diff", "old", "new", "--by", by, "--html", `${by}.html`), "");
    await page.open(`${by}.html`);
    const { sites } = json("diff", "old", "new", "--by", by, "--group", "line", "-r", "memory");
    const expected = sites.map(site => site.series[key]).map(([old, next]) => [next - old, old, next]);
    assert.deepEqual((await page.rows()).map(it => it.slice(1)).sort(), expected.sort(), by);
  }
  const changed = (await page.rows()).filter(it => it[1]).map(it => [it[0].split(" ")[0], it[1]]);
  assert.deepEqual(changed, [["borrow", -2000000], ["grow", 40 * 10000]]);
  assert.match(await page.text("#answer"), /borrow.*: -1\.9 MiB \(1\.9 MiB → 0 B\)/);
  const line = readFileSync("2/explored.cpp", "utf8").split("\n").findIndex(it => it.includes("void grow")) + 1;
  assert.ok((await page.text("#answer")).includes(`explored.cpp:${line}: +390.6 KiB`));

  const redness = name => page.tab.$$eval(".flame button", (all, name) => {
    const [red, , blue] = getComputedStyle(all.find(it => it.textContent.startsWith(name))).backgroundColor.match(/[\d.]+/g);
    return Math.sign(red - blue);
  }, name);
  assert.deepEqual([await redness("grow"), await redness("borrow")], [1, -1]);
  await page.click(".flame button", "grow");
  assert.deepEqual((await page.rows()).map(it => it.slice(1)), [[400000, 1200000, 1600000]]);
  await page.click("#view summary");
  await page.tab.waitForSelector(".stack");
  assert.match(await page.text(".stack"), /grow.*main/);
});
