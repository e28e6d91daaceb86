"""Result previews and the query progress line."""

import html
import sys
import time

import pyarrow as pa

from cdfsql._arrow import iterate_rows
from cdfsql._native import ReadMetrics

PREVIEW_ROWS = 10
_MAX_CELL_WIDTH = 60
_PROGRESS_DELAY_SECONDS = 2.0
_REDRAW_INTERVAL_SECONDS = 0.25


def is_interactive() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class ProgressLine:
    """Shows a progress line on stderr once a query has run for `_PROGRESS_DELAY_SECONDS`."""

    def __init__(self) -> None:
        self._started_at = time.monotonic()
        self._next_draw_at = self._started_at + _PROGRESS_DELAY_SECONDS
        self._width = 0

    def update_metrics(self, metrics: ReadMetrics) -> None:
        now = time.monotonic()
        if now < self._next_draw_at:
            return
        line = (
            f"{now - self._started_at:.0f} s: {metrics.rows:,} rows from CDF in {metrics.requests:,} requests"
        )
        self._write_line(line)
        self._next_draw_at = now + _REDRAW_INTERVAL_SECONDS

    def clear_line(self) -> None:
        if self._width:
            self._write_line("")

    def _write_line(self, line: str) -> None:
        print(f"\r{line:{self._width}}\r", end="", file=sys.stderr, flush=True)
        self._width = len(line)


def _format_cell(value: object) -> str:
    text = "".join(c if c.isprintable() else " " for c in ("NULL" if value is None else str(value)))
    return text if len(text) <= _MAX_CELL_WIDTH else text[: _MAX_CELL_WIDTH - 1] + "…"


def _format_cells(table: pa.Table, max_rows: int) -> list[list[str]]:
    rows = iterate_rows(table.slice(0, max_rows).to_batches())
    return [[_format_cell(value) for value in row] for row in (table.column_names, *rows)]


def _format_footer(table: pa.Table, max_rows: int) -> str:
    if table.num_rows > max_rows:
        return "first row" if max_rows == 1 else f"first {max_rows} rows"
    return "1 row" if table.num_rows == 1 else f"{table.num_rows} rows"


def format_text(table: pa.Table, max_rows: int = PREVIEW_ROWS) -> str:
    cells = _format_cells(table, max_rows)
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    return "\n".join([*lines, f"({_format_footer(table, max_rows)})"])


def format_html(table: pa.Table) -> str:
    def format_row(tag: str, row: list[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row) + "</tr>"

    names, *rows = _format_cells(table, PREVIEW_ROWS)
    body = "".join(format_row("td", row) for row in rows)
    # These classes stop notebooks from rendering text between dollar signs as MathJax.
    return (
        f'<table class="tex2jax_ignore mathjax_ignore"><thead>{format_row("th", names)}</thead>'
        f"<tbody>{body}</tbody></table><small>{_format_footer(table, PREVIEW_ROWS)}</small>"
    )
