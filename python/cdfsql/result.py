"""Statement results."""

from __future__ import annotations

import os
import sys
import time
import uuid
import warnings
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import pyarrow as pa

from cdfsql import _display, _native
from cdfsql._arrow import BoundParameters, Row, iterate_rows
from cdfsql._intervals import contains_interval, convert_interval_columns
from cdfsql.errors import Error, NotSupportedError, ProgrammingError, Warning

if TYPE_CHECKING:
    import pandas
    import polars


def _warn_of_notices(rows: _native.ResultStream) -> None:
    """Issues each pending notice as a warning, attributed to the first caller outside this package."""
    for message, hint in rows.take_notices():
        frame, stack_level = sys._getframe(), 1
        while frame.f_back and frame.f_globals.get("__name__", "").startswith("cdfsql."):
            frame, stack_level = frame.f_back, stack_level + 1
        warnings.warn(Warning(message, hint), stacklevel=stack_level)


@dataclass(frozen=True)
class Statistics:
    """What one complete execution of a query cost. Token, schema and statistics requests are not counted."""

    row_count: int
    request_count: int
    retry_count: int
    fetched_row_count: int
    fetched_byte_count: int
    elapsed_seconds: float


def _build_statistics(rows: _native.ResultStream, row_count: int, started_at: float) -> Statistics:
    metrics = rows.get_metrics()
    elapsed_seconds = time.monotonic() - started_at
    return Statistics(
        row_count, metrics.requests, metrics.retries, metrics.rows, metrics.bytes, elapsed_seconds
    )


@dataclass(frozen=True)
class Query:
    """A statement with its parameters, optionally restricted to one split."""

    session: _native.Session
    statement: _native.Statement
    parameters: BoundParameters
    shows_progress: bool
    simulator: _native.Demo | None = None
    """Keeps the simulator running when a result outlives its connection."""
    split: str | None = None

    def start_execution(self) -> _native.ResultStream | str:
        if self.split is None:
            return self.session.execute_statement(self.statement, self.parameters)
        return self.session.execute_split(self.statement, self.parameters, self.split)

    def read_batches(self, rows: _native.ResultStream) -> Generator[pa.RecordBatch, None, None]:
        progress = _display.ProgressLine()
        try:
            while batch := rows.read_batch(progress.update_metrics if self.shows_progress else None):
                _warn_of_notices(rows)
                yield pa.record_batch(batch)
            _warn_of_notices(rows)
        except Error:
            _warn_of_notices(rows)
            raise
        finally:
            rows.close()
            progress.clear_line()

    def execute_now(self) -> Result:
        """Executes the statement and buffers its result."""
        started_at = time.monotonic()
        response = self.start_execution()
        if isinstance(response, str):
            return Result(pa.schema([]), pa.table({}), response)
        schema = pa.schema(response)
        table = pa.Table.from_batches(self.read_batches(response), schema)
        result = Result(schema, table)
        result.statistics = _build_statistics(response, table.num_rows, started_at)
        return result

    def plan_lazily(self) -> Result:
        """Plans the query and defers execution until its rows are read."""
        return Result(pa.schema(self.session.get_result_schema(self.statement, self.parameters)), self)


class Result:
    """The rows of a statement. A query is lazy, and executes again each time its rows are read.

    `status` is the tag of a statement that has no rows, such as `CREATE VIEW`.
    `statistics` is the cost of the last execution that was read to its end, and None before that.
    """

    def __init__(self, schema: pa.Schema, source: Query | pa.Table, status: str | None = None) -> None:
        self.schema = schema
        self.status = status
        self.statistics: Statistics | None = None
        self._source = source

    @property
    def columns(self) -> list[str]:
        return list(self.schema.names)

    def _open_stream(self) -> tuple[pa.Schema, Generator[pa.RecordBatch, None, None]]:
        """Returns this execution's schema, since settings or data models may have changed since `sql`."""
        source, started_at = self._source, time.monotonic()
        if isinstance(source, Query) and isinstance(rows := source.start_execution(), _native.ResultStream):
            return pa.schema(rows), self._read_with_statistics(source, rows, started_at)
        return self.schema, (batch for batch in cast(pa.Table, source).to_batches())

    def _read_with_statistics(
        self, query: Query, rows: _native.ResultStream, started_at: float
    ) -> Generator[pa.RecordBatch, None, None]:
        row_count = 0
        with closing(query.read_batches(rows)) as batches:
            for batch in batches:
                row_count += batch.num_rows
                yield batch
        self.statistics = _build_statistics(rows, row_count, started_at)

    def batches(self) -> Generator[pa.RecordBatch, None, None]:
        """Streams the rows. Closing or dropping the iterator cancels the requests to CDF."""
        return self._open_stream()[1]

    def to_arrow(self) -> pa.Table:
        schema, batches = self._open_stream()
        return pa.Table.from_batches(batches, schema)

    def to_pandas(self, **options: Any) -> pandas.DataFrame:
        """`options` go to `pyarrow.Table.to_pandas`."""
        import pandas

        table = convert_interval_columns(self.to_arrow())
        # NumPy integers cannot represent NULL, and float64 cannot represent every BIGINT.
        if any(column.type == pa.int64() and column.null_count for column in table.columns):
            options.setdefault("types_mapper", {pa.int64(): pandas.Int64Dtype()}.get)
        if any(pa.types.is_nested(field.type) and "int64" in str(field.type) for field in table.schema):
            options.setdefault("integer_object_nulls", True)
        return table.to_pandas(**options)

    def to_polars(self) -> polars.DataFrame:
        import polars

        names = self.columns
        if duplicate_name := next((name for name in names if names.count(name) > 1), None):
            raise ProgrammingError(
                f"Polars requires unique column names, but {duplicate_name} appears twice",
                "rename one with AS",
            )
        table = convert_interval_columns(self.to_arrow())
        if interval_column := next(
            (field.name for field in table.schema if contains_interval(field.type)), None
        ):
            raise NotSupportedError(
                f"Polars has no type for the interval {interval_column}, which has months",
                "cast it to STRING",
            )
        return polars.DataFrame(table)

    def to_parquet(self, path: str | os.PathLike[str]) -> None:
        """Streams the rows to a Parquet file. `path` is replaced only if the whole result was written."""
        target_path = Path(path).expanduser().resolve()
        if not target_path.parent.is_dir():
            raise FileNotFoundError(f"the directory of path does not exist: {target_path.parent}")
        temporary_path = target_path.with_name(f".cdfsql-{uuid.uuid4().hex}")
        schema, batches = self._open_stream()
        try:
            with closing(batches):
                _native.write_parquet(temporary_path, pa.Table.from_batches([], schema), batches)
            if target_path.exists():
                temporary_path.chmod(target_path.stat().st_mode)
            temporary_path.replace(target_path)
        finally:
            temporary_path.unlink(missing_ok=True)

    def show(self, max_rows: int = 20) -> None:
        """Prints the first `max_rows` rows. Only those are requested from CDF."""
        if max_rows < 0:
            raise ProgrammingError(f"max_rows must not be negative, got {max_rows}")
        print(self.status or _display.format_text(self._read_preview(max_rows), max_rows))

    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object:
        return pa.RecordBatchReader.from_batches(*self._open_stream()).__arrow_c_stream__(requested_schema)

    def __iter__(self) -> Iterator[Row]:
        return iterate_rows(self.batches())

    def fetchall(self) -> list[Row]:
        return list(self)

    def explain(self, analyze: bool = False) -> str:
        """Returns the plan and pushdown decisions. `analyze` executes the query and adds metrics."""
        query = self._require_query("explain")
        [statement] = query.session.parse_statements(
            f"EXPLAIN {'ANALYZE' if analyze else ''} {query.statement.text}"
        )
        plan = replace(query, statement=statement, split=None).execute_now()
        return "\n".join(row[-1] for row in plan)

    def slices(self, parts: int) -> list[str]:
        """Returns about `parts` disjoint splits of the query, which `slice` can read in any process.

        A query that sorts, joins or aggregates has one split.
        """
        query = self._require_query("split")
        if parts < 1:
            raise ProgrammingError(f"parts must be a positive integer, got {parts}")
        return query.session.plan_splits(query.statement, query.parameters, parts)

    def slice(self, piece: str) -> Result:
        """Returns the rows of `piece`, one of the splits from `slices`."""
        return Result(self.schema, replace(self._require_query("split"), split=piece))

    def _require_query(self, action: str) -> Query:
        if not isinstance(self._source, Query):
            raise ProgrammingError(f"cannot {action} a statement that is not a query")
        return self._source

    @cached_property
    def _preview_table(self) -> pa.Table:
        return self._read_preview(_display.PREVIEW_ROWS)

    def _read_preview(self, max_rows: int) -> pa.Table:
        """Reads at least one row more than `max_rows`, if there is one, to detect a longer result."""
        row_limit = max_rows + 1
        source = self._source
        if isinstance(source, Query) and source.split is None:
            source = replace(source, statement=source.statement.with_limit(row_limit))
        schema, batches = Result(self.schema, source)._open_stream()
        preview_batches = []
        for batch in batches:
            preview_batches.append(batch)
            if sum(map(len, preview_batches)) >= row_limit:
                break
        return pa.Table.from_batches(preview_batches, schema)

    def __repr__(self) -> str:
        return self.status or _display.format_text(self._preview_table)

    def _repr_html_(self) -> str | None:
        return None if self.status else _display.format_html(self._preview_table)
