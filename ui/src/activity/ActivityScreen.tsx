/** Running statements and cached tables. */

import { type SubmitEvent, useEffect, useEffectEvent } from "react";
import { fetchJson, sendRequest } from "../api/client.ts";
import { fetchRows } from "../api/query.ts";
import { useSession } from "../api/session.ts";
import { formatName } from "../api/sql.ts";
import { Message, Spinner } from "../components/Feedback.tsx";
import { useAction, useAsync } from "../components/useAsync.ts";
import { splitQualifiedName } from "../data/quote.ts";
import { formatLocalTime } from "../data/time.ts";
import { formatBytes, formatDuration, formatInteger } from "../data/values.ts";

const POLL_PERIOD_MS = 1000;

interface RunningStatement {
  id: number;
  sql: string;
  duration_ms: number;
  row_count: number;
  request_count: number;
}

interface CachedTable {
  name: string;
  rows: bigint | null;
  bytes: bigint | null;
  refreshed_at: bigint | null;
}

const fetchStatements = (signal: AbortSignal) =>
  fetchJson<RunningStatement[]>("GET", "statements", { signal });
const fetchCachedTables = (signal: AbortSignal) => fetchRows<CachedTable>("SHOW CACHED TABLES", signal);

function RunningStatements() {
  const { value: statements, error, isLoading, reload } = useAsync(fetchStatements);
  const cancel = useAction();
  const pollStatements = useEffectEvent(reload);
  useEffect(() => {
    if (isLoading || error) return undefined;
    const timer = setTimeout(pollStatements, POLL_PERIOD_MS);
    return () => clearTimeout(timer);
  }, [isLoading, error]);
  return (
    <section aria-label="Running statements">
      <h2>Running statements</h2>
      <Message severity="error" content={error} onRetry={reload} />
      <Message severity="error" content={cancel.error} />
      {statements?.length ? (
        <table className="table">
          <thead>
            <tr>
              <th>Statement</th>
              <th className="number">Time</th>
              <th className="number">Rows</th>
              <th className="number">CDF requests</th>
              <th aria-label="Actions" />
            </tr>
          </thead>
          <tbody>
            {statements.map(({ id, sql, duration_ms, row_count, request_count }) => (
              <tr key={id}>
                <td className="wide" title={sql}>
                  <code>{sql}</code>
                </td>
                <td className="number">{formatDuration(duration_ms)}</td>
                <td className="number">{formatInteger(row_count)}</td>
                <td className="number">{formatInteger(request_count)}</td>
                <td className="number">
                  <button
                    type="button"
                    onClick={() =>
                      cancel.runAction(() => sendRequest("DELETE", `statements/${id}`).then(reload))
                    }
                  >
                    Cancel
                  </button>
                </td>
              </tr>
            ))}
          </tbody>
        </table>
      ) : (
        statements && <p className="muted">No statement is running in this workbench.</p>
      )}
    </section>
  );
}

function CachedTables() {
  const { value: tables, error, reload } = useAsync(fetchCachedTables);
  const timeZone = useSession((session) => session.settings.timezone);
  const action = useAction();
  const runStatement = (sql: string) => action.runAction(() => fetchRows(sql).then(reload));
  const formatTable = (name: string) => formatName(...splitQualifiedName(name));
  const submitForm = (event: SubmitEvent<HTMLFormElement>) => {
    event.preventDefault();
    runStatement(`CACHE TABLE ${formatTable(String(new FormData(event.currentTarget).get("name")).trim())}`);
  };
  return (
    <section aria-label="Cached tables">
      <h2>Cached tables</h2>
      <p className="muted">
        A cached view is copied to disk, and each statement applies CDF's changes to the copy first.
      </p>
      <Message severity="error" content={error} onRetry={reload} />
      <fieldset disabled={action.isPending}>
        {tables && tables.length > 0 && (
          <table className="table">
            <thead>
              <tr>
                <th>Table</th>
                <th className="number">Rows</th>
                <th className="number">Size</th>
                <th>Refreshed</th>
                <th aria-label="Actions" />
              </tr>
            </thead>
            <tbody>
              {tables.map(({ name, rows, bytes, refreshed_at }) => (
                <tr key={name}>
                  <td className="wide">{name}</td>
                  <td className="number">{rows === null ? "damaged" : formatInteger(rows)}</td>
                  <td className="number">{bytes !== null && formatBytes(Number(bytes))}</td>
                  <td>{refreshed_at !== null && formatLocalTime(Number(refreshed_at / 1000n), timeZone)}</td>
                  <td className="number">
                    <button type="button" onClick={() => runStatement(`REFRESH TABLE ${formatTable(name)}`)}>
                      Refresh
                    </button>{" "}
                    <button type="button" onClick={() => runStatement(`UNCACHE TABLE ${formatTable(name)}`)}>
                      Uncache
                    </button>
                  </td>
                </tr>
              ))}
            </tbody>
          </table>
        )}
        <form className="buttons" onSubmit={submitForm}>
          <input
            name="name"
            required
            aria-label="View to cache"
            placeholder="schema.View"
            spellCheck={false}
          />
          <button type="submit">Cache table</button>
          {action.isPending && <Spinner />}
          <span className="grow" />
          <button type="button" onClick={() => runStatement("CLEAR CACHE")}>
            Clear cache
          </button>
        </form>
      </fieldset>
      <Message severity="error" content={action.error} />
    </section>
  );
}

export function ActivityScreen() {
  return (
    <div className="scroll activity">
      <RunningStatements />
      <CachedTables />
    </div>
  );
}
