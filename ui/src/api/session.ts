/** The user and the settings of the session that all tabs share. */

import { create } from "zustand";
import type { Dialect } from "../data/quote.ts";
import { fetchJson } from "./client.ts";

export interface Settings {
  catalog: string;
  schema?: string;
  dialect: Dialect;
  timezone: string;
  cache: string;
  max_staleness: string;
}

export interface Session {
  user: string;
  project: string | null;
  settings: Settings;
  initial_sql: string;
  /** Incremented when a statement may have changed the catalog. */
  catalogVersion: number;
}

/** It is filled by `refreshSession` before the first screen renders. */
export const useSession = create<Session>(() => ({
  user: "",
  project: null,
  settings: { catalog: "", dialect: "databricks", timezone: "UTC", cache: "on", max_staleness: "0" },
  initial_sql: "",
  catalogVersion: 0,
}));

export async function refreshSession(): Promise<void> {
  useSession.setState(await fetchJson<Session>("GET", "session"));
}

export function invalidateCatalog(): void {
  useSession.setState(({ catalogVersion }) => ({ catalogVersion: catalogVersion + 1 }));
}

export function getDialect(): Dialect {
  return useSession.getState().settings.dialect;
}
