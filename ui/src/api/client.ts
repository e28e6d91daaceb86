/** Authenticated requests to the server, and the state of the connection. */

import { create } from "zustand";

const TOKEN_KEY = "token";

export type ConnectionStatus = "connected" | "unauthorized" | "unreachable";

export const useConnection = create<ConnectionStatus>(() => "connected");

export interface ErrorBody {
  message: string;
  hint?: string | null;
  /** The offset of the error in the request's SQL. */
  offset?: number | null;
}

export class ApiError extends Error {
  readonly hint: string | undefined;
  readonly offset: number | undefined;

  constructor({ message, hint, offset }: ErrorBody) {
    super(message);
    this.hint = hint ?? undefined;
    this.offset = offset ?? undefined;
  }
}

export function toApiError(error: unknown): ApiError {
  if (error instanceof ApiError) return error;
  return new ApiError({ message: error instanceof Error ? error.message : String(error) });
}

/** Moves the token from the address bar to the storage of this browser tab. Returns whether there was one. */
export function storeToken(): boolean {
  const token = new URLSearchParams(location.hash.slice(1)).get(TOKEN_KEY);
  if (token === null) return false;
  sessionStorage.setItem(TOKEN_KEY, encodeURIComponent(token));
  history.replaceState(null, "", "/");
  return true;
}

/** Records that the server is unreachable, and returns the error to throw. */
export function reportDisconnection(): ApiError {
  useConnection.setState("unreachable", true);
  return new ApiError({ message: "the connection to cdfsql was lost" });
}

export interface RequestOptions {
  body?: unknown;
  accept?: string;
  signal?: AbortSignal | undefined;
  keepalive?: boolean;
}

/** Sends a request to `/api/v1/{path}`. Throws an `ApiError` unless the status is 2xx. */
export async function sendRequest(
  method: string,
  path: string,
  options: RequestOptions = {},
): Promise<Response> {
  const { body, accept = "application/json", signal = null, keepalive = false } = options;
  const headers = {
    Accept: accept,
    Authorization: `Bearer ${sessionStorage.getItem(TOKEN_KEY)}`,
    "Content-Type": "application/json",
  };
  const text = body === undefined ? null : JSON.stringify(body);
  const response = await fetch(`/api/v1/${path}`, { method, headers, body: text, signal, keepalive }).catch(
    () => {
      signal?.throwIfAborted();
      throw reportDisconnection();
    },
  );
  useConnection.setState(response.status === 401 ? "unauthorized" : "connected", true);
  if (response.ok) return response;
  throw new ApiError(await response.json().catch(() => ({ message: `HTTP status ${response.status}` })));
}

export async function fetchJson<T>(method: string, path: string, options?: RequestOptions): Promise<T> {
  return (await sendRequest(method, path, options)).json();
}
