import assert from "node:assert/strict";
import { controlSimulator, runSql, testPage } from "./harness.ts";

testPage(
  "the catalog shows types, units, descriptions and enum values, and previews a table",
  async (driver, page) => {
    const details = page.getByRole("region", { name: "Details" });
    await driver.clickTreeItem("power_windturbine_1");
    await driver.clickTreeItem("Turbine");
    await driver.waitForText("A wind turbine", details);
    await driver.clickTreeItem("external_id");
    await driver.waitForText("string", details);

    const search = page.getByRole("searchbox", { name: "Search tables and columns" });
    const [withUnit] = await runSql(
      "SELECT column_name, unit FROM information_schema.columns WHERE unit IS NOT NULL LIMIT 1",
    );
    await search.fill(withUnit.unit);
    await driver.clickTreeItem(withUnit.column_name);
    await driver.waitForText(withUnit.unit, details);
    await search.fill("ketch");
    await driver.clickTreeItem("rig");
    await driver.waitForText(/sloop/, details);
    await search.fill("no such ' name \\");
    await driver.waitForText("No matches");

    await search.fill("windturbine_1 sensor");
    await page.getByRole("treeitem", { name: "Sensor" }).waitFor();
    for (const key of ["ArrowDown", "ArrowDown", "Enter"]) await page.keyboard.press(key);
    await driver.waitForText("SELECT * FROM power_windturbine_1.Sensor LIMIT 100");
    await page.getByRole("columnheader", { name: /^external_id/ }).waitFor();
  },
);

testPage("the catalog lists RAW tables and functions", async (driver) => {
  for (const label of ["maintenance", "turbines", "capacity_kw", "maintenance"])
    await driver.clickTreeItem(label);
  for (const label of ["cdf_models", "time_series_resample", "granularity =>"])
    await driver.clickTreeItem(label);
  await driver.replaceText("SELECT ");
  await driver.clickButton("Insert name");
  await driver.waitForText("SELECT granularity", driver.editor);
});

testPage("a join is started from the model's diagram", async (driver, page) => {
  await driver.clickTab("Model");
  await driver.clickButton("Vessel");
  await driver.clickButton("Join owner");
  await driver.waitForText(/JOIN sailboat_sailboat_1.Owner b/, driver.editor);
  await driver.clickButton("Run");
  await driver.waitForText("Done");
  await page.getByRole("gridcell").first().waitFor();
});

testPage("markup and quotes in names and values stay text", async (driver, page) => {
  const markup = "<img src=x onerror=alert(1)><i>";
  const assetId = "it's \\ `odd`";
  const asset = { space: "power", externalId: assetId, name: `${markup} asset` };
  const assets = [{ space: "power", externalId: assetId }];
  const series = {
    space: "power",
    externalId: `${assetId}${markup}`,
    name: `${markup} series`,
    type: "numeric",
    assets,
  };
  await controlSimulator(
    "write",
    JSON.stringify({ upsert: { CogniteAsset: [asset], CogniteTimeSeries: [series] } }),
  );
  await runSql(`CREATE SCHEMA \`${markup}\` COMMENT '${markup} comment'`);
  await runSql(`CREATE VIEW \`${markup}\`.\`${markup} view\` AS
    SELECT name AS \`${markup} column\`, 1 AS \`${markup} number\` FROM CogniteAsset WHERE name LIKE '<img%'`);
  const expectText = async (text: string) => {
    await driver.waitForText(text);
    assert.equal(await page.locator("img[src], i").count(), 0);
  };

  await driver.clickButton("Reload the catalog");
  await driver.clickTreeItem(markup);
  await expectText(`${markup} comment`);
  await driver.clickTreeItem(`${markup} view`);
  await driver.clickButton("Preview");
  await driver.waitForRows([[asset.name, "1"]]);
  await driver.clickButton("Inspect");
  await expectText(`${markup} column`);
  await driver.clickTab("Profile");
  await expectText(asset.name);
  await driver.clickTab("Chart");
  await page.locator(".u-legend").getByText(`${markup} number`).waitFor();
  await expectText(`${markup} number`);
  await driver.clickTab("Plan");
  await driver.clickButton("Explain");
  await expectText("CdfScan");
  await driver.runScript(`SELECT \`${markup}\``, "Failed");
  await expectText(`column "${markup}"`);

  await driver.clickTab("Model");
  await page.getByRole("combobox", { name: "Schema" }).selectOption(markup);
  await expectText(`${markup} view`);
  await driver.clickTab("Trends");
  await driver.clickTreeItem(asset.name);
  await driver.clickTreeItem(series.name);
  await expectText("no points here");
  await runSql(`DROP SCHEMA \`${markup}\` CASCADE`);
});
