"""cdfsql from Python, with plain SQL and default settings."""

import contextlib
from collections.abc import Callable
from typing import Any

import pyarrow.compute
from harness import Simulator
from workloads import SCHEMA, Checksum, Workload

import cdfsql


def compute_table_checksum(table: Any, workload: Workload) -> Checksum:
    return table.num_rows, float(pyarrow.compute.sum(table[workload.checksum_column]).as_py())


class BenchmarkRunner:
    def __init__(self, cdf: Simulator) -> None:
        self.cdf = cdf

    def open_connection(self) -> cdfsql.Connection:
        """Returns an authenticated connection with cached views and no cached statistics."""
        connection = cdfsql.connect(self.cdf.config, schema=SCHEMA, progress=False)
        # The regression benchmark also runs builds that have no cache.
        with contextlib.suppress(cdfsql.Error):
            connection.sql("SET cache = off")
        connection.sql("SELECT e.name FROM Equipment e, Sensor s LIMIT 0").to_arrow()
        return connection

    def prepare_workload(self, workload: Workload) -> Callable[[], Any] | None:
        connection = self.open_connection()
        return lambda: connection.sql(workload.sql).to_arrow()

    def compute_result_checksum(self, result: Any, workload: Workload) -> Checksum:
        return compute_table_checksum(result, workload)

    def compute_expected_checksum(self, workload: Workload) -> Checksum:
        """Computes the checksum with pushdown disabled."""
        connection = self.open_connection()
        connection.sql("SET pushdown = off")
        return compute_table_checksum(connection.sql(workload.sql).to_arrow(), workload)
