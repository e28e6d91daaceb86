import assert from "node:assert/strict";
import { callApi, runSql, testPage } from "./harness.ts";

testPage("a query is published as a function, granted, and given a Power BI query", async (driver, page) => {
  await runSql("CREATE USER `bi@example.test`");
  await driver.replaceText("SELECT name FROM Vessel");
  await driver.clickButton("Publish");
  await page.getByRole("textbox", { name: "Name" }).fill("vessels");
  await driver.clickButton("Create function");
  await page.getByRole("dialog").getByRole("alert").waitFor();
  assert.deepEqual(await runSql("SHOW SCHEMAS LIKE 'reports'"), []);
  await page.keyboard.press("Escape");

  await driver.replaceText("SELECT name FROM Vessel WHERE space IN ('a', 'b') AND name = 'Any'");
  await driver.clickButton("Publish");
  await page.getByRole("textbox", { name: "Name" }).fill("vessels");
  await page.getByRole("textbox", { name: "Description" }).fill("The fleet's vessels");
  await driver.clickButton("Create function");
  await driver.waitForText("reports.vessels(space, name)");
  await page.getByLabel("Grant to a user or group").fill("bi@example.test");
  await driver.clickButton("Grant");
  await driver.waitForText("Granted to bi@example.test.");
  assert.equal((await runSql("SHOW GRANTS TO `bi@example.test`")).length, 3);

  await driver.clickButton("Copy the Power BI query");
  await driver.waitForText("Copied");
  // Evaluates the M expression of the SQL, with the values that its quoting functions would return.
  const expression = /Sql = (.*),\n +Database/s.exec(await driver.readClipboard())?.[1] ?? "";
  const values: Record<string, string> = {
    'QuoteList(#"p_space")': "ARRAY['sailboat', 'it''s']",
    'Quote(#"p_name")': "'MyBoat'",
  };
  const sql = expression
    .split(/\s+& /)
    .map((term) => values[term] ?? JSON.parse(term))
    .join("");
  const response = await callApi("POST", "query", { sql, format: "json", settings: { dialect: "postgres" } });
  assert.deepEqual(await response.json(), [{ name: "MyBoat" }]);
});

testPage("cached tables are listed and managed", async (driver, page) => {
  await driver.clickTab("Activity");
  await page.getByRole("textbox", { name: "View to cache" }).fill("power_windturbine_1.Turbine");
  await driver.clickButton("Cache table");
  const [{ count }] = await runSql("SELECT count(*) AS count FROM Turbine");
  const row = page.getByRole("row", { name: `main.power_windturbine_1.Turbine ${count} ` });
  await row.waitFor();
  await driver.clickButton("Refresh");
  await driver.clickButton("Uncache");
  await row.waitFor({ state: "detached" });
  assert.deepEqual(await runSql("SHOW CACHED TABLES"), []);
});
