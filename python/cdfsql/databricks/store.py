"""Creates objects in cdfsql's own store."""

from functools import partial

from cdfsql import _native
from cdfsql.databricks import ddl
from cdfsql.databricks.model_source import ModelSource, PublishedTable
from cdfsql.databricks.registration_backend import (
    RegistrationBackend,
    format_function_call,
    format_select_all,
    get_filter_parameters,
)


class LocalStoreBackend(RegistrationBackend):
    """A model's schema already has its views and functions. Any other schema gets pass-throughs."""

    def __init__(self, source: ModelSource, scope: str, debug: bool) -> None:
        super().__init__(source, scope)
        self._debug = debug
        self._is_model_schema = source.published_schema[1].lower() == source.engine_schema[1].lower()

    def _execute_statement(self, statement: str) -> None:
        if self._debug:
            print(f"{statement};\n")
        [parsed] = self.source.session.parse_statements(statement)
        self.source.session.execute_statement(parsed)

    def _is_builtin(self, entry: PublishedTable) -> bool:
        return self._is_model_schema or entry.schema_reference[1] == self.source.published_schema[1].lower()

    def cancel_statements(self) -> None:
        """Does nothing: store statements do not block."""

    def create_prerequisites(self, if_exists: ddl.IfExists) -> None:
        if not self._is_model_schema:
            self._execute_statement(ddl.format_create("SCHEMA", self.source.published_schema, "skip"))

    def verify_access(self) -> None:
        """Does nothing: this process has already loaded the data model from CDF."""

    def create_view(self, entry: PublishedTable, if_exists: ddl.IfExists) -> None:
        if not self._is_builtin(entry):
            self._execute_statement(
                ddl.format_create("VIEW", self.qualify_name(entry.table.name), if_exists)
                + f" WITH PARAMETERS AS {format_select_all(entry)}"
            )

    def create_udtf(self, entry: PublishedTable, function: _native.Function, if_exists: ddl.IfExists) -> None:
        if not self._is_builtin(entry):
            body = partial(format_function_call, entry, function)
            definition = ddl.TableFunction(
                get_filter_parameters(function), function.columns, body, has_defaults=True
            )
            self._execute_statement(definition.format_statement(self.qualify_name(function.name), if_exists))

    def create_sql_function(
        self, name: str, parameterized: _native.ParameterizedQuery, max_staleness: str | None
    ) -> str:
        statement = parameterized.format_create_statement(self.qualify_name(name), self.scope, max_staleness)
        self._execute_statement(statement)
        return statement

    def rewrite_query(self, sql: str) -> str | None:
        return self.source.rewrite_as_udtf_call(sql, self.scope, _native.CONNECTION_PARAMETERS)
