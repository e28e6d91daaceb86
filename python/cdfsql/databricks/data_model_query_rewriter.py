"""The result and error types of `create_sql_function`."""

from dataclasses import dataclass
from typing import NamedTuple

from cdfsql import _native
from cdfsql.databricks.ddl import format_name
from cdfsql.errors import ProgrammingError


class QueryNotPushdownCompatible(ProgrammingError, ValueError):
    """The statement is invalid, or needs a full scan of a view. Nothing was created."""

    def __init__(self, sql_query: str, reasons: list[str]) -> None:
        super().__init__(f"the statement cannot become a function: {'; '.join(reasons)}")
        self.args = (sql_query, reasons)
        self.sql_query = sql_query
        self.reasons = reasons


class SqlFunctionColumn(NamedTuple):
    """An argument or a result column."""

    name: str
    sql_type: str


@dataclass(frozen=True, kw_only=True)
class CreatedSqlFunction:
    catalog: str
    schema_name: str
    name: str
    arguments: list[SqlFunctionColumn]
    return_columns: list[SqlFunctionColumn]
    statement: str

    @property
    def full_name(self) -> str:
        """The qualified name, quoted for use in SQL."""
        return format_name(self.catalog, self.schema_name, self.name)


def to_udtf_function_name(view_id: str) -> str:
    """`SmallBoat` gives `small_boat_udtf`."""
    return _native.get_function_name(view_id)
