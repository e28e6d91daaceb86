/** The grid with its sort order, selection and cell inspector. */

import { useMemo, useState } from "react";
import { createPortal } from "react-dom";
import { CopyButton } from "../components/Controls.tsx";
import { Message } from "../components/Feedback.tsx";
import { Icon, IconButton } from "../components/Icon.tsx";
import { useAction } from "../components/useAsync.ts";
import type { ResultSet } from "../data/result.ts";
import { formatInteger, formatValue, getValueKind, indentJson, sortIndexes } from "../data/values.ts";
import { formatCells } from "./clipboard.ts";
import { Grid, type Selection, type Sort } from "./Grid.tsx";

function listIndexes(first: number, second: number): number[] {
  const start = Math.min(first, second);
  return Array.from({ length: Math.abs(first - second) + 1 }, (_, offset) => start + offset);
}

interface InspectorProps {
  rows: ResultSet;
  rowIndex: number;
  columnIndex: number;
  onClose: () => void;
}

function Inspector({ rows, rowIndex, columnIndex, onClose }: InspectorProps) {
  const { name, sql_type, unit, description } = rows.columns[columnIndex] ?? {};
  const [value, type] = [rows.getValue(rowIndex, columnIndex), rows.getType(columnIndex)];
  const text = formatValue(value, type, 2);
  return (
    <aside className="details side" aria-label="Cell">
      <div className="buttons">
        <h2 className="grow">{name}</h2>
        <CopyButton label="Copy value" getText={() => text} />
        <IconButton icon="close" label="Close the inspector" onClick={onClose} />
      </div>
      <p className="muted">{[sql_type, unit, description].filter(Boolean).join(" · ")}</p>
      <pre className={value === null ? "null" : undefined}>
        {getValueKind(type) === "string" ? indentJson(text) : text}
      </pre>
    </aside>
  );
}

interface TableViewProps {
  rows: ResultSet;
  isStreaming: boolean;
  isPartial: boolean;
  /** Receives the view's buttons. */
  toolbar: HTMLElement | null;
}

export function TableView({ rows, isStreaming, isPartial, toolbar }: TableViewProps) {
  const [sort, setSort] = useState<Sort>();
  const [selection, setSelection] = useState<Selection>();
  const [isInspecting, setInspecting] = useState(false);
  const copy = useAction();
  const order = useMemo(() => {
    if (!sort || isStreaming) return undefined;
    return sortIndexes(rows.readColumn(sort.column), rows.getType(sort.column), sort.isDescending);
  }, [rows, sort, isStreaming]);
  const getRowIndex = (row: number) => order?.[row] ?? row;
  const cycleSort = (column: number) => {
    const isSorted = sort?.column === column;
    setSort(isSorted && sort.isDescending ? undefined : { column, isDescending: isSorted });
  };
  const copyCells = ({ anchor, focus }: Selection, hasHeader: boolean) =>
    copy.runAction(async () => {
      const rowIndexes = listIndexes(anchor.row, focus.row).map(getRowIndex);
      await navigator.clipboard.writeText(
        formatCells(rows, rowIndexes, listIndexes(anchor.column, focus.column), hasHeader),
      );
    });
  const allCells = {
    anchor: { row: 0, column: 0 },
    focus: { row: rows.rowCount - 1, column: rows.columns.length - 1 },
  };
  const inspected = selection?.focus ?? allCells.anchor;
  const sortWarning = isStreaming
    ? "The rows will be sorted once they have all arrived."
    : `Only the ${formatInteger(rows.rowCount)} loaded rows are sorted. Use ORDER BY to sort the whole result.`;
  const buttons = (
    <>
      <button
        type="button"
        className="quiet"
        aria-pressed={isInspecting}
        onClick={() => setInspecting(!isInspecting)}
      >
        <Icon name="inspect" /> Inspect
      </button>
      <button type="button" className="quiet" onClick={() => copyCells(allCells, true)}>
        <Icon name="copy" /> Copy all
      </button>
    </>
  );
  return (
    <>
      {toolbar && createPortal(buttons, toolbar)}
      <Message severity="error" content={copy.error} />
      {sort && (isStreaming || isPartial) && (
        <Message severity="warning" content={{ message: sortWarning }} />
      )}
      <div className="columns">
        <Grid
          rows={rows}
          getRowIndex={getRowIndex}
          sort={sort}
          selection={selection}
          onSort={cycleSort}
          onSelect={setSelection}
          onInspect={() => setInspecting(!isInspecting)}
          onCopy={() => selection && copyCells(selection, false)}
        />
        {isInspecting && (
          <Inspector
            rows={rows}
            rowIndex={getRowIndex(inspected.row)}
            columnIndex={inspected.column}
            onClose={() => setInspecting(false)}
          />
        )}
      </div>
    </>
  );
}
