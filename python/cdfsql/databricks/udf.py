"""The bodies of embedded mode's two UDFs. They run in Databricks' sandbox."""

import base64
import json
import math
import tempfile
import uuid
from collections.abc import Mapping
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import lru_cache
from pathlib import Path
from typing import Any

import pyarrow as pa

import cdfsql
from cdfsql import _native
from cdfsql._arrow import iterate_rows
from cdfsql._constants import PROJECT_CONCURRENCY_LIMIT
from cdfsql.errors import OperationalError

# Spark buffers all splits of a task in the UDF's 1 GB of memory, where a million values take about 70 MB.
MAX_SPLITS_PER_TASK = 32
MAX_VALUES_PER_TASK = 10_000_000
# Sizes of the JSON text, of which memory holds several copies.
MAX_TASK_BYTES = 384 << 20
MAX_SPLIT_BYTES = 128 << 20
_FILTER_HINT = "call a function with filters instead, or use federated mode"


def list_slices(secrets: Mapping[str, str], request: str) -> list[str]:
    """Returns splits of about `slice_rows` rows each, or one if the query cannot be split."""
    options = json.loads(request)
    connection = _get_connection(secrets, options, PROJECT_CONCURRENCY_LIMIT)
    result = connection.sql(options["statement"], options.get("arguments"))
    splits = result.slices(2)
    if len(splits) > 1:
        count_result = connection.sql(
            f"SELECT count(*) FROM ({options['statement']}) AS t", options.get("arguments")
        )
        [(rows,)] = count_result.fetchall()
        split_count = max(1, math.ceil(rows / options["slice_rows"]))
        if (
            split_count > MAX_SPLITS_PER_TASK * options["tasks"]
            or rows * len(result.columns) > MAX_VALUES_PER_TASK * options["tasks"]
        ):
            raise OperationalError(
                f"{rows:,} rows are too many for {options['tasks']} tasks to hold",
                f"register with a larger Embedded(tasks=...), {_FILTER_HINT}",
            )
        splits = result.slices(split_count)
    concurrency_limit = max(1, PROJECT_CONCURRENCY_LIMIT // min(len(splits), options["tasks"]))
    max_bytes = MAX_TASK_BYTES // math.ceil(len(splits) / options["tasks"])
    return [json.dumps([split, concurrency_limit, max_bytes]) for split in splits]


def read_slice(secrets: Mapping[str, str], request: str, split: str) -> list[str]:
    """Each row as JSON, with its columns named `c0`, `c1` and so on."""
    options = json.loads(request)
    engine_split, concurrency_limit, task_share_bytes = json.loads(split)
    result = _get_connection(secrets, options, concurrency_limit).sql(
        options["statement"], options.get("arguments")
    )
    encode = json.JSONEncoder(default=_encode_as_string, ensure_ascii=False, separators=(",", ":")).encode
    lines: list[str] = []
    byte_count = 0
    for batch in result.slice(engine_split).batches():
        column_types = {f"c{index}": field.type for index, field in enumerate(batch.schema)}
        nested = {name: data_type for name, data_type in column_types.items() if _contains_map(data_type)}
        rows = (dict(zip(column_types, row, strict=True)) for row in iterate_rows([batch]))
        encoded = [
            encode(row | {name: _convert_maps(row[name], data_type) for name, data_type in nested.items()})
            for row in rows
        ]
        byte_count += sum(map(len, encoded))
        if byte_count > MAX_SPLIT_BYTES:
            raise OperationalError(
                f"one split exceeds {MAX_SPLIT_BYTES >> 20} MiB; joins, sorts and limits are not split",
                f"register with a smaller Embedded(slice_values=...), {_FILTER_HINT}",
            )
        if byte_count > task_share_bytes:
            raise OperationalError(
                f"the splits of one task exceed {MAX_TASK_BYTES >> 20} MiB",
                f"register with a larger Embedded(tasks=...), {_FILTER_HINT}",
            )
        lines += encoded
    return lines


def _get_connection(
    secrets: Mapping[str, str], options: dict[str, Any], concurrency_limit: int
) -> cdfsql.Connection:
    owner = {**options.get("settings", {}), **secrets}
    caller = options.get("connection") and {key: value or "" for key, value in options["connection"].items()}
    keys = _native.resolve_udf_settings(owner, caller)
    return _open_connection(
        frozenset(keys.items()),
        options["catalog"],
        options["time_zone"],
        options.get("max_staleness"),
        concurrency_limit,
    )


@lru_cache(maxsize=8)
def _open_connection(
    keys: frozenset[tuple[str, str]],
    catalog: str,
    time_zone: str,
    max_staleness: str | None,
    concurrency_limit: int,
) -> cdfsql.Connection:
    """Cached between calls, with its token and data models."""
    config = _native.Config.from_keys(dict(keys)).with_max_concurrency(concurrency_limit)
    # A query stores nothing, so this directory is never created.
    home = Path(tempfile.gettempdir(), f"cdfsql-{uuid.uuid4()}")
    return cdfsql.connect(
        config,
        home=home,
        catalog=catalog,
        timezone=time_zone,
        max_staleness=max_staleness,
        progress=False,
        local_files=False,
    )


def _contains_map(data_type: pa.DataType) -> bool:
    return pa.types.is_map(data_type) or any(
        _contains_map(data_type.field(index).type) for index in range(data_type.num_fields)
    )


def _convert_maps(value: Any, data_type: pa.DataType) -> Any:
    """Arrow gives a map as a list of pairs, and Spark reads one only from a JSON object."""
    if value is None or not data_type.num_fields:
        return value
    if pa.types.is_map(data_type):
        return {key: _convert_maps(item, data_type.item_type) for key, item in value}
    if pa.types.is_struct(data_type):
        return {field.name: _convert_maps(value[field.name], field.type) for field in data_type}
    return [_convert_maps(item, data_type.value_type) for item in value]


def _encode_as_string(value: object) -> str:
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC).isoformat()
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Decimal):
        return f"{value:f}"
    raise cdfsql.NotSupportedError(
        f"a UDF cannot return a value of type {type(value).__name__}", "cast the column to STRING"
    )
