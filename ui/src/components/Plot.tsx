/** A uPlot chart that fills its parent, in the colors of the theme. */

import { useEffect, useEffectEvent, useRef } from "react";
import uPlot from "uplot";
import { formatLocalTime } from "../data/time.ts";
import { formatRounded } from "../data/values.ts";
import { useTheme } from "../navigation.ts";
import { useSize } from "./useSize.ts";

export const SERIES_COLORS = [
  "#3b7dd8",
  "#e07b26",
  "#1f9e7a",
  "#cf4f86",
  "#8b6fd6",
  "#b39412",
  "#2aa3bd",
  "#d6504a",
  "#6f9b34",
  "#8a8f9c",
];

export type PlotOptions = Omit<uPlot.Options, "width" | "height">;

/** For each tick spacing in milliseconds: the label, then the second line when the year, month, day, ... changes. */
const TIME_LABELS: uPlot.Axis.TimeValuesConfig = [
  [365 * 86_400_000, "{YYYY}", null, null, null, null, null, null, 1],
  [28 * 86_400_000, "{MMM}", "\n{YYYY}", null, null, null, null, null, 1],
  [86_400_000, "{D} {MMM}", "\n{YYYY}", null, null, null, null, null, 1],
  [60_000, "{HH}:{mm}", "\n{D} {MMM} {YYYY}", null, "\n{D} {MMM}", null, null, null, 1],
  [1000, "{HH}:{mm}:{ss}", "\n{D} {MMM} {YYYY}", null, "\n{D} {MMM}", null, null, null, 1],
  [1, "{ss}.{fff}", "\n{D} {MMM} {HH}:{mm}", null, null, null, "\n{HH}:{mm}", null, 1],
];

/** Returns the options of an x axis of epoch milliseconds that is labelled in `timeZone`. */
export function buildTimeAxis(timeZone: string) {
  const formatTime = (_plot: uPlot, epochMs: number | null) =>
    epochMs === null ? "–" : formatLocalTime(epochMs, timeZone);
  return {
    options: { ms: 1, tzDate: (epochMs: number) => uPlot.tzDate(new Date(epochMs), timeZone) } as const,
    axis: { values: TIME_LABELS, space: 80, size: 44 },
    series: { label: timeZone, value: formatTime },
  };
}

export function formatLegendValue(_plot: uPlot, value: number | null | undefined): string {
  return value === null || value === undefined ? "–" : formatRounded(value);
}

/** Returns a y axis that is as wide as its labels. Axes alternate between the left and the right side. */
export function buildValueAxis(scale: string, label: string, index: number): uPlot.Axis {
  return {
    scale,
    label: label || undefined,
    labelSize: 18,
    side: index % 2 === 0 ? 3 : 1,
    grid: { show: index === 0 },
    values: (_plot, ticks) => ticks.map(formatRounded),
    size: (_plot, labels) => 20 + 7 * Math.max(2, ...(labels ?? []).map((text) => text.length)),
  };
}

function applyColors(options: PlotOptions, element: HTMLElement): PlotOptions {
  const { color, borderTopColor, fontFamily } = getComputedStyle(element);
  const line = { stroke: borderTopColor, width: 1 };
  const font = `11px ${fontFamily}`;
  const axes = options.axes?.map((axis) => ({
    ...axis,
    stroke: color,
    font,
    labelFont: font,
    grid: { ...line, ...axis.grid },
    ticks: { ...line, size: 4 },
  }));
  return { ...options, axes };
}

interface PlotProps {
  label: string;
  /** A new object creates the chart again. */
  options: PlotOptions;
  data: uPlot.AlignedData;
  /** The x range. By default it is that of `data`. */
  range?: { start: number; end: number };
}

export function Plot({ label, options, data, range }: PlotProps) {
  const ref = useRef<HTMLDivElement>(null);
  const legendRef = useRef<HTMLDivElement>(null);
  const plotRef = useRef<uPlot>(undefined);
  const size = useSize(ref);
  const theme = useTheme();
  const createPlot = useEffectEvent((element: HTMLElement, themed: PlotOptions) => {
    const legend = { mount: (_plot: uPlot, table: HTMLElement) => legendRef.current?.replaceChildren(table) };
    return new uPlot({ ...themed, ...size, legend }, data, element);
  });
  useEffect(() => {
    if (!ref.current) return undefined;
    const plot = createPlot(ref.current, applyColors(options, ref.current));
    plotRef.current = plot;
    return () => plot.destroy();
  }, [options, theme]);
  useEffect(() => plotRef.current?.setSize(size), [size]);
  useEffect(() => {
    plotRef.current?.batch((plot: uPlot) => {
      plot.setData(data);
      if (range) plot.setScale("x", { min: range.start, max: range.end });
    });
  }, [data, range, options, theme]);
  return (
    <div className="plot">
      <div ref={ref} className="plot-canvas" role="img" aria-label={label} />
      <div ref={legendRef} className="plot-legend" />
    </div>
  );
}
