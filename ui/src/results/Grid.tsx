/** A grid that renders only the visible cells. */

import { useVirtualizer } from "@tanstack/react-virtual";
import { type KeyboardEvent, type PointerEvent, useId, useRef, useState } from "react";
import { useUnitFormatter } from "../api/units.ts";
import { useSize } from "../components/useSize.ts";
import type { ResultSet } from "../data/result.ts";
import { formatValue, getValueKind } from "../data/values.ts";

const ROW_HEIGHT = 24;
const HEADER_HEIGHT = 42;
const CHARACTER_WIDTH = 7.3;
/** Browsers limit an element's height to about 17 million pixels. Past this, a pixel scrolls by more than one. */
const MAX_SCROLL_HEIGHT = 16_000_000;
const MAX_CELL_LENGTH = 300;

export interface Cell {
  row: number;
  column: number;
}

/** The rectangle between two cells. `focus` is the one that the arrow keys move. */
export interface Selection {
  anchor: Cell;
  focus: Cell;
}

export interface Sort {
  column: number;
  isDescending: boolean;
}

interface GridProps {
  rows: ResultSet;
  /** Maps a displayed row to its index in `rows`. */
  getRowIndex: (row: number) => number;
  sort: Sort | undefined;
  selection: Selection | undefined;
  onSort: (column: number) => void;
  onSelect: (selection: Selection) => void;
  onInspect: () => void;
  onCopy: () => void;
}

function estimateWidth(rows: ResultSet, column: number): number {
  const { name = "", sql_type = "", unit } = rows.columns[column] ?? {};
  const lengths = Array.from({ length: Math.min(rows.rowCount, 50) }, (_, row) => {
    return formatValue(rows.getValue(row, column), rows.getType(column)).length;
  });
  const typeLength = Math.min(sql_type.length, 18) + (unit ? 6 : 0);
  return (
    Math.round(Math.min(44, Math.max(8, name.length + 2, typeLength, ...lengths)) * CHARACTER_WIDTH) + 24
  );
}

function isBetween(value: number, first: number, second: number): boolean {
  return value >= Math.min(first, second) && value <= Math.max(first, second);
}

function clampIndex(index: number, count: number): number {
  return Math.max(0, Math.min(count - 1, index));
}

export function Grid({ rows, getRowIndex, sort, selection, onSort, onSelect, onInspect, onCopy }: GridProps) {
  const { rowCount, columns } = rows;
  const ref = useRef<HTMLDivElement>(null);
  const gridId = useId();
  const { height } = useSize(ref);
  const [scrollTop, setScrollTop] = useState(0);
  const formatUnit = useUnitFormatter(columns.some((column) => column.unit));
  const gutterWidth = Math.max(3, String(rowCount).length) * CHARACTER_WIDTH + 16;
  const virtualizer = useVirtualizer({
    horizontal: true,
    count: columns.length,
    getScrollElement: () => ref.current,
    estimateSize: (column) => estimateWidth(rows, column),
    paddingStart: gutterWidth,
    scrollPaddingStart: gutterWidth,
    overscan: 3,
  });
  const visibleColumns = virtualizer.getVirtualItems();

  const pageRowCount = Math.max(1, Math.floor((height - HEADER_HEIGHT) / ROW_HEIGHT));
  const maxFirstRow = Math.max(0, rowCount - pageRowCount);
  const pixelsPerRow = Math.min(ROW_HEIGHT, MAX_SCROLL_HEIGHT / maxFirstRow);
  const firstRow = Math.min(maxFirstRow, Math.round(scrollTop / pixelsPerRow));
  const visibleRows = Array.from(
    { length: Math.min(pageRowCount + 1, rowCount - firstRow) },
    (_, index) => firstRow + index,
  );

  const selectCell = (focus: Cell, isExtending: boolean) =>
    onSelect({ anchor: isExtending && selection ? selection.anchor : focus, focus });
  const handleKey = (event: KeyboardEvent) => {
    if (event.target !== event.currentTarget) return;
    const { row, column } = selection?.focus ?? { row: firstRow, column: 0 };
    const hasModifier = event.ctrlKey || event.metaKey;
    const step = hasModifier ? Infinity : selection ? 1 : 0;
    const moveTo = (targetRow: number, targetColumn: number) => () => {
      const focus = {
        row: clampIndex(targetRow, rowCount),
        column: clampIndex(targetColumn, columns.length),
      };
      selectCell(focus, event.shiftKey);
      const top = Math.min(focus.row, Math.max(firstRow, focus.row - pageRowCount + 1));
      ref.current?.scrollTo({ top: top * pixelsPerRow });
      virtualizer.scrollToIndex(focus.column);
    };
    const selectAll = () =>
      onSelect({ anchor: { row: rowCount - 1, column: columns.length - 1 }, focus: { row: 0, column: 0 } });
    const action = {
      ArrowDown: moveTo(row + step, column),
      ArrowUp: moveTo(row - step, column),
      ArrowRight: moveTo(row, column + step),
      ArrowLeft: moveTo(row, column - step),
      PageDown: moveTo(row + pageRowCount, column),
      PageUp: moveTo(row - pageRowCount, column),
      Home: moveTo(hasModifier ? 0 : row, 0),
      End: moveTo(hasModifier ? Infinity : row, Infinity),
      Enter: onInspect,
      a: hasModifier ? selectAll : undefined,
      c: hasModifier ? onCopy : undefined,
      s: hasModifier ? undefined : () => onSort(column),
    }[event.key];
    if (action) event.preventDefault();
    action?.();
  };
  const resizeColumn = (event: PointerEvent<HTMLElement>, column: number) => {
    const header = event.currentTarget.parentElement;
    if (!header || !event.currentTarget.hasPointerCapture(event.pointerId)) return;
    virtualizer.resizeItem(column, Math.max(48, event.clientX - header.getBoundingClientRect().left));
  };

  const renderCell = (row: number, column: number, left: number, width: number) => {
    const [value, type] = [rows.getValue(getRowIndex(row), column), rows.getType(column)];
    const { anchor, focus } = selection ?? {};
    const isFocused = focus?.row === row && focus.column === column;
    return (
      <div
        key={column}
        id={isFocused ? gridId : undefined}
        role="gridcell"
        aria-colindex={column + 1}
        aria-selected={
          anchor &&
          focus &&
          isBetween(row, anchor.row, focus.row) &&
          isBetween(column, anchor.column, focus.column)
        }
        className={`${getValueKind(type)}${value === null ? " null" : ""}${isFocused ? " focused" : ""}`}
        style={{ left, width }}
        onPointerDown={(event) => selectCell({ row, column }, event.shiftKey)}
        onPointerEnter={(event) => event.buttons === 1 && selectCell({ row, column }, true)}
        onDoubleClick={onInspect}
      >
        {formatValue(value, type).slice(0, MAX_CELL_LENGTH).replaceAll("\n", "↵")}
      </div>
    );
  };

  return (
    <div
      ref={ref}
      className="grid"
      role="grid"
      tabIndex={0}
      aria-label="Result"
      aria-rowcount={rowCount + 1}
      aria-colcount={columns.length}
      aria-activedescendant={selection && gridId}
      onScroll={(event) => setScrollTop(event.currentTarget.scrollTop)}
      onKeyDown={handleKey}
    >
      <div style={{ width: virtualizer.getTotalSize(), height: height + maxFirstRow * pixelsPerRow }}>
        <div className="grid-page" style={{ height }}>
          <div role="row" aria-rowindex={1} className="grid-header" style={{ height: HEADER_HEIGHT }}>
            <div className="gutter" style={{ width: gutterWidth }} />
            {visibleColumns.map(({ index, start, size }) => {
              const { name, sql_type, unit, description } = columns[index] ?? {};
              const direction =
                sort?.column !== index ? undefined : sort.isDescending ? "descending" : "ascending";
              return (
                <div
                  key={index}
                  role="columnheader"
                  aria-sort={direction}
                  className={getValueKind(rows.getType(index))}
                  style={{ left: start, width: size }}
                >
                  <button
                    type="button"
                    tabIndex={-1}
                    title={description ?? name}
                    onClick={() => onSort(index)}
                  >
                    <strong>{name}</strong>
                    <span>{unit ? `${sql_type} · ${formatUnit(unit)}` : sql_type}</span>
                  </button>
                  <span
                    className="column-resizer"
                    onPointerDown={(event) => event.currentTarget.setPointerCapture(event.pointerId)}
                    onPointerMove={(event) => resizeColumn(event, index)}
                  />
                </div>
              );
            })}
          </div>
          {visibleRows.map((row) => (
            <div key={row - firstRow} role="row" aria-rowindex={row + 2} style={{ height: ROW_HEIGHT }}>
              <div className="gutter" aria-hidden="true" style={{ width: gutterWidth }}>
                {row + 1}
              </div>
              {visibleColumns.map(({ index, start, size }) => renderCell(row, index, start, size))}
            </div>
          ))}
        </div>
      </div>
    </div>
  );
}
