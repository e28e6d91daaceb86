/** Converts Arrow values to exact text, to numbers for charts, and to sort keys. */

import { type DataType, Type } from "@uwdata/flechette";
import { formatClock, formatTimestamp } from "./time.ts";

export type ValueKind = "number" | "time" | "string" | "nested" | "other";

/** A dictionary has the kind and the values of its value type. */
function unwrapType(type: DataType | undefined): DataType | undefined {
  return type?.typeId === Type.Dictionary ? type.dictionary : type;
}

export function getValueKind(wrappedType: DataType | undefined): ValueKind {
  const type = unwrapType(wrappedType);
  switch (type?.typeId) {
    case Type.Int:
    case Type.Float:
    case Type.Decimal:
      return "number";
    case Type.Timestamp:
    case Type.Date:
      return "time";
    case Type.Utf8:
    case Type.LargeUtf8:
    case Type.Utf8View:
      return "string";
    default:
      return type && "children" in type ? "nested" : "other";
  }
}

/** Returns the zone that a column is shown in: the session's for an instant, and UTC for a zoneless value. */
export function getTimeZone(type: DataType | undefined): string {
  const zone = type?.typeId === Type.Timestamp ? type.timezone : null;
  return !zone || zone === "+00:00" ? "UTC" : zone;
}

/** `unit` is Arrow's `TimeUnit`: 0 for seconds up to 3 for nanoseconds. */
function toNanoseconds(value: unknown, unit: number): bigint {
  return BigInt(value as bigint) * 1000n ** BigInt(3 - unit);
}

function formatDecimal(unscaled: bigint, scale: number): string {
  if (scale <= 0) return String(unscaled * 10n ** BigInt(-scale));
  const digits = String(unscaled < 0n ? -unscaled : unscaled).padStart(scale + 1, "0");
  return `${unscaled < 0n ? "-" : ""}${digits.slice(0, -scale)}.${digits.slice(-scale)}`;
}

/** Returns the shortest decimal form that converts back to the same 32-bit float. */
function formatFloat32(value: number): string {
  for (let precision = 1; precision < 10 && Number.isFinite(value); precision++) {
    const rounded = Number(value.toPrecision(precision));
    if (Math.fround(rounded) === value) return String(rounded);
  }
  return String(value);
}

/** Returns months, days and nanoseconds. */
function getIntervalFields(value: unknown): [number, number, bigint] {
  if (typeof value === "number") return [value, 0, 0n];
  if (value instanceof Int32Array) return [0, value[0] ?? 0, toNanoseconds(value[1], 1)];
  return value as [number, number, bigint];
}

function formatInterval(value: unknown): string {
  const [months, days, nanoseconds] = getIntervalFields(value);
  const parts = [
    months && formatCount(months, "month"),
    days && formatCount(days, "day"),
    nanoseconds && formatClock(nanoseconds),
  ];
  return parts.filter(Boolean).join(" ") || "00:00:00";
}

/** Formats a value without loss. A list, struct or map becomes JSON, indented if `indent` is set. */
export function formatValue(value: unknown, wrappedType: DataType | undefined, indent?: number): string {
  if (value === null) return "NULL";
  const type = unwrapType(wrappedType);
  if (getValueKind(type) === "nested") return JSON.stringify(toJsonValue(value, type), null, indent);
  switch (type?.typeId) {
    case Type.Timestamp:
      return formatTimestamp(toNanoseconds(value, type.unit), getTimeZone(type));
    case Type.Date:
      return new Date(value as number).toISOString().slice(0, -14);
    case Type.Time:
    case Type.Duration:
      return formatClock(toNanoseconds(value, type.unit));
    case Type.Interval:
      return formatInterval(value);
    case Type.Decimal:
      return formatDecimal(BigInt(value as bigint), type.scale);
    case Type.Float:
      return type.precision === 1 ? formatFloat32(value as number) : String(value);
    default:
      return value instanceof Uint8Array ? value.toHex() : String(value);
  }
}

function toJsonValue(value: unknown, wrappedType: DataType | undefined): unknown {
  const type = unwrapType(wrappedType);
  if (value === null || typeof value === "string" || typeof value === "boolean") return value;
  if (type?.typeId === Type.Struct) {
    const fields = value as Record<string, unknown>;
    return Object.fromEntries(
      type.children.map((field) => [field.name, toJsonValue(fields[field.name], field.type)]),
    );
  }
  if (type?.typeId === Type.Map) {
    const [keyField, valueField] = (type.children[0].type as DataType & { typeId: typeof Type.Struct })
      .children;
    const entries = value as [unknown, unknown][];
    return Object.fromEntries(
      entries.map(([key, item]) => [formatValue(key, keyField?.type), toJsonValue(item, valueField?.type)]),
    );
  }
  if (type && "children" in type) {
    return Array.from(value as Iterable<unknown>, (item) => toJsonValue(item, type.children[0]?.type));
  }
  const text = formatValue(value, type);
  return getValueKind(type) === "number" && Number.isFinite(Number(value)) ? JSON.rawJSON(text) : text;
}

/** Parses JSON so that `JSON.stringify` writes each number with its original digits. */
export function parseJsonExactly(text: string): unknown {
  return JSON.parse(text, (_key: string, value: unknown, context?: { source: string }) =>
    typeof value === "number" && context ? JSON.rawJSON(context.source) : value,
  );
}

/** Indents `text` if it is a JSON object or array. */
export function indentJson(text: string): string {
  try {
    return /^\s*[[{]/.test(text) ? JSON.stringify(parseJsonExactly(text), null, 2) : text;
  } catch {
    return text;
  }
}

/** Converts a number to a double, and a time to epoch milliseconds. NULL, NaN and infinities become `null`. */
export function toDouble(value: unknown, wrappedType: DataType | undefined): number | null {
  if (value === null) return null;
  const type = unwrapType(wrappedType);
  let number = Number(value);
  if (type?.typeId === Type.Timestamp) number = (number * 1000) / 1000 ** type.unit;
  if (type?.typeId === Type.Decimal) number /= 10 ** type.scale;
  return Number.isFinite(number) ? number : null;
}

export type SortKey = number | bigint | string | boolean;

/** Returns a primitive that orders as `value` does. `value` is not NULL. */
export function toSortKey(value: unknown, type: DataType | undefined): SortKey {
  if (typeof value !== "object") return value as SortKey;
  if (type?.typeId !== Type.Interval) return formatValue(value, type);
  const [months, days, nanoseconds] = getIntervalFields(value);
  return toNanoseconds((months * 30 + days) * 86_400, 0) + nanoseconds;
}

/** As in SQL, NaN is greater than every other number. */
export function compareKeys(left: SortKey, right: SortKey): number {
  if (left < right) return -1;
  return left > right ? 1 : Number(Number.isNaN(left)) - Number(Number.isNaN(right));
}

/** Returns the indexes of `values` in sorted order. The sort is stable, and NULLs come last. */
export function sortIndexes(values: unknown[], type: DataType | undefined, isDescending: boolean): number[] {
  const keys = values.map((value) => (value === null ? null : toSortKey(value, type)));
  const direction = isDescending ? -1 : 1;
  return keys
    .map((_, index) => index)
    .toSorted((leftIndex, rightIndex) => {
      const left = keys[leftIndex] ?? null;
      const right = keys[rightIndex] ?? null;
      if (left === null || right === null) return Number(left === null) - Number(right === null);
      return direction * compareKeys(left, right);
    });
}

const integerFormat = new Intl.NumberFormat("en-US");

export function formatInteger(count: number | bigint): string {
  return integerFormat.format(count);
}

export function formatCount(count: number, noun: string): string {
  return `${formatInteger(count)} ${noun}${Math.abs(count) === 1 ? "" : "s"}`;
}

/** Rounds a measurement or a statistic to 7 significant digits, but keeps all integer digits. */
export function formatRounded(value: number): string {
  return String(Math.abs(value) >= 1e7 ? Math.round(value) : Number(value.toPrecision(7)));
}

export function formatDuration(milliseconds: number): string {
  if (milliseconds < 1000) return `${milliseconds.toFixed(milliseconds < 10 ? 1 : 0)} ms`;
  return `${(milliseconds / 1000).toFixed(1)} s`;
}

export function formatBytes(byteCount: number): string {
  const exponent = Math.min(3, Math.floor(Math.log10(Math.max(1, byteCount)) / 3));
  return `${(byteCount / 1000 ** exponent).toFixed(exponent && 1)} ${["B", "kB", "MB", "GB"][exponent]}`;
}
