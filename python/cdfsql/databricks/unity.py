"""Unity Catalog operations shared by the embedded and federated modes."""

import uuid
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from cdfsql import _native
from cdfsql.databricks import ddl
from cdfsql.databricks.data_model_query_rewriter import QueryNotPushdownCompatible
from cdfsql.databricks.grants import preserve_function_grants
from cdfsql.databricks.model_source import ModelSource, PublishedTable
from cdfsql.databricks.registration_backend import RegistrationBackend
from cdfsql.databricks.warehouse import Warehouse, WorkspaceError, wrap_workspace_errors

if TYPE_CHECKING:
    from databricks.sdk.service.catalog import FunctionInfo

Info = TypeVar("Info")


def find_object(get: Callable[[str], Info], *parts: str) -> Info | None:
    from databricks.sdk.errors import NotFound

    with wrap_workspace_errors(f"look up {ddl.quote_name(*parts)}"):
        try:
            return get(".".join(parts))
        except NotFound:
            return None


class UnityCatalog(RegistrationBackend):
    def __init__(self, source: ModelSource, scope: str, warehouse: Warehouse) -> None:
        super().__init__(source, scope)
        self.warehouse = warehouse
        self.client = warehouse.client

    def parameterize_query(self, sql: str, keep_select_list: bool) -> _native.ParameterizedQuery:
        parameterized = super().parameterize_query(sql, keep_select_list)
        if stored := parameterized.stored_objects:
            reasons = [f"{name} is in cdfsql's own store, which Databricks cannot read" for name in stored]
            raise QueryNotPushdownCompatible(sql, reasons)
        return parameterized

    def cancel_statements(self) -> None:
        self.warehouse.cancelled.set()

    def create_if_missing(self, kind: str, get: Callable[[str], object], *parts: str, rest: str = "") -> bool:
        """Checks existence first: IF NOT EXISTS requires the CREATE privilege even as a no-op."""
        missing = find_object(get, *parts) is None
        if missing:
            action = f"create the {kind.lower()} {ddl.quote_name(*parts)}"
            self.warehouse.execute_statement(ddl.format_create(kind, parts, "skip") + rest, action)
        return missing

    def create_schema(self) -> None:
        catalog, schema = self.source.published_schema
        self.create_if_missing("CATALOG", self.client.catalogs.get, catalog)
        self.create_if_missing("SCHEMA", self.client.schemas.get, catalog, schema)

    def get_function_info(self, name: str) -> "FunctionInfo | None":
        return find_object(self.client.functions.get, *self.qualify_name(name))

    def run_access_check(self, format_query: Callable[[PublishedTable], str]) -> None:
        """Runs the query that `format_query` returns for the model's first view."""
        tables = self.source.list_tables()
        self.warehouse.execute_statement(
            format_query(tables[0]), "read from CDF on the warehouse, although the objects were created"
        )

    def define_view(self, entry: PublishedTable, query: str, if_exists: ddl.IfExists) -> None:
        view = self.qualify_name(entry.table.name)
        quoted = ddl.quote_name(*view)
        if if_exists == "replace" and find_object(self.client.tables.get, *view) is not None:
            # CREATE OR REPLACE VIEW would drop the view's grants.
            self.warehouse.execute_statement(f"ALTER VIEW {quoted} AS {query}", f"alter the view {quoted}")
            self._update_comments(view, entry.table)
        else:
            statement = ddl.format_create_view(
                view, entry.table, query, "skip" if if_exists == "skip" else "error"
            )
            self.warehouse.execute_statement(statement, f"create the view {quoted}")

    def _update_comments(self, view: ddl.FullName, table: _native.Table) -> None:
        """ALTER VIEW takes no comments."""
        existing = find_object(self.client.tables.get, *view)
        comments = {column.name: column.comment for column in (existing and existing.columns) or []}
        statements = [
            ddl.format_comment_on("COLUMN", (*view, column.name), column.description)
            for column in table.columns
            if column.description and column.description != comments.get(column.name)
        ]
        if table.description and table.description != (existing and existing.comment):
            statements.append(ddl.format_comment_on("TABLE", view, table.description))
        for statement in statements:
            self.warehouse.execute_statement(statement, f"comment on {ddl.quote_name(*view)}")

    def define_function(self, name: str, function: ddl.TableFunction, if_exists: ddl.IfExists) -> str:
        full_name = self.qualify_name(name)
        statement = function.format_statement(full_name, if_exists)
        existing = self.get_function_info(name) if if_exists == "replace" else None
        if existing is None:
            self.warehouse.execute_statement(statement, f"create the function {ddl.quote_name(*full_name)}")
            return statement
        try:
            self.replace_function(name, [statement])
        except WorkspaceError:
            if _has_same_parameters(existing, function):
                raise
            # OR REPLACE cannot change parameters. Validate the new definition before dropping the old.
            temporary_name = self.qualify_name(f"cdfsql_trial_{uuid.uuid4().hex}")
            action = f"validate the function {ddl.quote_name(*full_name)}"
            self.warehouse.execute_statement(function.format_statement(temporary_name, "error"), action)
            self.warehouse.execute_statement(f"DROP FUNCTION {ddl.quote_name(*temporary_name)}", action)
            self.replace_function(name, [f"DROP FUNCTION {ddl.quote_name(*full_name)}", statement])
        return statement

    def replace_function(self, name: str, statements: Sequence[str]) -> None:
        """Runs `statements`, which recreate the existing function `name`, and restores its grants."""
        full_name = self.qualify_name(name)
        with preserve_function_grants(self.client, full_name):
            for statement in statements:
                self.warehouse.execute_statement(
                    statement, f"replace the function {ddl.quote_name(*full_name)}"
                )


def _has_same_parameters(existing: "FunctionInfo", function: ddl.TableFunction) -> bool:
    old_parameters = (existing.input_params and existing.input_params.parameters) or []
    return [(parameter.name.lower(), parameter.type_text.lower()) for parameter in old_parameters] == [
        (parameter.name.lower(), parameter.sql_type.lower()) for parameter in function.parameters
    ]
