import { useCallback, useState } from "react";
import { useSession } from "../api/session.ts";
import { formatLiteral } from "../api/sql.ts";
import { SearchBox } from "../components/Controls.tsx";
import { EmptyState, LoadingState, Message, Spinner } from "../components/Feedback.tsx";
import { Tree, type TreeNode } from "../components/Tree.tsx";
import { useAsync } from "../components/useAsync.ts";
import { runInNewTab } from "../editor/runs.ts";
import {
  fetchAssets,
  fetchAssetSeries,
  type Instance,
  MAX_LIST_LENGTH,
  searchSeries,
  type Series,
} from "./finder.ts";

const SEARCH_DELAY_MS = 250;

type ToggleSeries = (series: Series) => void;

function renderDetails({ label, instance_id, description }: Instance) {
  return (
    <>
      <h3>{label}</h3>
      <code>{instance_id}</code>
      {description && <p>{description}</p>}
    </>
  );
}

/** Adds a first row to a list that has reached its limit. */
function markTruncation(nodes: TreeNode[], noun: string): TreeNode[] {
  const annotation = `Only ${MAX_LIST_LENGTH} ${noun} are listed`;
  return nodes.length < MAX_LIST_LENGTH ? nodes : [{ id: noun, label: "", annotation }, ...nodes];
}

/** A series of strings has no curve, so its points open as a table. */
function showPoints({ instance_id, label }: Series): void {
  const sql = `SELECT timestamp, string_value FROM cdf_models.time_series_datapoints
WHERE instance_id = ${formatLiteral(instance_id)}
ORDER BY timestamp DESC LIMIT 1000`;
  runInNewTab(sql, label);
}

function buildSeriesNodes(list: Series[], onToggle: ToggleSeries): TreeNode[] {
  const buildNode = (series: Series): TreeNode => {
    const isNumeric = (series.type ?? "numeric") === "numeric";
    return {
      id: series.instance_id,
      label: series.label,
      icon: isNumeric ? "series" : "table",
      annotation: (isNumeric ? series.description : series.type) ?? undefined,
      details: renderDetails(series),
      onActivate: () => (isNumeric ? onToggle(series) : showPoints(series)),
    };
  };
  return markTruncation(list.map(buildNode), "series");
}

function buildAssetNodes(assets: Instance[], onToggle: ToggleSeries): TreeNode[] {
  const buildNode = (asset: Instance): TreeNode => ({
    id: `asset ${asset.instance_id}`,
    label: asset.label,
    icon: "asset",
    details: renderDetails(asset),
    loadChildren: async () => {
      const [children, series] = await Promise.all([
        fetchAssets(asset.instance_id),
        fetchAssetSeries(asset.instance_id),
      ]);
      return [...buildAssetNodes(children, onToggle), ...buildSeriesNodes(series, onToggle)];
    },
  });
  return markTruncation(assets.map(buildNode), "assets");
}

interface SeriesFinderProps {
  selectedIds: ReadonlySet<string>;
  /** Must keep its identity. */
  onToggle: ToggleSeries;
}

export function SeriesFinder({ selectedIds, onToggle }: SeriesFinderProps) {
  const [search, setSearch] = useState("");
  const catalog = useSession((session) => session.settings.catalog);
  const text = search.trim();
  const load = useCallback(
    async (signal: AbortSignal) => ({
      text,
      roots: text
        ? buildSeriesNodes(await searchSeries(text, signal), onToggle)
        : buildAssetNodes(await fetchAssets(undefined, signal), onToggle),
    }),
    [text, onToggle],
  );
  const { value, error, isLoading, reload } = useAsync(load, text ? SEARCH_DELAY_MS : 0, catalog);
  return (
    <aside className="panel sidebar">
      <div className="toolbar header">
        <SearchBox label="Search time series" value={search} onChange={setSearch} />
        {isLoading && <Spinner />}
      </div>
      <Message severity="error" content={error} onRetry={reload} />
      {!value && !error && <LoadingState label="Loading" />}
      {value?.roots.length === 0 && (
        <EmptyState title={value.text ? "No matches" : "No assets"}>
          {value.text ? "Try other words of the name." : "Search for a time series by name."}
        </EmptyState>
      )}
      {value && value.roots.length > 0 && (
        <Tree
          key={value.text}
          label={value.text ? "Time series" : "Assets"}
          roots={value.roots}
          checkedIds={selectedIds}
        />
      )}
    </aside>
  );
}
