/** Writes docs/workbench.png, the README's screenshot, from the demo. */

import { join } from "node:path";
import { launchBrowser, startCdfsql } from "./processes.ts";

await using workbench = await startCdfsql(["demo", "--ui", "--no-open"]);
await using browser = await launchBrowser();
const context = await browser.newContext({ viewport: { width: 1280, height: 760 }, deviceScaleFactor: 1.5 });
const page = await context.newPage();
await page.goto(workbench.firstLine);
for (const label of ["power_windturbine_1", "Turbine", "capacity"]) {
  await page.getByRole("tree").getByText(label, { exact: true }).click();
}
await page.getByRole("button", { name: "Run", exact: true }).click();
await page.getByRole("tab", { name: "Chart" }).click();
await page.locator(".u-over").hover({ position: { x: 520, y: 100 } });
await page.screenshot({ path: join(import.meta.dirname, "../../docs/workbench.png") });
