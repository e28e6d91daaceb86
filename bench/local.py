"""Times analytic statements on cdfsql and on DuckDB, over the same rows in memory, and compares the results.

bench/run local [--rows 200000 2000000] [--match TEXT]
"""

import argparse
import math
import sys
import time
from collections.abc import Callable
from statistics import geometric_mean

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
from local_statements import STATEMENTS, TABLES

import cdfsql

DIALECTS = ("databricks", "postgres")
RUN_COUNT = 5


def time_statement(run: Callable[[str], pa.Table], sql: str) -> tuple[float, pa.Table]:
    """Returns the shortest of several runs in seconds, and the result."""
    durations = []
    for _ in range(RUN_COUNT):
        started = time.perf_counter()
        result = run(sql)
        durations.append(time.perf_counter() - started)
    return min(durations), result


def compute_checksum(table: pa.Table) -> list[float]:
    """Returns the row count, and for each column its sum, or its distinct count if it is not numeric."""

    def summarize_column(column: pa.ChunkedArray) -> float:
        is_numeric = any(
            test(column.type) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
        )
        return (
            float(pc.sum(column.cast(pa.float64(), safe=False)).as_py() or 0)
            if is_numeric
            else len(column.unique())
        )

    return [table.num_rows, *map(summarize_column, table.columns)]


def compare_engines(row_count: int, title_filter: str) -> None:
    reference = duckdb.connect(config={"autoinstall_known_extensions": False})
    reference.execute("SET TimeZone = 'UTC'")
    print(
        f"\n| {row_count:,} readings | DuckDB, ms | Databricks dialect, ratio | PostgreSQL dialect, ratio |"
    )
    print("|---|--:|--:|--:|")
    with cdfsql.demo() as connection:
        for name, sql in TABLES.items():
            reference.execute(f"CREATE TABLE {name} AS {sql.format(rows=row_count)}")
            connection.register(name, reference.table(name).to_arrow_table())
        ratios: dict[str, list[float]] = {dialect: [] for dialect in DIALECTS}
        for statement in STATEMENTS:
            if title_filter not in statement.title:
                continue
            baseline, expected = time_statement(
                lambda sql: reference.sql(sql).to_arrow_table(), statement.format_sql("duckdb")
            )
            for dialect in DIALECTS:
                connection.sql(f"SET dialect = {dialect}")
                seconds, result = time_statement(
                    lambda sql: connection.sql(sql).to_arrow(), statement.format_sql(dialect)
                )
                pairs = zip(compute_checksum(result), compute_checksum(expected), strict=True)
                if not all(math.isclose(*pair, rel_tol=1e-9) for pair in pairs):
                    sys.exit(f"{statement.title}: the {dialect} dialect's result differs from DuckDB's")
                ratios[dialect].append(seconds / baseline)
            cells = " | ".join(f"{ratios[dialect][-1]:.2f}" for dialect in DIALECTS)
            print(f"| {statement.title} | {baseline * 1e3:.1f} | {cells} |", flush=True)
    print(f"| Geometric mean | | {' | '.join(f'{geometric_mean(ratios[name]):.2f}' for name in DIALECTS)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="unused: this benchmark runs through the Python package")
    parser.add_argument(
        "--rows", type=int, nargs="+", default=[200_000, 2_000_000], help="numbers of readings"
    )
    parser.add_argument("--match", default="", help="only the statements whose title contains this text")
    arguments = parser.parse_args()
    for row_count in arguments.rows:
        compare_engines(row_count, arguments.match)


if __name__ == "__main__":
    main()
