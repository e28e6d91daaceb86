/** The editor's tabs and the history, which the server saves. */

import { create } from "zustand";
import { type ApiError, fetchJson, sendRequest, toApiError } from "../api/client.ts";
import type { Parameter } from "../api/query.ts";
import { useSession } from "../api/session.ts";
import { applyTheme, showScreen, type Theme } from "../navigation.ts";

const SAVE_DELAY_MS = 300;

export interface Tab {
  id: string;
  title: string;
  sql: string;
  /** By placeholder. They are never saved, because a value can be a secret. */
  parameters?: Record<string, Parameter>;
}

export interface HistoryEntry {
  sql: string;
  started_at_ms: number;
}

interface SavedWorkspace {
  tabs: Tab[];
  history: HistoryEntry[];
  theme: Theme | null;
}

interface Workspace {
  tabs: Tab[];
  activeTabId: string;
  /** Incremented when the saved history changes. */
  historyVersion: number;
  saveError: ApiError | undefined;
}

export const useWorkspace = create<Workspace>(() => ({
  tabs: [],
  activeTabId: "",
  historyVersion: 0,
  saveError: undefined,
}));

const unsavedTabIds = new Set<string>();
let saveTimer: ReturnType<typeof setTimeout> | undefined;
let pendingUpdates: Promise<unknown> = Promise.resolve();

export function fetchWorkspace(signal?: AbortSignal): Promise<SavedWorkspace> {
  return fetchJson("GET", "workspace", { signal });
}

/** Returns whether the update was saved. */
async function sendUpdate(body: object, keepalive = false): Promise<boolean> {
  const request = sendRequest("PATCH", "workspace", { body, keepalive });
  const saveError = await request.then(() => undefined, toApiError);
  useWorkspace.setState({ saveError });
  return !saveError;
}

/** Updates are sent one at a time, so that the server applies them in order. */
function enqueueUpdate(send: () => Promise<unknown>): void {
  pendingUpdates = pendingUpdates.then(send);
}

/** With `keepalive`, the request outlives the page. */
export async function saveTabs(keepalive = false): Promise<void> {
  const unsaved = useWorkspace.getState().tabs.filter((tab) => unsavedTabIds.has(tab.id));
  const tabs = unsaved.map(({ id, title, sql }) => ({ id, title, sql }));
  if (tabs.length === 0 || !(await sendUpdate({ save_tabs: tabs }, keepalive))) return;
  const current = new Set(useWorkspace.getState().tabs);
  for (const tab of unsaved) if (current.has(tab)) unsavedTabIds.delete(tab.id);
}

function scheduleSave(id: string): void {
  unsavedTabIds.add(id);
  clearTimeout(saveTimer);
  saveTimer = setTimeout(() => enqueueUpdate(saveTabs), SAVE_DELAY_MS);
}

/** Restores the saved tabs and theme. If they cannot be read, the workbench starts without them. */
export async function restoreWorkspace(): Promise<void> {
  try {
    const { tabs, theme } = await fetchWorkspace();
    useWorkspace.setState({ tabs, activeTabId: tabs.at(-1)?.id ?? "" });
    if (theme) applyTheme(theme);
  } catch (error) {
    useWorkspace.setState({ saveError: toApiError(error) });
  }
  if (useWorkspace.getState().tabs.length === 0) openTab(useSession.getState().initial_sql);
}

export function saveTheme(theme: Theme): void {
  applyTheme(theme);
  enqueueUpdate(() => sendUpdate({ theme }));
}

export function updateHistory(update: { add_history: HistoryEntry } | { clear_history: true }): void {
  enqueueUpdate(async () => {
    await sendUpdate(update);
    useWorkspace.setState(({ historyVersion }) => ({ historyVersion: historyVersion + 1 }));
  });
}

/** Shows a new tab, and returns its id. */
export function openTab(sql = "", title?: string): string {
  const { tabs } = useWorkspace.getState();
  const numbers = tabs.map((tab) => Number(/^Query (\d+)$/.exec(tab.title)?.[1] ?? 0));
  const tab = {
    id: crypto.randomUUID(),
    title: title ?? `Query ${Math.max(0, ...numbers) + 1}`,
    sql: sql.replaceAll(/\r\n?/g, "\n"),
  };
  useWorkspace.setState({ tabs: [...tabs, tab], activeTabId: tab.id });
  showScreen("Query");
  if (sql) scheduleSave(tab.id);
  return tab.id;
}

export function updateTab(id: string, change: Partial<Tab>): void {
  useWorkspace.setState(({ tabs }) => ({
    tabs: tabs.map((tab) => (tab.id === id ? { ...tab, ...change } : tab)),
  }));
  scheduleSave(id);
}

export function closeTab(id: string): void {
  const { tabs, activeTabId } = useWorkspace.getState();
  const remaining = tabs.filter((tab) => tab.id !== id);
  const neighbor = remaining[tabs.findIndex((tab) => tab.id === id)] ?? remaining.at(-1);
  useWorkspace.setState({
    tabs: remaining,
    activeTabId: id === activeTabId ? (neighbor?.id ?? "") : activeTabId,
  });
  enqueueUpdate(() => sendUpdate({ remove_tab: id }));
  if (!neighbor) openTab();
}

export function findTab(id: string): Tab | undefined {
  return useWorkspace.getState().tabs.find((tab) => tab.id === id);
}
