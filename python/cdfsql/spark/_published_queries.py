"""Frees the plan of a published query once Spark no longer references its table."""

import threading
from typing import Any

from pyspark.sql import DataFrame

from cdfsql import _native

# An RDD references no table, so the newest plans are kept even without a DataFrame.
MIN_RETAINED_COUNT = 100


class PublishedQueries:
    """Tracks tables by weak references in the JVM, where derived DataFrames and views keep them alive."""

    def __init__(self, server: _native.Server) -> None:
        self._server = server
        self._references: dict[str, Any] = {}
        self._lock = threading.Lock()
        self._next_sweep_count = 0

    def track_table(self, name: str, table: DataFrame) -> None:
        """Starts to track the published query `name`, which `table` reads, and frees unreferenced ones."""
        relation = table._jdf.queryExecution().analyzed().collectLeaves().head()
        java: Any = table.sparkSession._jvm
        with self._lock:
            # Each check is a call to the JVM, so a sweep runs only when the count has doubled.
            if len(self._references) >= self._next_sweep_count:
                self._free_unreferenced()
            self._references[name] = java.java.lang.ref.WeakReference(relation.identifier().get())

    def _free_unreferenced(self) -> None:
        for name in list(self._references)[: max(0, len(self._references) - MIN_RETAINED_COUNT)]:
            if self._references[name].refersTo(None):
                self._server.unpublish_query(name)
                del self._references[name]
        self._next_sweep_count = 2 * len(self._references)
