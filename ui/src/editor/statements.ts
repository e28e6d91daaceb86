/** The statements of a script, as the engine's tokenizer splits them. */

import { fetchJson } from "../api/client.ts";

export interface TextRange {
  start: number;
  end: number;
}

export interface StatementRange extends TextRange {
  /** `null` if the statement does not parse. */
  placeholders: string[] | null;
}

export function fetchStatements(sql: string, signal?: AbortSignal): Promise<StatementRange[]> {
  return fetchJson("POST", "analyze", { body: { sql }, signal });
}

/** Between two statements, the cursor belongs to the earlier one, unless only blanks precede the later on its line. */
export function findStatementAt<Range extends TextRange>(sql: string, statements: Range[], cursor: number) {
  const next = statements.find(({ end }) => end >= cursor);
  const previous = statements.findLast(({ start }) => start <= cursor);
  if (!next || !previous) return next ?? previous;
  const lineStart = sql.slice(0, cursor).lastIndexOf("\n") + 1;
  const isIndentation = lineStart > previous.end && /^[ \t]*$/.test(sql.slice(cursor, next.start));
  return isIndentation ? next : previous;
}

/** Returns the distinct placeholders, with numbered ones in ascending order. */
export function listPlaceholders(statements: StatementRange[]): string[] {
  const names = new Set(statements.flatMap((statement) => statement.placeholders ?? []));
  return [...names].toSorted((left, right) => Number(left.slice(1)) - Number(right.slice(1)) || 0);
}
