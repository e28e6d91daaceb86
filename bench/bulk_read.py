"""Compares a read of one large table into pandas by cdfsql with the partitioned read of Cognite's SDK."""

import multiprocessing
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import Measurement, Simulator, measure_workload, run_query
from workloads import Checksum

RUNS = 3
CONTENDERS = ("cdfsql", "cognite-sdk")


@dataclass(frozen=True)
class BulkRead:
    table: str
    row_count: int
    checksum_column: str
    floor_seconds: float
    # Connects, and returns the read to measure. It must be a module's function, so that it can be pickled.
    prepare_sdk: Callable[[Simulator], Callable[[], Any]]


def prepare_cdfsql(cdf: Simulator, table: str) -> Callable[[], Any]:
    import cdfsql

    connection = cdfsql.connect(cdf.config, progress=False)
    connection.sql(f"SELECT * FROM {table} LIMIT 1").to_pandas()
    return lambda: connection.sql(f"SELECT * FROM {table}").to_pandas()


def measure_contender(name: str, read: BulkRead, config: Path) -> tuple[Checksum, Measurement]:
    cdf = Simulator(config)
    work = prepare_cdfsql(cdf, read.table) if name == "cdfsql" else read.prepare_sdk(cdf)
    frame, measurement = measure_workload(work, cdf)
    return (len(frame), float(frame[read.checksum_column].sum())), measurement


def measure_median(name: str, read: BulkRead, config: Path) -> tuple[Checksum, Measurement]:
    """Each run gets a new process, so that its peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        runs = list(pool.map(measure_contender, [name] * RUNS, [read] * RUNS, [config] * RUNS))
    return sorted(runs, key=lambda run: run[1].seconds)[RUNS // 2]


def report_bulk_read(binary: str, cdf: Simulator, read: BulkRead) -> None:
    """Prints the measurements as Markdown. Exits if a result is wrong."""
    results = {name: measure_median(name, read, cdf.config) for name in CONTENDERS}
    print(f"{read.row_count:,} rows of {read.table}. Floor: {read.floor_seconds:.2f} s\n")
    print("| Into pandas | Seconds | Times the floor | CPU seconds | Peak MB | Requests |")
    print("|---|---|---|---|---|---|")
    for name, (_, cost) in results.items():
        print(
            f"| {name} | {cost.seconds:.2f} | {cost.seconds / read.floor_seconds:.2f} | {cost.cpu:.2f} "
            f"| {cost.megabytes:.0f} | {cost.requests} |"
        )
    print("\n| Streamed by the command line | Seconds | Peak MB |\n|---|---|---|")
    for row_count in (read.row_count // 4, read.row_count):
        streamed = run_query(binary, cdf, f"SELECT * FROM {read.table} LIMIT {row_count}")
        if streamed.status:
            sys.exit(streamed.message)
        print(f"| {row_count:,} rows | {streamed.seconds:.2f} | {streamed.megabytes:.0f} |")
    checksums = {checksum for checksum, _ in results.values()}
    if len(checksums) > 1 or checksums.pop()[0] != read.row_count:
        sys.exit(f"the results differ from each other or from {read.row_count} rows: {results}")
