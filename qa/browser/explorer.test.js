// The explorer on `t`, a scanned trace of answers/explored.cpp, beside `report --json`.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, afterEach, beforeEach, test } from "node:test";

import { METRICS, Page, isFirefox, json, launch, rtrace, sum } from "./page.js";

rtrace("report", "t", "--html", "p.html", "--source");
const browser = await launch();
const page = await Page.new(browser);
await page.open("p.html");
beforeEach(async () => {
  if (!page.tab.url().includes("/p.html")) await page.open("p.html");
  await page.goTo({});
});
afterEach(() => assert.deepEqual(page.faults.splice(0), []));
after(() => browser.close());

const FIGURES = Object.keys(METRICS);
const HOSTILE = "<img src=x onerror=console.error(2)></script>";
const sitesOf = (...flags) => json("report", "t", "-r", "memory", ...flags).sites;
const sites = sitesOf();
const under = name => sites.filter(site => site.stack.some(call => call.function?.startsWith(name)));
/** Firefox's driver is slow, so there a loop takes only its first round. */
const some = values => (isFirefox ? values.slice(0, 1) : values);
const row = (rows, name) => rows.find(it => it[0].startsWith(name))?.slice(1);
const options = name => page.tab.$$eval(`select[name=${name}] option`, all => all.map(it => it.value).filter(Boolean));

async function agrees(flags, figures = FIGURES.filter(it => it !== "peak")) {
  const [expected, shown] = [sitesOf(...flags), await page.figures()];
  assert.ok(expected.length > 0 && expected.length < sites.length, `${flags} selects some`);
  for (const figure of figures) assert.equal(shown[figure], sum(expected, figure), `${figure} with ${flags}`);
}

test("it opens on what is lost, and then on what grows", async () => {
  assert.match(await page.text("#answer"), /^memory: 48 B in 2 allocations lost:lose_a_little.*: 40 B in 1 allocation/);
  assert.match(await page.text("#answer"), /grow.*: 1\.1 MiB in 40 allocations, and growing to the end/);
  assert.match(await page.text("#answer"), /open_log.* such as path=\S*<b id=x>\.log/);
  assert.deepEqual((await page.rows()).map(it => it.slice(1)), [[40, 1], [8, 1]]);
  await page.choose("figure", "live");
  assert.deepEqual(row(await page.rows(), "lose_one_of"), [24, 3]);
  assert.ok((await page.texts("#view .bad")).includes(" 8 B of it lost"));
});

test("the table has the figures of each group", async () => {
  for (const group of some(["line", "function", "file", "library"])) {
    const byName = new Map();
    for (const site of sitesOf("--group", group)) {
      // A group that spans processes is one site in each, and is named after its heaviest stack.
      const key = { line: site.name.split(" ").at(-1), function: site.name.replace(/<\d+>/, "") }[group] ?? site.name;
      byName.set(key, [...(byName.get(key) ?? []), site]);
    }
    await page.click("#view nav a", `by ${group}`);
    for (const figure of FIGURES) {
      await page.choose("figure", figure);
      const expected = [...byName.values()].map(it => sum(it, figure)).filter(Boolean).sort((a, b) => b - a);
      assert.deepEqual((await page.rows()).map(it => it[1]), expected, `${figure} by ${group}`);
      assert.equal((await page.rows("#view tfoot tr"))[0][1], sum(sites, figure));
    }
  }
});

test("processes, threads, contexts and text narrow every figure", async () => {
  assert.deepEqual(await options("context"), ["<i>draw", "none", "parse"]);
  for (const [name, flag, number] of [["pid", "-p", 2], ["thread", "-t", 4], ["context", "-c", 3]]) {
    const values = await options(name);
    assert.equal(values.length, number, name);
    for (const value of some(values)) {
      await page.choose(name, value);
      const expected = sitesOf(flag, value);
      for (const [figure, shown] of Object.entries(await page.figures())) {
        if (figure !== "peak" || name === "pid") assert.equal(shown, sum(expected, figure), `${figure} of ${value}`);
      }
    }
    await page.choose(name, "");
  }
  await page.type("RECURSE");
  await agrees(["--function", "recurse"]);
  await page.choose("context", "parse");
  await agrees(["--function", "recurse", "-c", "parse"]);
});

test("a search finds a template's method, and its size is rounded as in the text", async () => {
  await page.goTo({ figure: "live" });
  await page.type("199>::method_at");
  assert.deepEqual((await page.rows()).map(it => it.slice(1)), [[1048575, 1]]);
  assert.equal(await page.text("#view tfoot td:first-child"), "1.0 MiB");
  await page.goTo({ figure: "live", text: "onerror" });
  assert.equal(await page.text("#view tfoot td:first-child"), "1.2 KiB");
  assert.match(rtrace("report", "t", "--function", "onerror"), /1\. 1\.2 KiB in/);
});

test("a drag keeps what the span acquired and still held at its end", async () => {
  assert.match(await page.text(".legend"), /^lose_a_little.*lose_one_of[^ ]* \S*resident size/);
  const [parent] = json("report", "t").processes;
  await page.goTo({ figure: "peak", pid: parent.pid });
  await page.tab.$eval("#timeline svg", it => it.scrollIntoView({ block: "center" }));
  const box = await (await page.tab.$("#timeline svg")).boundingBox();
  await page.tab.mouse.move(box.x + 0.9 * box.width, box.y + 50);
  await page.tab.mouse.down();
  await page.tab.mouse.move(box.x + 0.15 * box.width, box.y + 50, { steps: 3 });
  await page.tab.mouse.up();
  await page.drawn();
  assert.equal(await page.value("[name=figure]"), "live");
  const [, number, unit] = /resolves (\d+) (.?)s/.exec(await page.text("#timeline"));
  const slice = number * { µ: 1e3, m: 1e6, "": 1e9 }[unit];
  const spanFlags = async () => {
    const [from, to] = [await page.value("[name=from]") * slice, await page.value("[name=to]") * slice - 1];
    return ["-p", parent.pid, "--time", `${from / 1000}us-${to / 1000}us`, "--until", `${to / 1000}us`];
  };
  await agrees(await spanFlags());

  // However slow the run was, some span ends while `borrow`'s block is held.
  await page.choose("from", 0);
  const ends = await options("to");
  for (const to of [...ends.slice(ends.length / 2), ...ends].filter((_, at) => at % 4 === 3)) {
    await page.choose("to", to);
    if (row(await page.rows(), "borrow")) break;
  }
  assert.deepEqual(row(await page.rows(), "borrow"), [2000000, 1]);
  await agrees(await spanFlags());
  // By then the child has ended, and holds nothing.
  const held = (await page.figures()).live;
  await page.choose("pid", "");
  assert.equal((await page.figures()).live, held);
  await page.click("#timeline a", "Whole trace");
  assert.equal(row(await page.rows(), "borrow"), undefined);
  assert.match(await page.text(".legend"), /borrow.*resident size/);
});

test("the flame graph zooms, and library frames fold away", async () => {
  await page.goTo({ figure: "allocated" });
  await page.click("#views a", "Flame graph");
  const frames = () => page.tab.$$eval(".flame button", all =>
    all.map(it => [it.title.split(": ")[1].split(" in ")[0], Number(it.dataset.value), it.style.width]));
  assert.deepEqual(row(await frames(), "all"), [sum(sites, "allocated"), "100%"]);
  await page.click(".flame button", "work");
  assert.deepEqual(row(await frames(), "work"), [sum(under("work"), "allocated"), "100%"]);
  assert.equal((await page.figures()).count, sum(under("work"), "count"));
  assert.equal(row(await frames(), "main"), undefined);
  assert.equal(row(await frames(), "operator new"), undefined);
  await page.click("[name=fold]");
  assert.ok(row(await frames(), "operator new") && row(await frames(), "main"));
});

test("the trees open downwards and upwards", async () => {
  await page.goTo({ figure: "live", view: "down" });
  assert.deepEqual((await page.rows())[0], ["main", sum(under("main"), "live")]);
  assert.deepEqual(row(await page.rows(), "grow"), [40 * 30000]);
  await page.click("#view .twist[aria-expanded=true]");
  assert.equal(row(await page.rows(), "grow"), undefined);

  await page.click("#views a", "Bottom-up");
  assert.equal(row(await page.rows(), "work"), undefined);
  await page.click("#view .item", "recurse");
  await page.press("ArrowRight");
  const rows = await page.rows();
  const callers = rows.slice(rows.findIndex(it => it[0].startsWith("recurse"))).slice(0, 4);
  assert.deepEqual(callers.map(it => [it[0].slice(0, 4), it[1]]), [["recu", 1000], ["recu", 700], ["work", 200], ["main", 100]]);
});

test("callers and callees count a recursion once", async () => {
  await page.goTo({ figure: "live" });
  await page.click("#view .item", "recurse");
  await page.click("#selection a", "Callers and callees");
  const list = async name => (await page.rows(`[data-list=${name}] tbody tr`)).map(it => [it[0].split("(")[0], ...it.slice(1)]);
  assert.deepEqual(await list("Callers"), [["work", 800], ["recurse", 700], ["main", 200]]);
  assert.deepEqual(await list("Callees"), [["malloc", 1000], ["recurse", 700]]);
  await page.click("[data-list=Callers] .item", "work");
  assert.deepEqual(row(await list("Function"), "work"), [sum(under("work"), "live"), 0]);
  assert.deepEqual(row(await list("Callees"), "recurse"), [800]);
});

test("the selection has its source, sizes, lifetimes and examples", async () => {
  await page.click("#answer a", "lose_a_little");
  assert.match(await page.text(".source [aria-current]"), /^40 B\d+ .*malloc\(40\).*<b id=x>the lost line<\/b>$/);
  await page.click(".stack a", "main");
  assert.deepEqual((await page.rows(".source tr")).filter(it => it[1]).map(it => [it[0].trim(), it[1]]),
    [["lose_a_little();", 40], ["lose_one_of(3);", 8]]);

  await page.goTo({ figure: "count" });
  await page.click("#view .item", "work");
  const sizes = await page.rows('[data-histogram="By size"] tr');
  // Two threads have vectors of 10 to 509 numbers.
  assert.deepEqual(sizes.map(it => it[1]), [7, 16, 32, 64, 128, 253].map(it => 2 * it));
  assert.equal(sizes[0][0], "up to 64 B");
  await page.click("#view .item", "borrow");
  assert.match(await page.text('[data-histogram="By lifetime"] td:first-child'), /^under 10* s$/);

  await page.choose("resource", "file.fd");
  assert.match(await page.text("#view tbody .name"), /open_log.*path=\S*<b id=x>\.log/);
  assert.match(await page.text(".examples"), /path=\S*<b id=x>\.log/);
});

test("source is in the file only on request, and a filter is named", async () => {
  rtrace("report", "t", "--html", "q.html", "--until", "1h", "--function", "lose_", "--verdict", "lost");
  assert.ok(!readFileSync("q.html", "utf8").includes("the lost line"));
  await page.open("q.html");
  assert.match(await page.text("header"), /'lose_'; blocks that are lost directly.*until 3600\.000 s/);
  assert.doesNotMatch(await page.text("#answer, main, #text"), /never released/i);
  assert.match(await page.text("#selection"), /--source/);
  rtrace("report", "t", "--html", "r.html", "--verdict", "reachable");
  await page.open("r.html");
  assert.match(await page.text("#answer"), /^memory: the scan found nothing lost in what the filter selects/);
});

test("names with markup stay text in every view", async () => {
  for (const view of ["table", "flame", "down", "up", "callers"]) {
    await page.goTo({ figure: "live", view, text: "onerror" });
    assert.ok((await page.text("#view")).includes(HOSTILE), view);
    assert.ok((await page.text("#selection")).includes(HOSTILE), view);
    assert.deepEqual(await page.texts("img, #x, main b"), []);
  }
});

test("Back, a reload and a link keep the controls and the figures together", async () => {
  const seen = async () => [await page.value("[name=resource]"), await page.value("[type=search]"), await page.rows()];
  const first = await seen();
  await page.choose("resource", "file.fd");
  const second = await seen();
  await page.type("open_log");
  const third = await seen();
  assert.notDeepEqual(second, first);
  await page.tab.reload();
  await page.drawn();
  assert.deepEqual(await seen(), third);
  await page.tab.goto("about:blank");
  await page.tab.evaluate(() => void setTimeout(() => history.back()));
  await page.tab.waitForSelector("main[data-address]");
  assert.deepEqual(await seen(), third);
  await page.back();
  assert.deepEqual(await seen(), second);
  await page.back();
  assert.deepEqual(await seen(), first);

  const keys = ["resource", "figure", "pid", "thread", "span", "view", "group", "rows", "select", "open"];
  for (const value of ["-1", "3-1", "line:1e9", "down:x.7", "through:"]) {
    await page.goTo(Object.fromEntries(keys.map(key => [key, value])));
    assert.deepEqual(await seen(), first, value);
  }
});

test("the keyboard reaches the views and moves through them", async () => {
  await page.goTo({ figure: "live" });
  await page.tab.focus("#view nav a:last-child");
  await page.press("Tab");
  // Firefox stops at a box that scrolls.
  if (await page.tab.evaluate(() => document.activeElement.matches(".scroll"))) await page.press("Tab");
  await page.press("ArrowDown", "Enter");
  assert.match(await page.text("#selection h2"), /^grow/);
  assert.match(await page.focused(), /^grow/);

  await page.goTo({ figure: "live", view: "flame" });
  await page.tab.focus(".flame button[tabindex='0']");
  await page.press("ArrowDown", "ArrowDown", "ArrowRight", "Enter");
  assert.match(await page.text("#selection h2"), /^Through grow/);
  assert.match(await page.focused(), /^grow/);
});

test("names are readable at half a laptop's width, and in the dark", async () => {
  await page.tab.setViewport({ width: 683, height: 768 });
  for (const view of ["table", "down", "up", "callers", "flame"]) {
    await page.goTo({ figure: "live", view });
    assert.ok(await page.tab.evaluate(() => document.documentElement.scrollWidth <= 683), view);
    const widths = await page.tab.$$eval("#view td.name", all => all.map(it => it.clientWidth));
    assert.ok(widths.every(width => width > 300), `${view}: ${widths}`);
  }
  await page.tab.setViewport({ width: 1366, height: 768 });
  // Firefox's driver cannot choose a colour scheme.
  for (const value of isFirefox ? [] : ["dark", "light"]) {
    await page.tab.emulateMediaFeatures([{ name: "prefers-color-scheme", value }]);
    const [ink, paper] = await page.tab.$eval("body", body =>
      ["color", "backgroundColor"].map(key => Number(getComputedStyle(body)[key].match(/\d+/g)[1])));
    assert.ok((value === "dark" ? ink - paper : paper - ink) > 180, value);
  }
});
