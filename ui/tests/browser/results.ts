import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { testPage, waitForValue } from "./harness.ts";

testPage("values are exact, and can be inspected, sorted, copied and profiled", async (driver, page) => {
  await driver.runScript(`SELECT * FROM (VALUES
    (9223372036854775807, '=1+1', array(9007199254740993, NULL)),
    (NULL, 'NULL', NULL),
    (9223372036854775806, '{"id":12345678901234567890}', array())) t(id, note, list)`);
  const first = ["9223372036854775807", "=1+1", "[9007199254740993,null]"];
  const second = ["NULL", "NULL", "NULL"];
  const third = ["9223372036854775806", '{"id":12345678901234567890}', "[]"];
  await driver.waitForRows([first, second, third]);
  assert.equal(await page.locator("[role=gridcell].null").count(), 2);

  await page.getByRole("columnheader", { name: /^id/ }).click();
  await driver.waitForRows([third, first, second]);
  for (const key of ["Alt+r", "ArrowDown", "ArrowRight", "Enter"]) await page.keyboard.press(key);
  const inspected = page.getByRole("complementary", { name: "Cell" }).locator("pre");
  await waitForValue(() => inspected.innerText(), '{\n  "id": 12345678901234567890\n}');
  for (const key of ["ArrowDown", "Shift+ArrowLeft", "Control+c"]) await page.keyboard.press(key);
  await waitForValue(() => driver.readClipboard(), "9223372036854775807\t'=1+1");

  await driver.clickTab("Profile");
  await page
    .getByRole("row", { name: /^id bigint .* 1 2 9223372036854775806 9223372036854775807/ })
    .waitFor();
});

testPage(
  "the grid renders only the visible rows of millions, and reports truncation",
  async (driver, page) => {
    await driver.runScript("SELECT id FROM range(2000001)");
    await driver.waitForText("Partial result: only the first 2,000,000 rows fit");
    await page.getByRole("grid").press("Control+End");
    await page.getByRole("gridcell", { name: "1999999" }).waitFor();
    assert.ok((await page.getByRole("gridcell").count()) < 40);
    await page.getByRole("grid").evaluate((grid) => grid.scrollTo(0, 0));
    await page.getByRole("gridcell", { name: "0", exact: true }).waitFor();
  },
);

testPage("a result is downloaded in each format", async (driver, page) => {
  await driver.runScript("SELECT 9007199254740993 AS id, '=1+1' AS note");
  const expectedContents = {
    CSV: /^id,note\n9007199254740993,'=1\+1\n$/,
    Excel: /^PK.*worksheets/s,
    Parquet: /^PAR1.*PAR1$/s,
    Arrow: /^ARROW1.*ARROW1$/s,
    JSON: /^\[\s*\{"id":9007199254740993,"note":"=1\+1"\}\s*\]/,
    "JSON Lines": /^\{"id":9007199254740993,"note":"=1\+1"\}\n$/,
  };
  for (const [format, expected] of Object.entries(expectedContents)) {
    await driver.clickButton("Download");
    const [download] = await Promise.all([page.waitForEvent("download"), driver.clickButton(format)]);
    assert.match(readFileSync(await download.path(), "latin1"), expected);
  }
});

testPage("charts have units, and times are in the session's zone", async (driver, page) => {
  await driver.runScript(`SET TIME ZONE 'Asia/Kolkata';
    SELECT TIMESTAMP '2025-06-01T12:00:00.000250Z' AS time, capacity FROM Turbine ORDER BY capacity LIMIT 1`);
  await page.getByRole("gridcell", { name: "2025-06-01 17:30:00.000250+05:30" }).waitFor();
  await driver.waitForText("Asia/Kolkata", page.getByRole("list", { name: "Session" }));
  await driver.clickTab("Chart");
  const countSeriesPixels = (canvas: HTMLCanvasElement) => {
    const { data = [] } = canvas.getContext("2d")?.getImageData(0, 0, canvas.width, canvas.height) ?? {};
    return [...data].filter((red, index) => index % 4 === 0 && red < 70 && (data[index + 2] ?? 0) > 200)
      .length;
  };
  for (const type of ["Line", "Scatter", "Bar"]) {
    await driver.clickButton(type);
    const chart = page.getByRole("img", { name: `${type} chart` });
    await driver.waitForText("capacity (kW)", page.locator(".u-legend"));
    await waitForValue(async () => (await chart.locator("canvas").evaluate(countSeriesPixels)) > 0, true);
    await chart.locator(".u-over").hover();
    await driver.waitForText("2025-06-01 17:30:00", page.locator(".u-legend"));
  }
});

testPage("the plan shows what was pushed, and why the rest was not", async (driver, page) => {
  await driver.replaceText("SELECT name FROM Vessel WHERE name = 'MyBoat' AND owner <> 'x' ORDER BY name");
  await driver.clickTab("Plan");
  await driver.clickButton("Explain analyze");
  const scan = await page.getByRole("button", { name: /^CdfScan/ }).innerText();
  assert.match(scan, /pushed name = "MyBoat".*local owner <> 'x'.*1 request · 1 row · .* CPU/s);
  const details = page.getByRole("complementary", { name: "Operator" });
  await driver.waitForText(/^because CDF needs the target's space/, details);
  await driver.waitForText(/^compare owner_instance_id/, details);
});
