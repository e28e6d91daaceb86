/** Runs SQL on the server. */

import { decodeBatch } from "../data/result.ts";
import { ApiError, reportDisconnection, sendRequest } from "./client.ts";
import { FrameDecoder, type QueryEvent } from "./frames.ts";
import { useSession } from "./session.ts";

export interface Parameter {
  type?: string;
  value: string | null;
}

export interface QueryRequest {
  sql: string;
  parameters?: Record<string, Parameter>;
  /** Runs the statements in a new session with these settings. */
  settings?: Record<string, string | undefined>;
  format?: string;
  max_rows?: number;
  max_bytes?: number;
}

/** Yields the events of a request. Throws unless the server confirms that all statements succeeded. */
export async function* streamQuery(body: QueryRequest, signal?: AbortSignal): AsyncGenerator<QueryEvent> {
  const response = await sendRequest("POST", "query", {
    body,
    signal,
    accept: "application/vnd.cdfsql.events",
  });
  const reader = response.body?.getReader();
  const decoder = new FrameDecoder();
  const readChunk = async () => (await reader?.read().catch(() => undefined))?.value;
  try {
    for (let chunk = await readChunk(); chunk; chunk = await readChunk()) {
      for (const event of decoder.decodeChunk(chunk)) {
        signal?.throwIfAborted();
        if (event.type === "error") throw new ApiError(event);
        if (event.type === "done") return;
        yield event;
      }
    }
  } finally {
    reader?.cancel().catch(() => {});
  }
  signal?.throwIfAborted();
  throw reportDisconnection();
}

/**
 * Returns the rows of SQL that the page generated. It runs in a new session, so that it is read in the dialect
 * that it was quoted for, and settings such as `pushdown` and `flat_types` do not affect it.
 */
export async function fetchRows<Row>(sql: string, signal?: AbortSignal): Promise<Row[]> {
  const { catalog, schema, dialect, timezone, cache, max_staleness } = useSession.getState().settings;
  const settings = { catalog, schema, dialect, timezone, cache, max_staleness };
  const batches: Row[][] = [];
  for await (const event of streamQuery({ sql, settings }, signal)) {
    if (event.type === "data") batches.push(decodeBatch(event.bytes).toArray() as Row[]);
  }
  return batches.flat();
}
