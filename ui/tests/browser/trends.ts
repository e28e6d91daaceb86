import assert from "node:assert/strict";
import { controlSimulator, listCdfRequests, runSql, testPage } from "./harness.ts";

testPage("a trend is read at the screen's resolution, down to raw points", async (driver, page) => {
  const shown = page.getByRole("group", { name: "Shown series" });
  const sql = page.getByRole("region", { name: "SQL of the trend" }).locator("pre");
  const waitForLoad = () => shown.and(page.locator("[aria-busy=false]")).waitFor();
  const setTime = async (label: string, time: string) => {
    await page.getByLabel(label, { exact: true }).fill(time);
    await page.keyboard.press("Enter");
  };
  await driver.clickTab("Trends");
  await setTime("Start", "2015-04-01T00:00");
  await setTime("End", "2025-04-01T00:00");
  await driver.clickTreeItem("North Bank wind farm");
  await driver.clickTreeItem("Turbine 1");
  await driver.clickTreeItem("turbine-0.wind");
  await driver.waitForText("4d buckets", shown);
  await page.getByRole("searchbox", { name: "Search time series" }).fill("turbine-1.power");
  await driver.clickTreeItem("turbine-1.power");
  await driver.waitForText("turbine-1.power (kW)");
  await waitForLoad();

  await controlSimulator("reset");
  await page.getByRole("group", { name: "Trend", exact: true }).press("ArrowLeft");
  await driver.waitForText("TIMESTAMP '2010-", sql);
  const requests = (await listCdfRequests()).filter(({ path }) => path.includes("/timeseries/"));
  assert.equal(requests.length, 1);

  await setTime("End", "2025-03-02T00:00");
  await setTime("Start", "2025-03-01T00:00");
  await driver.waitForText("raw, 216", shown);
  const box = await page.locator(".u-over").boundingBox();
  assert.ok(box);
  await page.mouse.move(box.x + box.width * 0.25, box.y + 50);
  await page.mouse.down();
  await page.mouse.move(box.x + box.width * 0.75, box.y + 50, { steps: 3 });
  await page.mouse.up();
  await driver.waitForText(/raw, 10[789]$/, shown);

  const [shownSql = ""] = (await sql.innerText()).split(";");
  assert.match(shownSql, /time_series_datapoints/);
  assert.ok((await runSql(shownSql)).length >= 214);

  // No point lies in this range, so the line comes from the points on each side.
  await setTime("Start", "2025-03-01T12:03");
  await setTime("End", "2025-03-01T12:05");
  await driver.waitForText("raw, 0", shown);
  await driver.clickButton("Open in the editor");
  await driver.waitForText("cdf_models.time_series_resample", driver.editor);
});

testPage("trends and the catalog work in the PostgreSQL dialect", async (driver, page) => {
  await driver.runScript("SET dialect = postgres; SET pushdown = off; SET flat_types = on");
  await driver.waitForText("postgres", page.getByRole("list", { name: "Session" }));
  await page.getByRole("searchbox", { name: "Search tables and columns" }).fill("ketch");
  await driver.clickTreeItem("rig");
  await driver.clickTab("Trends");
  await page.getByRole("searchbox", { name: "Search time series" }).fill("rbine-0.win");
  await driver.clickTreeItem("turbine-0.wind");
  await driver.waitForText(/raw, 1,\d{3}/);
  await controlSimulator("fail", "kind=datapoints,fault=403,times=always");
  await driver.clickButton("30d");
  await driver.waitForText(/403/, page.getByRole("alert"));
  await controlSimulator("reset");
  await driver.clickButton("Retry");
  await driver.waitForText("1h buckets");
});
