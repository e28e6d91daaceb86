/** The SQL of a trend: CDF's aggregates at the resolution of the screen, or raw points. */

import { type Dialect, quoteString } from "../data/quote.ts";

/** In epoch milliseconds. `end` is excluded. */
export interface TimeRange {
  start: number;
  end: number;
}

export interface Granularity {
  name: string;
  durationMs: number;
}

/** The times that CDF stores. */
const MIN_TIME_MS = Date.UTC(1900, 0);
const MAX_TIME_MS = Date.UTC(2100, 0);
const MIN_SPAN_MS = 10;

const GRANULARITIES: Granularity[] = (
  [
    ["s", 1000, [1, 2, 5, 10, 15, 30]],
    ["m", 60_000, [1, 2, 5, 10, 15, 30]],
    ["h", 3_600_000, [1, 2, 3, 6, 12]],
    ["d", 86_400_000, [1, 2, 4, 7, 14, 30, 90]],
  ] as const
).flatMap(([unit, unitMs, counts]) =>
  counts.map((count) => ({ name: count + unit, durationMs: count * unitMs })),
);

/** Returns the finest granularity that has at most one bucket for each pixel. */
export function chooseGranularity({ start, end }: TimeRange, pixelCount: number): Granularity {
  const fitting = GRANULARITIES.find(({ durationMs }) => durationMs * pixelCount >= end - start);
  return fitting ?? { name: "365d", durationMs: 365 * 86_400_000 };
}

/** Rounds `range` to milliseconds, and moves it within the times that CDF stores. */
export function clampRange({ start, end }: TimeRange): TimeRange {
  const span = Math.min(MAX_TIME_MS - MIN_TIME_MS, Math.max(MIN_SPAN_MS, Math.round(end - start)));
  const clampedStart = Math.max(MIN_TIME_MS, Math.min(MAX_TIME_MS - span, Math.round(start)));
  return { start: clampedStart, end: clampedStart + span };
}

/** Multiplies the span by `factor`. The time at `anchor`, from 0 at the start to 1 at the end, stays in place. */
export function zoomRange({ start, end }: TimeRange, factor: number, anchor = 0.5): TimeRange {
  const growth = (end - start) * (factor - 1);
  return clampRange({ start: start - growth * anchor, end: end + growth * (1 - anchor) });
}

/** Moves `range` by `fraction` of its span. */
export function panRange({ start, end }: TimeRange, fraction: number): TimeRange {
  const shift = (end - start) * fraction;
  return clampRange({ start: start + shift, end: end + shift });
}

function formatTime(epochMs: number, dialect: Dialect): string {
  return `${dialect === "postgres" ? "TIMESTAMPTZ" : "TIMESTAMP"} '${new Date(epochMs).toISOString()}'`;
}

function formatFilter(ids: string[], { start, end }: TimeRange, dialect: Dialect): string {
  return `WHERE instance_id IN (${ids.map((id) => quoteString(id, dialect)).join(", ")})
  AND timestamp >= ${formatTime(start, dialect)} AND timestamp < ${formatTime(end, dialect)}`;
}

export function formatAggregateQuery(
  ids: string[],
  range: TimeRange,
  granularity: Granularity,
  dialect: Dialect,
): string {
  return `SELECT instance_id, timestamp, average, min, max, count
FROM cdf_models.time_series_aggregates
${formatFilter(ids, range, dialect)} AND granularity = '${granularity.name}'`;
}

export function formatRawQuery(ids: string[], range: TimeRange, rowLimit: number, dialect: Dialect): string {
  return `SELECT instance_id, timestamp, value
FROM cdf_models.time_series_datapoints
${formatFilter(ids, range, dialect)}
LIMIT ${rowLimit}`;
}

/** Returns the query for the value of each series at both ends of `range`, which the points outside it determine. */
export function formatEdgeQuery(ids: string[], { start, end }: TimeRange, dialect: Dialect): string {
  const rows = ids.map((id) => `(${quoteString(id, dialect)})`).join(", ");
  return `SELECT s.id AS instance_id, r.timestamp, r.value
FROM (VALUES ${rows}) s(id), LATERAL cdf_models.time_series_resample(
  s.id, ${formatTime(start, dialect)}, ${formatTime(end + 1, dialect)}, '${end - start}ms') r`;
}
