import assert from "node:assert/strict";
import { existsSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import * as harness from "./harness.ts";

const { countEndlessStatements, ENDLESS_QUERY, testPage, waitForValue } = harness;

testPage("the statement at the cursor, the selection or the whole script runs", async (driver, page) => {
  await driver.replaceText("SELECT 'a;' AS first;\nSELECT 2 + 3");
  await page.keyboard.press("Control+Enter");
  await driver.waitForRows([["5"]]);
  await page.keyboard.press("Control+Home");
  await page.keyboard.press("Control+Enter");
  await driver.waitForRows([["a;"]]);
  await page.keyboard.press("ArrowDown");
  for (let count = 0; count < "SELECT 2".length; count++) await page.keyboard.press("Shift+ArrowRight");
  await page.keyboard.press("Control+Enter");
  await driver.waitForRows([["2"]]);
  await driver.clickButton("Run all");
  await driver.waitForRows([["5"]]);
  await page.getByRole("combobox", { name: "Statement" }).selectOption("0");
  await driver.waitForRows([["a;"]]);
});

testPage("completion, error positions, notices and parameters come from the engine", async (driver, page) => {
  // Completion offers only keywords while the catalog is slow to load, so the word is typed until it is loaded.
  const completeWord = async () => {
    await driver.replaceText("SELECT * FROM Vessel v WHERE v.speed_ts_");
    await page.keyboard.type("i");
    const list = page.locator(".cm-tooltip-autocomplete:not(.cm-tooltip-autocomplete-disabled)");
    await list.waitFor({ timeout: 5000 }).catch(() => {});
    await page.keyboard.press("Tab");
    return driver.editor.innerText();
  };
  await waitForValue(completeWord, "SELECT * FROM Vessel v WHERE v.speed_ts_instance_id");

  await driver.replaceText("SELECT '😀';\nSELECT nmae FROM Vessel");
  await page.keyboard.press("Control+Enter");
  await driver.waitForText(/did you mean "name"/);
  assert.equal(await page.locator(".sql-error").innerText(), "nmae");

  await driver.runScript("SELECT value FROM time_series_datapoints WHERE instance_id = 'power:missing'");
  await driver.waitForText(/power:missing/, page.getByRole("note"));

  await driver.replaceText("SELECT :label, :count + 1, :absent");
  await page.getByRole("textbox", { name: ":label" }).fill("'); DROP VIEW v; --");
  await page.getByRole("textbox", { name: ":count" }).fill("9007199254740992");
  await page.getByRole("combobox", { name: "Type of :count" }).selectOption("bigint");
  await page.getByRole("combobox", { name: "Type of :absent" }).selectOption("null");
  await driver.clickButton("Run");
  await driver.waitForRows([["'); DROP VIEW v; --", "9007199254740993", "NULL"]]);
});

testPage(
  "Cancel, the activity screen, and closing a tab or the page each cancel a statement",
  async (driver, page) => {
    await harness.slowDownCdf();
    const startStatement = async () => {
      await driver.startScript(ENDLESS_QUERY);
      await driver.waitForText("Running");
      await page.getByRole("gridcell").first().waitFor();
      await driver.waitForText(/[1-9]\d* CDF request/);
      assert.equal(await countEndlessStatements(), 1);
    };
    await startStatement();
    await driver.clickButton("Cancel");
    await driver.waitForText(/Partial result: .* was canceled/);
    await waitForValue(countEndlessStatements, 0);

    await startStatement();
    await page.keyboard.press("Alt+4");
    await page.getByRole("row", { name: ENDLESS_QUERY }).getByRole("button", { name: "Cancel" }).click();
    await driver.clickTab("Query");
    await driver.waitForText("the statement was canceled");

    await startStatement();
    await page
      .locator(".editor-tab.active")
      .getByRole("button", { name: /^Close/ })
      .click();
    await waitForValue(countEndlessStatements, 0);

    await startStatement();
    await page.close();
    await waitForValue(countEndlessStatements, 0);
  },
);

testPage("tabs, history and the theme survive a restart, without secrets", async (driver, page) => {
  await using first = await harness.startWorkbench("restart");
  await page.goto(first.firstLine);
  await driver.runScript("SELECT 'in the history'");
  await page.getByRole("tab", { name: "Query 1" }).press("F2");
  await page.getByRole("textbox", { name: "Tab name" }).fill("Report");
  await page.keyboard.press("Enter");
  await driver.clickButton("New tab");
  await driver.runScript(
    "SELECT 'kept';\nCREATE USER u PASSWORD 'hunter2 hunter2';\n-- f(client_secret => 'hunter3')\nSELECT 'last'",
  );
  await driver.clickButton("Use the dark theme");
  const path = join(harness.getHomeDirectory("restart"), "workbench.json");
  const isSaved = () =>
    existsSync(path) && ["Report", "last", "dark"].every((text) => readFileSync(path, "utf8").includes(text));
  await waitForValue(isSaved, true);
  await first.stop();
  assert.doesNotMatch(readFileSync(path, "utf8"), /hunter/);
  assert.equal(statSync(path).mode & 0o077, 0);

  await using second = await harness.startWorkbench("restart");
  await page.goto(second.firstLine);
  await driver.waitForText(/SELECT 'kept';.*Not saved.*SELECT 'last'/, page.locator(".editor"));
  assert.equal(await page.locator("html").getAttribute("data-theme"), "dark");
  await driver.clickTab("Report");
  await driver.waitForText("SELECT 'in the history'", driver.editor);
  await driver.clickTab("History");
  await waitForValue(() => page.locator(".history code").allInnerTexts(), ["SELECT 'in the history'"]);
  await driver.clickButton("Clear");
  await driver.waitForText("No statements");
});
