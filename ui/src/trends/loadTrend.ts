/** Loads each series of a trend at the finest resolution that fits the screen. */

import { fetchRows } from "../api/query.ts";
import { getDialect } from "../api/session.ts";
import {
  chooseGranularity,
  formatAggregateQuery,
  formatEdgeQuery,
  formatRawQuery,
  type TimeRange,
  zoomRange,
} from "./queries.ts";

/** Data is loaded beyond each edge, so that lines reach the edges and a short pan shows no gap. */
const LOADED_SPAN_FACTOR = 1.5;
/** A series with at most this many points for each pixel is drawn from raw points. */
const MAX_POINTS_PER_PIXEL = 2;

export interface TrendPoint {
  timeMs: number;
  value: number | null;
  min?: number | null;
  max?: number | null;
}

export interface SeriesData {
  /** `undefined` for raw points. */
  granularity: string | undefined;
  points: TrendPoint[];
  /** The number of raw points in the loaded range. */
  pointCount: number;
}

export interface Trend {
  range: TimeRange;
  series: Map<string, SeriesData>;
  statements: string[];
}

interface Row {
  instance_id: string;
  timestamp: bigint;
}

type RawRow = Row & { value: number | null };

type AggregateRow = Row & {
  average: number | null;
  min: number | null;
  max: number | null;
  count: bigint | null;
};

function toPoint({ timestamp, value }: RawRow): TrendPoint {
  return { timeMs: Number(timestamp / 1000n), value };
}

function groupRows<SeriesRow extends Row>(ids: string[], rows: SeriesRow[]): [string, SeriesRow[]][] {
  const sorted = rows.toSorted((left, right) => Number(left.timestamp - right.timestamp));
  const groups = Map.groupBy(sorted, (row) => row.instance_id);
  return ids.map((id) => [id, groups.get(id) ?? []]);
}

/**
 * `previous` predicts which series have few enough points to be read raw, so that a pan or a zoom takes one round
 * trip. A series without a prediction, or with a wrong one, takes a second.
 */
export async function loadTrend(
  ids: string[],
  visibleRange: TimeRange,
  pixelCount: number,
  previous: Trend | undefined,
  signal: AbortSignal,
): Promise<Trend> {
  const range = zoomRange(visibleRange, LOADED_SPAN_FACTOR);
  const granularity = chooseGranularity(visibleRange, pixelCount);
  const maxPointCount = Math.round(pixelCount * LOADED_SPAN_FACTOR * MAX_POINTS_PER_PIXEL);
  const trend: Trend = { range, series: new Map(), statements: [] };
  const runQuery = <QueryRow>(sql: string) => {
    trend.statements.push(sql);
    return fetchRows<QueryRow>(sql, signal);
  };

  const loadAggregates = async (selectedIds: string[]) => {
    if (selectedIds.length === 0) return;
    const rows = await runQuery<AggregateRow>(
      formatAggregateQuery(selectedIds, range, granularity, getDialect()),
    );
    for (const [id, buckets] of groupRows(selectedIds, rows)) {
      const points = buckets.map(({ timestamp, average, min, max }) => {
        return { timeMs: Number(timestamp / 1000n), value: average, min, max };
      });
      const pointCount = buckets.reduce((sum, { count }) => sum + Number(count), 0);
      trend.series.set(id, { granularity: granularity.name, points, pointCount });
    }
  };
  const loadRawPoints = async (selectedIds: string[]) => {
    if (selectedIds.length === 0) return;
    const rowLimit = 2 * maxPointCount * selectedIds.length;
    const rows = await runQuery<RawRow>(formatRawQuery(selectedIds, range, rowLimit, getDialect()));
    // At the limit some points are missing, so the aggregates are drawn instead.
    if (rows.length === rowLimit) return loadAggregates(selectedIds.filter((id) => !trend.series.has(id)));
    for (const [id, seriesRows] of groupRows(selectedIds, rows)) {
      const points = seriesRows.map(toPoint);
      trend.series.set(id, { granularity: undefined, points, pointCount: points.length });
    }
  };

  const isPredictedSparse = (id: string) => {
    const data = previous?.series.get(id);
    if (!previous || !data) return false;
    return (
      (data.pointCount * (range.end - range.start)) / (previous.range.end - previous.range.start) <=
      maxPointCount
    );
  };
  const denseIds = ids.filter((id) => !isPredictedSparse(id));
  await Promise.all([loadAggregates(denseIds), loadRawPoints(ids.filter(isPredictedSparse))]);
  await loadRawPoints(denseIds.filter((id) => (trend.series.get(id)?.pointCount ?? 0) <= maxPointCount));

  // A series that rarely changes may have no point beyond an edge of the chart, and would be cut off there.
  const definedRange = { start: range.start, end: Math.min(range.end, Date.now()) };
  const isCutOff = (id: string) => {
    const { granularity: name, points = [] } = trend.series.get(id) ?? {};
    const lacksStart = !points.some(({ timeMs }) => timeMs <= visibleRange.start);
    const lacksEnd =
      definedRange.end === range.end && !points.some(({ timeMs }) => timeMs >= visibleRange.end);
    return name === undefined && definedRange.start < definedRange.end && (lacksStart || lacksEnd);
  };
  const cutOffIds = ids.filter(isCutOff);
  if (cutOffIds.length === 0) return trend;
  const edges = await runQuery<RawRow>(formatEdgeQuery(cutOffIds, definedRange, getDialect()));
  for (const [id, data] of trend.series) {
    const edgePoints = edges.filter((row) => row.instance_id === id && row.value !== null).map(toPoint);
    data.points = [...data.points, ...edgePoints].toSorted((left, right) => left.timeMs - right.timeMs);
  }
  return trend;
}
