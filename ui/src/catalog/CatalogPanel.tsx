import { useCallback, useState } from "react";
import { invalidateCatalog, useSession } from "../api/session.ts";
import { SearchBox } from "../components/Controls.tsx";
import { EmptyState, LoadingState, Message } from "../components/Feedback.tsx";
import { IconButton } from "../components/Icon.tsx";
import { Tree, type TreeNode } from "../components/Tree.tsx";
import { useAsync } from "../components/useAsync.ts";
import { fetchCatalogNames, fetchSchemas, MAX_MATCH_COUNT, searchCatalog } from "./metadata.ts";
import { buildMatchNodes, buildSchemaNode } from "./nodes.tsx";

const SEARCH_DELAY_MS = 150;

/** Lists the current catalog's schemas at the top level, and the other catalogs after them. */
async function loadRoots(signal: AbortSignal): Promise<TreeNode[]> {
  const current = useSession.getState().settings.catalog;
  const loadSchemas = async (catalog: string) =>
    (await fetchSchemas(catalog)).map((schema) => buildSchemaNode(catalog, schema));
  const [schemas, catalogs] = await Promise.all([loadSchemas(current), fetchCatalogNames(signal)]);
  const buildCatalogNode = (name: string): TreeNode => {
    return { id: `catalog ${name}`, label: name, icon: "catalog", loadChildren: () => loadSchemas(name) };
  };
  return [...schemas, ...catalogs.filter((name) => name !== current).map(buildCatalogNode)];
}

async function loadMatches(text: string, signal: AbortSignal) {
  const catalogs = await fetchCatalogNames(signal);
  const outcomes = await Promise.allSettled(catalogs.map((catalog) => searchCatalog(catalog, text, signal)));
  const matches = outcomes.flatMap((outcome) => (outcome.status === "fulfilled" ? outcome.value : []));
  const warnings = outcomes.flatMap((outcome, index) =>
    outcome.status === "rejected" ? [`${catalogs[index]} was not searched: ${outcome.reason.message}`] : [],
  );
  if (matches.length >= MAX_MATCH_COUNT)
    warnings.push("Only the first matches are shown. Add a word to see fewer.");
  return { roots: buildMatchNodes(matches), warnings };
}

export function CatalogPanel() {
  const [search, setSearch] = useState("");
  const version = useSession((session) => session.catalogVersion);
  const text = search.trim();
  const load = useCallback(
    async (signal: AbortSignal) => {
      const content = text
        ? await loadMatches(text, signal)
        : { roots: await loadRoots(signal), warnings: [] };
      return { ...content, text };
    },
    [text],
  );
  const { value, error, reload } = useAsync(load, text ? SEARCH_DELAY_MS : 0, version);
  return (
    <>
      <div className="toolbar">
        <SearchBox label="Search tables and columns" value={search} onChange={setSearch} />
        <IconButton icon="refresh" label="Reload the catalog" onClick={invalidateCatalog} />
      </div>
      <Message severity="error" content={error} onRetry={reload} />
      {value?.warnings.map((message) => (
        <Message key={message} severity="warning" content={{ message }} />
      ))}
      {!value && !error && <LoadingState label="Loading the catalog" />}
      {value?.roots.length === 0 && (
        <EmptyState title={value.text ? "No matches" : "No schemas"}>
          {value.text
            ? "Names, descriptions, units and enum values were searched."
            : "This user has no grants."}
        </EmptyState>
      )}
      {value && value.roots.length > 0 && (
        <Tree key={`${version} ${value.text}`} label="Catalog" roots={value.roots} />
      )}
    </>
  );
}
