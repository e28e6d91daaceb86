"""Measures the cache: scans against the expert, local work against DuckDB, and the requests and rows of each.

bench/run cached [--rows 200000] [--large-rows 5000000] [--latency-ms 50] [--runs 5]

It needs GNU time, at /usr/bin/time.
"""

import argparse
import gc
import json
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from statistics import geometric_mean, median
from typing import Any

import duckdb
import psutil
import sdk_baseline
from cdfsql_runner import compute_table_checksum
from harness import Simulator, run_query, start_simulator
from workloads import SCHEMA, WORKLOADS_BY_NAME

import cdfsql

SCANS = [WORKLOADS_BY_NAME["whole"], WORKLOADS_BY_NAME["narrow"]]
DASHBOARD = [WORKLOADS_BY_NAME[name].sql for name in ("filter", "count", "group", "top", "join")]
VIEWER_COUNT = 50
LOCAL_QUERIES = {
    "Grouping, 5 groups": "SELECT status, count(*), avg(pressure) FROM Equipment GROUP BY status",
    "Grouping, 50,000 groups": "SELECT name, count(*), max(flow) FROM Equipment GROUP BY name",
    "Join on a number": "SELECT a.status, sum(b.cycles) FROM Equipment a JOIN Equipment b"
    " ON a.serial = b.cycles GROUP BY a.status",
    "Join on an id": "SELECT p.site, count(*) FROM Equipment e JOIN Equipment p"
    " ON e.parent_instance_id = p.instance_id GROUP BY p.site",
    "Window": "SELECT count(*) FROM (SELECT rank() OVER (PARTITION BY site ORDER BY pressure) AS r"
    " FROM Equipment) AS ranked WHERE r <= 3",
    "LIKE": "SELECT count(*) FROM Equipment WHERE description LIKE '%loop 7%'",
}


@dataclass
class Cost:
    """Median times, and the simulator's counters for the last run."""

    seconds: float
    cpu_seconds: float
    data_requests: int
    sync_requests: int
    rows_fetched: int

    def format_cells(self) -> str:
        return (
            f"{self.seconds:.3f} | {self.cpu_seconds:.3f} | {self.data_requests} | {self.sync_requests}"
            f" | {self.rows_fetched:,}"
        )


COST_HEADER = "Seconds | CPU | Data requests | Polls | Rows fetched"


def measure_cost(cdf: Simulator, work: Callable[[], Any], run_count: int = 1) -> tuple[Any, Cost]:
    times = []
    for _ in range(run_count):
        cdf.send_request("reset", "")
        started_at, cpu_started_at = time.perf_counter(), time.process_time()
        result = work()
        times.append((time.perf_counter() - started_at, time.process_time() - cpu_started_at))
    seconds, cpu_seconds = map(median, zip(*times, strict=True))
    counters = cdf.send_request("counters")
    return result, Cost(
        seconds, cpu_seconds, cdf.count_requests(), counters["sync_requests"], counters["rows"]
    )


def print_header(title: str, columns: str) -> None:
    print(f"\n| {title} | {columns} |\n|---|{'--:|' * len(columns.split('|'))}")


def open_connection(cdf: Simulator, home_directory: str, max_staleness: str = "0") -> cdfsql.Connection:
    """Returns an authenticated connection that has loaded the views."""
    connection = cdfsql.connect(cdf.config, home=home_directory, schema=SCHEMA, progress=False)
    connection.sql(f"SET max_staleness = '{max_staleness}'")
    fetch_table(connection, "SELECT e.name FROM Equipment e, Sensor s LIMIT 0")
    return connection


def fetch_table(connection: cdfsql.Connection, sql: str) -> Any:
    return connection.sql(sql).to_arrow()


def fetch_concurrently(connection: cdfsql.Connection, queries: list[str], thread_count: int) -> list[Any]:
    with ThreadPoolExecutor(thread_count) as pool:
        return list(pool.map(partial(fetch_table, connection), queries))


def update_rows(cdf: Simulator, row_count: int) -> None:
    """Every tenth row is in the first space."""
    rows = [
        {"space": "site_0", "externalId": f"equipment-{index * 10}", "temperature": time.time()}
        for index in range(row_count)
    ]
    cdf.send_request("write", json.dumps({"upsert": {"Equipment": rows}}))


def measure_dashboard(cdf: Simulator, home_directory: str) -> None:
    print_header("Dashboard, `max_staleness = '1m'`", COST_HEADER)
    for viewer_count in (1, VIEWER_COUNT):
        with open_connection(cdf, home_directory, "1m") as connection:
            queries = [sql for sql in DASHBOARD for _ in range(viewer_count)]
            _, cost = measure_cost(cdf, partial(fetch_concurrently, connection, queries, viewer_count))
        print(f"| Viewers: {viewer_count} | {cost.format_cells()} |")


def measure_counts(cdf: Simulator, home_directory: str) -> None:
    print_header("Filtered count", COST_HEADER)
    for write_count in (0, 50):
        update_rows(cdf, write_count)
        with open_connection(cdf, home_directory) as connection:
            _, cost = measure_cost(cdf, partial(fetch_table, connection, WORKLOADS_BY_NAME["count"].sql))
        print(f"| {write_count} recent writes | {cost.format_cells()} |")


def measure_scans(cdf: Simulator, connections: dict[str, cdfsql.Connection], run_count: int) -> None:
    expert = sdk_baseline.BenchmarkRunner(cdf)
    print_header("Checked scan", f"{COST_HEADER} | The expert's time as a multiple")
    for workload in SCANS:
        rows, expert_cost = measure_cost(cdf, expert.prepare_workload(workload) or list)
        expected = expert.compute_result_checksum(rows, workload)
        del rows
        gc.enable()
        print(f"| {workload.title}, the expert | {expert_cost.format_cells()} | |")
        for location, connection in connections.items():
            for change_count in (0, 100):
                work = partial(fetch_table, connection, workload.sql)
                work()
                update_rows(cdf, change_count)
                table, cost = measure_cost(cdf, work, 1 if change_count else run_count)
                if compute_table_checksum(table, workload) != expected:
                    sys.exit(f"{workload.name}: wrong result from the copy {location}")
                print(
                    f"| {workload.title}, {location}, {change_count} rows changed | {cost.format_cells()}"
                    f" | {expert_cost.seconds / cost.seconds:.0f} |"
                )


def measure_local_queries(cdf: Simulator, connections: dict[str, cdfsql.Connection], run_count: int) -> None:
    database = duckdb.connect()
    database.register("arrow_rows", fetch_table(next(iter(connections.values())), SCANS[0].sql))
    database.execute("CREATE TABLE Equipment AS SELECT * FROM arrow_rows")
    print_header("With `max_staleness`", f"{COST_HEADER} | Time / DuckDB's | CPU / DuckDB's")
    for location, connection in connections.items():
        connection.sql("SET max_staleness = '1h'")
        ratios = []
        for title, sql in LOCAL_QUERIES.items():
            run_duckdb = partial(lambda sql: database.execute(sql).to_arrow_table(), sql)
            expected, baseline = measure_cost(cdf, run_duckdb, run_count)
            table, cost = measure_cost(cdf, partial(fetch_table, connection, sql), run_count)
            if table.num_rows != expected.num_rows:
                sys.exit(f"{title}: {table.num_rows} rows, and DuckDB has {expected.num_rows}")
            ratios.append((cost.seconds / baseline.seconds, cost.cpu_seconds / baseline.cpu_seconds))
            print(
                f"| {title}, {location} | {cost.format_cells()} | {ratios[-1][0]:.1f} | {ratios[-1][1]:.1f} |"
            )
        time_ratio, cpu_ratio = map(geometric_mean, zip(*ratios, strict=True))
        print(f"| Geometric mean, {location} | | | | | | {time_ratio:.1f} | {cpu_ratio:.1f} |")
        connection.sql("RESET max_staleness")


def measure_copies(cdf: Simulator, run_count: int) -> None:
    with tempfile.TemporaryDirectory() as empty_directory, tempfile.TemporaryDirectory() as cache_directory:
        measure_dashboard(cdf, empty_directory)
        measure_counts(cdf, empty_directory)
        connections = {
            "in memory": open_connection(cdf, empty_directory),
            "on disk": open_connection(cdf, cache_directory),
        }
        initial_bytes = psutil.Process().memory_info().rss
        fetch_table(connections["in memory"], SCANS[0].sql)
        print(
            f"\nThe copy in memory added {(psutil.Process().memory_info().rss - initial_bytes) / 1e6:.0f} MB."
        )
        connections["on disk"].sql("CACHE TABLE Equipment")
        measure_local_queries(cdf, connections, run_count)
        measure_scans(cdf, connections, run_count)


def measure_large_copy(binary: str, row_count: int) -> None:
    """Runs each statement in a new process, without service costs."""
    print_header(f"{row_count:,} rows on disk", "Seconds | Peak MB | Rows fetched")
    grouping = LOCAL_QUERIES["Grouping, 5 groups"]
    with (
        start_simulator(binary, f"rows={row_count},points=1") as cdf,
        tempfile.TemporaryDirectory() as directory,
    ):
        for title, sql, change_count in [
            ("`CACHE TABLE`", "CACHE TABLE Equipment", 0),
            ("`REFRESH TABLE`, no change", "REFRESH TABLE Equipment", 0),
            ("`REFRESH TABLE`, 100 rows changed", "REFRESH TABLE Equipment", 100),
            ("`REFRESH TABLE`, 1,000 rows changed", "REFRESH TABLE Equipment", 1_000),
            ("Grouping", grouping, 0),
            ("Whole view", SCANS[0].sql, 0),
        ]:
            update_rows(cdf, change_count)
            result, cost = measure_cost(cdf, partial(run_query, binary, cdf, sql, "--home", directory))
            if result.status:
                sys.exit(result.message)
            print(f"| {title} | {result.seconds:.2f} | {result.megabytes:.0f} | {cost.rows_fetched:,} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="the cdfsql command, built for release")
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--large-rows", type=int, default=5_000_000, help="0 skips the large copy")
    parser.add_argument("--latency-ms", type=float, default=50)
    parser.add_argument("--runs", type=int, default=5, help="how often each cached statement runs")
    arguments = parser.parse_args()
    with start_simulator(arguments.binary, f"rows={arguments.rows},points=1") as cdf:
        cdf.set_service_costs(arguments.latency_ms / 1e3)
        measure_copies(cdf, arguments.runs)
    if arguments.large_rows:
        measure_large_copy(arguments.binary, arguments.large_rows)


if __name__ == "__main__":
    main()
