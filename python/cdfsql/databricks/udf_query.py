"""Generates the SQL that calls embedded mode's two UDFs and unpacks their rows."""

from collections.abc import Mapping, Sequence

from cdfsql.databricks import ddl

_JSON_OPTIONS = "map('ignoreNullFields', 'false', 'timestampFormat', 'yyyy-MM-dd HH:mm:ss.SSSSSSXXXXX')"


def format_pairs(function: str, values: Mapping[str, str]) -> str:
    """Formats a call of `map` or `named_struct`. `values` are SQL expressions."""
    return f"{function}({', '.join(f'{ddl.quote_string(key)}, {value}' for key, value in values.items())})"


def format_udf_query(
    *,
    list_udf: str,
    read_udf: str,
    request: Mapping[str, str],
    secrets: Mapping[str, str],
    columns: Sequence[ddl.TypedName],
    task_count: int,
) -> str:
    """Returns a query whose `task_count` tasks each read some splits. `request` and `secrets` are SQL.

    Splits depend on live data, so those of two `list_udf` calls do not partition the rows. The list is
    therefore broadcast: Spark computes it once for the query, and a retried task or stage reuses it, whereas
    it would recompute the input of a shuffle.

    Under LATERAL, Spark accepts function parameters only in the innermost select list.
    """
    secret_map = format_pairs("map", secrets) if secrets else "CAST(map() AS MAP<STRING, STRING>)"
    row_type = ", ".join(f"c{index} {column.sql_type}" for index, column in enumerate(columns))
    outputs = ", ".join(
        f"r.c{index} AS {ddl.quote_name(column.name)}" for index, column in enumerate(columns)
    )
    # The hash spreads the single splits of a LATERAL join's rows over the tasks.
    task = f"(split_index + pmod(hash(planned.request), {task_count})) % {task_count}"
    return f"""SELECT {outputs} FROM (
  SELECT from_json(lines.line, {ddl.quote_string(row_type)}, map('mode', 'FAILFAST')) AS r FROM (
    SELECT explode({read_udf}({secret_map}, assigned.request, assigned.split)) AS line FROM (
      SELECT /*+ BROADCAST(planned) */ planned.request,
        explode(filter(planned.splits, (split_json, split_index) -> {task} = tasks.id)) AS split
      FROM range(0, {task_count}, 1, {task_count}) AS tasks CROSS JOIN (
        SELECT encoded.request, {list_udf}({secret_map}, encoded.request) AS splits
        FROM (SELECT to_json({format_pairs("named_struct", request)}, {_JSON_OPTIONS}) AS request) AS encoded
      ) AS planned
    ) AS assigned
  ) AS lines
) AS unpacked"""
