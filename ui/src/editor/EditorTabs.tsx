import { type KeyboardEvent, useState } from "react";
import { handleTabKey } from "../components/Controls.tsx";
import { Spinner } from "../components/Feedback.tsx";
import { Icon, IconButton } from "../components/Icon.tsx";
import { isRunning, useRuns } from "./runs.ts";
import { editorView } from "./view.ts";
import { closeTab, openTab, type Tab, updateTab, useWorkspace } from "./workspace.ts";

function revealElement(element: HTMLElement | null): void {
  element?.scrollIntoView({ block: "nearest", inline: "nearest" });
}

function EditorTab({ tab, isActive }: { tab: Tab; isActive: boolean }) {
  const [isRenaming, setRenaming] = useState(false);
  const hasRunningStatement = useRuns((runs) => isRunning(runs[tab.id]));
  const handleKey = (event: KeyboardEvent<HTMLElement>) => {
    if (event.key === "F2") setRenaming(true);
    else if (event.key === "Delete") closeTab(tab.id);
    else handleTabKey(event);
  };
  const handleRenameKey = (event: KeyboardEvent<HTMLInputElement>) => {
    if (event.key !== "Enter" && event.key !== "Escape") return;
    if (event.key === "Escape") event.currentTarget.value = tab.title;
    event.preventDefault();
    editorView.focus();
  };
  return (
    <div ref={isActive ? revealElement : undefined} className={isActive ? "editor-tab active" : "editor-tab"}>
      {hasRunningStatement && <Spinner />}
      {isRenaming ? (
        <input
          autoFocus
          aria-label="Tab name"
          defaultValue={tab.title}
          maxLength={100}
          onFocus={(event) => event.target.select()}
          onKeyDown={handleRenameKey}
          onBlur={(event) => {
            updateTab(tab.id, { title: event.target.value.trim() || tab.title });
            setRenaming(false);
          }}
        />
      ) : (
        <button
          type="button"
          role="tab"
          aria-selected={isActive}
          tabIndex={isActive ? 0 : -1}
          title="Double-click or press F2 to rename"
          onClick={() => useWorkspace.setState({ activeTabId: tab.id })}
          onDoubleClick={() => setRenaming(true)}
          onKeyDown={handleKey}
        >
          {tab.title}
        </button>
      )}
      <button
        type="button"
        className="quiet square"
        tabIndex={isActive ? 0 : -1}
        aria-label={`Close ${tab.title}`}
        onClick={() => closeTab(tab.id)}
      >
        <Icon name="close" />
      </button>
    </div>
  );
}

export function EditorTabs() {
  const { tabs, activeTabId } = useWorkspace();
  return (
    <>
      <div className="editor-tabs" role="tablist" aria-label="Queries">
        {tabs.map((tab) => (
          <EditorTab key={tab.id} tab={tab} isActive={tab.id === activeTabId} />
        ))}
      </div>
      <IconButton icon="plus" label="New tab" onClick={() => openTab()} />
    </>
  );
}
