/** The results of the active tab, as a table, a chart, a profile or a plan. */

import { useState } from "react";
import { MODIFIER_KEY, TabList } from "../components/Controls.tsx";
import { EmptyState, ErrorBoundary, LoadingState, Message } from "../components/Feedback.tsx";
import { Icon } from "../components/Icon.tsx";
import { formatCount } from "../data/values.ts";
import {
  type ExplainKeywords,
  RESULT_VIEWS,
  type ResultView,
  type Run,
  type StatementResult,
} from "../editor/runs.ts";
import { startRun, updateRuns, useRuns } from "../editor/runs.ts";
import { getSelection, moveCursor } from "../editor/view.ts";
import { findTab } from "../editor/workspace.ts";
import { PlanView } from "../plan/PlanView.tsx";
import { ChartView } from "./ChartView.tsx";
import { DownloadDialog } from "./DownloadDialog.tsx";
import { ProfileView } from "./ProfileView.tsx";
import { StatusBar } from "./StatusBar.tsx";
import { TableView } from "./TableView.tsx";

/** Returns why the loaded rows are not the whole result, if they are not and no more will arrive. */
function describePartialResult(run: Run, { rows, end }: StatementResult): string | undefined {
  if (!rows || (rows.rowCount === 0 && !end)) return undefined;
  const prefix = `Partial result: only the first ${formatCount(rows.rowCount, "row")}`;
  if (end) return end.is_truncated ? `${prefix} fit in the workbench. Download gives all rows.` : undefined;
  if (run.status === "running") return undefined;
  return `${prefix} arrived before the statement ${run.status === "failed" ? "failed" : "was canceled"}.`;
}

function RunMessages({ run, result }: { run: Run; result: StatementResult | undefined }) {
  const { error, errorLocation } = run;
  const partialMessage = result && describePartialResult(run, result);
  return (
    <div className="messages">
      <Message severity="error" content={error}>
        {errorLocation && (
          <button type="button" onClick={() => moveCursor(errorLocation.offset)}>
            Go to line {errorLocation.document.slice(0, Math.max(0, errorLocation.offset)).split("\n").length}
          </button>
        )}
      </Message>
      {partialMessage && <Message severity="warning" content={{ message: partialMessage }} />}
      {run.results
        .flatMap(({ notices }) => notices)
        .map((notice, index) => (
          <Message key={index} severity="warning" content={notice} />
        ))}
    </div>
  );
}

interface ContentProps {
  view: ResultView;
  run: Run | undefined;
  result: StatementResult | undefined;
  toolbar: HTMLElement | null;
}

function ResultContent({ view, run, result, toolbar }: ContentProps) {
  if (!run) {
    return view === "Plan" ? (
      <EmptyState title="See what a statement asks of CDF">
        Explain shows the plan of the statement at the cursor. Explain analyze also runs it, and adds
        requests, rows and time.
      </EmptyState>
    ) : (
      <EmptyState title="No result yet">
        <span>
          Press <kbd>{MODIFIER_KEY}</kbd> <kbd>Enter</kbd> to run the selection, or the statement at the
          cursor.
        </span>
      </EmptyState>
    );
  }
  const { rows, plan, end } = result ?? {};
  const isStreaming = run.status === "running" && !end;
  if (view === "Plan" && plan) return <PlanView operators={plan} />;
  if (rows?.rowCount && view === "Table") {
    return (
      <TableView
        rows={rows}
        isStreaming={isStreaming}
        isPartial={!end || end.is_truncated}
        toolbar={toolbar}
      />
    );
  }
  if (isStreaming) return <LoadingState label="Running" />;
  if (rows?.rowCount) return view === "Chart" ? <ChartView rows={rows} /> : <ProfileView rows={rows} />;
  if (end?.tag) return <EmptyState title={end.tag}>The statement succeeded.</EmptyState>;
  if (end)
    return (
      <EmptyState title="No rows">Columns: {rows?.columns.map(({ name }) => name).join(", ")}</EmptyState>
    );
  return run.status === "canceled" ? (
    <EmptyState title="The statement was canceled" />
  ) : (
    <div className="grow" />
  );
}

export function ResultPane({ tabId }: { tabId: string }) {
  const runs = useRuns((state) => state[tabId]);
  const view = runs?.view ?? "Table";
  const run = view === "Plan" ? runs?.plan : runs?.query;
  const [choice, setChoice] = useState<{ runId: number; index: number }>();
  const [toolbar, setToolbar] = useState<HTMLElement | null>(null);
  const [isDownloading, setDownloading] = useState(false);
  const index = choice && choice.runId === run?.id ? choice.index : (run?.results.length ?? 0) - 1;
  const result = run?.results[index];
  const renderExplainButton = (keywords: ExplainKeywords, label: string) => (
    <button type="button" onClick={() => void startRun(tabId, getSelection(), keywords)}>
      {label}
    </button>
  );
  return (
    <section className="panel" aria-label="Results">
      <div className="toolbar header">
        <TabList
          label="Result view"
          names={RESULT_VIEWS}
          selected={view}
          onSelect={(name) => updateRuns(tabId, { view: name })}
        />
        {run && run.results.length > 1 && (
          <select
            aria-label="Statement"
            value={index}
            onChange={(event) => setChoice({ runId: run.id, index: Number(event.target.value) })}
          >
            {run.results.map(({ sql }, resultIndex) => (
              <option key={resultIndex} value={resultIndex}>
                {resultIndex + 1}. {sql.slice(0, 60)}
              </option>
            ))}
          </select>
        )}
        <span className="grow" />
        <div ref={setToolbar} className="buttons" />
        {view === "Plan" && renderExplainButton("EXPLAIN", "Explain")}
        {view === "Plan" && renderExplainButton("EXPLAIN ANALYZE", "Explain analyze")}
        {view !== "Plan" && result?.rows && (
          <button type="button" className="quiet" onClick={() => setDownloading(true)}>
            <Icon name="download" /> Download
          </button>
        )}
      </div>
      {run && <RunMessages run={run} result={result} />}
      <ErrorBoundary key={`${run?.id} ${index} ${view}`}>
        <ResultContent view={view} run={run} result={result} toolbar={toolbar} />
      </ErrorBoundary>
      {run && <StatusBar run={run} result={result} />}
      {isDownloading && run && result && (
        <DownloadDialog
          request={{ sql: result.sql, parameters: run.parameters }}
          fileStem={findTab(tabId)?.title ?? "result"}
          onClose={() => setDownloading(false)}
        />
      )}
    </section>
  );
}
