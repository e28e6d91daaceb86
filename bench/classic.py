"""Reads all classic events into pandas, with cdfsql and with the partitioned read of Cognite's SDK.

bench/run classic [--events 200000] [--latency-ms 50]
"""

import argparse
from collections.abc import Callable
from math import ceil
from typing import Any

from bulk_read import BulkRead, report_bulk_read
from harness import Simulator, start_simulator
from workloads import ROW, VALUE

PARTITIONS, PAGE_ROWS = 10, 1_000
# The simulator charges for each field of an event.
FIELDS_PER_EVENT = 13


def prepare_sdk(cdf: Simulator) -> Callable[[], Any]:
    from cognite.client import global_config
    from sdk_baseline import create_client

    global_config.concurrency_settings.general.read = PARTITIONS
    client = create_client(cdf)
    client.events.list(limit=1).to_pandas()
    return lambda: client.events.list(limit=None, partitions=PARTITIONS).to_pandas()


def compute_floor(event_count: int, latency: float) -> float:
    """Returns the service's time for equal partitions that are all read at once."""
    partition_rows = event_count / PARTITIONS
    return ceil(partition_rows / PAGE_ROWS) * latency + partition_rows * (ROW + FIELDS_PER_EVENT * VALUE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="the cdfsql command, built for release")
    parser.add_argument("--events", type=int, default=200_000)
    parser.add_argument("--latency-ms", type=float, default=50)
    arguments = parser.parse_args()
    latency = arguments.latency_ms / 1_000
    floor = compute_floor(arguments.events, latency)

    with start_simulator(arguments.binary, f"rows=1,points=1,events={arguments.events}") as cdf:
        cdf.set_service_costs(latency)
        report_bulk_read(
            arguments.binary, cdf, BulkRead("_cdf.events", arguments.events, "id", floor, prepare_sdk)
        )


if __name__ == "__main__":
    main()
