import assert from "node:assert/strict";
import {
  controlSimulator,
  ENDLESS_QUERY,
  slowDownCdf,
  startWorkbench,
  testPage,
  workbenchUrl,
} from "./harness.ts";

testPage("the token leaves the address bar, and a wrong one is explained", async (driver, page) => {
  await driver.editor.waitFor();
  assert.equal(page.url(), `${workbenchUrl.origin}/`);
  await page.reload();
  await driver.editor.waitFor();
  await page.goto(`${workbenchUrl.origin}/#token=wrong`);
  await driver.waitForText("This page has no valid token.");
  assert.equal(await driver.editor.count(), 0);
});

testPage("a result that CDF cuts short is marked as partial, and is not downloaded", async (driver, page) => {
  await slowDownCdf();
  await driver.startScript(ENDLESS_QUERY);
  await page.getByRole("gridcell").first().waitFor();
  await controlSimulator("fail", "kind=datapoints,fault=403,times=always");
  await driver.waitForText(/Partial result: only the first [\d,]+ rows arrived before the statement failed/);
  await driver.waitForText(/403/, page.getByRole("alert"));

  await controlSimulator("reset");
  page.on("download", () => assert.fail("a partial file was saved"));
  await driver.clickButton("Download");
  await driver.clickButton("CSV");
  await driver.waitForText(/kB received/);
  await controlSimulator("fail", "kind=datapoints,fault=403,times=always");
  await driver.waitForText(/403/, page.getByRole("dialog"));
});

testPage(
  "a stopped server is reported, and its unfinished result is marked as partial",
  async (driver, page) => {
    await using workbench = await startWorkbench("stopped");
    await page.goto(workbench.firstLine);
    await slowDownCdf();
    await driver.startScript(ENDLESS_QUERY);
    await page.getByRole("gridcell").first().waitFor();
    await workbench.stop("SIGKILL");
    await driver.waitForText("cdfsql is not responding.");
    await driver.waitForText(/Partial result/);
    await driver.clickTab("Trends");
    await driver.waitForText("the connection to cdfsql was lost");
  },
);
