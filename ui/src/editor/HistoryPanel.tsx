import { useState } from "react";
import { useSession } from "../api/session.ts";
import { SearchBox } from "../components/Controls.tsx";
import { EmptyState, Message } from "../components/Feedback.tsx";
import { useAsync } from "../components/useAsync.ts";
import { formatLocalTime } from "../data/time.ts";
import { fetchWorkspace, openTab, updateHistory, useWorkspace } from "./workspace.ts";

export function HistoryPanel() {
  const [search, setSearch] = useState("");
  const version = useWorkspace((workspace) => workspace.historyVersion);
  const timeZone = useSession((session) => session.settings.timezone);
  const workspace = useAsync(fetchWorkspace, 0, version);
  const entries = workspace.value?.history.filter(({ sql }) =>
    sql.toLowerCase().includes(search.toLowerCase()),
  );
  return (
    <div className="panel">
      <div className="toolbar">
        <SearchBox label="Search the history" value={search} onChange={setSearch} />
        <button type="button" className="quiet" onClick={() => updateHistory({ clear_history: true })}>
          Clear
        </button>
      </div>
      <Message severity="error" content={workspace.error} onRetry={workspace.reload} />
      {entries?.length === 0 ? (
        <EmptyState title="No statements">Statements that you run are listed here.</EmptyState>
      ) : (
        <ul className="history" aria-label="History">
          {entries?.map(({ sql, started_at_ms }) => (
            <li key={sql}>
              <button type="button" onClick={() => openTab(sql)}>
                <code>{sql}</code>
                <time>{formatLocalTime(started_at_ms, timeZone)}</time>
              </button>
            </li>
          ))}
        </ul>
      )}
    </div>
  );
}
