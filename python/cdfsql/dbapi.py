"""The DB-API 2.0 (PEP 249) cursor, and the names that the standard requires of a module."""

from __future__ import annotations

import datetime
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import TYPE_CHECKING, NamedTuple, Self

import pyarrow as pa

from cdfsql._arrow import Params, Row
from cdfsql.errors import Error, InterfaceError, ProgrammingError

if TYPE_CHECKING:
    from cdfsql.connection import Connection

apilevel = "2.0"
threadsafety = 2
paramstyle = "qmark"


class _TypeGroup:
    """Compares equal to each Arrow type that satisfies one of `predicates`."""

    def __init__(self, *predicates: Callable[[pa.DataType], bool]) -> None:
        self._predicates = predicates

    def __eq__(self, other: object) -> bool:
        return other is self or (
            isinstance(other, pa.DataType) and any(predicate(other) for predicate in self._predicates)
        )

    __hash__ = object.__hash__


STRING = _TypeGroup(pa.types.is_string, pa.types.is_large_string, pa.types.is_string_view)
BINARY = _TypeGroup(pa.types.is_binary, pa.types.is_large_binary, pa.types.is_binary_view)
NUMBER = _TypeGroup(pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
DATETIME = _TypeGroup(pa.types.is_temporal)
ROWID = _TypeGroup()

Binary = bytes
Date = datetime.date
Time = datetime.time
Timestamp = datetime.datetime
DateFromTicks = datetime.date.fromtimestamp


def TimeFromTicks(ticks: float) -> datetime.time:
    return TimestampFromTicks(ticks).time()


def TimestampFromTicks(ticks: float) -> datetime.datetime:
    return datetime.datetime.fromtimestamp(ticks).astimezone()


class ColumnDescription(NamedTuple):
    name: str
    type_code: object
    display_size: None = None
    internal_size: None = None
    precision: None = None
    scale: None = None
    null_ok: bool = True


class _TypeCode:
    """Wraps an Arrow type, whose own `__eq__` would not defer to `_TypeGroup.__eq__`."""

    def __init__(self, data_type: pa.DataType) -> None:
        self.data_type = data_type

    def __eq__(self, other: object) -> bool:
        return bool(other == self.data_type)

    def __hash__(self) -> int:
        return hash(self.data_type)

    def __repr__(self) -> str:
        return str(self.data_type)


class Cursor:
    """Streams rows as tuples. `rowcount` is -1 until the last row has been fetched."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.arraysize = 1
        self._is_closed = False
        self._reset_state()

    def _reset_state(self) -> None:
        self.description: list[ColumnDescription] | None = None
        self.rowcount = -1
        self._rows: Iterator[Row] | None = None
        self._fetched_count = 0
        self._fetch_error: Error | None = None

    def _check_open(self) -> None:
        if self._is_closed:
            raise InterfaceError("the cursor is closed")

    def execute(self, operation: str, parameters: Params = None) -> Cursor:
        self._check_open()
        self._reset_state()
        result = self.connection.sql(operation, parameters)
        if result.status is None:
            rows = iter(result)
            # Callers expect a query that cannot run to fail here.
            self._rows = chain(list(islice(rows, 1)), rows)
            self.description = [
                ColumnDescription(field.name, _TypeCode(field.type), null_ok=field.nullable)
                for field in result.schema
            ]
        return self

    def executemany(self, operation: str, seq_of_parameters: Iterable[Params]) -> Cursor:
        for parameters in seq_of_parameters:
            self.execute(operation, parameters)
        return self

    def _fetch_rows(self, size: int | None) -> list[Row]:
        self._check_open()
        if self._fetch_error:
            raise self._fetch_error
        if self._rows is None:
            raise ProgrammingError("there are no rows to fetch", "execute a query first")
        try:
            rows = list(islice(self._rows, size))
        except BaseException as error:
            # Otherwise the next fetch would look like the end of a complete result.
            self._fetch_error = (
                error if isinstance(error, Error) else InterfaceError("the query was interrupted")
            )
            raise
        self._fetched_count += len(rows)
        if size is None or len(rows) < size:
            self.rowcount = self._fetched_count
        return rows

    def fetchone(self) -> Row | None:
        return next(iter(self._fetch_rows(1)), None)

    def fetchmany(self, size: int | None = None) -> list[Row]:
        return self._fetch_rows(max(0, self.arraysize if size is None else size))

    def fetchall(self) -> list[Row]:
        return self._fetch_rows(None)

    def __iter__(self) -> Iterator[Row]:
        return iter(self.fetchone, None)

    def setinputsizes(self, sizes: object) -> None:
        """Does nothing, as the standard allows."""

    def setoutputsize(self, size: int, column: int | None = None) -> None:
        """Does nothing, as the standard allows."""

    def close(self) -> None:
        self._is_closed = True
        self._rows = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
