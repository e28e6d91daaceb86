/** Runs a tab's statements, and holds their results. */

import { create } from "zustand";
import { type ApiError, toApiError } from "../api/client.ts";
import type { Notice, PlanOperator, Progress, QueryEvent } from "../api/frames.ts";
import { type QueryRequest, streamQuery } from "../api/query.ts";
import { invalidateCatalog, refreshSession } from "../api/session.ts";
import { decodeBatch, ResultSet } from "../data/result.ts";
import { fetchStatements, findStatementAt, listPlaceholders, type TextRange } from "./statements.ts";
import { findTab, openTab, type Tab, updateHistory, useWorkspace } from "./workspace.ts";

const RESULT_LIMITS = { max_rows: 2_000_000, max_bytes: 512 << 20 };
/** A browser opens 6 connections to a host. Some must stay free for completion, saving and canceling. */
const MAX_RUNNING_TAB_COUNT = 4;
const RENDER_PERIOD_MS = 100;

export const RESULT_VIEWS = ["Table", "Chart", "Profile", "Plan"] as const;
export type ResultView = (typeof RESULT_VIEWS)[number];

export interface StatementResult {
  sql: string;
  rows?: ResultSet;
  plan?: PlanOperator[];
  progress?: Progress;
  notices: Notice[];
  /** Set once the statement has succeeded. */
  end?: { tag: string | null; is_truncated: boolean };
}

export interface Run {
  id: number;
  status: "running" | "succeeded" | "failed" | "canceled";
  startedAt: number;
  durationMs?: number;
  parameters: NonNullable<QueryRequest["parameters"]>;
  results: StatementResult[];
  error?: ApiError;
  /** The offset of `error` in `document`, which is the tab's text when the run started. */
  errorLocation?: { document: string; offset: number };
}

export interface TabRuns {
  view: ResultView;
  query?: Run | undefined;
  plan?: Run | undefined;
}

export type ExplainKeywords = "EXPLAIN" | "EXPLAIN ANALYZE";

export const useRuns = create<Record<string, TabRuns>>(() => ({}));

const controllers = new Map<string, AbortController>();
let lastRunId = 0;

// Closing a tab cancels its statement and frees its rows.
useWorkspace.subscribe(({ tabs }, previous) => {
  if (tabs.length >= previous.tabs.length) return;
  for (const id of controllers.keys()) if (!findTab(id)) cancelRun(id);
  useRuns.setState((runs) => Object.fromEntries(Object.entries(runs).filter(([id]) => findTab(id))), true);
});

export function updateRuns(tabId: string, change: Partial<TabRuns>): void {
  if (findTab(tabId)) useRuns.setState((runs) => ({ [tabId]: { view: "Table", ...runs[tabId], ...change } }));
}

export function isRunning(runs: TabRuns | undefined): boolean {
  return runs?.query?.status === "running" || runs?.plan?.status === "running";
}

export function cancelRun(tabId: string): void {
  controllers.get(tabId)?.abort();
}

/** Returns the selected text of `tab`, or the statement at the cursor if `selection` is empty. */
export async function resolveSelection(tab: Tab, selection: TextRange, signal?: AbortSignal) {
  const isCursor = selection.start === selection.end;
  const text = isCursor ? tab.sql : tab.sql.slice(selection.start, selection.end);
  const statements = await fetchStatements(text, signal);
  const current = findStatementAt(text, statements, isCursor ? selection.start : 0);
  if (!current) throw new Error("there is no statement to run");
  const { start, end } = isCursor ? current : selection;
  return {
    start,
    sql: tab.sql.slice(start, end),
    placeholders: listPlaceholders(isCursor ? [current] : statements),
  };
}

function applyEvent(results: StatementResult[], event: QueryEvent): StatementResult[] {
  if (event.type === "statement") return [...results, { sql: event.sql, notices: [] }];
  const current = results.at(-1);
  if (!current) return results;
  const next = { ...current };
  if (event.type === "columns") next.rows = new ResultSet(event.columns);
  if (event.type === "data") next.rows = current.rows?.appendBatch(decodeBatch(event.bytes));
  if (event.type === "plan") next.plan = event.operators;
  if (event.type === "progress") next.progress = event;
  if (event.type === "notice") next.notices = [...current.notices, event];
  if (event.type === "end") next.end = event;
  return results.with(results.length - 1, next);
}

/** Runs `selection` of a tab, after canceling the tab's earlier run. With `explain`, its rows are kept. */
export async function startRun(
  tabId: string,
  selection: TextRange,
  explain?: ExplainKeywords,
): Promise<void> {
  const tab = findTab(tabId);
  if (!tab) return;
  cancelRun(tabId);
  const controller = new AbortController();
  controllers.set(tabId, controller);
  const slot = explain ? "plan" : "query";
  let run: Run = {
    id: ++lastRunId,
    status: "running",
    startedAt: performance.now(),
    parameters: {},
    results: [],
  };
  const previousView = useRuns.getState()[tabId]?.view ?? "Table";
  const view = explain ? "Plan" : previousView === "Plan" ? "Table" : previousView;
  updateRuns(tabId, { view, plan: undefined, [slot]: run });

  let renderTimer: ReturnType<typeof setTimeout> | undefined;
  const renderRun = () => {
    clearTimeout(renderTimer);
    renderTimer = undefined;
    if (useRuns.getState()[tabId]?.[slot]?.id === run.id) updateRuns(tabId, { [slot]: run });
  };
  let documentOffset = 0;
  try {
    if (controllers.size > MAX_RUNNING_TAB_COUNT) {
      throw new Error(`${MAX_RUNNING_TAB_COUNT} tabs are running already; cancel one, or wait for it`);
    }
    const { start, sql, placeholders } = await resolveSelection(tab, selection, controller.signal);
    const prefix = explain ? `${explain} ` : "";
    documentOffset = start - prefix.length;
    const values = Object.entries(tab.parameters ?? {}).filter(([name]) => placeholders.includes(name));
    run = { ...run, parameters: Object.fromEntries(values) };
    if (!explain) updateHistory({ add_history: { sql, started_at_ms: Date.now() } });
    const request = { sql: prefix + sql, parameters: run.parameters, ...RESULT_LIMITS };
    for await (const event of streamQuery(request, controller.signal)) {
      const isFirstBatch = event.type === "data" && run.results.at(-1)?.rows?.rowCount === 0;
      run = { ...run, results: applyEvent(run.results, event) };
      if (isFirstBatch) renderRun();
      else renderTimer ??= setTimeout(renderRun, RENDER_PERIOD_MS);
    }
    run = { ...run, status: "succeeded" };
  } catch (cause) {
    const error = toApiError(cause);
    run = controller.signal.aborted ? { ...run, status: "canceled" } : { ...run, status: "failed", error };
    if (error.offset !== undefined)
      run.errorLocation = { document: tab.sql, offset: documentOffset + error.offset };
  }
  run = { ...run, durationMs: performance.now() - run.startedAt };
  renderRun();
  if (controllers.get(tabId) !== controller) return;
  controllers.delete(tabId);
  if (!explain && run.results.at(-1)?.plan) updateRuns(tabId, { view: "Plan", plan: run });
  if (run.results.some((result) => result.end?.tag)) await refreshSession().then(invalidateCatalog, () => {});
}

export function runInNewTab(sql: string, title?: string): void {
  void startRun(openTab(sql, title), { start: 0, end: sql.length });
}
