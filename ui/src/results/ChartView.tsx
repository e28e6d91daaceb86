import { useMemo, useState } from "react";
import uPlot from "uplot";
import { useUnitFormatter } from "../api/units.ts";
import { EmptyState, Message } from "../components/Feedback.tsx";
import {
  buildTimeAxis,
  buildValueAxis,
  formatLegendValue,
  Plot,
  type PlotOptions,
  SERIES_COLORS,
} from "../components/Plot.tsx";
import type { ResultSet } from "../data/result.ts";
import { formatRounded, getTimeZone, getValueKind } from "../data/values.ts";
import {
  buildChartData,
  CHART_TYPES,
  type ChartConfig,
  type ChartData,
  listColumnsOfKind,
  suggestChart,
} from "./chartData.ts";

const MAX_CATEGORY_LENGTH = 20;

/** Draws series `index` of `count` in its share of each category's width. */
function buildBarPaths(index: number, count: number): uPlot.Series.PathBuilder | undefined {
  const width = 0.8 / count;
  const facet = (getValue: (x: number) => number) => ({
    unit: 1 as const,
    values: (plot: uPlot) => Array.from(plot.data[0], getValue),
  });
  return uPlot.paths.bars?.({
    disp: { x0: facet((x) => x - 0.4 + index * width), size: facet(() => width) },
  });
}

function buildXAxis(rows: ResultSet, x: number, categories: string[] | undefined, label: string) {
  if (categories) {
    const truncate = (text = "") =>
      text.length > MAX_CATEGORY_LENGTH ? `${text.slice(0, MAX_CATEGORY_LENGTH - 1)}…` : text;
    const space = 16 + 6.5 * categories.reduce((length, text) => Math.max(length, truncate(text).length), 0);
    const incrs = [1, 10, 100, 1000, 10_000, 100_000].flatMap((power) => [power, 2 * power, 5 * power]);
    const values = (_plot: uPlot, ticks: number[]) => ticks.map((tick) => truncate(categories[tick]));
    return {
      options: {},
      scale: {
        time: false,
        range: (_plot: uPlot, min: number, max: number): uPlot.Range.MinMax => [min - 0.5, max + 0.5],
      },
      axis: { label, space, incrs, values, grid: { show: false }, size: 28 },
      series: { label, value: (_plot: uPlot, index: number) => categories[index] ?? "–" },
    };
  }
  if (getValueKind(rows.getType(x)) === "time")
    return { ...buildTimeAxis(getTimeZone(rows.getType(x))), scale: {} };
  const values = (_plot: uPlot, ticks: number[]) => ticks.map(formatRounded);
  return {
    options: {},
    scale: { time: false },
    axis: { label, values, size: 28 },
    series: { label, value: formatLegendValue },
  };
}

function buildOptions(
  rows: ResultSet,
  config: ChartConfig,
  data: ChartData,
  formatUnit: (unit: string) => string,
): PlotOptions {
  const getSymbol = (column: number) => {
    const unit = rows.columns[column]?.unit;
    return unit ? formatUnit(unit) : "";
  };
  const addUnit = (label: string, column: number) =>
    getSymbol(column) ? `${label} (${getSymbol(column)})` : label;
  const x = buildXAxis(
    rows,
    config.x,
    data.categories,
    addUnit(rows.columns[config.x]?.name ?? "row", config.x),
  );
  const symbols = [...new Set(config.y.map(getSymbol))];
  const includeZero = (_plot: uPlot, min: number, max: number): uPlot.Range.MinMax =>
    uPlot.rangeNum(Math.min(0, min), Math.max(0, max), 0.1, true);
  const yScale = config.type === "Bar" ? { range: includeZero } : {};
  const series = data.series.map(({ label, column }, index): uPlot.Series => {
    const color = SERIES_COLORS[index % SERIES_COLORS.length];
    const style = {
      Line: { width: 1.5, points: { fill: color } },
      Bar: {
        width: 0,
        fill: color,
        paths: buildBarPaths(index, data.series.length),
        points: { show: false },
      },
      Scatter: { paths: () => null, points: { show: true, size: 5, width: 0, fill: `${color}b0` } },
    }[config.type];
    return {
      label: addUnit(label, column),
      scale: `y ${getSymbol(column)}`,
      stroke: color,
      value: formatLegendValue,
      ...style,
    };
  });
  return {
    ...x.options,
    scales: { x: x.scale, ...Object.fromEntries(symbols.map((symbol) => [`y ${symbol}`, yScale])) },
    axes: [x.axis, ...symbols.map((symbol, index) => buildValueAxis(`y ${symbol}`, symbol, index))],
    series: [x.series, ...series],
    cursor: { y: false, points: { show: config.type !== "Bar" } },
  };
}

function Chart({ rows, config }: { rows: ResultSet; config: ChartConfig }) {
  const formatUnit = useUnitFormatter(rows.columns.some((column) => column.unit));
  const data = useMemo(() => buildChartData(rows, config), [rows, config]);
  const options = useMemo(
    () => buildOptions(rows, config, data, formatUnit),
    [rows, config, data, formatUnit],
  );
  const aligned = useMemo(
    (): uPlot.AlignedData => [data.xValues, ...data.series.map(({ values }) => values)],
    [data],
  );
  return (
    <>
      {data.warnings.map((message) => (
        <Message key={message} severity="warning" content={{ message }} />
      ))}
      <Plot label={`${config.type} chart`} options={options} data={aligned} />
    </>
  );
}

/** The chart chosen for each list of columns, so that it survives running the query again. */
const chosenConfigs = new Map<string, ChartConfig>();

export function ChartView({ rows }: { rows: ResultSet }) {
  const signature = JSON.stringify(rows.columns);
  const [config, setConfig] = useState(() => chosenConfigs.get(signature) ?? suggestChart(rows));
  const numbers = listColumnsOfKind(rows, "number");
  if (numbers.length === 0) {
    return (
      <EmptyState title="This result has no numbers to chart">
        Add one, such as count(*) with GROUP BY.
      </EmptyState>
    );
  }
  const updateConfig = (change: Partial<ChartConfig>) => {
    chosenConfigs.set(signature, { ...config, ...change });
    setConfig({ ...config, ...change });
  };
  const renderColumnSelect = (label: string, key: "x" | "group", defaultLabel: string) => (
    <label>
      {label}
      <select value={config[key]} onChange={(event) => updateConfig({ [key]: Number(event.target.value) })}>
        <option value={-1}>{defaultLabel}</option>
        {rows.columns.map(({ name }, index) => (
          <option key={index} value={index}>
            {name}
          </option>
        ))}
      </select>
    </label>
  );
  const toggleColumn = (column: number) =>
    updateConfig({ y: numbers.filter((index) => config.y.includes(index) !== (index === column)) });
  return (
    <>
      <div className="toolbar wrap">
        <div className="segments" role="group" aria-label="Chart type">
          {CHART_TYPES.map((type) => (
            <button
              key={type}
              type="button"
              aria-pressed={type === config.type}
              onClick={() => updateConfig({ type })}
            >
              {type}
            </button>
          ))}
        </div>
        {renderColumnSelect("X axis", "x", "Row number")}
        {renderColumnSelect("Series by", "group", "None")}
        {numbers.map((column) => (
          <label key={column}>
            <input
              type="checkbox"
              checked={config.y.includes(column)}
              onChange={() => toggleColumn(column)}
            />
            {rows.columns[column]?.name}
          </label>
        ))}
      </div>
      {config.y.length > 0 ? (
        <Chart rows={rows} config={config} />
      ) : (
        <EmptyState title="Choose a column to chart" />
      )}
    </>
  );
}
