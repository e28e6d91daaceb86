/** Measures the workbench on the demo, and prints a Markdown table. Set `CDFSQL_BIN` to an optimized build. */

import type { Page } from "playwright-core";
import { launchBrowser, startCdfsql } from "./processes.ts";

const SAMPLE_COUNT = 9;
const SCROLL_FRAME_COUNT = 200;

interface Timings {
  interactive: PromiseWithResolvers<number>;
  firstRows: PromiseWithResolvers<number>;
  sentAt: number;
  receivedAt: number | undefined;
}

declare const timings: Timings;

/** Runs in the page before its own script. Times are milliseconds since the navigation started. */
function installProbes(): void {
  const state: Timings = {
    interactive: Promise.withResolvers(),
    firstRows: Promise.withResolvers(),
    sentAt: 0,
    receivedAt: undefined,
  };
  Object.assign(globalThis, { timings: state });
  const resolveAfterPaint = (selector: string, resolve: (time: number) => void) => {
    const observer = new MutationObserver(() => {
      if (!document.querySelector(selector)) return;
      observer.disconnect();
      requestAnimationFrame(() => setTimeout(() => resolve(performance.now())));
    });
    observer.observe(document, { childList: true, subtree: true, attributes: true });
  };
  resolveAfterPaint(".cm-content[aria-label=SQL]", state.interactive.resolve);
  resolveAfterPaint("[role=gridcell]", state.firstRows.resolve);
  addEventListener("keydown", (event) => event.key === "Enter" && (state.sentAt = event.timeStamp), true);
  // The server sends the columns before it polls the first batch, so the time since then includes producing the rows.
  const decode = TextDecoder.prototype.decode;
  TextDecoder.prototype.decode = function (...decodeArguments) {
    const text = decode.apply(this, decodeArguments);
    if (state.sentAt > 0 && text.startsWith('{"type":"columns"')) state.receivedAt ??= performance.now();
    return text;
  };
}

/** Returns the duration of each frame while the grid scrolls by a page in every frame. */
function measureScrolling(page: Page): Promise<number[]> {
  return page.getByRole("grid").evaluate(async (grid, frameCount) => {
    const durations: number[] = [];
    for (let previous = await new Promise(requestAnimationFrame); durations.length < frameCount;) {
      grid.scrollBy(0, grid.clientHeight * 37);
      const now = await new Promise(requestAnimationFrame);
      durations.push(now - previous);
      previous = now;
    }
    return durations;
  }, SCROLL_FRAME_COUNT);
}

const QUERIES = {
  "100 rows from CDF": "SELECT * FROM SmallBoat LIMIT 100",
  "1,000,000 rows": "SELECT id, id * 0.5 AS half, concat('row ', id) AS label FROM range(1000000)",
};

await using workbench = await startCdfsql(["demo", "--ui", "--no-open"]);
await using browser = await launchBrowser();
const samples = new Map<string, number[]>();
const addSamples = (name: string, ...values: number[]) => samples.getOrInsert(name, []).push(...values);

for (const [name, sql] of Object.entries(QUERIES)) {
  for (let sampleIndex = 0; sampleIndex < SAMPLE_COUNT; sampleIndex++) {
    // A new context has an empty cache.
    await using context = await browser.newContext({ viewport: { width: 1440, height: 900 } });
    await context.addInitScript(installProbes);
    const page = await context.newPage();
    await page.goto(workbench.firstLine);
    addSamples(
      "From navigation until the editor accepts input",
      await page.evaluate(() => timings.interactive.promise),
    );
    await page.getByRole("treeitem").first().waitFor();
    await page.getByRole("textbox", { name: "SQL" }).fill(sql);
    await page.keyboard.press("Control+Enter");
    const paintedAt = await page.evaluate(() => timings.firstRows.promise);
    const { sentAt, receivedAt } = await page.evaluate(() => ({
      sentAt: timings.sentAt,
      receivedAt: timings.receivedAt ?? NaN,
    }));
    addSamples(`${name}: from the key press until the first rows are painted`, paintedAt - sentAt);
    addSamples(`${name}: from the start of execution until they are painted`, paintedAt - receivedAt);
    await page.getByText("Done", { exact: true }).waitFor();
    if (sql.includes("range") && sampleIndex === 0)
      addSamples(`${name}: a frame while scrolling`, ...(await measureScrolling(page)));
  }
}

console.log("| Measure | Median | Maximum |\n|---|---|---|");
for (const [name, values] of samples) {
  const sorted = values.toSorted((left, right) => left - right);
  console.log(`| ${name} | ${sorted[sorted.length >> 1]?.toFixed(0)} ms | ${sorted.at(-1)?.toFixed(0)} ms |`);
}
