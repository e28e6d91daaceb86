/** Quoting in the session's dialect. */

import { quoteIdentifier, quoteString } from "../data/quote.ts";
import { getDialect } from "./session.ts";

/** The schema of CDF's core data model. */
export const CORE_SCHEMA = "cdf_cdm_cognitecore_v1";

export function formatName(...parts: string[]): string {
  return parts.map((part) => quoteIdentifier(part, getDialect())).join(".");
}

export function formatLiteral(text: string): string {
  return quoteString(text, getDialect());
}

/** Returns a predicate that is true if each word of `text` occurs in one of `columns`, ignoring case. */
export function formatWordFilter(text: string, columns: string[]): string {
  const haystack = `lower(concat_ws(' ', ${columns.join(", ")}))`;
  const words = text.trim().toLowerCase().split(/\s+/);
  return words.map((word) => `position(${formatLiteral(word)} IN ${haystack}) > 0`).join(" AND ");
}
