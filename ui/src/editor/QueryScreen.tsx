import { closeCompletion } from "@codemirror/autocomplete";
import { type KeyboardEvent, useState } from "react";
import { CatalogPanel } from "../catalog/CatalogPanel.tsx";
import { MODIFIER_KEY, Split, TabList } from "../components/Controls.tsx";
import { ErrorBoundary } from "../components/Feedback.tsx";
import { Icon } from "../components/Icon.tsx";
import { PublishDialog } from "../publish/PublishDialog.tsx";
import { ResultPane } from "../results/ResultPane.tsx";
import { Editor } from "./Editor.tsx";
import { EditorTabs } from "./EditorTabs.tsx";
import { HistoryPanel } from "./HistoryPanel.tsx";
import { ParameterForm } from "./ParameterForm.tsx";
import { cancelRun, isRunning, startRun, useRuns } from "./runs.ts";
import type { TextRange } from "./statements.ts";
import { editorView, getSelection } from "./view.ts";
import { type Tab, useWorkspace } from "./workspace.ts";

const SIDEBAR_PANELS = ["Catalog", "History"] as const;

function Sidebar() {
  const [panel, setPanel] = useState<(typeof SIDEBAR_PANELS)[number]>("Catalog");
  return (
    <aside className="panel sidebar">
      <div className="toolbar header">
        <TabList label="Sidebar" names={SIDEBAR_PANELS} selected={panel} onSelect={setPanel} />
      </div>
      <div className="panel" hidden={panel !== "Catalog"}>
        <CatalogPanel />
      </div>
      {panel === "History" && <HistoryPanel />}
    </aside>
  );
}

function EditorPane({ tab }: { tab: Tab }) {
  const hasRunningStatement = useRuns((runs) => isRunning(runs[tab.id]));
  const [publishedSelection, setPublishedSelection] = useState<TextRange>();
  const runSelection = () => void startRun(tab.id, getSelection());
  const runAll = () => void startRun(tab.id, { start: 0, end: tab.sql.length });
  const handleKey = (event: KeyboardEvent) => {
    if (event.key === "Escape" && !event.defaultPrevented) cancelRun(tab.id);
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    closeCompletion(editorView);
    if (event.shiftKey) runAll();
    else runSelection();
  };
  return (
    <>
      <div className="panel" onKeyDown={handleKey}>
        <div className="toolbar header editor-header">
          <EditorTabs />
          <span className="grow" />
          <button type="button" className="quiet" onClick={() => setPublishedSelection(getSelection())}>
            Publish
          </button>
          <button type="button" className="quiet" title={`${MODIFIER_KEY}+Shift+Enter`} onClick={runAll}>
            Run all
          </button>
          <button
            type="button"
            className={hasRunningStatement ? "run" : "run primary"}
            title={
              hasRunningStatement
                ? "Escape"
                : `Run the selection or the statement at the cursor (${MODIFIER_KEY}+Enter)`
            }
            onClick={hasRunningStatement ? () => cancelRun(tab.id) : runSelection}
          >
            <Icon name={hasRunningStatement ? "stop" : "play"} />
            {hasRunningStatement ? "Cancel" : "Run"}
          </button>
        </div>
        <Editor tabId={tab.id} />
        <ParameterForm key={tab.id} tab={tab} />
      </div>
      {publishedSelection && (
        <PublishDialog
          tab={tab}
          selection={publishedSelection}
          onClose={() => setPublishedSelection(undefined)}
        />
      )}
    </>
  );
}

function ActiveTab() {
  const tab = useWorkspace(({ tabs, activeTabId }) => tabs.find(({ id }) => id === activeTabId));
  if (!tab) return null;
  return (
    <Split direction="column" label="Editor height" initialSize={Math.round(innerHeight * 0.32)}>
      <EditorPane tab={tab} />
      <ErrorBoundary key={tab.id}>
        <ResultPane tabId={tab.id} />
      </ErrorBoundary>
    </Split>
  );
}

export function QueryScreen() {
  return (
    <Split direction="row" label="Sidebar width" initialSize={280}>
      <Sidebar />
      <ActiveTab />
    </Split>
  );
}
