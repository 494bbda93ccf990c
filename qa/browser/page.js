// A page of rtrace's in a real browser, and the commands that its figures are compared with.
// `BROWSER` is chromium or firefox-esr, and `RTRACE` the command. Files are in the working directory.

import { execFileSync } from "node:child_process";
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";

import puppeteer from "puppeteer-core";

const program = process.env.BROWSER ?? "chromium";
export const isFirefox = program.startsWith("firefox");

const run = (command, args) => execFileSync(command, args, { encoding: "utf8", maxBuffer: 1 << 30, stdio: "pipe" });
export const rtrace = (...args) => run(process.env.RTRACE, args);
export const json = (...args) => JSON.parse(rtrace(...args, "--json", "-"));

export function launch() {
  const quiet = ["--disable-gpu", "--disable-quic", "--disable-component-update"];
  return puppeteer.launch({
    browser: isFirefox ? "firefox" : "chrome",
    executablePath: run("sh", ["-c", 'command -v "$0"', program]).trim(),
    pipe: !isFirefox,
    args: isFirefox ? [] : [...quiet, ...(process.getuid() === 0 ? ["--no-sandbox"] : [])],
    defaultViewport: { width: 1366, height: 768 },
    timeout: 120_000,
  });
}

export class Page {
  /** What the console showed, and each request for anything but a page itself. */
  faults = [];

  static async new(browser) {
    const page = Object.assign(new Page(), { tab: await browser.newPage() });
    page.tab.setDefaultTimeout(120_000);
    page.tab.on("console", message => page.faults.push(message.text()));
    page.tab.on("pageerror", error => page.faults.push(error.stack));
    page.tab.on("request", request => {
      if (!/^(file:.*\.html(#.*)?|data:.*|about:blank)$/.test(request.url())) page.faults.push(request.url());
    });
    return page;
  }

  async open(file) {
    await this.tab.goto(pathToFileURL(resolve(file)).href);
    await this.drawn();
  }

  /** Waits until the page shows its address. */
  async drawn() {
    if (this.faults.length) throw new Error(this.faults.join("\n"));
    await this.tab.waitForFunction(() => document.querySelector("main").dataset.address === location.hash, { polling: 5 });
  }

  async goTo(state) {
    await this.tab.evaluate(hash => void (location.hash = hash), `${new URLSearchParams(state)}&`);
    await this.drawn();
  }

  /** Clicks, with the mouse, the first element of a selector that has a text. */
  async click(selector, text = "") {
    const find = (selector, text) => [...document.querySelectorAll(selector)].find(it => it.textContent.includes(text));
    const element = (await this.tab.evaluateHandle(find, selector, text)).asElement();
    if (!element) throw new Error(`no ${selector} has ${text}`);
    await element.evaluate(it => it.scrollIntoView({ block: "center" }));
    await element.click();
    await this.drawn();
  }

  async choose(name, value) {
    await this.tab.select(`select[name=${name}]`, String(value));
    await this.drawn();
  }

  async press(...keys) {
    for (const key of keys) {
      await this.tab.keyboard.press(key);
      await this.drawn();
    }
  }

  async type(text) {
    await this.tab.type("[type=search]", text);
    await this.drawn();
  }

  async back() {
    const hash = await this.tab.evaluate(() => (history.back(), location.hash));
    await this.tab.waitForFunction(hash => location.hash !== hash, { polling: 5 }, hash);
    await this.drawn();
  }

  texts = selector => this.tab.$$eval(selector, all => all.map(it => it.textContent));
  text = async selector => (await this.texts(selector)).join("\n");
  value = selector => this.tab.$eval(selector, it => it.value);
  focused = () => this.tab.evaluate(() => document.activeElement.textContent);

  /** Each row as its name and its exact figures. */
  rows = (selector = "#view tbody tr") =>
    this.tab.$$eval(selector, rows => rows.map(row => [
      (row.querySelector(".title") ?? row.querySelector(".item") ?? row.querySelector(".name") ?? row.firstChild).textContent,
      ...[...row.querySelectorAll("data")].map(it => Number(it.value)),
    ]));

  /** The figures of the selection, by name. */
  figures = () =>
    this.tab.$$eval("[data-figure]", all =>
      Object.fromEntries(all.map(it => [it.dataset.figure, Number(it.querySelector("data").value)])));
}

/** The keys of `report --json` that the explorer's figures stand for. */
export const METRICS = {
  lost: "lost.requested",
  live: "live.requested",
  peak: "peak.requested",
  allocated: "alloc.requested",
  count: "alloc.count",
  temporary: "temporary.count",
};

export const sum = (sites, figure) => sites.reduce((total, site) => total + (site.metrics[METRICS[figure]] ?? 0), 0);
