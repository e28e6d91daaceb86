import { useEffect, useState } from "react";
import { type ApiError, toApiError } from "../api/client.ts";

export interface AsyncState<T> {
  /** The latest loaded value, which stays while a newer one is loading. */
  value: T | undefined;
  error: ApiError | undefined;
  isLoading: boolean;
  reload: () => void;
}

type Loader<T> = (signal: AbortSignal) => Promise<T>;

/** Calls `load` after `delayMs` whenever its identity or `version` changes, and aborts the previous call. */
export function useAsync<T>(load: Loader<T>, delayMs = 0, version: number | string = 0): AsyncState<T> {
  const [attempt, setAttempt] = useState(0);
  const key = `${attempt} ${version}`;
  const [settled, setSettled] = useState<{ load: Loader<T>; key: string; value?: T; error?: ApiError }>();
  useEffect(() => {
    const controller = new AbortController();
    const settle = (outcome: { value: T } | { error: ApiError }) => {
      if (!controller.signal.aborted) setSettled({ load, key, ...outcome });
    };
    const start = () =>
      load(controller.signal).then(
        (value) => settle({ value }),
        (error) => settle({ error: toApiError(error) }),
      );
    const timer = setTimeout(start, delayMs);
    return () => {
      clearTimeout(timer);
      controller.abort();
    };
  }, [load, key, delayMs]);
  const isLoading = settled?.load !== load || settled.key !== key;
  const reload = () => setAttempt((previous) => previous + 1);
  return { value: settled?.value, error: isLoading ? undefined : settled.error, isLoading, reload };
}

export interface Action {
  error: ApiError | undefined;
  isPending: boolean;
  runAction: (action: () => Promise<unknown>) => void;
}

/** Tracks an operation that the user starts. */
export function useAction(): Action {
  const [state, setState] = useState<{ isPending: boolean; error?: ApiError }>({ isPending: false });
  const runAction = (action: () => Promise<unknown>) => {
    setState({ isPending: true });
    action().then(
      () => setState({ isPending: false }),
      (error) => setState({ isPending: false, error: toApiError(error) }),
    );
  };
  return { error: state.error, isPending: state.isPending, runAction };
}
