/** The nodes of the catalog tree, and their details. */

import { useSession } from "../api/session.ts";
import { formatName } from "../api/sql.ts";
import type { TreeNode } from "../components/Tree.tsx";
import { runInNewTab } from "../editor/runs.ts";
import { insertText } from "../editor/view.ts";
import { type CatalogColumn, type CatalogMatch, type CatalogObject, type Described } from "./metadata.ts";
import { fetchColumns, fetchSchemaObjects } from "./metadata.ts";

const PREVIEW_ROW_COUNT = 100;

/** Qualifies the name with its catalog only if that is not the current one. */
export function formatObjectName({ catalog, schema, name }: CatalogObject): string {
  const isCurrent = catalog === useSession.getState().settings.catalog;
  return isCurrent ? formatName(schema, name) : formatName(catalog, schema, name);
}

export function previewTable(table: CatalogObject): void {
  runInNewTab(`SELECT * FROM ${formatObjectName(table)} LIMIT ${PREVIEW_ROW_COUNT}`, table.name);
}

function ColumnDetails({ column }: { column: CatalogColumn }) {
  const facts = {
    Type: column.type,
    Unit: column.unit,
    Target: column.target,
    Values: column.enumValues?.join(", "),
  };
  return (
    <>
      <h3>{column.name}</h3>
      {column.comment && <p>{column.comment}</p>}
      <dl>
        {Object.entries(facts).flatMap(([term, value]) =>
          value ? [<dt key={term}>{term}</dt>, <dd key={`${term} value`}>{value}</dd>] : [],
        )}
      </dl>
      <div className="buttons">
        <button type="button" onClick={() => insertText(formatName(column.name))}>
          Insert name
        </button>
      </div>
    </>
  );
}

function buildColumnNode(column: CatalogColumn): TreeNode {
  const type = column.enumValues ? "enum" : column.type;
  const label = column.isParameter ? `${column.name} =>` : column.name;
  return {
    id: label,
    label,
    annotation: column.unit ? `${type} · ${column.unit}` : type,
    details: <ColumnDetails column={column} />,
  };
}

function buildObjectNode(object: CatalogObject): TreeNode {
  const isTable = object.kind === "table";
  const insertName = () => insertText(formatObjectName(object));
  return {
    id: `${object.kind} ${object.name}`,
    label: object.name,
    icon: object.kind,
    loadChildren: async () => (await fetchColumns(object)).map(buildColumnNode),
    onActivate: isTable ? () => previewTable(object) : insertName,
    details: (
      <>
        <h3>{object.name}</h3>
        {object.comment && <p>{object.comment}</p>}
        <div className="buttons">
          {isTable && (
            <button type="button" onClick={() => previewTable(object)}>
              Preview
            </button>
          )}
          <button type="button" onClick={insertName}>
            Insert name
          </button>
        </div>
      </>
    ),
  };
}

export function buildSchemaNode(catalog: string, { name, comment }: Described): TreeNode {
  return {
    id: name,
    label: name,
    icon: "schema",
    loadChildren: async () => (await fetchSchemaObjects(catalog, name)).map(buildObjectNode),
    details: comment && <p>{comment}</p>,
  };
}

/** Groups matches by schema and object. */
export function buildMatchNodes(matches: CatalogMatch[]): TreeNode[] {
  const buildGroupNode = (group: CatalogMatch[]): TreeNode[] => {
    const children = group.flatMap(({ column }) => (column ? [buildColumnNode(column)] : []));
    const nodes = group.slice(0, 1).map(({ object }) => buildObjectNode(object));
    return children.length > 0 ? nodes.map((node) => ({ ...node, children })) : nodes;
  };
  const schemas = Map.groupBy(matches, ({ object }) => formatName(object.catalog, object.schema));
  return Array.from(schemas, ([id, schemaMatches]) => ({
    id,
    label: schemaMatches[0]?.object.schema ?? id,
    annotation: schemaMatches[0]?.object.catalog,
    icon: "schema",
    children: [...Map.groupBy(schemaMatches, ({ object }) => object.kind + object.name).values()].flatMap(
      buildGroupNode,
    ),
  }));
}
