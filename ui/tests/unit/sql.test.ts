import assert from "node:assert/strict";
import { test } from "node:test";
import {
  quoteClipboardField,
  quoteIdentifier,
  quoteString,
  splitQualifiedName,
} from "../../src/data/quote.ts";
import { findStatementAt } from "../../src/editor/statements.ts";
import { parseOperators } from "../../src/plan/operators.ts";
import { formatPowerQuery } from "../../src/publish/powerQuery.ts";
import { chooseGranularity, clampRange, panRange, zoomRange } from "../../src/trends/queries.ts";

test("names and text are quoted for each dialect", () => {
  assert.equal(quoteIdentifier("Pump_1", "databricks"), "Pump_1");
  assert.equal(quoteIdentifier("Order", "databricks"), "`Order`");
  assert.equal(quoteIdentifier('a`"b', "databricks"), '`a``"b`');
  assert.equal(quoteIdentifier('a`"b', "postgres"), '"a`""b"');
  assert.equal(quoteString("\\'", "databricks"), String.raw`'\\\''`);
  assert.equal(quoteString("\\'", "postgres"), String.raw`'\'''`);
  assert.deepEqual(splitQualifiedName('main.`a.``b`."c"'), ["main", "a.`b", "c"]);
});

test("a copied string is never a formula, and a number stays a number", () => {
  assert.equal(quoteClipboardField("@SUM(A1)", true), "'@SUM(A1)");
  assert.equal(quoteClipboardField("a\t=1", true), '"a\t=1"');
  assert.equal(quoteClipboardField("-1", false), "-1");
});

test("the cursor selects the statement that it is in or after", () => {
  const sql = "\nA; \n\n  B;\n";
  const statements = [
    { start: 1, end: 2 },
    { start: 8, end: 9 },
  ];
  const indexes = Array.from(
    { length: sql.length + 1 },
    (_, cursor) => findStatementAt(sql, statements, cursor)?.start,
  );
  assert.deepEqual(indexes, [1, 1, 1, 1, 1, 1, 8, 8, 8, 8, 8, 8]);
  assert.equal(findStatementAt("", [], 0), undefined);
});

test("Power Query quotes names for SQL and then for M", () => {
  const parameters = [{ parameter_name: "end", udt_name: "timestamptz" }];
  const query = formatPowerQuery('host"#(lf)', { catalog: "main", schema: "s", name: 'a"\nb', parameters });
  assert.ok(query.includes('"SELECT * FROM s.""a""""#(000a)b""("'));
  assert.ok(query.includes('"""end"" => " & Quote(#"p_end")'));
  assert.ok(query.includes('PostgreSQL.Database("host""#(#)(lf)", "main")'));
});

test("a trend has at most one bucket for each pixel", () => {
  const choose = (seconds: number) => chooseGranularity({ start: 0, end: seconds * 1000 }, 1000).name;
  assert.deepEqual([1, 1000, 1001, 86_400, 315_360_000].map(choose), ["1s", "1s", "2s", "2m", "4d"]);
});

test("zooming and panning stay within the times that CDF stores", () => {
  assert.deepEqual(zoomRange({ start: 0, end: 1000 }, 0.5, 1), { start: 500, end: 1000 });
  assert.deepEqual(panRange({ start: 0, end: 1000 }, -0.25), { start: -250, end: 750 });
  assert.deepEqual(zoomRange({ start: 0, end: 1000 }, 1e15), {
    start: Date.UTC(1900, 0),
    end: Date.UTC(2100, 0),
  });
  assert.deepEqual(clampRange({ start: 5, end: 5 }), { start: 5, end: 15 });
});

test("a plan's lines are sorted into pushed and local steps", () => {
  const totals = { row_count: null, compute_ms: null, request_count: null, wait_ms: null };
  const filter = '{"and":[{"hasData":[]},{"range":{"property":["s","V/1","n"],"gt":9007199254740993}}]}';
  const [aggregate, scan] = parseOperators([
    { depth: 0, lines: ["AggregateExec: gby=[]", "local, because a is checked here"], ...totals },
    {
      depth: 1,
      lines: [
        "CdfScan: V",
        `request: POST /query {"with":{"rows":{"nodes":{"filter":${filter}}}}}`,
        "local: a = '; ', because b; write c",
      ],
      ...totals,
    },
  ]);
  assert.deepEqual(aggregate?.localSteps, [
    { subject: undefined, reason: "because a is checked here", advice: undefined },
  ]);
  assert.deepEqual(scan?.localSteps, [{ subject: "a = '; '", reason: "because b", advice: "write c" }]);
  assert.deepEqual([scan.parentIndex, scan.pushed], [0, ["n > 9007199254740993"]]);
});
