"""cdfsql's table functions as Spark session functions.

Each call becomes a statement for the engine, which alone decides what the arguments mean.
"""

from __future__ import annotations

import datetime
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
from pyspark.sql import SparkSession, functions
from pyspark.sql.pandas.types import to_arrow_type
from pyspark.sql.udtf import AnalyzeArgument, AnalyzeResult

from cdfsql import _native
from cdfsql._arrow import Row, iterate_rows
from cdfsql._constants import PROJECT_CONCURRENCY_LIMIT
from cdfsql._native import CONNECTION_PARAMETERS, TIME_SERIES_SCHEMA, quote_identifier, quote_string
from cdfsql.connection import Connection
from cdfsql.errors import ProgrammingError
from cdfsql.spark._executor_connection import ExecutorConnection
from cdfsql.spark._types import UTC_OPTIONS, cast_batch, normalize_schema, to_spark_schema

_SECRET_PREFIX = "cdfsql-secret:"
_LATERAL_INPUT_TABLE = "spark_left_rows"
_SERIES_ID = "instance_id"

# An argument's name, or its position.
_ArgumentKey = str | int


def _encode_secret_reference(scope: str, key: str) -> str:
    """Returns a reference that only cdfsql's UDTFs resolve, so no Spark row contains the secret."""
    return _SECRET_PREFIX + json.dumps([scope, key])


def _merge_arguments(positional: tuple[Any, ...], named: Mapping[str, Any]) -> dict[_ArgumentKey, Any]:
    return dict([*enumerate(positional), *named.items()])


def _localize_datetime(value: Any, data_type: pa.DataType) -> Any:
    """Spark passes a TIMESTAMP as a naive datetime in the worker's local time zone."""
    if isinstance(value, list):
        return [_localize_datetime(item, data_type.value_type) for item in value]
    return value.astimezone() if isinstance(value, datetime.datetime) and data_type.tz else value


@dataclass(frozen=True)
class _TableFunction:
    executor_connection: ExecutorConnection
    name: str
    """Quoted."""
    parameters: tuple[str, ...]
    schema: pa.Schema
    lacks_series_id: bool
    """Whether it takes `instance_id` and returns no column that names the series."""

    def is_connection_parameter(self, key: _ArgumentKey) -> bool:
        names = [key.lower()] if isinstance(key, str) else self.parameters[key : key + 1]
        return any(name in CONNECTION_PARAMETERS for name in names)

    def build_result_schema(self, adds_series_id: bool) -> pa.Schema:
        return self.schema.append(pa.field(_SERIES_ID, pa.string())) if adds_series_id else self.schema

    def execute_call(
        self,
        constants: dict[_ArgumentKey, pa.Scalar],
        columns: dict[_ArgumentKey, pa.Array],
        adds_series_id: bool = False,
    ) -> Iterator[pa.RecordBatch]:
        """Calls the function for each row of `columns`, as LATERAL does, or once if there are none."""
        con = self.executor_connection.open_connection(
            PROJECT_CONCURRENCY_LIMIT // self.executor_connection.task_slots
        )
        arguments, params, left = {}, {}, {}
        for index, (key, value) in enumerate(constants.items()):
            text = value.as_py()
            if isinstance(text, str) and text.startswith(_SECRET_PREFIX):
                names = json.loads(text.removeprefix(_SECRET_PREFIX))
                arguments[key] = f"SECRET({', '.join(map(quote_string, names))})"
            else:
                arguments[key], params[f"p{index}"] = f":p{index}", value
        for index, (key, column) in enumerate(columns.items()):
            arguments[key], left[f"c{index}"] = f"l.c{index}", column
        argument_sql = [arguments[key] for key in sorted(key for key in arguments if isinstance(key, int))]
        argument_sql += [
            f"{quote_identifier(k)} => {text}" for k, text in arguments.items() if isinstance(k, str)
        ]
        selected = ", ".join(map(quote_identifier, self.schema.names))
        query = f"SELECT {selected} FROM {self.name}({', '.join(argument_sql)})"
        if left:
            con.register(_LATERAL_INPUT_TABLE, left)
            series_ids = [
                text for key, text in arguments.items() if adds_series_id and str(key).lower() == _SERIES_ID
            ]
            selected = ", ".join(["f.*", *series_ids])
            query = f"SELECT {selected} FROM {_LATERAL_INPUT_TABLE} l CROSS JOIN LATERAL ({query}) f"
        schema = self.build_result_schema(adds_series_id)
        return (cast_batch(batch, schema) for batch in con.sql(query, params).batches())


@dataclass
class _AnalyzedCall(AnalyzeResult):
    types: dict[_ArgumentKey, pa.DataType] | None = None
    per_row: frozenset[_ArgumentKey] = frozenset()


def _create_row_udtf(function: _TableFunction) -> Any:
    class RowUdtf:
        @staticmethod
        def analyze(*positional: AnalyzeArgument, **named: AnalyzeArgument) -> AnalyzeResult:
            # A constant NULL is no filter, but a row's NULL matches nothing. Only here do they differ.
            arguments = _merge_arguments(positional, named)
            varying = (key for key, argument in arguments.items() if not argument.isConstantExpression)
            return _AnalyzedCall(
                to_spark_schema(function.schema),
                types={key: _get_arrow_type(argument) for key, argument in arguments.items()},
                per_row=frozenset(key for key in varying if not function.is_connection_parameter(key)),
            )

        def __init__(self, call: _AnalyzedCall) -> None:
            self._types, self._per_row = call.types or {}, call.per_row

        def eval(self, *positional: Any, **named: Any) -> Iterator[Row]:
            cells = {
                key: pa.array([_localize_datetime(value, self._types[key])], self._types[key])
                for key, value in _merge_arguments(positional, named).items()
            }
            constants = {key: cell[0] for key, cell in cells.items() if key not in self._per_row}
            columns = {key: cell for key, cell in cells.items() if key in self._per_row}
            yield from iterate_rows(function.execute_call(constants, columns))

    return functions.udtf(RowUdtf, useArrow=False)


def _get_arrow_type(argument: AnalyzeArgument) -> pa.DataType:
    if argument.isTable:
        raise ProgrammingError("this function takes no TABLE argument", "add _batch to its name")
    return to_arrow_type(argument.dataType, **UTC_OPTIONS)


def _create_batch_udtf(function: _TableFunction) -> Any:
    class BatchUdtf:
        def eval(self, *positional: Any, **named: Any) -> Iterator[pa.RecordBatch]:
            arguments = _merge_arguments(positional, named)
            tables = [key for key, value in arguments.items() if isinstance(value, pa.RecordBatch)]
            if len(tables) != 1 or len(positional) > (tables == [0]):
                raise ProgrammingError(
                    "a _batch function takes one TABLE argument, and named constants",
                    "write f_batch(TABLE(SELECT id AS instance_id FROM t), start => '1d-ago')",
                )
            table = arguments.pop(tables[0])
            if table.num_rows:
                constants = {key: values[0] for key, values in arguments.items()}
                yield from function.execute_call(
                    constants,
                    dict(zip(table.schema.names, table.columns, strict=True)),
                    function.lacks_series_id,
                )

    return functions.arrow_udtf(
        BatchUdtf, returnType=to_spark_schema(function.build_result_schema(function.lacks_series_id))
    )


def _register_function(spark: SparkSession, name: str, function: _TableFunction) -> None:
    spark.udtf.register(name, _create_row_udtf(function))
    # Arrow table functions came with Spark 4.1.
    if hasattr(functions, "arrow_udtf"):
        spark.udtf.register(f"{name}_batch", _create_batch_udtf(function))


def _prepare_session(spark: SparkSession, con: Connection) -> ExecutorConnection:
    # Databricks has a SECRET of its own.
    if not spark.catalog.functionExists("secret"):
        spark.udf.register("secret", functions.udf(_encode_secret_reference, "string", useArrow=False))
    executor_connection = ExecutorConnection.from_session(spark, con)
    return replace(executor_connection, settings=(*executor_connection.settings, ("dialect", "databricks")))


def _create_table_function(
    executor_connection: ExecutorConnection, schema: str, function: _native.Function
) -> _TableFunction:
    name = f"{quote_identifier(schema)}.{quote_identifier(function.name)}"
    parameters = tuple(parameter.name for parameter in function.parameters)
    result_schema = normalize_schema(pa.schema(function))
    lacks_series_id = bool(function.table) and _SERIES_ID in parameters and "space" not in result_schema.names
    return _TableFunction(executor_connection, name, parameters, result_schema, lacks_series_id)


def register_udtf(spark: SparkSession, con: Connection, function: str, name: str | None = None) -> str:
    """Registers one table function of the current catalog, a stored one too. Returns its name in Spark."""
    schema, metadata = con.session.resolve_function(con.session.parse_name(function) or [function])
    name = name or metadata.name
    _register_function(spark, name, _create_table_function(_prepare_session(spark, con), schema, metadata))
    return name


def register_session_scoped_udtfs(
    spark: SparkSession, con: Connection, schema: str | None = None, function_name_prefix: str | None = None
) -> dict[str, str]:
    """Registers `SECRET`, the time series functions, and the view functions of `schema` or of all schemas.

    Returns the name in Spark of each table's function. That name plus `_batch` is its batched form.
    Without `schema`, a name that means different views in two data models is left out.
    """
    schemas = con.session.list_schemas()
    if schema is not None:
        if all(metadata.name.lower() != schema.lower() for metadata in schemas):
            raise ProgrammingError(f"schema {schema} does not exist", "SHOW SCHEMAS lists them")
        schemas = [
            metadata for metadata in schemas if metadata.name.lower() in (schema.lower(), TIME_SERIES_SCHEMA)
        ]
    executor_connection = _prepare_session(spark, con)
    candidates: dict[tuple[str, str], list[tuple[str, _native.Function]]] = defaultdict(list)
    for metadata in schemas:
        for function in metadata.functions:
            if function.table:
                candidates[function.table, function.name].append((metadata.name, function))
    registered = {}
    for (table, name), matches in candidates.items():
        try:
            resolved = matches[0] if len(matches) == 1 else con.session.resolve_function([name])
        except ProgrammingError:
            continue
        registered[table] = f"{function_name_prefix}_{name}" if function_name_prefix else name
        _register_function(spark, registered[table], _create_table_function(executor_connection, *resolved))
    return registered
