/** Cells as tab-separated text, which spreadsheets paste as a table. */

import { quoteClipboardField } from "../data/quote.ts";
import type { ResultSet } from "../data/result.ts";
import { formatValue, getValueKind } from "../data/values.ts";

const MAX_CELL_COUNT = 2_000_000;

/** NULL is an empty field. Throws if there are more than `MAX_CELL_COUNT` cells. */
export function formatCells(
  rows: ResultSet,
  rowIndexes: number[],
  columnIndexes: number[],
  hasHeader: boolean,
): string {
  if (rowIndexes.length * columnIndexes.length > MAX_CELL_COUNT) {
    throw new Error(
      `at most ${MAX_CELL_COUNT.toLocaleString("en-US")} cells can be copied; download the result instead`,
    );
  }
  const formatCell = (rowIndex: number, columnIndex: number) => {
    const [value, type] = [rows.getValue(rowIndex, columnIndex), rows.getType(columnIndex)];
    return value === null
      ? ""
      : quoteClipboardField(formatValue(value, type), getValueKind(type) === "string");
  };
  const header = columnIndexes.map((index) => quoteClipboardField(rows.columns[index]?.name ?? "", true));
  const lines = rowIndexes.map((rowIndex) =>
    columnIndexes.map((index) => formatCell(rowIndex, index)).join("\t"),
  );
  return (hasHeader ? [header.join("\t"), ...lines] : lines).join("\n");
}
