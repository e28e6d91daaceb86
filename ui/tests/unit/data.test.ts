import assert from "node:assert/strict";
import { test } from "node:test";
import * as arrow from "@uwdata/flechette";
import { FrameDecoder } from "../../src/api/frames.ts";
import { computeProfile } from "../../src/data/profile.ts";
import { decodeBatch, ResultSet } from "../../src/data/result.ts";
import { formatLocalTime, formatTimestamp, parseLocalTime } from "../../src/data/time.ts";
import { formatValue, indentJson, sortIndexes } from "../../src/data/values.ts";
import { buildChartData, suggestChart } from "../../src/results/chartData.ts";

function buildResult(...batches: Record<string, unknown[]>[]): ResultSet {
  const columns = Object.keys(batches[0] ?? {}).map((name) => ({
    name,
    sql_type: "",
    description: null,
    unit: null,
  }));
  const tables = batches.map((batch) =>
    decodeBatch(arrow.tableToIPC(arrow.tableFromArrays(batch), {}) as Uint8Array),
  );
  return tables.reduce((rows, table) => rows.appendBatch(table), new ResultSet(columns));
}

test("frames are decoded wherever the chunks are split", () => {
  const bytes = Uint8Array.from([
    0,
    15,
    0,
    0,
    0,
    ...Buffer.from('{"type":"done"}'),
    1,
    0,
    0,
    0,
    0,
    1,
    2,
    0,
    0,
    0,
    7,
    8,
  ]);
  const expected = [
    { type: "done" },
    { type: "data", bytes: Uint8Array.of() },
    { type: "data", bytes: Uint8Array.of(7, 8) },
  ];
  for (let index = 0; index <= bytes.length; index++) {
    const decoder = new FrameDecoder();
    assert.deepEqual(
      [...decoder.decodeChunk(bytes.subarray(0, index)), ...decoder.decodeChunk(bytes.subarray(index))],
      expected,
    );
  }
});

test("a value is found in its batch", () => {
  const rows = buildResult({ n: [0, 1] }, { n: [2] }, { n: [null, 4] });
  assert.deepEqual(
    [0, 1, 2, 3, 4].map((row) => rows.getValue(row, 0)),
    [0, 1, 2, null, 4],
  );
});

test("values are formatted without loss", () => {
  const struct = arrow.struct({ id: arrow.int64(), ratio: arrow.float64(), tags: arrow.list(arrow.utf8()) });
  const cases: [unknown, arrow.DataType, string][] = [
    [-5n, arrow.decimal(38, 3), "-0.005"],
    [10n ** 37n + 1n, arrow.decimal(38, 2), "100000000000000000000000000000000000.01"],
    [Math.fround(0.1), arrow.float32(), "0.1"],
    [-1n, arrow.timestamp(arrow.TimeUnit.MICROSECOND), "1969-12-31 23:59:59.999999"],
    [Date.UTC(9999, 11, 31), arrow.dateDay(), "9999-12-31"],
    [[1, -2, 90_000_500_000_000n], arrow.interval(), "1 month -2 days 25:00:00.500"],
    [Uint8Array.of(0, 255), arrow.binary(), "00ff"],
    [
      { id: 2n ** 63n - 1n, ratio: NaN, tags: ['"'] },
      struct,
      '{"id":9223372036854775807,"ratio":"NaN","tags":["\\""]}',
    ],
  ];
  for (const [value, type, expected] of cases) assert.equal(formatValue(value, type), expected);
  assert.equal(indentJson("[1.10,12345678901234567890]"), "[\n  1.10,\n  12345678901234567890\n]");
  assert.equal(indentJson("[not JSON"), "[not JSON");
});

test("an interval of more than 2^53 nanoseconds is decoded", () => {
  const column = arrow.columnFromArray([[0, 0, 2 ** 54]], arrow.interval(arrow.IntervalUnit.MONTH_DAY_NANO));
  const batch = decodeBatch(arrow.tableToIPC(arrow.tableFromColumns({ column }), {}) as Uint8Array);
  assert.deepEqual(batch.getChildAt(0).at(0), [0, 0, 2n ** 54n]);
});

test("the repeated hour of a clock change has two offsets", () => {
  const format = (text: string, zone: string) => formatTimestamp(BigInt(Date.parse(text)) * 1_000_000n, zone);
  assert.equal(format("2025-10-26T00:30Z", "Europe/Oslo"), "2025-10-26 02:30:00+02:00");
  assert.equal(format("2025-10-26T01:30Z", "Europe/Oslo"), "2025-10-26 02:30:00+01:00");
  assert.equal(format("2025-01-01T00:00Z", "-03:30"), "2024-12-31 20:30:00-03:30");
  for (const time of ["2025-03-30 01:30:00", "2025-03-30 03:30:00", "2025-10-26 03:30:00"]) {
    assert.equal(formatLocalTime(parseLocalTime(time.replace(" ", "T"), "Europe/Oslo"), "Europe/Oslo"), time);
  }
});

test("sorting is stable, with NaN above all numbers and NULL last", () => {
  const values = [2, null, NaN, -Infinity, 2];
  assert.deepEqual(sortIndexes(values, arrow.float64(), false), [3, 0, 4, 2, 1]);
  assert.deepEqual(sortIndexes(values, arrow.float64(), true), [2, 0, 4, 3, 1]);
});

test("a profile counts NULLs and distinct values", () => {
  const { histogram, ...profile } = computeProfile([1, null, 1, 7], arrow.float64());
  assert.deepEqual(profile, { nullCount: 1, distinctCount: 2, min: "1", max: "7", mean: 3, topValues: [] });
  assert.deepEqual([histogram[0], histogram.at(-1)], [2, 1]);
  assert.deepEqual(computeProfile(["a", "b", "b"], arrow.utf8()).topValues, [
    ["b", 2],
    ["a", 1],
  ]);
  assert.equal(computeProfile([null], arrow.utf8()).min, undefined);
});

test("a chart aligns groups, and keeps rows with the same x", () => {
  const rows = buildResult({
    x: [2, 1, 1, 1, null],
    name: ["a", "a", "b", "a", "a"],
    y: [10, 20, 30, null, 50],
  });
  const { xValues, series } = buildChartData(rows, { type: "Scatter", x: 0, y: [2], group: 1 });
  assert.deepEqual(xValues, [1, 1, 2]);
  assert.deepEqual(
    series.map(({ label, values }) => [label, ...values]),
    [
      ["a", 20, null, 10],
      ["b", 30, undefined, undefined],
    ],
  );
  assert.deepEqual(suggestChart(rows), { type: "Bar", x: 1, y: [0, 2], group: -1 });
});

test("a chart says when it omits rows or groups", () => {
  const rows = buildResult({ n: Array.from({ length: 1001 }, (_, index) => index) });
  assert.deepEqual(buildChartData(rows, { type: "Bar", x: -1, y: [0], group: 0 }).warnings, [
    "The chart shows only the first 1,000 rows.",
    "The chart shows only the first 10 groups.",
  ]);
});
