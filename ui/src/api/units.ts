/** The symbols of CDF's units. */

import { useEffect } from "react";
import { create } from "zustand";
import { fetchRows } from "./query.ts";
import { CORE_SCHEMA } from "./sql.ts";

type FormatUnit = (externalId: string) => string;

const useFormatter = create<{ formatUnit: FormatUnit }>(() => ({ formatUnit: removeQuantity }));
let isRequested = false;

function removeQuantity(externalId: string): string {
  return externalId.slice(externalId.indexOf(":") + 1);
}

async function loadSymbols(): Promise<void> {
  const sql = `SELECT external_id, symbol FROM ${CORE_SCHEMA}.CogniteUnit WHERE space = 'cdf_cdm_units'`;
  // A user who cannot read the unit catalog sees the units' ids.
  const rows = await fetchRows<{ external_id: string; symbol: string | null }>(sql).catch(() => []);
  const symbols = new Map(rows.map((row) => [row.external_id, row.symbol]));
  useFormatter.setState({
    formatUnit: (externalId) => symbols.get(externalId) ?? removeQuantity(externalId),
  });
}

/** Returns a function from a unit's external id to its symbol. Symbols are loaded once `hasUnits` is true. */
export function useUnitFormatter(hasUnits: boolean): FormatUnit {
  useEffect(() => {
    if (!hasUnits || isRequested) return;
    isRequested = true;
    void loadSymbols();
  }, [hasUnits]);
  return useFormatter((state) => state.formatUnit);
}
