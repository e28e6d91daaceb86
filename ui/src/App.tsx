/** The header, the connection banner, and the screens. */

import { type ComponentType, useEffect, useState } from "react";
import { ActivityScreen } from "./activity/ActivityScreen.tsx";
import { useConnection } from "./api/client.ts";
import { refreshSession, useSession } from "./api/session.ts";
import { ModelScreen } from "./catalog/ModelScreen.tsx";
import { Dialog, MODIFIER_KEY, TabList } from "./components/Controls.tsx";
import { ErrorBoundary, Message } from "./components/Feedback.tsx";
import { Icon, IconButton } from "./components/Icon.tsx";
import { QueryScreen } from "./editor/QueryScreen.tsx";
import { editorView } from "./editor/view.ts";
import { openTab, saveTabs, saveTheme, useWorkspace } from "./editor/workspace.ts";
import { type Screen, SCREENS, showScreen, useScreen, useTheme } from "./navigation.ts";
import { TrendsScreen } from "./trends/TrendsScreen.tsx";

export const CONNECTION_MESSAGES = {
  unauthorized: {
    message: "This page has no valid token.",
    hint: "Open the whole URL that cdfsql printed when it started. Each run has its own token.",
  },
  unreachable: {
    message: "cdfsql is not responding.",
    hint: "If it has stopped, start it again and open the new URL. Results that are loaded remain usable here.",
  },
};

const SHORTCUTS = {
  [`${MODIFIER_KEY} Enter`]: "Run the selection, or the statement at the cursor",
  [`${MODIFIER_KEY} Shift Enter`]: "Run all statements of the tab",
  Escape: "Cancel the running statement",
  "Ctrl Space": "Show completions. Tab accepts one",
  "Alt 1–4": "Go to Query, Trends, Model or Activity",
  "Alt N": "Open a new tab. On a tab, F2 renames and Delete closes it",
  "Alt E": "Focus the editor",
  "Alt R": "Focus the result. There, S sorts and Enter inspects the cell",
  "Alt K": "Focus the search box",
  "← → + −": "Pan and zoom a trend",
};

function handleShortcut(event: KeyboardEvent): void {
  // On a Mac, Option with a key types a character, which a text field must receive.
  const isTyping = MODIFIER_KEY === "⌘" && event.key.length === 1 && /[\x20-\x7e]/.test(event.key);
  if (!event.altKey || event.ctrlKey || event.metaKey || event.shiftKey || isTyping) return;
  const focusVisible = (selector: string) =>
    [...document.querySelectorAll<HTMLElement>(selector)]
      .find((element) => element.checkVisibility())
      ?.focus();
  const action = {
    ...Object.fromEntries(SCREENS.map((screen, index) => [`Digit${index + 1}`, () => showScreen(screen)])),
    KeyN: () => openTab(),
    KeyE: () => editorView.focus(),
    KeyR: () => focusVisible(".grid, [aria-label=Trend]"),
    KeyK: () => focusVisible("input[type=search]"),
  }[event.code];
  if (action) event.preventDefault();
  action?.();
}

function Header() {
  const { user, project, settings } = useSession();
  const [screen, theme] = [useScreen(), useTheme()];
  const [showsShortcuts, setShowsShortcuts] = useState(false);
  const facts = {
    "CDF project of the connection": project,
    "Current catalog and schema. USE changes them": [settings.catalog, settings.schema]
      .filter(Boolean)
      .join("."),
    "SQL dialect. SET dialect changes it": settings.dialect,
    "Time zone. SET TIME ZONE changes it": settings.timezone,
    User: user,
  };
  return (
    <header className="toolbar app-header">
      <h1>
        <Icon name="series" /> cdfsql
      </h1>
      <TabList label="Screens" names={SCREENS} selected={screen} onSelect={showScreen} />
      <ul className="session grow" aria-label="Session">
        {Object.entries(facts).map(
          ([title, value]) =>
            value && (
              <li key={title} title={title}>
                {value}
              </li>
            ),
        )}
      </ul>
      <IconButton
        icon={theme === "dark" ? "sun" : "moon"}
        label={theme === "dark" ? "Use the light theme" : "Use the dark theme"}
        onClick={() => saveTheme(theme === "dark" ? "light" : "dark")}
      />
      <IconButton icon="help" label="Keyboard shortcuts" onClick={() => setShowsShortcuts(true)} />
      {showsShortcuts && (
        <Dialog title="Keyboard shortcuts" onClose={() => setShowsShortcuts(false)}>
          <dl>
            {Object.entries(SHORTCUTS).flatMap(([keys, effect]) => [
              <dt key={keys}>
                <kbd>{keys}</kbd>
              </dt>,
              <dd key={effect}>{effect}</dd>,
            ])}
          </dl>
        </Dialog>
      )}
    </header>
  );
}

function Banner() {
  const status = useConnection();
  const saveError = useWorkspace((workspace) => workspace.saveError);
  const reconnect = () =>
    void refreshSession().then(
      () => saveTabs(),
      () => {},
    );
  if (status !== "connected")
    return <Message severity="error" content={CONNECTION_MESSAGES[status]} onRetry={reconnect} />;
  return (
    saveError && (
      <Message
        severity="warning"
        content={{ message: `Tabs and history are not saved: ${saveError.message}` }}
      />
    )
  );
}

const SCREEN_COMPONENTS: Record<Screen, ComponentType> = {
  Query: QueryScreen,
  Trends: TrendsScreen,
  Model: ModelScreen,
  Activity: ActivityScreen,
};

export function App() {
  const screen = useScreen();
  // A screen keeps its state once it has been shown, except for Activity, which polls while it exists.
  const [mounted, setMounted] = useState(new Set<Screen>(["Query"]));
  if (screen !== "Activity" && !mounted.has(screen)) setMounted(new Set(mounted).add(screen));
  useEffect(() => {
    addEventListener("keydown", handleShortcut);
    return () => removeEventListener("keydown", handleShortcut);
  }, []);
  return (
    <>
      <Header />
      <Banner />
      {SCREENS.filter((name) => name === screen || mounted.has(name)).map((name) => {
        const Component = SCREEN_COMPONENTS[name];
        return (
          <main key={name} className="panel" aria-label={name} hidden={name !== screen}>
            <ErrorBoundary>
              <Component />
            </ErrorBoundary>
          </main>
        );
      })}
    </>
  );
}
