"""Reads a RAW table into pandas, with cdfsql and with the partitioned read of Cognite's SDK.

bench/run raw [--rows 1000000] [--latency-ms 50]
"""

import argparse
from collections.abc import Callable
from math import ceil
from typing import Any

from bulk_read import BulkRead, report_bulk_read
from harness import Simulator, start_simulator
from workloads import ROW, VALUE

DATABASE, TABLE = "staging", "readings"
# The SDK gets as many cursors as cdfsql uses. Its default is 5.
CURSOR_COUNT, PAGE_ROWS, COLUMN_COUNT = 16, 10_000, 10


def prepare_sdk(cdf: Simulator) -> Callable[[], Any]:
    from cognite.client import global_config
    from sdk_baseline import create_client

    global_config.concurrency_settings.raw.read = CURSOR_COUNT
    rows = create_client(cdf).raw.rows
    rows.retrieve_dataframe(DATABASE, TABLE, limit=1)
    return lambda: rows.retrieve_dataframe(DATABASE, TABLE, limit=None, partitions=CURSOR_COUNT)


def compute_floor(row_count: int, latency: float) -> float:
    """Returns the service's time for the cursors, and for equal partitions that are all read at once."""
    partition_rows = row_count / CURSOR_COUNT
    return (1 + ceil(partition_rows / PAGE_ROWS)) * latency + partition_rows * (ROW + COLUMN_COUNT * VALUE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="the cdfsql command, built for release")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--latency-ms", type=float, default=50)
    arguments = parser.parse_args()
    latency = arguments.latency_ms / 1_000
    floor = compute_floor(arguments.rows, latency)
    with start_simulator(arguments.binary, f"rows=1,points=1,raw_rows={arguments.rows}") as cdf:
        cdf.set_service_costs(latency)
        read = BulkRead(f"{DATABASE}.{TABLE}", arguments.rows, "serial", floor, prepare_sdk)
        report_bulk_read(arguments.binary, cdf, read)


if __name__ == "__main__":
    main()
