/** The rows of a result, held as the Arrow batches that arrived. */

import { type Column, type DataType, IntervalUnit, type Table } from "@uwdata/flechette";
import { batchType, interval, tableFromIPC } from "@uwdata/flechette";
import type { ColumnDescription } from "../api/frames.ts";

// flechette throws for nanoseconds above 2^53, which is 104 days, even with `useBigInt`.
const IntervalBatch = batchType(interval(IntervalUnit.MONTH_DAY_NANO));
Object.assign(IntervalBatch.prototype, {
  value(this: { values: Uint8Array }, index: number) {
    const view = new DataView(this.values.buffer, this.values.byteOffset + index * 16, 16);
    return [view.getInt32(0, true), view.getInt32(4, true), view.getBigInt64(8, true)];
  },
});

/** Decodes one Arrow IPC stream. 64-bit integers, decimals and timestamps become exact `bigint` values. */
export function decodeBatch(bytes: Uint8Array): Table {
  return tableFromIPC(bytes, { useBigInt: true, useBigIntTimestamp: true, useDecimalInt: true });
}

/** An immutable snapshot: appending returns a new one that shares the earlier batches. */
export class ResultSet {
  readonly columns: ColumnDescription[];
  readonly #batches: Table[];
  /** The index of each batch's first row, followed by the row count. */
  readonly #offsets: number[];

  constructor(columns: ColumnDescription[], batches: Table[] = [], offsets = [0]) {
    this.columns = columns;
    this.#batches = batches;
    this.#offsets = offsets;
  }

  get rowCount(): number {
    return this.#offsets.at(-1) ?? 0;
  }

  appendBatch(batch: Table): ResultSet {
    const offsets = [...this.#offsets, this.rowCount + batch.numRows];
    return new ResultSet(this.columns, [...this.#batches, batch], offsets);
  }

  /** Returns `undefined` until the first row has arrived. */
  getType(columnIndex: number): DataType | undefined {
    return this.#batches[0]?.schema.fields[columnIndex]?.type;
  }

  getValue(rowIndex: number, columnIndex: number): unknown {
    let [low, high] = [0, this.#batches.length - 1];
    while (low < high) {
      const middle = (low + high + 1) >> 1;
      if ((this.#offsets[middle] ?? 0) <= rowIndex) low = middle;
      else high = middle - 1;
    }
    return this.#batches[low]?.getChildAt(columnIndex).at(rowIndex - (this.#offsets[low] ?? 0)) ?? null;
  }

  /** Returns all values of a column, with `null` for NULL. */
  readColumn(columnIndex: number): unknown[] {
    const values: unknown[] = [];
    for (const batch of this.#batches) {
      const column: Column<unknown> = batch.getChildAt(columnIndex);
      for (let index = 0; index < column.length; index++) values.push(column.at(index) ?? null);
    }
    return values;
  }
}
