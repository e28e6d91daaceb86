import { createRoot } from "react-dom/client";
import "uplot/dist/uPlot.min.css";
import { storeToken, toApiError, useConnection } from "./api/client.ts";
import { refreshSession } from "./api/session.ts";
import { App, CONNECTION_MESSAGES } from "./App.tsx";
import { EmptyState } from "./components/Feedback.tsx";
import { restoreWorkspace, saveTabs } from "./editor/workspace.ts";
import { applyTheme } from "./navigation.ts";
import "./styles/base.css";
import "./styles/layout.css";
import "./styles/editor.css";
import "./styles/results.css";
import "./styles/diagram.css";

storeToken();
applyTheme(matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
// Opening the URL of a new run on the same port changes only the fragment.
addEventListener("hashchange", () => storeToken() && location.reload());
addEventListener("pagehide", () => void saveTabs(true));

const root = createRoot(document.querySelector("#root") ?? document.body);
try {
  await refreshSession();
  await restoreWorkspace();
  root.render(<App />);
} catch (error) {
  const status = useConnection.getState();
  const { message, hint } = status === "connected" ? toApiError(error) : CONNECTION_MESSAGES[status];
  root.render(<EmptyState title={message}>{hint}</EmptyState>);
}
