"""cdfsql in Apache Spark 4: a JDBC catalog, a data source and table functions."""

from cdfsql.spark.catalog import AttachedSession, attach
from cdfsql.spark.source import read, register_data_source
from cdfsql.spark.udtfs import register_session_scoped_udtfs, register_udtf

__all__ = [
    "AttachedSession",
    "attach",
    "read",
    "register_data_source",
    "register_session_scoped_udtfs",
    "register_udtf",
]
