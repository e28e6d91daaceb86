import { useCallback, useRef, useState } from "react";
import { useSession } from "../api/session.ts";
import { Split } from "../components/Controls.tsx";
import { EmptyState, Message, Spinner } from "../components/Feedback.tsx";
import { IconButton } from "../components/Icon.tsx";
import { SERIES_COLORS } from "../components/Plot.tsx";
import { useAction, useAsync } from "../components/useAsync.ts";
import { useSize } from "../components/useSize.ts";
import { formatLocalTime, parseLocalTime } from "../data/time.ts";
import { formatInteger } from "../data/values.ts";
import { openTab } from "../editor/workspace.ts";
import { fetchLatestTime, type Series } from "./finder.ts";
import { loadTrend, type SeriesData, type Trend } from "./loadTrend.ts";
import { clampRange, panRange, type TimeRange, zoomRange } from "./queries.ts";
import { SeriesFinder } from "./SeriesFinder.tsx";
import { TrendChart, type UpdateRange } from "./TrendChart.tsx";

const DAY_MS = 86_400_000;
const PRESET_DAYS = { "1h": 1 / 24, "1d": 1, "7d": 7, "30d": 30, "1y": 365, "10y": 3653 };
/** Lets a wheel or a drag come to rest before CDF is asked. */
const LOAD_DELAY_MS = 80;

function getRecentRange(dayCount: number): TimeRange {
  const end = Math.ceil(Date.now() / 1000) * 1000;
  return clampRange({ start: end - dayCount * DAY_MS, end });
}

function describeResolution(data: SeriesData | undefined): string {
  if (!data) return "";
  if (data.points.length === 0) return "no points here";
  return data.granularity ? `${data.granularity} buckets` : `raw, ${formatInteger(data.pointCount)}`;
}

function RangeToolbar({ range, updateRange }: { range: TimeRange; updateRange: UpdateRange }) {
  const timeZone = useSession((session) => session.settings.timezone);
  const renderTimeInput = (label: string, bound: keyof TimeRange) => {
    const text = formatLocalTime(range[bound], timeZone).replace(" ", "T");
    const applyTime = (input: HTMLInputElement) => {
      const changed = { ...range, [bound]: parseLocalTime(input.value, timeZone) };
      if (changed[bound] !== parseLocalTime(text, timeZone) && changed.start < changed.end)
        updateRange(() => clampRange(changed));
      else input.value = text;
    };
    return (
      <input
        key={`${bound} ${text}`}
        type="datetime-local"
        step={1}
        aria-label={label}
        defaultValue={text}
        onBlur={(event) => applyTime(event.target)}
        onKeyDown={(event) => event.key === "Enter" && applyTime(event.currentTarget)}
      />
    );
  };
  return (
    <div className="toolbar header wrap">
      <div className="segments" role="group" aria-label="Time range">
        {Object.entries(PRESET_DAYS).map(([label, dayCount]) => (
          <button key={label} type="button" onClick={() => updateRange(() => getRecentRange(dayCount))}>
            {label}
          </button>
        ))}
      </div>
      <IconButton
        icon="left"
        label="Earlier"
        onClick={() => updateRange((current) => panRange(current, -0.5))}
      />
      <IconButton
        icon="right"
        label="Later"
        onClick={() => updateRange((current) => panRange(current, 0.5))}
      />
      <IconButton
        icon="minus"
        label="Zoom out"
        onClick={() => updateRange((current) => zoomRange(current, 4))}
      />
      <IconButton
        icon="plus"
        label="Zoom in"
        onClick={() => updateRange((current) => zoomRange(current, 0.25))}
      />
      <span className="grow" />
      {renderTimeInput("Start", "start")}
      {renderTimeInput("End", "end")}
    </div>
  );
}

function TrendPane({ list, onToggle }: { list: Series[]; onToggle: (series: Series) => void }) {
  const [range, setRange] = useState(() => getRecentRange(7));
  const ref = useRef<HTMLDivElement>(null);
  const previous = useRef<Trend>(undefined);
  // Rounded, so that a small resize loads nothing.
  const pixelCount = Math.max(200, Math.round(useSize(ref).width / 200) * 200);
  const load = useCallback(
    async (signal: AbortSignal) => {
      const ids = list.map((series) => series.instance_id);
      previous.current = await loadTrend(ids, range, pixelCount, previous.current, signal);
      return previous.current;
    },
    [list, range, pixelCount],
  );
  const { value: trend, error, isLoading, reload } = useAsync(load, LOAD_DELAY_MS);
  const latest = useAction();
  const showLatest = async () => {
    const latestMs = await fetchLatestTime(list.map((series) => series.instance_id));
    if (latestMs === undefined) throw new Error("these time series have no points");
    setRange(panRange({ start: latestMs - (range.end - range.start), end: latestMs }, 0.05));
  };
  const sql = trend?.statements.map((statement) => `${statement};`).join("\n\n");
  return (
    <div ref={ref} className="panel">
      <RangeToolbar range={range} updateRange={setRange} />
      {list.length === 0 ? (
        <EmptyState title="Choose a time series">
          Search by name, or open an asset. Drag across the chart to zoom in, down to the raw points.
        </EmptyState>
      ) : (
        <>
          <div className="toolbar wrap" role="group" aria-label="Shown series" aria-busy={isLoading}>
            {list.map((series, index) => (
              <span key={series.instance_id} className="chip removable" title={series.instance_id}>
                <span className="swatch" style={{ background: SERIES_COLORS[index] }} />
                <span>{series.label}</span>
                <span className="muted">{describeResolution(trend?.series.get(series.instance_id))}</span>
                <IconButton icon="close" label={`Remove ${series.label}`} onClick={() => onToggle(series)} />
              </span>
            ))}
            <span className="grow" />
            {isLoading && <Spinner />}
            <button type="button" className="quiet" onClick={() => latest.runAction(showLatest)}>
              Go to the latest point
            </button>
          </div>
          <Message severity="error" content={error} onRetry={reload} />
          <Message severity="error" content={latest.error} />
          <TrendChart list={list} trend={trend} range={range} updateRange={setRange} />
          <section className="trend-sql" aria-label="SQL of the trend">
            <pre tabIndex={0}>{sql}</pre>
            <button type="button" disabled={!sql} onClick={() => openTab(sql, "Trend")}>
              Open in the editor
            </button>
          </section>
        </>
      )}
    </div>
  );
}

export function TrendsScreen() {
  const [list, setList] = useState<Series[]>([]);
  const toggleSeries = useCallback((series: Series) => {
    setList((current) => {
      const others = current.filter(({ instance_id }) => instance_id !== series.instance_id);
      // Each series has its own color, so the oldest is removed when they are all in use.
      return others.length < current.length ? others : [...current, series].slice(-SERIES_COLORS.length);
    });
  }, []);
  return (
    <Split direction="row" label="Finder width" initialSize={280}>
      <SeriesFinder selectedIds={new Set(list.map((series) => series.instance_id))} onToggle={toggleSeries} />
      <TrendPane list={list} onToggle={toggleSeries} />
    </Split>
  );
}
