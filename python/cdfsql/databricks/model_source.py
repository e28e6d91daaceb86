"""One data model's engine schema, and queries that reference it by its published name."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Any, Self

import cdfsql
from cdfsql import _native
from cdfsql._native import TIME_SERIES_SCHEMA
from cdfsql.databricks.data_model_query_rewriter import QueryNotPushdownCompatible
from cdfsql.errors import DataError, NotSupportedError, ProgrammingError

_QUERY_ERRORS = (ProgrammingError, DataError, NotSupportedError)

SchemaReference = tuple[str, str]  # A catalog and a schema.


@dataclass(frozen=True)
class ModelId:
    space: str
    external_id: str
    version: str

    @classmethod
    def from_value(cls, data_model: Any) -> Self:
        """From a tuple, or from cognite-sdk's `DataModelId` or `DataModel`."""
        if isinstance(data_model, tuple | list):
            parts = list(data_model)
        else:
            parts = [getattr(data_model, part, None) for part in ("space", "external_id", "version")]
        if len(parts) != 3 or None in parts:
            raise ValueError(
                f"data_model must have a space, an external id and a version, got {data_model!r}"
            )
        return cls(*map(str, parts))

    @property
    def schema(self) -> str:
        return _native.get_schema_name(self.space, self.external_id, self.version)

    @property
    def scope(self) -> str:
        return _native.get_scope_name(self.space, self.external_id, self.version)


@dataclass(frozen=True)
class PublishedTable:
    """A table of the engine, with its `_udtf` function."""

    schema_reference: SchemaReference
    table: _native.Table
    function: _native.Function | None
    # The error message if the view name or the function name conflicts with another.
    view_conflict: str | None
    function_conflict: str | None


class ModelSource:
    def __init__(
        self, connection: cdfsql.Connection, model: ModelId, published_schema: SchemaReference
    ) -> None:
        """`published_schema` is the catalog and schema in which the model is registered."""
        self.connection = connection
        # A separate session, so that the caller's settings and temporary tables have no effect.
        self.session = connection.session.create_sibling()
        schema = _native.find_model_schema(self.session, *astuple(model))
        if schema is None:
            raise ValueError(
                f"the project has no data model {model.space}:{model.external_id} in version {model.version};"
                f" its schemas are {', '.join(schema.name for schema in self.session.list_schemas())}"
            )
        self.session.set_setting("schema", schema)
        self.engine_schema = (connection.catalog, schema)
        self.published_schema = published_schema

    def list_tables(self) -> list[PublishedTable]:
        """The model's views, then the time series tables."""
        catalog, model_schema = self.engine_schema
        tables = _native.list_published_tables(self.session, model_schema)
        return [
            PublishedTable((catalog, schema), table, function, *conflicts)
            for schema, table, function, *conflicts in tables
        ]

    def parameterize_query(self, sql: str, keep_select_list: bool) -> _native.ParameterizedQuery:
        try:
            parameterized = _native.ParameterizedQuery(
                self.session, self._map_to_engine_schemas(sql), keep_select_list
            )
        except _QUERY_ERRORS as error:
            raise QueryNotPushdownCompatible(sql, [str(error)]) from error
        if parameterized.full_scan_reasons:
            raise QueryNotPushdownCompatible(sql, parameterized.full_scan_reasons)
        return parameterized

    def rewrite_as_udtf_call(self, sql: str, scope: str, scope_keys: Sequence[str]) -> str | None:
        """Returns the equivalent call of the model's `_udtf` function. It passes `scope_keys` by SECRET()."""
        try:
            return _native.rewrite_query(self.session, self._map_to_engine_schemas(sql), scope, scope_keys)
        except _QUERY_ERRORS:
            return None

    def _map_to_engine_schemas(self, sql: str) -> str:
        time_series = (
            (self.published_schema[0], TIME_SERIES_SCHEMA),
            (self.engine_schema[0], TIME_SERIES_SCHEMA),
        )
        return _native.map_schemas(
            self.session, sql, [(self.published_schema, self.engine_schema), time_series]
        )
