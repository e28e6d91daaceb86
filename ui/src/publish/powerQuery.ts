/** Generates the Power Query (M) that calls a stored function. */

import { quoteIdentifier } from "../data/quote.ts";

export interface FunctionParameter {
  parameter_name: string;
  /** PostgreSQL's name of the type. That of an array starts with `_`. */
  udt_name: string;
}

export interface PublishedFunction {
  catalog: string;
  schema: string;
  name: string;
  parameters: FunctionParameter[];
}

/** In M, a quote is doubled and `#(` starts an escape sequence. */
function quoteText(text: string): string {
  const escaped = text.replaceAll("#(", "#(#)(").replaceAll('"', '""');
  return `"${escaped.replaceAll(/\p{Cc}/gu, (character) => `#(${character.charCodeAt(0).toString(16).padStart(4, "0")})`)}"`;
}

/** The name of the M parameter that supplies an argument. The prefix keeps it from shadowing an M name. */
export function getVariableName({ parameter_name }: FunctionParameter): string {
  return `p_${parameter_name}`;
}

/** Every value becomes a quoted SQL string, which the engine converts to the parameter's type. */
const QUOTING_FUNCTIONS = `    ToText = (value) =>
        if value is datetimezone then DateTimeZone.ToText(value, "yyyy-MM-dd HH:mm:ss.ffffffzzz", "en-US")
        else if value is datetime then DateTime.ToText(value, "yyyy-MM-dd HH:mm:ss.ffffff", "en-US")
        else if value is date then Date.ToText(value, "yyyy-MM-dd", "en-US")
        else Text.From(value, "en-US"),
    Quote = (value) => if value = null then "NULL" else "'" & Text.Replace(ToText(value), "'", "''") & "'",
    QuoteList = (value) =>
        if value = null then "NULL"
        else "ARRAY[" & Text.Combine(List.Transform(if value is list then value else {value}, Quote), ", ") & "]",
`;

export function formatPowerQuery(
  server: string,
  { catalog, schema, name, parameters }: PublishedFunction,
): string {
  const qualifiedName = [schema, name].map((part) => quoteIdentifier(part, "postgres")).join(".");
  const callArguments = parameters.map((parameter, index) => {
    const prefix = quoteText(
      `${index > 0 ? ", " : ""}${quoteIdentifier(parameter.parameter_name, "postgres")} => `,
    );
    const variable = `#${quoteText(getVariableName(parameter))}`;
    if (!parameter.udt_name.startsWith("_")) return `${prefix} & Quote(${variable})`;
    return `${prefix} & QuoteList(${variable}) & ${quoteText(`::${parameter.udt_name.slice(1)}[]`)}`;
  });
  const sql = [quoteText(`SELECT * FROM ${qualifiedName}(`), ...callArguments, '")"'].join("\n        & ");
  return `let
${parameters.length > 0 ? QUOTING_FUNCTIONS : ""}    Sql = ${sql},
    Database = PostgreSQL.Database(${quoteText(server)}, ${quoteText(catalog)})
in
    Value.NativeQuery(Database, Sql, null, [EnableFolding = true])`;
}
