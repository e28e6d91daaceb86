/** One simulator, one workbench and one browser for all tests. Each test gets a new browser context. */

import assert from "node:assert/strict";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, afterEach, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import type { Browser, Locator, Page } from "playwright-core";
import { findChromium, launchBrowser, startCdfsql } from "../../scripts/processes.ts";

const TIMEOUT_MS = 60_000;

/** With `slowDownCdf`, this returns rows for hours. */
export const ENDLESS_QUERY = "SELECT timestamp, value FROM time_series_datapoints WHERE space = 'power'";

const directory = mkdtempSync(join(tmpdir(), "cdfsql-ui-"));
const configPath = join(directory, "config.toml");
const simulator = await startCdfsql(["sim", "--scale", "0.1", "--write-config", configPath]);

export function getHomeDirectory(name: string): string {
  return join(directory, name);
}

export function startWorkbench(homeName: string, ...extraArguments: string[]) {
  const connection = [
    "--config",
    configPath,
    "--home",
    getHomeDirectory(homeName),
    "--schema",
    "sailboat_sailboat_1",
  ];
  return startCdfsql(["ui", "--no-open", ...connection, ...extraArguments]);
}

// Without the memory cache, a plan does not depend on what earlier tests have read.
const workbench = await startWorkbench("shared", "--max-cache-mb", "0");
export const workbenchUrl = new URL(workbench.firstLine);
export const token = workbenchUrl.hash.replace("#token=", "");
let browser: Browser | undefined;

export async function controlSimulator(path: string, body = ""): Promise<void> {
  const response = await fetch(`http://${simulator.firstLine.split(" ").at(-1)}/_sim/${path}`, {
    method: "POST",
    body,
  });
  assert.ok(response.ok, await response.text());
}

export async function listCdfRequests(): Promise<{ path: string; body: any }[]> {
  return (await fetch(`http://${simulator.firstLine.split(" ").at(-1)}/_sim/requests`)).json();
}

export function slowDownCdf(): Promise<void> {
  return controlSimulator("options", "page_cap=100,latency_ms=100");
}

export function callApi(method: string, path: string, body?: object, url = workbenchUrl): Promise<Response> {
  const headers = {
    Authorization: `Bearer ${url.hash.replace("#token=", "")}`,
    "Content-Type": "application/json",
  };
  return fetch(new URL(`/api/v1/${path}`, url), {
    method,
    headers,
    ...(body && { body: JSON.stringify(body) }),
  });
}

/** Runs one statement in the shared session, and returns its rows. */
export async function runSql(sql: string, url = workbenchUrl): Promise<any[]> {
  const response = await callApi("POST", "query", { sql, format: "json" }, url);
  const text = await response.text();
  assert.ok(response.ok, text);
  return text ? JSON.parse(text) : [];
}

/** Polls `readValue` until it returns `expected`. */
export async function waitForValue(readValue: () => unknown, expected: unknown): Promise<void> {
  const deadline = Date.now() + TIMEOUT_MS;
  for (;;) {
    const actual = await readValue();
    try {
      return assert.deepEqual(actual, expected);
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
    await sleep(50);
  }
}

export async function countEndlessStatements(): Promise<number> {
  const statements: { sql: string }[] = await (await callApi("GET", "statements")).json();
  return statements.filter(({ sql }) => sql === ENDLESS_QUERY).length;
}

/** What a user does on the page. */
export class Driver {
  readonly page: Page;
  readonly editor: Locator;

  constructor(page: Page) {
    this.page = page;
    this.editor = page.getByRole("textbox", { name: "SQL" });
  }

  clickButton(name: string): Promise<void> {
    return this.page.getByRole("button", { name, exact: true }).click();
  }

  clickTab(name: string): Promise<void> {
    return this.page.getByRole("tab", { name, exact: true }).click();
  }

  clickTreeItem(label: string): Promise<void> {
    return this.page.getByRole("tree").getByText(label, { exact: true }).first().click();
  }

  waitForText(text: string | RegExp, scope: Page | Locator = this.page): Promise<void> {
    return scope.getByText(text).filter({ visible: true }).first().waitFor();
  }

  /** Playwright's `fill` would select the text without the editor's knowledge. */
  async replaceText(sql: string): Promise<void> {
    await this.editor.press("Control+a");
    await this.page.keyboard.insertText(sql);
  }

  async startScript(sql: string): Promise<void> {
    await this.replaceText(sql);
    await this.editor.press("Control+Shift+Enter");
  }

  async runScript(sql: string, expectedStatus = "Done"): Promise<void> {
    await this.startScript(sql);
    const status = await this.page.locator(".status:not(.running)").innerText();
    assert.equal(status, expectedStatus, (await this.page.getByRole("alert").allInnerTexts()).join());
  }

  /** Waits until the visible rows of the grid are `expected`. */
  waitForRows(expected: string[][]): Promise<void> {
    const readRows = () =>
      this.page
        .locator("[role=row]:has([role=gridcell])")
        .evaluateAll((rows) =>
          rows.map((row) => [...row.querySelectorAll("[role=gridcell]")].map((cell) => cell.textContent)),
        );
    return waitForValue(readRows, expected);
  }

  readClipboard(): Promise<string> {
    return this.page.evaluate(() => navigator.clipboard.readText());
  }
}

/** Defines a test on a new page. It fails on a script error, a policy violation or a request to another host. */
export function testPage(name: string, run: (driver: Driver, page: Page) => Promise<void>): void {
  const skip = !findChromium() && process.env["CI"] !== "true" && "Chromium is not installed";
  test(name, { skip }, async () => {
    browser ??= await launchBrowser();
    await using context = await browser.newContext({
      viewport: { width: 1280, height: 800 },
      permissions: ["clipboard-read", "clipboard-write"],
      reducedMotion: "reduce",
    });
    context.setDefaultTimeout(TIMEOUT_MS);
    const problems: string[] = [];
    context.on("weberror", (error) => problems.push(String(error.error().stack)));
    context.on(
      "console",
      (message) => /Content Security|Trusted/.test(message.text()) && problems.push(message.text()),
    );
    context.on(
      "request",
      (request) => request.url().includes("//127.0.0.1:") || problems.push(request.url()),
    );
    const page = await context.newPage();
    await page.goto(workbenchUrl.href);
    await run(new Driver(page), page);
    assert.deepEqual(problems, []);
  });
}

afterEach(async () => {
  await controlSimulator("options", "page_cap=100000,latency_ms=0");
  await controlSimulator("reset");
  await runSql("RESET ALL");
});

after(async () => {
  await Promise.all([browser?.close(), workbench.stop(), simulator.stop()]);
  rmSync(directory, { recursive: true });
});
