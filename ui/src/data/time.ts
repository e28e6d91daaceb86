/** Times in the session's zone. */

const formatters = new Map<string, Intl.DateTimeFormat>();
const DAY_MS = 86_400_000;

/** Returns the UTC offset of `timeZone` at the time `epochMs`, in milliseconds. */
export function getZoneOffset(epochMs: number, timeZone: string): number {
  if (timeZone === "UTC") return 0;
  const formatter = formatters.getOrInsertComputed(
    timeZone,
    () => new Intl.DateTimeFormat("en-US", { timeZone, timeZoneName: "longOffset" }),
  );
  const [, sign, hours = 0, minutes = 0, seconds = 0] =
    /GMT([+-])(\d+):(\d+)(?::(\d+))?/.exec(formatter.format(epochMs)) ?? [];
  return (sign === "-" ? -1000 : 1000) * (Number(hours) * 3600 + Number(minutes) * 60 + Number(seconds));
}

/** Formats the wall-clock time in `timeZone` as `2025-01-31 08:15:00`, without a fraction. */
export function formatLocalTime(epochMs: number, timeZone: string): string {
  return new Date(epochMs + getZoneOffset(epochMs, timeZone)).toISOString().slice(0, -5).replace("T", " ");
}

/** Parses a wall-clock time in `timeZone`, such as `2025-01-31T08:15`. Returns NaN for invalid text. */
export function parseLocalTime(text: string, timeZone: string): number {
  const wallClockMs = Date.parse(`${text}Z`);
  if (Number.isNaN(wallClockMs)) return wallClockMs;
  const earlier = wallClockMs - getZoneOffset(wallClockMs - DAY_MS, timeZone);
  return wallClockMs - getZoneOffset(earlier, timeZone);
}

/** Formats nanoseconds as a fraction of a second in groups of three digits: ``, `.250` or `.000001`. */
export function formatFraction(nanoseconds: bigint): string {
  return nanoseconds === 0n
    ? ""
    : `.${String(nanoseconds)
        .padStart(9, "0")
        .replace(/(000)+$/, "")}`;
}

/** Formats a number of nanoseconds as `-27:15:00.250`. */
export function formatClock(nanoseconds: bigint): string {
  const magnitude = nanoseconds < 0n ? -nanoseconds : nanoseconds;
  const seconds = magnitude / 1_000_000_000n;
  const fields = [seconds / 3600n, (seconds / 60n) % 60n, seconds % 60n];
  const clock = fields.map((field) => String(field).padStart(2, "0")).join(":");
  return (nanoseconds < 0n ? "-" : "") + clock + formatFraction(magnitude % 1_000_000_000n);
}

/** Formats an instant exactly. With a `timeZone` other than UTC, it ends in the zone's offset. */
export function formatTimestamp(epochNanoseconds: bigint, timeZone: string): string {
  const fraction = ((epochNanoseconds % 1_000_000_000n) + 1_000_000_000n) % 1_000_000_000n;
  const epochMs = Number((epochNanoseconds - fraction) / 1_000_000n);
  const text = formatLocalTime(epochMs, timeZone) + formatFraction(fraction);
  if (timeZone === "UTC") return text;
  const offset = formatClock(BigInt(getZoneOffset(epochMs, timeZone)) * 1_000_000n).replace(/:00$/, "");
  return text + (offset.startsWith("-") ? offset : `+${offset}`);
}
