/** Writes names and text into SQL and into spreadsheets. */

export type Dialect = "databricks" | "postgres";

/** Words that end a table reference or start an expression when they are not quoted. */
const RESERVED_WORDS = new Set(
  `all analyze and anti any array as asc asof between both by case cast check cluster collate column connect
  constraint create cross cube current_catalog current_date current_schema current_time current_timestamp
  current_user default desc distinct distribute else end except exclude exists explain extended extract false fetch
  for format from full global grant group grouping having if ilike in inner intersect interval into is join lateral
  leading left like limit localtime localtimestamp map match minus natural not null offset on only or order outer
  over partition pivot position qualify returning right rollup select semi session_user set some sort start struct
  substring table tablesample then to top trailing trim true union unique unnest unpivot user using values view when
  where window with`.split(/\s+/),
);

export function quoteIdentifier(name: string, dialect: Dialect): string {
  if (/^[a-z_]\w*$/i.test(name) && !RESERVED_WORDS.has(name.toLowerCase())) return name;
  const quote = dialect === "postgres" ? '"' : "`";
  return quote + name.replaceAll(quote, quote + quote) + quote;
}

/** Splits a dotted name whose parts may be in backticks or double quotes. */
export function splitQualifiedName(name: string): string[] {
  const parts = name.match(/`(?:[^`]|``)*`|"(?:[^"]|"")*"|[^.]+/g) ?? [];
  return parts.map((part) => {
    const quote = /^([`"]).*\1$/s.exec(part)?.[1];
    return quote ? part.slice(1, -1).replaceAll(quote + quote, quote) : part;
  });
}

export function quoteString(text: string, dialect: Dialect): string {
  return `'${dialect === "postgres" ? text.replaceAll("'", "''") : text.replaceAll(/['\\]/g, "\\$&")}'`;
}

/** Quotes a field of tab-separated text. With `isString`, a spreadsheet does not evaluate it as a formula. */
export function quoteClipboardField(text: string, isString: boolean): string {
  const escaped = isString && /^\s*[=+\-@＝＋－＠]/.test(text) ? `'${text}` : text;
  return /["\t\n\r]/.test(escaped) ? `"${escaped.replaceAll('"', '""')}"` : escaped;
}
