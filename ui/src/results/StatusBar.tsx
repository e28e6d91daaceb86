import { useEffect, useState } from "react";
import { Spinner } from "../components/Feedback.tsx";
import { formatBytes, formatCount, formatDuration } from "../data/values.ts";
import type { Run, StatementResult } from "../editor/runs.ts";

const STATUS_LABELS = { running: "Running", succeeded: "Done", failed: "Failed", canceled: "Canceled" };

function ElapsedTime({ startedAt }: { startedAt: number }) {
  const [elapsedMs, setElapsedMs] = useState(0);
  useEffect(() => {
    const timer = setInterval(() => setElapsedMs(performance.now() - startedAt), 100);
    return () => clearInterval(timer);
  }, [startedAt]);
  return <span aria-hidden="true">{(elapsedMs / 1000).toFixed(1)} s</span>;
}

/** The state of a run, and what the shown statement cost CDF. */
export function StatusBar({ run, result }: { run: Run; result: StatementResult | undefined }) {
  const { rows, plan, progress } = result ?? {};
  const usage = progress && [
    formatCount(progress.request_count, "CDF request"),
    `${formatCount(progress.fetched_row_count, "row")} fetched`,
    formatBytes(progress.fetched_byte_count),
    ...(progress.retry_count > 0 ? [`${progress.retry_count} retried`] : []),
  ];
  return (
    <footer className="status-bar">
      <span role="status" className={`status ${run.status}`}>
        {run.status === "running" && <Spinner />}
        {STATUS_LABELS[run.status]}
      </span>
      {rows && !plan && <span>{formatCount(rows.rowCount, "row")}</span>}
      {run.durationMs === undefined ? (
        <ElapsedTime startedAt={run.startedAt} />
      ) : (
        <span>{formatDuration(run.durationMs)}</span>
      )}
      <span className="grow" />
      <span>{usage?.join(" · ")}</span>
    </footer>
  );
}
