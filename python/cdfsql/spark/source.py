"""A Python data source whose executors each read one split directly from CDF.

It has no `pushFilters`: Spark shares one planned read between all scans of a DataFrame, so a filter pushed by
one of them would drop rows from the others. Filters belong in the statement.
"""

from __future__ import annotations

import json
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.datasource import DataSource, DataSourceReader, InputPartition
from pyspark.sql.types import StructType

from cdfsql._arrow import Params
from cdfsql._constants import PROJECT_CONCURRENCY_LIMIT
from cdfsql.connection import Connection
from cdfsql.errors import InterfaceError, ProgrammingError
from cdfsql.result import Result
from cdfsql.spark._executor_connection import ExecutorConnection
from cdfsql.spark._types import cast_batch, from_spark_schema, to_spark_schema

_SOURCE_OPTIONS = ("query", "table", "path")
_OPTIONS_METADATA_KEY = "cdfsql.options"


def _plan_query(con: Connection, view_or_sql: str, params: Params) -> Result:
    is_name = con.session.parse_name(view_or_sql) is not None
    text = f"SELECT * FROM {view_or_sql}" if is_name else view_or_sql
    if [statement.is_query for statement in con.session.parse_statements(text)] != [True]:
        raise ProgrammingError("the data source reads one view or one query, such as SELECT or WITH")
    return con.sql(text, params)


@dataclass
class _SplitReader(DataSourceReader):
    executor_connection: ExecutorConnection
    view_or_sql: str = field(repr=False)
    params: Params = field(repr=False)
    split_count: int | None
    max_requests: int
    output_schema: pa.Schema | None = None
    """The columns that Spark reads, which the user may have declared."""

    def plan_query(self, concurrency_limit: int) -> Result:
        return _plan_query(
            self.executor_connection.open_connection(concurrency_limit), self.view_or_sql, self.params
        )

    def partitions(self) -> list[InputPartition]:
        split_count = self.split_count or self.executor_connection.task_slots
        if self.executor_connection.task_slots > self.max_requests:
            # Each running task needs one request at least.
            split_count = min(split_count, self.max_requests)
        splits = self.plan_query(self.max_requests).slices(split_count)
        task_concurrency = self.max_requests // max(1, min(len(splits), self.executor_connection.task_slots))
        return [InputPartition((split, task_concurrency)) for split in splits]

    def read(self, partition: InputPartition | None) -> Iterator[pa.RecordBatch]:
        if partition is None:
            return
        split, task_concurrency = partition.value
        result = self.plan_query(task_concurrency).slice(split)
        indexes = _find_columns(result.columns, self.output_schema)
        for batch in result.batches():
            yield cast_batch(batch.select(indexes), self.output_schema)


def _deduplicate_names(names: list[str]) -> list[str]:
    """Adds `_2`, `_3` and so on to repeated names, which Spark's Python data sources cannot read."""
    taken, unique = {name.lower() for name in names}, []
    for index, name in enumerate(names):
        if name.lower() in map(str.lower, names[:index]):
            name = next(f"{name}_{number}" for number in count(2) if f"{name}_{number}".lower() not in taken)
            taken.add(name.lower())
        unique.append(name)
    return unique


def _get_spark_schema(result: Result) -> StructType:
    names = _deduplicate_names(result.columns)
    return to_spark_schema(pa.schema(map(pa.Field.with_name, result.schema, names)))


def _find_columns(result_names: list[str], schema: pa.Schema) -> list[int]:
    """Returns the index in the result of each column of `schema`, matched by name."""
    indexes = {name.lower(): index for index, name in enumerate(_deduplicate_names(result_names))}
    for name in schema.names:
        if name.lower() not in indexes:
            raise ProgrammingError(
                f"the schema has a column {name}, but the query does not",
                f"its columns are {', '.join(result_names)}",
            )
    return [indexes[name.lower()] for name in schema.names]


def _parse_positive_integer(name: str, value: object) -> int:
    if not str(value).isdecimal() or int(str(value)) < 1:
        raise InterfaceError(f"{name} must be a positive integer, got {value!r}")
    return int(str(value))


def _create_reader(
    executor_connection: ExecutorConnection, view_or_sql: str, params: Params, options: Mapping[str, Any]
) -> _SplitReader:
    partitions = options.get("partitions")
    split_count = None if partitions is None else _parse_positive_integer("partitions", partitions)
    return _SplitReader(
        executor_connection,
        view_or_sql,
        params,
        split_count,
        _parse_positive_integer("max_requests", options.get("max_requests", PROJECT_CONCURRENCY_LIMIT)),
    )


def _create_reader_from_options(
    executor_connection: ExecutorConnection, options: Mapping[str, str]
) -> _SplitReader:
    sources = [options[name] for name in _SOURCE_OPTIONS if name in options]
    if len(sources) != 1:
        raise InterfaceError(
            "the data source reads exactly one view or query",
            'write .load("main.schema.View") or .option("query", "SELECT ...").load(); in CREATE TABLE, give '
            "no column list",
        )
    return _create_reader(executor_connection, sources[0], None, options)


def _encode_table_options(reader: _SplitReader, options: Mapping[str, str]) -> dict[str, str]:
    """Returns `options` as field metadata: Spark passes a table's schema to a scan, but not its options."""
    session = reader.executor_connection.open_connection(reader.max_requests).session
    if session.parse_name(reader.view_or_sql) is None and any(
        statement.has_secret for statement in session.parse_statements(reader.view_or_sql)
    ):
        raise ProgrammingError("a table's query must not contain a literal secret", "use SECRET(scope, key)")
    names = (*_SOURCE_OPTIONS, "partitions", "max_requests")
    stored = {name: options[name] for name in names if name in options}
    return {_OPTIONS_METADATA_KEY: json.dumps(stored)}


def _decode_table_options(schema: StructType) -> dict[str, str]:
    options: dict[str, str] = json.loads(schema.fields[0].metadata.get(_OPTIONS_METADATA_KEY, "{}"))
    return options


def _register_source(spark: SparkSession, name: str, source: ExecutorConnection | _SplitReader) -> None:
    def get_reader(options: Mapping[str, str]) -> _SplitReader:
        return source if isinstance(source, _SplitReader) else _create_reader_from_options(source, options)

    class CdfDataSource(DataSource):
        @classmethod
        def name(cls) -> str:
            return name

        def schema(self) -> StructType:
            reader = get_reader(self.options)
            # Only CREATE TABLE ... USING sets this option.
            metadata = _encode_table_options(reader, self.options) if "provider" in self.options else {}
            schema = _get_spark_schema(reader.plan_query(reader.max_requests))
            schema.fields[0].metadata = metadata
            return schema

        def reader(self, schema: StructType) -> DataSourceReader:
            options = dict(self.options)
            if options.keys().isdisjoint(_SOURCE_OPTIONS):
                options = _decode_table_options(schema) | options
            return replace(get_reader(options), output_schema=from_spark_schema(schema))

    spark.dataSource.register(CdfDataSource)


def register_data_source(spark: SparkSession, con: Connection, name: str = "cdfsql") -> None:
    """Enables `spark.read.format(name)`. Options: `query`, `table`, `partitions`, `max_requests`."""
    _register_source(spark, name, ExecutorConnection.from_session(spark, con))


def read(
    spark: SparkSession,
    con: Connection,
    view_or_sql: str,
    params: Params = None,
    partitions: int | None = None,
    max_requests: int = PROJECT_CONCURRENCY_LIMIT,
) -> DataFrame:
    """A view or a query as a DataFrame, which executors read from CDF in about `partitions` splits.

    Together they keep at most `max_requests` requests in flight per endpoint class.
    """
    # Validate on the driver, so that errors are cdfsql's classes and not wrapped by Spark.
    result = _plan_query(con, view_or_sql, params)
    spark_schema = _get_spark_schema(result)
    options = {"partitions": partitions, "max_requests": max_requests}
    # Spark Connect resolves the format name lazily, so each read needs a unique name.
    name = f"cdfsql_{uuid.uuid4().hex[:12]}"
    _register_source(
        spark, name, _create_reader(ExecutorConnection.from_session(spark, con), view_or_sql, params, options)
    )
    frame = spark.read.format(name).load()
    return frame if spark_schema.names == result.columns else frame.toDF(*result.columns)
