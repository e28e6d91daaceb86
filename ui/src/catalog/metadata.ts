/** Reads the catalog. Lists use `SHOW`, which loads one schema, where `information_schema` loads them all. */

import { fetchRows } from "../api/query.ts";
import { formatLiteral, formatName, formatWordFilter } from "../api/sql.ts";

export const MAX_MATCH_COUNT = 200;

export interface Described {
  name: string;
  comment: string | null;
}

export interface CatalogObject extends Described {
  catalog: string;
  schema: string;
  kind: "table" | "function";
}

export interface CatalogColumn extends Described {
  type: string;
  unit?: string | null;
  target?: string | null;
  enumValues?: string[] | undefined;
  isParameter?: boolean;
}

export interface Relation {
  table_name: string;
  relation_name: string;
  relation_type: "direct" | "reverse" | "edge";
  is_list: "YES" | "NO";
  target_schema: string | null;
  target_table: string | null;
  join_clause: string | null;
  comment: string | null;
}

export async function fetchCatalogNames(signal: AbortSignal): Promise<string[]> {
  return (await fetchRows<{ catalog: string }>("SHOW CATALOGS", signal)).map((row) => row.catalog);
}

export async function fetchSchemas(catalog: string, signal?: AbortSignal): Promise<Described[]> {
  const sql = `SHOW SCHEMAS IN ${formatName(catalog)}`;
  const rows = await fetchRows<{ databaseName: string; comment: string | null }>(sql, signal);
  return rows.map(({ databaseName, comment }) => ({ name: databaseName, comment })).toSorted(compareNames);
}

function compareNames(left: Described, right: Described): number {
  return left.name.localeCompare(right.name, "en");
}

/** Returns the tables, then the functions, without the `_udtf` function that each view has. */
export async function fetchSchemaObjects(
  catalog: string,
  schema: string,
  signal?: AbortSignal,
): Promise<CatalogObject[]> {
  const fetchKind = async (kind: CatalogObject["kind"], nameColumn: "tableName" | "function") => {
    type Row = Record<typeof nameColumn | "origin", string> & Pick<Described, "comment">;
    const rows = await fetchRows<Row>(
      `SHOW ${kind.toUpperCase()}S IN ${formatName(catalog, schema)}`,
      signal,
    );
    return rows
      .filter((row) => kind === "table" || row.origin === "stored" || schema === "cdf_models")
      .map((row) => ({ catalog, schema, kind, name: row[nameColumn], comment: row.comment }))
      .toSorted(compareNames);
  };
  return (await Promise.all([fetchKind("table", "tableName"), fetchKind("function", "function")])).flat();
}

/** Returns up to `MAX_MATCH_COUNT` of the objects that `fetchSchemaObjects` lists, whose names or comments match. */
async function searchObjects(catalog: string, text: string, signal: AbortSignal): Promise<CatalogObject[]> {
  const source = `${formatName(catalog)}.information_schema`;
  const sql = `SELECT * FROM (
    SELECT table_schema, table_name, comment, 'table' AS kind FROM ${source}.tables
    UNION ALL SELECT routine_schema, routine_name, comment, 'function' FROM ${source}.routines
    WHERE security_type = 'DEFINER' OR routine_schema = 'cdf_models'
  ) objects WHERE ${formatWordFilter(text, ["table_schema", "table_name", "comment"])}
  ORDER BY table_schema, kind DESC, lower(table_name) LIMIT ${MAX_MATCH_COUNT}`;
  type Row = Pick<CatalogObject, "comment" | "kind"> & { table_schema: string; table_name: string };
  const rows = await fetchRows<Row>(sql, signal);
  return rows.map(({ table_schema, table_name, ...rest }) => ({
    catalog,
    schema: table_schema,
    name: table_name,
    ...rest,
  }));
}

export async function fetchColumns({ catalog, schema, name, kind }: CatalogObject): Promise<CatalogColumn[]> {
  const qualifiedName = formatName(catalog, schema, name);
  if (kind === "function") {
    const rows = await fetchRows<Described & { role: string; data_type: string }>(
      `DESCRIBE FUNCTION ${qualifiedName}`,
    );
    return rows.map(({ role, data_type, ...rest }) => ({
      ...rest,
      type: data_type,
      isParameter: role === "parameter",
    }));
  }
  type Row = Pick<CatalogColumn, "comment" | "unit" | "target"> & { col_name: string; data_type: string };
  const [rows, enums] = await Promise.all([
    fetchRows<Row>(`DESCRIBE TABLE ${qualifiedName}`),
    fetchRows<{ column_name: string; enum_values: string[] }>(
      `SELECT column_name, enum_values FROM ${formatName(catalog)}.information_schema.columns
      WHERE table_schema = ${formatLiteral(schema)} AND table_name = ${formatLiteral(name)} AND enum_values IS NOT NULL`,
    ),
  ]);
  const enumValues = new Map(enums.map((row) => [row.column_name, row.enum_values]));
  return rows.map(({ col_name, data_type, ...rest }) => {
    return { ...rest, name: col_name, type: data_type, enumValues: enumValues.get(col_name) };
  });
}

export interface CatalogMatch {
  object: CatalogObject;
  /** Set if a column matches, and the object itself need not. */
  column?: CatalogColumn;
}

/** Finds objects, then columns, by name, description, unit or enum value. Returns up to `MAX_MATCH_COUNT` of each. */
export async function searchCatalog(
  catalog: string,
  text: string,
  signal: AbortSignal,
): Promise<CatalogMatch[]> {
  const columnFilter = formatWordFilter(text, [
    "column_name",
    "comment",
    "unit",
    "array_to_string(enum_values, ' ')",
  ]);
  type Row = CatalogColumn & { table_schema: string; table_name: string; enum_values: string[] | null };
  const [objects, columns] = await Promise.all([
    searchObjects(catalog, text, signal),
    fetchRows<Row>(
      `SELECT table_schema, table_name, column_name AS name, data_type AS type, comment, unit, enum_values
      FROM ${formatName(catalog)}.information_schema.columns WHERE ${columnFilter}
      ORDER BY table_schema, table_name, ordinal_position LIMIT ${MAX_MATCH_COUNT}`,
      signal,
    ),
  ]);
  const columnMatches = columns.map(({ table_schema, table_name, enum_values, ...column }): CatalogMatch => ({
    object: { catalog, schema: table_schema, name: table_name, kind: "table", comment: null },
    column: { ...column, enumValues: enum_values ?? undefined },
  }));
  return [...objects.map((object) => ({ object })), ...columnMatches];
}

/** Returns the relations of the views in `schema` of the current catalog. */
export function fetchRelations(schema: string, signal: AbortSignal): Promise<Relation[]> {
  return fetchRows(
    `SELECT * FROM information_schema.relations WHERE table_schema = ${formatLiteral(schema)}`,
    signal,
  );
}
