/** Overlays series, each with its min-max band, and turns gestures into a new time range. */

import { type KeyboardEvent, useMemo } from "react";
import uPlot from "uplot";
import { useSession } from "../api/session.ts";
import { useUnitFormatter } from "../api/units.ts";
import {
  buildTimeAxis,
  buildValueAxis,
  formatLegendValue,
  Plot,
  type PlotOptions,
  SERIES_COLORS,
} from "../components/Plot.tsx";
import type { Series } from "./finder.ts";
import type { Trend } from "./loadTrend.ts";
import { clampRange, panRange, type TimeRange, zoomRange } from "./queries.ts";

export type UpdateRange = (update: (range: TimeRange) => TimeRange) => void;

/** A drag selects a range. With Shift it pans, as a horizontal wheel does. A vertical wheel zooms. */
function buildGestureHooks(updateRange: UpdateRange): uPlot.Hooks.Arrays {
  const attachListeners = ({ over }: uPlot) => {
    const handleWheel = (event: WheelEvent) => {
      event.preventDefault();
      const { deltaX, deltaY, offsetX } = event;
      const isPan = Math.abs(deltaX) > Math.abs(deltaY);
      updateRange((range) =>
        isPan
          ? panRange(range, deltaX / over.clientWidth)
          : zoomRange(range, 1.002 ** deltaY, offsetX / over.clientWidth),
      );
    };
    over.addEventListener("wheel", handleWheel, { passive: false });
    over.addEventListener("pointerdown", (event) => {
      if (!event.shiftKey) return;
      // This suppresses the mouse events with which uPlot would start a selection.
      event.preventDefault();
      over.setPointerCapture(event.pointerId);
    });
    over.addEventListener("pointermove", ({ pointerId, movementX }) => {
      if (over.hasPointerCapture(pointerId))
        updateRange((range) => panRange(range, -movementX / over.clientWidth));
    });
  };
  const zoomToSelection = (plot: uPlot) => {
    const { left, width } = plot.select;
    const selected = { start: plot.posToVal(left, "x"), end: plot.posToVal(left + width, "x") };
    if (width > 3) updateRange(() => clampRange(selected));
    plot.setSelect({ left: 0, top: 0, width: 0, height: 0 }, false);
  };
  return { init: [attachListeners], setSelect: [zoomToSelection] };
}

function buildOptions(
  list: Series[],
  timeZone: string,
  formatUnit: (unit: string) => string,
  updateRange: UpdateRange,
): PlotOptions {
  const time = buildTimeAxis(timeZone);
  const getSymbol = ({ unit, source_unit }: Series) => (unit ? formatUnit(unit) : (source_unit ?? ""));
  const lines = list.flatMap((series, index): uPlot.Series[] => {
    const symbol = getSymbol(series);
    const stroke = SERIES_COLORS[index];
    const paths = series.is_step ? uPlot.paths.stepped?.({ align: 1 }) : undefined;
    const common = { scale: `y ${symbol}`, value: formatLegendValue, ...(paths && { paths }) };
    const bound = {
      ...common,
      class: "band-bound",
      stroke: "transparent",
      width: 0.1,
      points: { show: false },
    };
    const label = symbol ? `${series.label} (${symbol})` : series.label;
    return [
      { ...common, label, stroke, width: 1.25, points: { fill: stroke, size: 4 } },
      { ...bound, label: "min" },
      { ...bound, label: "max" },
    ];
  });
  return {
    ...time.options,
    series: [time.series, ...lines],
    bands: list.map((_, index) => ({
      series: [3 * index + 3, 3 * index + 2],
      fill: `${SERIES_COLORS[index]}38`,
    })),
    axes: [
      time.axis,
      ...[...new Set(list.map(getSymbol))].map((symbol, index) =>
        buildValueAxis(`y ${symbol}`, symbol, index),
      ),
    ],
    cursor: {
      y: false,
      drag: { setScale: false },
      bind: { dblclick: () => null },
      hover: { prox: 30, skip: [undefined, null] },
    },
    hooks: buildGestureHooks(updateRange),
  };
}

/** Returns the times, then the value, minimum and maximum of each series. */
function alignData(list: Series[], trend: Trend | undefined): uPlot.AlignedData {
  const tables = list.map(({ instance_id }): uPlot.AlignedData => {
    const points = trend?.series.get(instance_id)?.points ?? [];
    const columns = (["value", "min", "max"] as const).map((key) => points.map((point) => point[key]));
    return [points.map((point) => point.timeMs), ...columns];
  });
  return uPlot.join(tables);
}

interface TrendChartProps {
  list: Series[];
  trend: Trend | undefined;
  range: TimeRange;
  updateRange: UpdateRange;
}

export function TrendChart({ list, trend, range, updateRange }: TrendChartProps) {
  const timeZone = useSession((session) => session.settings.timezone);
  const formatUnit = useUnitFormatter(list.some((series) => series.unit));
  const options = useMemo(
    () => buildOptions(list, timeZone, formatUnit, updateRange),
    [list, timeZone, formatUnit, updateRange],
  );
  const data = useMemo(() => alignData(list, trend), [list, trend]);
  const handleKey = (event: KeyboardEvent) => {
    const step = { ArrowLeft: -0.25, ArrowRight: 0.25 }[event.key];
    const factor = { "+": 0.5, "=": 0.5, ArrowUp: 0.5, "-": 2, ArrowDown: 2 }[event.key];
    if (step) updateRange((current) => panRange(current, step));
    if (factor) updateRange((current) => zoomRange(current, factor));
  };
  return (
    <div className="panel" role="group" aria-label="Trend" tabIndex={0} onKeyDown={handleKey}>
      <Plot label="Trend chart" options={options} data={data} range={range} />
    </div>
  );
}
