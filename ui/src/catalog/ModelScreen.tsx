/** A diagram of a schema's views and relations, from which a join can be started. */

import { useCallback, useState } from "react";
import { useSession } from "../api/session.ts";
import { formatName } from "../api/sql.ts";
import { Diagram, type DiagramEdge, type DiagramNode } from "../components/Diagram.tsx";
import { EmptyState, LoadingState, Message } from "../components/Feedback.tsx";
import { Icon } from "../components/Icon.tsx";
import { useAsync } from "../components/useAsync.ts";
import { openTab } from "../editor/workspace.ts";
import {
  type CatalogObject,
  fetchRelations,
  fetchSchemaObjects,
  fetchSchemas,
  type Relation,
} from "./metadata.ts";
import { previewTable } from "./nodes.tsx";

const NODE_SIZE = { width: 188, height: 48 };

type ViewNode = DiagramNode & { view: CatalogObject; relations: Relation[] };
type RelationEdge = DiagramEdge & { relation: Relation };

async function loadGraph(catalog: string, schema: string, signal: AbortSignal) {
  const [objects, relations] = await Promise.all([
    fetchSchemaObjects(catalog, schema, signal),
    fetchRelations(schema, signal),
  ]);
  const nodes = new Map<string, ViewNode>();
  const addNode = (view: CatalogObject) =>
    nodes.getOrInsertComputed(formatName(view.schema, view.name), (id) => ({
      id,
      view,
      relations: [],
      ...NODE_SIZE,
    }));
  for (const object of objects) if (object.kind === "table") addNode(object);
  const edges = relations.flatMap((relation): RelationEdge[] => {
    const { table_name, relation_name, relation_type, target_schema, target_table } = relation;
    const source = addNode({ catalog, schema, name: table_name, kind: "table", comment: null });
    source.relations.push(relation);
    // A reverse relation is the same line as the direct relation that it reverses.
    if (target_schema === null || target_table === null || relation_type === "reverse") return [];
    const target = addNode({
      catalog,
      schema: target_schema,
      name: target_table,
      kind: "table",
      comment: null,
    });
    const label = relation.is_list === "YES" ? `${relation_name} []` : relation_name;
    return [{ source: source.id, target: target.id, label, isDashed: relation_type === "edge", relation }];
  });
  return { schema, nodes: [...nodes.values()], edges };
}

function startJoin(schema: string, { table_name, relation_name, join_clause }: Relation): void {
  const sql = `SELECT a.*, b.*\nFROM ${formatName(schema, table_name)} a\n${join_clause}\nLIMIT 100`;
  openTab(sql, `${table_name}.${relation_name}`);
}

function ViewDetails({ node: { view, relations } }: { node: ViewNode }) {
  return (
    <aside className="details side" aria-label="View">
      <h2>{view.name}</h2>
      <p className="muted">{view.schema}</p>
      {view.comment && <p>{view.comment}</p>}
      <div className="buttons">
        <button type="button" onClick={() => previewTable(view)}>
          Preview
        </button>
      </div>
      {relations.map((relation) => (
        <div key={relation.relation_name} className="relation">
          <div className="grow">
            <h3>{relation.relation_name}</h3>
            <p className="muted">
              {relation.relation_type}, to {relation.is_list === "YES" ? "many" : "one"}{" "}
              {relation.target_table ?? "of no known view"}
            </p>
            {relation.comment && <p>{relation.comment}</p>}
          </div>
          {relation.join_clause && (
            <button
              type="button"
              aria-label={`Join ${relation.relation_name}`}
              onClick={() => startJoin(view.schema, relation)}
            >
              Join
            </button>
          )}
        </div>
      ))}
    </aside>
  );
}

function ModelDiagram({ catalog, schema, version }: { catalog: string; schema: string; version: number }) {
  const load = useCallback((signal: AbortSignal) => loadGraph(catalog, schema, signal), [catalog, schema]);
  const { value: graph, error, reload } = useAsync(load, 0, version);
  const [selectedId, setSelectedId] = useState<string>();
  if (error) return <Message severity="error" content={error} onRetry={reload} />;
  if (!graph) return <LoadingState label="Loading the data model" />;
  if (graph.nodes.length === 0) return <EmptyState title="This schema has no views" />;
  const selected = graph.nodes.find(({ id }) => id === selectedId);
  return (
    <div className="columns">
      <Diagram
        label="Views and relations"
        direction="LR"
        graph={graph}
        selectedId={selectedId}
        renderNode={({ id, view }) => (
          <button
            type="button"
            className={view.schema === schema ? "view-node" : "view-node external"}
            aria-label={view.name}
            aria-pressed={id === selectedId}
            onClick={() => setSelectedId(id)}
          >
            <strong>
              <Icon name="table" /> {view.name}
            </strong>
            <span className="muted">{view.schema === schema ? view.comment : view.schema}</span>
          </button>
        )}
        renderEdgeLabel={({ label, relation }) => (
          <button
            type="button"
            title={`Join ${relation.table_name} with ${relation.target_table}`}
            onClick={() => startJoin(schema, relation)}
          >
            {label}
          </button>
        )}
      />
      {selected && <ViewDetails node={selected} />}
    </div>
  );
}

export function ModelScreen() {
  const { settings, catalogVersion } = useSession();
  const { catalog } = settings;
  const schemas = useAsync(
    useCallback((signal: AbortSignal) => fetchSchemas(catalog, signal), [catalog]),
    0,
    catalogVersion,
  );
  const [chosenSchema, setChosenSchema] = useState<string>();
  const names = schemas.value?.map(({ name }) => name) ?? [];
  const firstModel = names.find((name) => !/^_?cdf(_|$)/.test(name));
  const schema = [chosenSchema, settings.schema, firstModel, names[0]].find(
    (name) => name && names.includes(name),
  );
  return (
    <div className="panel">
      <div className="toolbar header">
        <label>
          Schema
          <select value={schema ?? ""} onChange={(event) => setChosenSchema(event.target.value)}>
            {names.map((name) => (
              <option key={name}>{name}</option>
            ))}
          </select>
        </label>
        <span className="muted grow">Select a view for its relations, or a relation to start a join.</span>
      </div>
      <Message severity="error" content={schemas.error} onRetry={schemas.reload} />
      {schema ? (
        <ModelDiagram
          key={`${catalog} ${schema}`}
          catalog={catalog}
          schema={schema}
          version={catalogVersion}
        />
      ) : (
        !schemas.error &&
        (schemas.isLoading ? <LoadingState label="Loading schemas" /> : <EmptyState title="No schemas" />)
      )}
    </div>
  );
}
