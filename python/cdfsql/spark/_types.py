"""Converts Arrow types to the single layout that Spark accepts for each of its types."""

from inspect import signature
from typing import Any

import pyarrow as pa
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema
from pyspark.sql.types import StructType

from cdfsql.errors import DataError, NotSupportedError

# Newer PySpark versions require the time zone argument that older ones assumed.
UTC_OPTIONS: dict[str, Any] = (
    {"timezone": "UTC"} if "timezone" in signature(to_arrow_schema).parameters else {}
)

_TYPE_REPLACEMENTS = {
    pa.large_string(): pa.string(),
    pa.string_view(): pa.string(),
    pa.large_binary(): pa.binary(),
    pa.binary_view(): pa.binary(),
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.int64(),
    pa.date64(): pa.date32(),
}


def _normalize_type(data_type: pa.DataType) -> pa.DataType:
    if pa.types.is_timestamp(data_type):
        return pa.timestamp("us", data_type.tz and "UTC")
    if pa.types.is_duration(data_type):
        return pa.duration("us")
    if pa.types.is_dictionary(data_type):
        return _normalize_type(data_type.value_type)
    if pa.types.is_map(data_type):
        return pa.map_(_normalize_type(data_type.key_type), _normalize_type(data_type.item_type))
    if (
        pa.types.is_list(data_type)
        or pa.types.is_large_list(data_type)
        or pa.types.is_fixed_size_list(data_type)
    ):
        return pa.list_(pa.field("element", _normalize_type(data_type.value_type)))
    if pa.types.is_struct(data_type):
        return pa.struct([(field.name, _normalize_type(field.type)) for field in data_type])
    return _TYPE_REPLACEMENTS.get(data_type, data_type)


def normalize_schema(schema: pa.Schema) -> pa.Schema:
    for field in schema:
        if pa.types.is_interval(field.type) or pa.types.is_time(field.type):
            raise NotSupportedError(
                f"Spark does not support column {field.name} of type {field.type}", "cast it to STRING"
            )
    return pa.schema([(field.name, _normalize_type(field.type)) for field in schema])


def to_spark_schema(schema: pa.Schema) -> StructType:
    return from_arrow_schema(normalize_schema(schema), prefer_timestamp_ntz=True)


def from_spark_schema(schema: StructType) -> pa.Schema:
    return to_arrow_schema(schema, **UTC_OPTIONS)


def cast_batch(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Casts the columns of `batch`, by position, to the types of `schema`."""
    columns = [_cast_column(column, field) for column, field in zip(batch.columns, schema, strict=True)]
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def _cast_column(column: pa.Array, field: pa.Field) -> pa.Array:
    if column.null_count and not field.nullable:
        raise DataError(f"column {field.name} has a NULL, but the schema declares it NOT NULL")
    try:
        return column.cast(field.type)
    except pa.ArrowException as error:
        raise DataError(f"cannot cast column {field.name} to {field.type}: {error}") from None
