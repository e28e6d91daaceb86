/** The statements that publish a query as a function. */

import { fetchRows } from "../api/query.ts";
import { invalidateCatalog, useSession } from "../api/session.ts";
import { formatLiteral, formatName } from "../api/sql.ts";
import type { FunctionParameter, PublishedFunction } from "./powerQuery.ts";

export interface NewFunction {
  schema: string;
  name: string;
  comment: string;
  isReplacing: boolean;
  sample: string;
}

async function fetchSchemaName(schema: string): Promise<string | undefined> {
  const [row] = await fetchRows<{ schema_name: string }>(
    `SELECT schema_name FROM information_schema.schemata WHERE lower(schema_name) = lower(${formatLiteral(schema)})`,
  );
  return row?.schema_name;
}

/** Creates the function, and its schema if that does not exist. If it fails, a new schema is dropped again. */
export async function createFunction({
  schema,
  name,
  comment,
  isReplacing,
  sample,
}: NewFunction): Promise<PublishedFunction> {
  const { catalog } = useSession.getState().settings;
  const isNewSchema = (await fetchSchemaName(schema)) === undefined;
  if (isNewSchema) await fetchRows(`CREATE SCHEMA ${formatName(catalog, schema)}`);
  const command = isReplacing ? "CREATE OR REPLACE FUNCTION" : "CREATE FUNCTION";
  const commentClause = comment && `COMMENT ${formatLiteral(comment)}`;
  try {
    await fetchRows(
      `${command} ${formatName(catalog, schema, name)} ${commentClause} FROM SAMPLE\n${sample}`,
    );
  } catch (error) {
    if (isNewSchema) await fetchRows(`DROP SCHEMA ${formatName(catalog, schema)}`);
    throw error;
  }
  invalidateCatalog();
  const parameters = await fetchRows<FunctionParameter>(
    `SELECT parameter_name, udt_name FROM information_schema.parameters
    WHERE lower(specific_schema) = lower(${formatLiteral(schema)}) AND lower(specific_name) = lower(${formatLiteral(name)})
    ORDER BY ordinal_position`,
  );
  return { catalog, schema, name, parameters };
}

/** Returns the users and groups, or none if this user may not list them. */
export async function fetchPrincipals(signal: AbortSignal): Promise<string[]> {
  const fetchNames = async (sql: string, column: string) =>
    (await fetchRows<Record<string, string>>(sql, signal).catch(() => [])).map((row) => row[column] ?? "");
  return (await Promise.all([fetchNames("SHOW USERS", "user"), fetchNames("SHOW GROUPS", "group")])).flat();
}

/** Grants what `principal` needs to call the function. It gets no access to the views that the function reads. */
export async function grantFunction(
  { catalog, schema, name }: PublishedFunction,
  principal: string,
): Promise<void> {
  const grantee = formatName(principal);
  await fetchRows(`GRANT EXECUTE ON FUNCTION ${formatName(catalog, schema, name)} TO ${grantee};
    GRANT USAGE ON SCHEMA ${formatName(catalog, schema)} TO ${grantee};
    GRANT USAGE ON CATALOG ${formatName(catalog)} TO ${grantee}`);
}
