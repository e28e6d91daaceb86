"""The interface through which a generator creates objects."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from cdfsql import _native
from cdfsql._native import CONNECTION_PARAMETERS
from cdfsql.databricks import ddl
from cdfsql.databricks.model_source import ModelSource, PublishedTable

if TYPE_CHECKING:
    from databricks.sdk.service.catalog import FunctionInfo


class RegistrationBackend(ABC):
    def __init__(self, source: ModelSource, scope: str) -> None:
        self.source = source
        self.scope = scope

    def qualify_name(self, name: str) -> ddl.FullName:
        return (*self.source.published_schema, name)

    def parameterize_query(self, sql: str, keep_select_list: bool) -> _native.ParameterizedQuery:
        return self.source.parameterize_query(sql, keep_select_list)

    @abstractmethod
    def cancel_statements(self) -> None:
        """Cancels the statements that other threads are waiting for."""

    @abstractmethod
    def create_prerequisites(self, if_exists: ddl.IfExists) -> None:
        """Creates the schema and the other objects that views and functions depend on."""

    @abstractmethod
    def verify_access(self) -> None:
        """Raises unless a query that is run like the registered objects reaches CDF."""

    @abstractmethod
    def create_view(self, entry: PublishedTable, if_exists: ddl.IfExists) -> None: ...

    @abstractmethod
    def create_udtf(
        self, entry: PublishedTable, function: _native.Function, if_exists: ddl.IfExists
    ) -> "FunctionInfo | None": ...

    @abstractmethod
    def create_sql_function(
        self, name: str, parameterized: _native.ParameterizedQuery, max_staleness: str | None
    ) -> str:
        """Creates or replaces the function, and returns the statement."""

    @abstractmethod
    def rewrite_query(self, sql: str) -> str | None: ...


def format_select_all(entry: PublishedTable, catalog: str | None = None) -> str:
    """Columns are listed, so that a property added later cannot shift them."""
    table = ddl.quote_name(catalog or entry.schema_reference[0], entry.schema_reference[1], entry.table.name)
    return f"SELECT {ddl.format_column_list(entry.table.columns)} FROM {table}"


def get_filter_parameters(function: _native.Function) -> list[_native.Column]:
    return [parameter for parameter in function.parameters if parameter.name not in CONNECTION_PARAMETERS]


def format_function_call(entry: PublishedTable, function: _native.Function, values: dict[str, str]) -> str:
    arguments = ", ".join(
        f"{ddl.quote_name(parameter.name)} => {values[parameter.name]}"
        for parameter in get_filter_parameters(function)
    )
    # With an alias, since a column may be named like a parameter.
    columns = ", ".join(ddl.quote_name("called", column.name) for column in function.columns)
    name = ddl.quote_name(*entry.schema_reference, function.name)
    return f"SELECT {columns} FROM {name}({arguments}) AS called"
