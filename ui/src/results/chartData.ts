/** Turns the rows of a result into the aligned series of a chart. */

import type { ResultSet } from "../data/result.ts";
import { formatInteger, formatValue, getValueKind, toDouble } from "../data/values.ts";

export const CHART_TYPES = ["Line", "Bar", "Scatter"] as const;
const MAX_ROW_COUNTS = { Line: 1_000_000, Bar: 1000, Scatter: 100_000 };
const MAX_SERIES_COUNT = 10;

export interface ChartConfig {
  type: (typeof CHART_TYPES)[number];
  /** Column indexes. With `x` at -1, the x axis is the row number. */
  x: number;
  y: number[];
  /** Each value of this column gets its own series. -1 for none. */
  group: number;
}

export interface ChartSeries {
  label: string;
  column: number;
  /** `null` is a NULL value, and `undefined` an x at which the series has no row. */
  values: (number | null | undefined)[];
}

export interface ChartData {
  xValues: number[];
  /** Set if the x axis is categorical. `xValues` are then indexes of it. */
  categories: string[] | undefined;
  series: ChartSeries[];
  warnings: string[];
}

export function listColumnsOfKind(rows: ResultSet, kind: string): number[] {
  return [...rows.columns.keys()].filter((index) => getValueKind(rows.getType(index)) === kind);
}

/** Chooses a line over the first time column, else bars over the first string column, else a scatter plot. */
export function suggestChart(rows: ResultSet): ChartConfig {
  const numbers = listColumnsOfKind(rows, "number");
  const [time] = listColumnsOfKind(rows, "time");
  const strings = listColumnsOfKind(rows, "string");
  const x = time ?? strings[0] ?? (numbers.length > 1 ? numbers[0] : undefined) ?? -1;
  const type = time !== undefined || x === -1 ? "Line" : strings.length > 0 ? "Bar" : "Scatter";
  const isGrouping = (column: number) => {
    const { size } = new Set(rows.readColumn(column));
    return size > 1 && size <= MAX_SERIES_COUNT && size < rows.rowCount;
  };
  const group = (time === undefined ? undefined : strings.find(isGrouping)) ?? -1;
  return { type, x, y: numbers.filter((column) => column !== x).slice(0, group === -1 ? 3 : 1), group };
}

export function buildChartData(rows: ResultSet, { type, x, y, group }: ChartConfig): ChartData {
  const rowCount = Math.min(rows.rowCount, MAX_ROW_COUNTS[type]);
  const warnings =
    rowCount < rows.rowCount ? [`The chart shows only the first ${formatInteger(rowCount)} rows.`] : [];
  const readText = (row: number, column: number) =>
    formatValue(rows.getValue(row, column), rows.getType(column));
  const readNumber = (row: number, column: number) =>
    toDouble(rows.getValue(row, column), rows.getType(column));
  const isCategorical =
    type === "Bar" || (x >= 0 && !["number", "time"].includes(getValueKind(rows.getType(x))));

  const categoryIndexes = new Map<string, number>();
  const readX = (row: number) => {
    if (x < 0) return row + 1;
    return isCategorical
      ? categoryIndexes.getOrInsert(readText(row, x), categoryIndexes.size)
      : readNumber(row, x);
  };
  const points = Array.from({ length: rowCount }, (_, row) => ({ row, x: readX(row) }))
    .filter((point): point is { row: number; x: number } => point.x !== null)
    .toSorted((left, right) => left.x - right.x);

  const maxGroupCount = Math.max(1, Math.floor(MAX_SERIES_COUNT / y.length));
  const groups = new Map<string, ChartSeries[]>();
  const createGroup = (name: string) =>
    y.map((column): ChartSeries => {
      const columnName = rows.columns[column]?.name ?? "";
      return {
        label: group < 0 ? columnName : y.length > 1 ? `${name}: ${columnName}` : name,
        column,
        values: [],
      };
    });
  const slots: typeof points = [];
  let hasOmittedGroups = false;
  for (const point of points) {
    const name = group < 0 ? "" : readText(point.row, group);
    const groupSeries =
      groups.size < maxGroupCount ? groups.getOrInsertComputed(name, createGroup) : groups.get(name);
    hasOmittedGroups ||= !groupSeries;
    if (!groupSeries) continue;
    // Rows with the same x share a slot, unless they belong to the same series: no row hides another.
    if (slots.at(-1)?.x !== point.x || groupSeries[0]?.values.length === slots.length) slots.push(point);
    for (const series of groupSeries) series.values[slots.length - 1] = readNumber(point.row, series.column);
  }
  if (hasOmittedGroups) warnings.push(`The chart shows only the first ${maxGroupCount} groups.`);

  const series = [...groups.values()].flat();
  for (const { values } of series) values.length = slots.length;
  if (type !== "Bar") {
    const categories = isCategorical ? [...categoryIndexes.keys()] : undefined;
    return { xValues: slots.map((slot) => slot.x), categories, series, warnings };
  }
  const categories = slots.map(({ row }) => (x < 0 ? String(row + 1) : readText(row, x)));
  return { xValues: [...slots.keys()], categories, series, warnings };
}
