"""Measures cdfsql's own share: each interface on large results, small statements, start-up, and memory.

bench/run interfaces [--shape KEY=VALUE,...] [--without-spark]

It needs GNU time, at /usr/bin/time.
"""

import argparse
import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from statistics import median

import adbc_driver_postgresql.dbapi
import cdfsql_runner
import psycopg
from harness import CommandResult, Simulator, run_query, start_server, start_simulator
from workloads import WORKLOADS_BY_NAME

WORKLOADS = [WORKLOADS_BY_NAME[name] for name in ("filter", "whole", "long")]
# These create an object for each value, or have a row limit, so they skip the ten million datapoints.
ROW_LIMITED_INTERFACES = ("Python, DB-API", "Command line, xlsx")
SMALL = "SELECT name, pressure FROM Equipment WHERE external_id = 'equipment-7'"


def measure_median_seconds(work: Callable[[], object], runs: int = 3) -> float:
    def measure_once() -> float:
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    return median(measure_once() for _ in range(runs))


def run_command_line(binary: str, cdf: Simulator, sql: str, *options: str) -> CommandResult:
    run = run_query(binary, cdf, sql, *options)
    if run.status:
        sys.exit(run.message)
    return run


def read_through_server(url: str, sql: str, is_binary: bool) -> None:
    """Leaves the rows in libpq's buffer, so that the client's own decoding is not counted."""
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(sql.encode(), binary=is_binary)


def read_through_adbc(url: str, sql: str) -> None:
    """The driver sends `COPY ... TO STDOUT (FORMAT binary)`, and decodes it to Arrow."""
    with adbc_driver_postgresql.dbapi.connect(url) as connection, connection.cursor() as cursor:
        cursor.execute(sql).fetch_arrow_table()


def compare_interfaces(binary: str, cdf: Simulator, url: str, spark_seconds: dict[str, float]) -> None:
    python = cdfsql_runner.BenchmarkRunner(cdf).open_connection()

    def write_file(extension: str, sql: str) -> None:
        with tempfile.TemporaryDirectory() as directory:
            run_command_line(
                binary, cdf, sql, "--format", extension, "--output", f"{directory}/rows.{extension}"
            )

    readers: dict[str, Callable[[str], object]] = {
        "Python, pandas": lambda sql: python.sql(sql).to_pandas(),
        "Python, DB-API": lambda sql: python.cursor().execute(sql).fetchall(),
        **{
            f"Command line, {name}": partial(write_file, name)
            for name in ("arrow", "parquet", "csv", "json", "xlsx")
        },
        "Server, text": partial(read_through_server, url, is_binary=False),
        "Server, binary": partial(read_through_server, url, is_binary=True),
        "Server, COPY through ADBC": partial(read_through_adbc, url),
    }
    baseline = {
        workload.name: measure_median_seconds(partial(lambda sql: python.sql(sql).to_arrow(), workload.sql))
        for workload in WORKLOADS
    }

    def print_ratios(title: str, seconds: dict[str, float]) -> None:
        cells = (f"{seconds[name] / baseline[name]:.2f}" if name in seconds else "" for name in baseline)
        print(f"| {title} | {' | '.join(cells)} |", flush=True)

    print(f"\n| Times Python's `to_arrow()` | {' | '.join(workload.title for workload in WORKLOADS)} |")
    print(f"|---|{'--:|' * len(WORKLOADS)}")
    print(f"| `to_arrow()`, seconds | {' | '.join(f'{seconds:.2f}' for seconds in baseline.values())} |")
    for title, reader in readers.items():
        workloads = WORKLOADS[:-1] if title in ROW_LIMITED_INTERFACES else WORKLOADS
        print_ratios(
            title, {item.name: measure_median_seconds(partial(reader, item.sql)) for item in workloads}
        )
    print_ratios("Spark's data source", spark_seconds)


def measure_spark(cdf: Simulator) -> dict[str, float]:
    from pyspark.sql import SparkSession

    import cdfsql.spark

    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    builder = SparkSession.builder.master("local[2]").config("spark.driver.host", "127.0.0.1")
    spark = (
        builder.config("spark.ui.enabled", "false")
        .config("spark.ui.showConsoleProgress", "false")
        .getOrCreate()
    )
    connection = cdfsql_runner.BenchmarkRunner(cdf).open_connection()

    def measure_read(sql: str) -> float:
        return measure_median_seconds(
            lambda: cdfsql.spark.read(spark, connection, sql).write.format("noop").mode("overwrite").save()
        )

    times = {workload.name: measure_read(workload.sql) for workload in WORKLOADS}
    print(f"Spark's own time for a one-row result: {measure_read(SMALL):.2f} s")
    spark.stop()
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="the cdfsql command, built for release")
    parser.add_argument("--shape", default="", help="other data, as for `cdfsql sim --benchmark`")
    parser.add_argument("--without-spark", action="store_true")
    arguments = parser.parse_args()
    binary, password = arguments.binary, secrets.token_hex()

    with tempfile.TemporaryDirectory() as home, start_simulator(binary, arguments.shape) as cdf:
        global_options = ["--config", str(cdf.config), "--home", home]
        grants = f"CREATE USER bench PASSWORD '{password}'; GRANT ALL PRIVILEGES ON CATALOG main TO bench"
        subprocess.run(
            [binary, "query", *global_options], input=grants.encode(), check=True, capture_output=True
        )
        with start_server(
            binary, "serve", *global_options, "--max-cache-mb", "0", "--listen", "127.0.0.1:0"
        ) as (_, port):
            url = f"postgresql://bench:{password}@127.0.0.1:{port}/main"
            with psycopg.connect(url, autocommit=True) as connection:
                small = measure_median_seconds(
                    lambda: connection.execute(SMALL, prepare=False).fetchall(), 200
                )
            print(f"A small statement on a warm server, with no latency: {small * 1_000:.1f} ms")
            start = measure_median_seconds(lambda: run_command_line(binary, cdf, SMALL), 9)
            print(f"The command line, from start to exit: {start * 1_000:.0f} ms")

            cdf.set_service_costs(0.05)
            compare_interfaces(binary, cdf, url, {} if arguments.without_spark else measure_spark(cdf))

    if not arguments.shape:
        stream_to_parquet(binary)


def stream_to_parquet(binary: str) -> None:
    print("\n| Streamed to Parquet | Peak MB | Seconds with no costs |\n|---|--:|--:|")
    for title, shape, name in [
        ("200,000 rows", "", "whole"),
        ("1 million rows", "rows=1000000", "whole"),
        ("2 million rows", "rows=2000000", "whole"),
        ("10 million points", "", "long"),
        ("100 million points", "points=20000000", "long"),
    ]:
        with start_simulator(binary, shape) as cdf:
            # The first run has the simulator generate its data.
            run_command_line(binary, cdf, WORKLOADS_BY_NAME[name].sql)
            run = run_command_line(binary, cdf, WORKLOADS_BY_NAME[name].sql, "--format", "parquet")
            print(f"| {title} | {run.megabytes:.0f} | {run.seconds:.1f} |", flush=True)


if __name__ == "__main__":
    main()
