/** The one CodeMirror view. Each tab has its own state, with its selection and undo history. */

import { EditorState } from "@codemirror/state";
import { EditorView } from "@codemirror/view";
import { getDialect } from "../api/session.ts";
import { buildExtensions, styleNonce } from "./extensions.ts";
import type { TextRange } from "./statements.ts";
import { findTab, updateTab } from "./workspace.ts";

export const editorView = new EditorView({ extensions: styleNonce });

const states = new Map<string, EditorState>();
let shownTabId: string | undefined;

export function showTab(id: string): void {
  if (shownTabId) states.set(shownTabId, editorView.state);
  for (const tabId of states.keys()) if (!findTab(tabId)) states.delete(tabId);
  const saveText = EditorView.updateListener.of(({ docChanged, state }) => {
    if (docChanged) updateTab(id, { sql: state.doc.toString() });
  });
  const createState = () =>
    EditorState.create({ doc: findTab(id)?.sql, extensions: [buildExtensions(getDialect()), saveText] });
  shownTabId = id;
  editorView.setState(states.get(id) ?? createState());
}

export function getSelection(): TextRange {
  const { from, to } = editorView.state.selection.main;
  return { start: from, end: to };
}

export function insertText(text: string): void {
  editorView.dispatch(editorView.state.replaceSelection(text));
  editorView.focus();
}

export function moveCursor(offset: number): void {
  const anchor = Math.max(0, Math.min(offset, editorView.state.doc.length));
  editorView.dispatch({ selection: { anchor }, scrollIntoView: true });
  editorView.focus();
}
