/** The HTTP API and the command, without a browser. */

import assert from "node:assert/strict";
import { once } from "node:events";
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { get, type IncomingMessage } from "node:http";
import { test } from "node:test";
import { tableFromIPC } from "@uwdata/flechette";
import { startCdfsql } from "../../scripts/processes.ts";
import * as harness from "./harness.ts";

const { callApi, runSql, token, workbenchUrl } = harness;

/** `fetch` does not let a caller set `Host`. */
async function getStatus(path: string, headers: Record<string, string>): Promise<number | undefined> {
  const [response] = (await once(get(new URL(path, workbenchUrl), { headers }), "response")) as [
    IncomingMessage,
  ];
  response.resume();
  return response.statusCode;
}

test("every API route answers 401 without the right token", async () => {
  const routes = [
    "POST query",
    "GET session",
    "POST complete",
    "POST analyze",
    "GET workspace",
    "PATCH workspace",
  ];
  for (const route of [...routes, "GET statements", "DELETE statements/1", "GET unknown"]) {
    const [method, path] = route.split(" ");
    for (const authorization of ["", "Bearer ", "Bearer wrong", `Bearer ${token}0`]) {
      const response = await fetch(new URL(`/api/v1/${path}`, workbenchUrl), {
        method,
        headers: { authorization },
      });
      assert.equal(response.status, 401, `${route} with "${authorization}"`);
    }
  }
});

test("a foreign Host or Origin is rejected, even with the token", async () => {
  const authorization = `Bearer ${token}`;
  for (const path of ["/", "/api/v1/session"]) {
    for (const host of ["example.test", "127.0.0.1.example.test", "example.test@127.0.0.1"]) {
      assert.equal(await getStatus(path, { authorization, host }), 403, host);
    }
    for (const origin of ["http://example.test", "null", "http://127.0.0.1:1"]) {
      assert.equal(await getStatus(path, { authorization, origin }), 403, origin);
    }
    assert.equal(await getStatus(path, { authorization, origin: workbenchUrl.origin }), 200);
    assert.equal(await getStatus(path, { authorization, host: "localhost:9000" }), 200);
  }
});

test("the page has a strict policy, and a wrong launch code reveals no token", async () => {
  const response = await fetch(workbenchUrl);
  const policy = response.headers.get("content-security-policy") ?? "";
  assert.match(policy, /^default-src 'none'; script-src 'self';/);
  assert.doesNotMatch(policy, /unsafe|\*/);
  assert.ok(!(await response.text()).includes(token));
  const redirect = await fetch(new URL("/launch/wrong", workbenchUrl), { redirect: "manual" });
  assert.equal(redirect.headers.get("location"), "/");
});

test(
  "the browser is started with a link that works once",
  { skip: process.platform !== "linux" },
  async () => {
    const directory = harness.getHomeDirectory("bin");
    mkdirSync(directory);
    writeFileSync(`${directory}/xdg-open`, `#!/bin/sh\necho "$1" > "$0.url"`, { mode: 0o700 });
    await using demo = await startCdfsql(["demo", "--ui", "--scale", "0.01"], { PATH: directory });
    const path = `${directory}/xdg-open.url`;
    await harness.waitForValue(() => existsSync(path) && readFileSync(path, "utf8").endsWith("\n"), true);
    const launchUrl = readFileSync(path, "utf8").trim();
    const readRedirect = async () => (await fetch(launchUrl, { redirect: "manual" })).headers.get("location");
    const { hash } = new URL(demo.firstLine);
    assert.ok(!launchUrl.includes(hash.replace("#token=", "")));
    assert.deepEqual([await readRedirect(), await readRedirect()], [`/${hash}`, "/"]);
  },
);

test("the default response is an Arrow stream", async () => {
  const response = await callApi("POST", "query", { sql: "SELECT 9007199254740993 AS n" });
  const table = tableFromIPC(await response.bytes(), { useBigInt: true });
  assert.deepEqual(table.toArray(), [{ n: 9007199254740993n }]);
});

test("bad requests get an error that names the cause", async () => {
  const cases: [object, number, RegExp][] = [
    [{}, 422, /missing field `sql`/],
    [{ sql: "SELECT 1", format: "pdf" }, 422, /unknown variant `pdf`/],
    [{ sql: "x".repeat(4 << 20) }, 413, /limit of 4194304 bytes/],
    [{ sql: "SELECT 1; SELECT 2" }, 400, /expected one statement/],
    [{ sql: "SELECT 1", max_rows: 1 }, 400, /max_rows/],
    [{ sql: "SELECT 1", settings: { timezone: "Mars" } }, 400, /Mars/],
    [{ sql: "SELECT :n", parameters: { ":n": { type: "bigint", value: "x" } } }, 400, /parameter :n/],
    [{ sql: "SELECT $2", parameters: { $2: { value: "x" } } }, 400, /numbered from \$1/],
  ];
  for (const [body, expectedStatus, expectedMessage] of cases) {
    const response = await callApi("POST", "query", body);
    assert.equal(response.status, expectedStatus);
    assert.match((await response.json()).message, expectedMessage);
  }
});

test("offsets count UTF-16 code units", async () => {
  const sql = "SELECT '😀;'; SELECT nam FROM Vessel WHERE name = :name; SELECT (";
  assert.deepEqual(await (await callApi("POST", "analyze", { sql })).json(), [
    { start: 0, end: 12, placeholders: [] },
    { start: 14, end: sql.lastIndexOf(";"), placeholders: [":name"] },
    { start: sql.length - 8, end: sql.length, placeholders: null },
  ]);
  assert.equal((await (await callApi("POST", "complete", { sql, cursor: 24 })).json()).start, 21);
  assert.equal((await callApi("POST", "complete", { sql, cursor: 1e6 })).status, 200);
  assert.equal((await (await callApi("POST", "query", { sql: "SELECT '😀', nope" })).json()).offset, 13);
});

test("a file response is aborted if CDF fails in mid-result", async () => {
  await harness.slowDownCdf();
  const response = await callApi("POST", "query", { sql: harness.ENDLESS_QUERY });
  assert.equal(response.status, 200);
  await harness.controlSimulator("fail", "kind=datapoints,fault=403,times=always");
  await assert.rejects(response.bytes());
});

test("only the administrator reads local files, and the token and secrets stay out of the log", async () => {
  const path = harness.getHomeDirectory("tags.csv");
  writeFileSync(path, "tag\nP-101\n");
  const readFile = `SELECT tag FROM read_files('${path}')`;
  await using administrator = await harness.startWorkbench("users", "--verbose");
  const url = new URL(administrator.firstLine);
  assert.deepEqual(await runSql(readFile, url), [{ tag: "P-101" }]);
  await runSql("CREATE USER viewer PASSWORD 'correct horse'", url);
  await administrator.stop();
  assert.match(administrator.readStandardError(), /CREATE USER viewer/);
  assert.doesNotMatch(administrator.readStandardError(), new RegExp(`horse|${url.hash.slice(7)}`));

  await using viewer = await harness.startWorkbench("users", "--as", "viewer");
  for (const sql of [readFile, "SELECT name FROM Vessel", "CREATE USER other"]) {
    const response = await callApi("POST", "query", { sql, settings: {} }, new URL(viewer.firstLine));
    assert.equal(response.status, 400, sql);
  }
});

test("the command serves the demo, and listens only on loopback", async () => {
  await using demo = await startCdfsql(["demo", "--ui", "--no-open", "--scale", "0.01"]);
  assert.match(demo.firstLine, /^http:\/\/127\.0\.0\.1:\d+\/#token=[0-9a-f]{32}$/);
  assert.ok(!demo.firstLine.includes(token));
  const { initial_sql } = await (await callApi("GET", "session", undefined, new URL(demo.firstLine))).json();
  for (const sql of initial_sql.split(";").slice(0, -1)) {
    assert.notDeepEqual(await runSql(sql, new URL(demo.firstLine)), []);
  }
  await assert.rejects(harness.startWorkbench("shared", "--listen", "0.0.0.0:0"), /only on loopback/);
});
