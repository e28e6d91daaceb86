/** Decodes the event stream of `/query`: a kind byte, a little-endian 32-bit length, and the payload. */

import type { ErrorBody } from "./client.ts";

const HEADER_BYTES = 5;

export interface ColumnDescription {
  name: string;
  sql_type: string;
  description: string | null;
  unit: string | null;
}

export interface PlanOperator {
  depth: number;
  lines: string[];
  row_count: number | null;
  compute_ms: number | null;
  request_count: number | null;
  wait_ms: number | null;
}

export interface Progress {
  request_count: number;
  fetched_row_count: number;
  fetched_byte_count: number;
  retry_count: number;
}

export interface Notice {
  message: string;
  hint: string | null;
}

export type QueryEvent =
  | { type: "statement"; sql: string }
  | { type: "columns"; columns: ColumnDescription[] }
  | { type: "plan"; operators: PlanOperator[] }
  | { type: "data"; bytes: Uint8Array<ArrayBuffer> }
  | ({ type: "progress" } & Progress)
  | ({ type: "notice" } & Notice)
  | { type: "end"; tag: string | null; is_truncated: boolean }
  | ({ type: "error" } & ErrorBody)
  | { type: "done" };

/** Each payload gets its own buffer, because Arrow's arrays must be aligned. */
export class FrameDecoder {
  readonly #header = new Uint8Array(HEADER_BYTES);
  #target = this.#header;
  #filledLength = 0;

  /** Yields the events that `chunk` completes. */
  *decodeChunk(chunk: Uint8Array): Generator<QueryEvent> {
    for (let offset = 0; ;) {
      const part = chunk.subarray(offset, offset + this.#target.length - this.#filledLength);
      this.#target.set(part, this.#filledLength);
      offset += part.length;
      this.#filledLength += part.length;
      if (this.#filledLength < this.#target.length) return;
      const bytes = this.#target;
      this.#filledLength = 0;
      if (bytes === this.#header) {
        this.#target = new Uint8Array(new DataView(bytes.buffer).getUint32(1, true));
      } else {
        this.#target = this.#header;
        yield this.#header[0] === 0 ? JSON.parse(new TextDecoder().decode(bytes)) : { type: "data", bytes };
      }
    }
  }
}
