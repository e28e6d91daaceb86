"""Connections from Spark's Python workers to CDF."""

from __future__ import annotations

import threading
from dataclasses import dataclass, field

from pyspark.sql import SparkSession

from cdfsql import _native
from cdfsql._constants import PROJECT_CONCURRENCY_LIMIT
from cdfsql.connection import Connection, connect
from cdfsql.spark._time_zone import get_session_time_zone, get_task_time_zone

_FORWARDED_SETTINGS = (
    "dialect",
    "pushdown",
    "aggregate_pushdown",
    "flat_types",
    "max_staleness",
    "catalog",
    "schema",
)

_thread_cache = threading.local()


def is_spark_connect(spark: SparkSession) -> bool:
    return type(spark).__module__.startswith("pyspark.sql.connect")


@dataclass(frozen=True)
class ExecutorConnection:
    """A connection in a form that can be pickled.

    It is serialized in the closures sent to workers, because options and arguments appear in Spark's plans.
    """

    credentials: tuple[tuple[str, str], ...] = field(repr=False)
    project_key: str
    home: str
    catalog: str
    settings: tuple[tuple[str, str], ...]
    time_zone: str
    """Spark's zone at registration, for tasks that are not given the current one."""
    task_slots: int
    """The number of tasks that the cluster runs concurrently."""

    @staticmethod
    def from_session(spark: SparkSession, con: Connection) -> ExecutorConnection:
        settings = tuple(
            (name, value) for name in _FORWARDED_SETTINGS if (value := con.session.get_setting(name))
        )
        task_slots = (
            PROJECT_CONCURRENCY_LIMIT if is_spark_connect(spark) else spark.sparkContext.defaultParallelism
        )
        credentials = tuple(con.credentials().items())
        return ExecutorConnection(
            credentials,
            con.config.project_key,
            con.home,
            con.catalog,
            settings,
            get_session_time_zone(spark),
            task_slots,
        )

    def open_connection(self, concurrency_limit: int) -> Connection:
        """Caches the connection per thread, so later tasks reuse its token, sockets and data models."""
        if getattr(_thread_cache, "key", None) != (self, concurrency_limit):
            config = _native.Config.from_keys(dict(self.credentials))
            config = config.with_project_key(self.project_key).with_max_concurrency(concurrency_limit)
            con = connect(config, home=self.home, catalog=self.catalog, progress=False, local_files=False)
            for name, value in self.settings:
                con.session.set_setting(name, value)
            _thread_cache.key, _thread_cache.con = (self, concurrency_limit), con
        cached: Connection = _thread_cache.con
        cached.session.set_setting("timezone", get_task_time_zone() or self.time_zone)
        return cached
