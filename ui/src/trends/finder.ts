/** Finds time series by name and through the asset hierarchy. */

import { fetchRows } from "../api/query.ts";
import { CORE_SCHEMA, formatLiteral, formatWordFilter } from "../api/sql.ts";

/** The most series or assets that one list shows. */
export const MAX_LIST_LENGTH = 500;

export interface Instance {
  instance_id: string;
  label: string;
  description: string | null;
}

export interface Series extends Instance {
  type: string | null;
  is_step: boolean | null;
  unit: string | null;
  source_unit: string | null;
}

const INSTANCE_COLUMNS = "instance_id, coalesce(name, external_id) AS label, description";
const SERIES_COLUMNS = `${INSTANCE_COLUMNS}, type, isStep AS is_step, unit, sourceUnit AS source_unit`;
const collator = new Intl.Collator("en", { numeric: true });

async function fetchInstances<Row extends Instance>(columns: string, source: string, signal?: AbortSignal) {
  const rows = await fetchRows<Row>(`SELECT ${columns} FROM ${source} LIMIT ${MAX_LIST_LENGTH}`, signal);
  return rows.toSorted((left, right) => collator.compare(left.label, right.label));
}

/** CDF's search matches the beginnings of words. Only if it finds nothing are all names read, to match any part. */
export async function searchSeries(text: string, signal: AbortSignal): Promise<Series[]> {
  const search = `search('${CORE_SCHEMA}.CogniteTimeSeries', ${formatLiteral(text)}, ${MAX_LIST_LENGTH}, operator => 'and')`;
  const matches = await fetchInstances<Series>(SERIES_COLUMNS, search, signal);
  if (matches.length > 0) return matches;
  const filter = formatWordFilter(text, ["name", "external_id", "description"]);
  return fetchInstances(SERIES_COLUMNS, `${CORE_SCHEMA}.CogniteTimeSeries WHERE ${filter}`, signal);
}

export function fetchAssetSeries(assetId: string): Promise<Series[]> {
  const filter = `array_contains(assets_instance_id, ${formatLiteral(assetId)})`;
  return fetchInstances(SERIES_COLUMNS, `${CORE_SCHEMA}.CogniteTimeSeries WHERE ${filter}`);
}

/** Returns the children of the asset `parentId`, or the roots. */
export function fetchAssets(parentId: string | undefined, signal?: AbortSignal): Promise<Instance[]> {
  const filter = parentId === undefined ? "IS NULL" : `= ${formatLiteral(parentId)}`;
  return fetchInstances(
    INSTANCE_COLUMNS,
    `${CORE_SCHEMA}.CogniteAsset WHERE parent_instance_id ${filter}`,
    signal,
  );
}

/** Returns the time of the newest point of any of the series `ids`. */
export async function fetchLatestTime(ids: string[]): Promise<number | undefined> {
  const [row] = await fetchRows<{ latest: bigint | null }>(
    `SELECT max(timestamp) AS latest FROM cdf_models.time_series_latest_datapoints
    WHERE instance_id IN (${ids.map(formatLiteral).join(", ")})`,
  );
  return row?.latest ? Number(row.latest / 1000n) : undefined;
}
