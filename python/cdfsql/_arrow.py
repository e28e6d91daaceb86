"""Conversions between Python values and Arrow."""

import sys
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import pyarrow as pa

from cdfsql._intervals import contains_interval, convert_interval_value
from cdfsql.errors import DataError, ProgrammingError

Params: TypeAlias = Sequence[Any] | Mapping[str, Any] | None
BoundParameters: TypeAlias = tuple[pa.Table, bool] | None
Row: TypeAlias = tuple[Any, ...]

_CONVERSION_ERRORS = (pa.ArrowException, OverflowError, TypeError, ValueError)


def bind_parameters(params: Params) -> BoundParameters:
    """Returns `params` as a one-row table and whether they bind by name, or None if there are none."""
    if params is None:
        return None
    if isinstance(params, str | bytes) or not isinstance(params, Sequence | Mapping):
        raise ProgrammingError(
            f"params must be a list, tuple or dict, got {type(params).__name__}",
            "write a single value as [value]",
        )
    named = params.items() if isinstance(params, Mapping) else enumerate(params, start=1)
    columns = {str(name): _convert_parameter(name, value) for name, value in named}
    return (pa.table(columns), isinstance(params, Mapping)) if columns else None


def _convert_parameter(name: object, value: Any) -> pa.Array:
    try:
        if isinstance(value, pa.Scalar):
            return pa.repeat(value, 1)
        return pa.array([_normalize_value(value)])
    except _CONVERSION_ERRORS as error:
        raise DataError(f"parameter {name} has no SQL type: {error}") from None


def _normalize_value(value: object) -> object:
    pandas = sys.modules.get("pandas")
    if pandas is not None and (value is pandas.NA or value is pandas.NaT):
        return None
    if isinstance(value, uuid.UUID):
        return str(value)
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | bytearray | memoryview | Mapping):
        return [_normalize_value(item) for item in value]
    return value


def convert_to_table(frame: Any) -> pa.Table:
    try:
        return pa.table(frame)
    except _CONVERSION_ERRORS as error:
        raise DataError(
            f"cannot convert {type(frame).__name__} to an Arrow table: {error}",
            "pass a pandas or Polars DataFrame, an Arrow table or a dict of lists, with one type per column",
        ) from None


def iterate_rows(batches: Iterable[pa.RecordBatch]) -> Iterator[Row]:
    for batch in batches:
        yield from zip(*map(_convert_column, batch.schema.names, batch.columns), strict=True)


def _convert_column(name: str, column: pa.Array) -> list[Any]:
    try:
        values: list[Any] = column.to_pylist()
        if contains_interval(column.type):
            values = list(map(convert_interval_value, values))
    except _CONVERSION_ERRORS as error:
        raise DataError(
            f"cannot convert a value of column {name} to Python: {error}",
            "cast it to STRING, or use to_arrow()",
        ) from None
    return values
