"""Reads the hints of `time_series_sql_udtf` from a query."""

from typing import NamedTuple

from cdfsql import _native


class PushdownHints(NamedTuple):
    start_hint: str | None = None
    end_hint: str | None = None
    aggregate_hint: str | None = None
    granularity_hint: str | None = None


class SQLQueryAnalyzer:
    @staticmethod
    def extract_pushdown_hints(sql_query: str) -> PushdownHints:
        """`avg` gives CDF's time-weighted `average`. For the SQL mean, run the query itself."""
        return PushdownHints(*_native.extract_time_series_hints(_native.Session(None), sql_query))
