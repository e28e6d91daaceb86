"""Publishes a data model as views and functions."""

import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cdfsql
from cdfsql.databricks import ddl, registration
from cdfsql.databricks.config import CDFConnectionConfig
from cdfsql.databricks.data_model_query_rewriter import CreatedSqlFunction, SqlFunctionColumn
from cdfsql.databricks.embedded import LIST_SPLITS_UDF, READ_SPLIT_UDF, Embedded, EmbeddedCatalog
from cdfsql.databricks.federated import Federated, FederatedCatalog
from cdfsql.databricks.model_source import ModelId, ModelSource
from cdfsql.databricks.models import (
    UDTFRegistrationResult,
    ViewRegistrationResult,
)
from cdfsql.databricks.registration_backend import RegistrationBackend
from cdfsql.databricks.secret_manager import LocalSecretStore, SecretManagerHelper
from cdfsql.databricks.store import LocalStoreBackend
from cdfsql.databricks.udtf_registry import UDTFRegistry
from cdfsql.databricks.warehouse import Warehouse
from cdfsql.errors import NotSupportedError

if TYPE_CHECKING:
    from databricks.sdk import WorkspaceClient


def generate_udtf_notebook(
    data_model: Any,
    client: Any,
    workspace_client: "WorkspaceClient | None" = None,
    catalog: str = "main",
    schema: str | None = None,
    output_dir: Path | str | None = None,
    warehouse_id: str | None = None,
    debug: bool = False,
    *,
    mode: Embedded | Federated | None = None,
) -> "UDTFGenerator":
    """Finds the data model, and creates nothing yet.

    `client` is a `cdfsql.Connection`, a `CogniteClient`, or anything else that `cdfsql.connect` takes.
    No files are generated, so `output_dir` is unused.
    """
    generator = UDTFGenerator(
        workspace_client, client, catalog, schema, warehouse_id=warehouse_id, data_model=data_model, mode=mode
    )
    generator.debug = debug
    return generator


class UDTFGenerator:
    """Creates objects in Unity Catalog or, with no workspace client, in cdfsql's own store."""

    def __init__(
        self,
        workspace_client: "WorkspaceClient | None" = None,
        cognite_client: Any = None,
        catalog: str = "main",
        schema: str | None = None,
        code_generator: object = None,
        warehouse_id: str | None = None,
        *,
        data_model: Any = None,
        mode: Embedded | Federated | None = None,
    ) -> None:
        self._model = None if data_model is None else ModelId.from_value(data_model)
        if schema is None:
            if self._model is None:
                raise ValueError("schema or data_model is required")
            # Unity Catalog rejects these characters even in a quoted name.
            schema = re.sub(r"[.\s/]", "_", self._model.schema) if workspace_client else self._model.schema
        if mode is not None and (workspace_client is None or not isinstance(mode, Embedded | Federated)):
            raise ValueError("mode must be Embedded(...) or Federated(...), and needs a workspace_client")
        ddl.quote_name(catalog, schema)
        self.workspace_client = workspace_client
        self.cognite_client = cognite_client
        self.catalog = catalog
        self.schema = schema
        self.code_generator = code_generator
        self.warehouse_id = warehouse_id
        self.mode = mode or Embedded()
        self.debug = False
        self.connection = _get_connection(cognite_client, catalog)
        if workspace_client is None and catalog.lower() != self.connection.catalog.lower():
            raise ValueError(
                f"catalog {catalog!r} must equal the connection's catalog {self.connection.catalog!r}"
            )
        self.secret_helper = (
            SecretManagerHelper(workspace_client)
            if workspace_client
            else LocalSecretStore(self.connection.session)
        )
        self.udtf_registry = UDTFRegistry(workspace_client, warehouse_id) if workspace_client else None
        self._sources: dict[ModelId, ModelSource] = {}
        if self._model:
            self._get_source(self._model)

    def register_udtfs(
        self,
        data_model: Any = None,
        secret_scope: str | None = None,
        if_exists: ddl.IfExists = "skip",
        debug: bool = False,
        max_workers: int = 5,
        max_parallel_requests: int | None = None,
    ) -> UDTFRegistrationResult:
        """One `_udtf` function for each view, and the time series functions."""
        if isinstance(self.mode, Federated):
            raise NotSupportedError(
                "federated mode has no _udtf functions", "call register_views: their filters are pushed down"
            )
        backend = self._create_backend(data_model, secret_scope, None, debug)
        entries = [entry for entry in backend.source.list_tables() if entry.function]
        results = registration.register_tables(
            backend, entries, registration.register_udtf, if_exists, max_parallel_requests or max_workers
        )
        return UDTFRegistrationResult(registered_udtfs=results, catalog=self.catalog, schema_name=self.schema)

    def register_views(
        self,
        data_model: Any = None,
        secret_scope: str | None = None,
        warehouse_id: str | None = None,
        if_exists: ddl.IfExists = "replace",
        debug: bool = False,
        max_workers: int = 5,
        max_parallel_requests: int | None = None,
    ) -> ViewRegistrationResult:
        """One view for each of the model's, and the time series views."""
        backend = self._create_backend(data_model, secret_scope, warehouse_id, debug)
        worker_count = max_parallel_requests or max_workers
        results = registration.register_tables(
            backend, backend.source.list_tables(), registration.register_view, if_exists, worker_count
        )
        return ViewRegistrationResult(registered_views=results, catalog=self.catalog, schema_name=self.schema)

    def register_udtfs_and_views(
        self,
        data_model: Any = None,
        secret_scope: str | None = None,
        warehouse_id: str | None = None,
        if_exists: ddl.IfExists = "skip",
        debug: bool = False,
        max_workers: int = 5,
        max_parallel_requests: int | None = None,
    ) -> UDTFRegistrationResult:
        backend = self._create_backend(data_model, secret_scope, warehouse_id, debug)
        entries = backend.source.list_tables()
        if isinstance(self.mode, Federated):
            entries = [replace(entry, function=None) for entry in entries]
        results = registration.register_tables(
            backend,
            entries,
            registration.register_udtf_and_view,
            if_exists,
            max_parallel_requests or max_workers,
        )
        return UDTFRegistrationResult(registered_udtfs=results, catalog=self.catalog, schema_name=self.schema)

    def register_session_scoped_udtfs(
        self, data_model: Any = None, spark_session: Any = None, function_name_prefix: str | None = None
    ) -> dict[str, str]:
        """Registers the `_udtf` functions and `SECRET()` in a Spark session. Returns each view's function."""
        from pyspark.sql import SparkSession

        from cdfsql.spark import register_session_scoped_udtfs

        spark = spark_session or SparkSession.getActiveSession()
        if spark is None:
            raise ValueError("there is no active Spark session: pass spark_session")
        schema = self._get_source(self._resolve_model(data_model)).engine_schema[1]
        return register_session_scoped_udtfs(spark, self.connection, schema, function_name_prefix)

    def rewrite_query(self, sql_query: str, secret_scope: str | None = None) -> str | None:
        """The query as a call of the view's function, or None if it should be run as it is."""
        return self._create_backend(None, secret_scope, None, False).rewrite_query(sql_query)

    def create_sql_function(
        self,
        name: str,
        sql: str,
        secret_scope: str | None = None,
        warehouse_id: str | None = None,
        *,
        keep_select_list: bool = False,
        max_staleness: str | None = None,
    ) -> CreatedSqlFunction:
        """Creates or replaces a function whose arguments stand for the query's literals.

        Result columns are named as existing reports expect, unless `keep_select_list` is set.
        With `max_staleness`, such as `"5m"`, the function accepts data up to that old.
        """
        if not ddl.is_simple_identifier(name) or name.lower() in (LIST_SPLITS_UDF, READ_SPLIT_UDF):
            raise ValueError(
                f"{name!r} cannot name a function: use letters, digits and _, and no reserved name"
            )
        if max_staleness is not None:
            # Rejects an invalid value before anything is created.
            self.connection.session.create_sibling().set_setting("max_staleness", max_staleness)
        backend = self._create_backend(None, secret_scope, warehouse_id, False)
        parameterized = backend.parameterize_query(sql, keep_select_list)
        backend.create_prerequisites("skip")
        statement = backend.create_sql_function(name, parameterized, max_staleness)
        backend.verify_access()
        return CreatedSqlFunction(
            catalog=self.catalog,
            schema_name=self.schema,
            name=name,
            arguments=[SqlFunctionColumn(column.name, column.sql_type) for column in parameterized.arguments],
            return_columns=[
                SqlFunctionColumn(column.name, column.sql_type) for column in parameterized.columns
            ],
            statement=statement,
        )

    def _resolve_model(self, data_model: Any) -> ModelId:
        model = self._model if data_model is None else ModelId.from_value(data_model)
        if model is None:
            raise ValueError("this generator has no data model: pass data_model")
        return model

    def _get_source(self, model: ModelId) -> ModelSource:
        if model not in self._sources:
            self._sources[model] = ModelSource(self.connection, model, (self.catalog, self.schema))
            self._model = self._model or model
        return self._sources[model]

    def _create_backend(
        self, data_model: Any, scope: str | None, warehouse_id: str | None, debug: bool
    ) -> RegistrationBackend:
        model = self._resolve_model(data_model)
        source, scope, debug = self._get_source(model), scope or model.scope, debug or self.debug
        if self.workspace_client is None:
            return LocalStoreBackend(source, scope, debug)
        warehouse = Warehouse(self.workspace_client, warehouse_id or self.warehouse_id, debug)
        if isinstance(self.mode, Federated):
            return FederatedCatalog(source, scope, warehouse, self.mode)
        return EmbeddedCatalog(source, scope, warehouse, self.mode)


def _get_connection(client: Any, catalog: str) -> cdfsql.Connection:
    if isinstance(client, cdfsql.Connection):
        return client
    return cdfsql.connect(
        client.to_keys() if isinstance(client, CDFConnectionConfig) else client, catalog=catalog
    )
