import { useEffect, useLayoutEffect, useRef } from "react";
import { useSession } from "../api/session.ts";
import { buildLanguage, languageCompartment, markError } from "./extensions.ts";
import { useRuns } from "./runs.ts";
import { editorView, showTab } from "./view.ts";

export function Editor({ tabId }: { tabId: string }) {
  const ref = useRef<HTMLDivElement>(null);
  const dialect = useSession((session) => session.settings.dialect);
  const failedRun = useRuns((runs) => [runs[tabId]?.plan, runs[tabId]?.query].find((run) => run?.error));
  useLayoutEffect(() => ref.current?.append(editorView.dom), []);
  useEffect(() => {
    showTab(tabId);
    // The arrow keys switch tabs while the tab list has the focus.
    if (!document.activeElement?.matches(".editor-tab [role=tab]:focus-visible")) editorView.focus();
  }, [tabId]);
  useEffect(() => {
    editorView.dispatch({ effects: languageCompartment.reconfigure(buildLanguage(dialect)) });
  }, [tabId, dialect]);
  useEffect(() => {
    const { errorLocation: location, error } = failedRun ?? {};
    const isCurrent = location && error && location.document === editorView.state.doc.toString();
    editorView.dispatch({
      effects: markError.of(isCurrent ? { offset: location.offset, message: error.message } : null),
    });
  }, [tabId, failedRun]);
  return <div ref={ref} className="editor" />;
}
