/** CodeMirror's configuration: SQL syntax, completion from the engine, and the error underline. */

import {
  acceptCompletion,
  autocompletion,
  closeBrackets,
  closeBracketsKeymap,
  insertBracket,
} from "@codemirror/autocomplete";
import { currentCompletions, selectedCompletionIndex, setSelectedCompletion } from "@codemirror/autocomplete";
import type { CompletionContext, CompletionResult } from "@codemirror/autocomplete";
import { defaultKeymap, history, historyKeymap } from "@codemirror/commands";
import { SQLDialect } from "@codemirror/lang-sql";
import { bracketMatching, HighlightStyle, syntaxHighlighting } from "@codemirror/language";
import { Compartment, type Extension, StateEffect, StateField } from "@codemirror/state";
import {
  Decoration,
  type DecorationSet,
  EditorView,
  keymap,
  lineNumbers,
  placeholder,
} from "@codemirror/view";
import { tags } from "@lezer/highlight";
import { fetchJson } from "../api/client.ts";
import type { Dialect } from "../data/quote.ts";

/** The library's lists also have common column names, such as `value` and `day`. */
const KEYWORDS = `all alter analyze and as asc asof between by cache case cast catalog create cross desc describe \
distinct drop else end except execute exists explain from full function grant group having if ilike in inner intersect \
interval is join lateral left like limit not nulls offset on or order over partition qualify replace return returns \
revoke right sample schema schemas select set show table tables temporary then to union usage use user using values \
view when where with`;

/** Lets the content security policy accept CodeMirror's generated stylesheet. */
export const styleNonce = EditorView.cspNonce.of(
  document.querySelector<HTMLMetaElement>("meta[name=style-nonce]")?.content ?? "",
);

export const languageCompartment = new Compartment();

export function buildLanguage(dialect: Dialect): Extension {
  const quoting =
    dialect === "postgres"
      ? { doubleDollarQuotedStrings: true }
      : { backslashEscapes: true, doubleQuotedStrings: true, identifierQuotes: "`" };
  return SQLDialect.define({ keywords: KEYWORDS, types: "", ...quoting }).language;
}

const highlightStyle = HighlightStyle.define([
  { tag: [tags.keyword, tags.null, tags.bool], color: "var(--syntax-keyword)" },
  { tag: tags.string, color: "var(--syntax-string)" },
  { tag: tags.number, color: "var(--syntax-number)" },
  { tag: tags.comment, color: "var(--text-muted)" },
]);

async function fetchCompletions(context: CompletionContext): Promise<CompletionResult | null> {
  if (!context.explicit && !context.matchBefore(/[\p{L}\p{N}_.`"]$/u)) return null;
  if (context.matchBefore(/(?<!:):\w*$/)) return null;
  const controller = new AbortController();
  context.addEventListener("abort", () => controller.abort(), { onDocChange: true });
  const options = {
    body: { sql: context.state.doc.toString(), cursor: context.pos },
    signal: controller.signal,
  };
  const request = fetchJson<{ start: number; candidates: string[] }>("POST", "complete", options);
  const completions = await request.catch(() => null);
  const toOption = (label: string) =>
    label.endsWith("(") ? { label, displayLabel: label.slice(0, -1), detail: "function" } : { label };
  if (!completions) return null;
  const typed = context.state.sliceDoc(completions.start, context.pos).toLowerCase();
  if (completions.candidates.every((candidate) => candidate.toLowerCase() === typed)) return null;
  return { from: completions.start, options: completions.candidates.map(toOption), filter: false };
}

/** Underlines the word at `offset`, until the text changes. */
export const markError = StateEffect.define<{ offset: number; message: string } | null>();

const errorField = StateField.define<DecorationSet>({
  create: () => Decoration.none,
  update(marks, { effects, docChanged, state }) {
    const effect = effects.find((candidate) => candidate.is(markError));
    if (!effect) return docChanged ? Decoration.none : marks;
    if (!effect.value || state.doc.length === 0) return Decoration.none;
    const offset = Math.max(0, Math.min(effect.value.offset, state.doc.length));
    const isLineEnd = state.doc.lineAt(offset).to === offset && offset > 0;
    const from = isLineEnd ? offset - 1 : offset;
    const word = state.wordAt(from) ?? { from, to: from + 1 };
    const mark = Decoration.mark({ class: "sql-error", attributes: { title: effect.value.message } });
    return Decoration.set(mark.range(word.from, Math.max(word.to, from + 1)));
  },
  provide: (field) => EditorView.decorations.from(field),
});

export function buildExtensions(dialect: Dialect): Extension {
  return [
    styleNonce,
    EditorView.contentAttributes.of({ "aria-label": "SQL" }),
    languageCompartment.of(buildLanguage(dialect)),
    syntaxHighlighting(highlightStyle),
    lineNumbers(),
    EditorView.lineWrapping,
    history(),
    bracketMatching(),
    closeBrackets(),
    placeholder("Write SQL here, or choose a table in the catalog"),
    // Nothing is preselected, so that Enter after a complete word starts a new line.
    autocompletion({ override: [fetchCompletions], icons: false, selectOnOpen: false, interactionDelay: 0 }),
    errorField,
    EditorView.domEventHandlers({ beforeinput: replaceSelection }),
    keymap.of([
      { key: "Tab", run: acceptFirstCompletion },
      ...closeBracketsKeymap,
      ...defaultKeymap.filter((binding) => binding.key !== "Mod-Enter"),
      ...historyKeymap,
    ]),
  ];
}

/** The browser's own replacement adds a `style` attribute, which the content security policy rejects. */
function replaceSelection({ inputType, data }: InputEvent, view: EditorView): boolean {
  const { state } = view;
  if (inputType !== "insertText" || data === null || state.selection.main.empty) return false;
  const replacement = state.update(state.replaceSelection(data), {
    userEvent: "input.type",
    scrollIntoView: true,
  });
  view.dispatch((data.length === 1 && insertBracket(state, data)) || replacement);
  return true;
}

/** Without an open list, Tab moves the focus as usual. */
function acceptFirstCompletion(view: EditorView): boolean {
  if (currentCompletions(view.state).length > 0 && selectedCompletionIndex(view.state) === null) {
    view.dispatch({ effects: setSelectedCompletion(0) });
  }
  return acceptCompletion(view);
}
