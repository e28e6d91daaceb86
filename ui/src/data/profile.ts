/** Statistics of one column. */

import type { DataType } from "@uwdata/flechette";
import { compareKeys, formatValue, getValueKind, type SortKey, toDouble, toSortKey } from "./values.ts";

const BIN_COUNT = 24;
const TOP_VALUE_COUNT = 2;

export interface ColumnProfile {
  nullCount: number;
  distinctCount: number;
  min: string | undefined;
  max: string | undefined;
  mean: number | undefined;
  /** The counts of equal-width bins, for numbers and times. */
  histogram: number[];
  /** The most frequent values and their counts, for other types. */
  topValues: [string, number][];
}

export function computeProfile(values: unknown[], type: DataType | undefined): ColumnProfile {
  const groups = new Map<SortKey, { key: SortKey; value: unknown; count: number }>();
  let nullCount = 0;
  for (const value of values) {
    if (value === null) nullCount++;
    else groups.getOrInsertComputed(toSortKey(value, type), (key) => ({ key, value, count: 0 })).count++;
  }
  const distinct = [...groups.values()];
  const findExtreme = (direction: number) => {
    if (distinct.length === 0) return undefined;
    const extreme = distinct.reduce((best, next) =>
      direction * compareKeys(next.key, best.key) > 0 ? next : best,
    );
    return formatValue(extreme.value, type);
  };
  const kind = getValueKind(type);
  const isContinuous = kind === "number" || kind === "time";
  const numbers = isContinuous
    ? values.map((value) => toDouble(value, type)).filter((value) => value !== null)
    : [];
  const mostFrequent = isContinuous ? [] : distinct.toSorted((left, right) => right.count - left.count);
  const hasMean = kind === "number" && numbers.length > 0;
  return {
    nullCount,
    distinctCount: distinct.length,
    min: findExtreme(-1),
    max: findExtreme(1),
    mean: hasMean ? numbers.reduce((sum, value) => sum + value, 0) / numbers.length : undefined,
    histogram: computeHistogram(numbers),
    topValues: mostFrequent
      .slice(0, TOP_VALUE_COUNT)
      .map(({ value, count }) => [formatValue(value, type), count]),
  };
}

function computeHistogram(numbers: number[]): number[] {
  if (numbers.length === 0) return [];
  const min = numbers.reduce((left, right) => Math.min(left, right));
  const span = numbers.reduce((left, right) => Math.max(left, right)) - min;
  const counts = Array.from({ length: BIN_COUNT }, () => 0);
  for (const value of numbers) {
    const index = Math.min(BIN_COUNT - 1, Math.floor(((value - min) / span) * BIN_COUNT) || 0);
    counts[index] = (counts[index] ?? 0) + 1;
  }
  return counts;
}
