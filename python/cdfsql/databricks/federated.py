"""Federated mode: views and functions over a foreign catalog, which a hosted `cdfsql serve` answers."""

from dataclasses import dataclass, field

from cdfsql import _native
from cdfsql.databricks import ddl
from cdfsql.databricks.model_source import ModelSource, PublishedTable
from cdfsql.databricks.registration_backend import format_select_all
from cdfsql.databricks.secret_manager import SecretManagerHelper
from cdfsql.databricks.unity import UnityCatalog
from cdfsql.databricks.warehouse import Warehouse, WorkspaceError
from cdfsql.errors import NotSupportedError


@dataclass(frozen=True, kw_only=True)
class Federated:
    """A `cdfsql serve` that the warehouse can reach, and credentials for it."""

    host: str
    port: int = 5432
    user: str
    password: str = field(repr=False)
    # The server's catalog.
    database: str = "main"
    # The server's certificate as PEM text, if no public authority signed it.
    certificate: str | None = None
    # The names to create in Databricks.
    connection: str = "cdfsql"
    foreign_catalog: str = "cdfsql"

    def __post_init__(self) -> None:
        if not self.host or "/" in self.host:
            raise ValueError(
                f"host must be a hostname or IP address without a scheme or path, got {self.host!r}"
            )
        if not self.user or not self.password:
            raise ValueError("user and password must identify a user created with CREATE USER on the server")


class FederatedCatalog(UnityCatalog):
    def __init__(self, source: ModelSource, scope: str, warehouse: Warehouse, mode: Federated) -> None:
        super().__init__(source, scope, warehouse)
        self._mode = mode

    def create_prerequisites(self, if_exists: ddl.IfExists) -> None:
        mode = self._mode
        if mode.foreign_catalog.lower() == self.source.published_schema[0].lower():
            raise ValueError("foreign_catalog is read-only, so it must differ from the generator's catalog")
        self.warehouse.check_not_classic()
        self._create_connection(replace=if_exists == "replace")
        database = ddl.quote_string(mode.database)
        using = f" USING CONNECTION {ddl.quote_name(mode.connection)} OPTIONS (database {database})"
        self.create_if_missing("FOREIGN CATALOG", self.client.catalogs.get, mode.foreign_catalog, rest=using)
        self.create_schema()

    def _create_connection(self, replace: bool) -> None:
        mode, secrets = self._mode, SecretManagerHelper(self.client)
        scope, credentials = (
            f"cdfsql_server_{mode.connection}",
            {"user": mode.user, "password": mode.password},
        )
        if replace or not credentials.keys() <= set(secrets.list_keys(scope)):
            secrets.store_secrets(scope, credentials)
        options = [f"host {ddl.quote_string(mode.host)}", f"port {ddl.quote_string(str(mode.port))}"]
        options += [f"{key} {ddl.format_secret(scope, key)}" for key in credentials]
        if mode.certificate:
            options.append(f"userProvidedServerCertificate {ddl.quote_string(mode.certificate)}")
        clause, name = f"OPTIONS ({', '.join(options)})", ddl.quote_name(mode.connection)
        created = self.create_if_missing(
            "CONNECTION", self.client.connections.get, mode.connection, rest=f" TYPE postgresql {clause}"
        )
        if replace and not created:
            self.warehouse.execute_statement(
                f"ALTER CONNECTION {name} {clause}", f"change the connection {name}"
            )

    def verify_access(self) -> None:
        mode = self._mode
        try:
            self.run_access_check(lambda table: f"{format_select_all(table, mode.foreign_catalog)} LIMIT 1")
        except WorkspaceError as error:
            hint = (
                f"check that the warehouse can reach {mode.host}:{mode.port} with TLS, and that the server "
                f"grants USAGE and SELECT to {mode.user}"
            )
            raise WorkspaceError(error.message, hint) from error

    def create_view(self, entry: PublishedTable, if_exists: ddl.IfExists) -> None:
        self.define_view(entry, format_select_all(entry, self._mode.foreign_catalog), if_exists)

    def create_udtf(self, entry: PublishedTable, function: _native.Function, if_exists: ddl.IfExists) -> None:
        raise NotSupportedError(
            "a foreign catalog has no table functions", "filter the view, which is pushed down"
        )

    def create_sql_function(
        self, name: str, parameterized: _native.ParameterizedQuery, max_staleness: str | None
    ) -> str:
        if max_staleness is not None:
            raise NotSupportedError(
                "a function over a foreign catalog cannot pass max_staleness to the server",
                f"on the server, run ALTER USER {self._mode.user} SET max_staleness = '{max_staleness}'",
            )
        catalog, foreign = self.source.engine_schema[0], self._mode.foreign_catalog
        schemas = self.source.session.list_schemas()
        schema_mappings = [((catalog, schema.name), (foreign, schema.name)) for schema in schemas]

        def format_query(values: dict[str, str]) -> str:
            return _native.map_schemas(
                self.source.session, parameterized.format_body(values), schema_mappings
            )

        def format_body(values: dict[str, str]) -> str:
            if "row_limit" not in values:
                return format_query(values)
            # Spark's LIMIT takes no parameter.
            rows, limit = format_query(values | {"row_limit": "ALL"}), values["row_limit"]
            number = "row_number() OVER (ORDER BY monotonically_increasing_id()) AS cdfsql_row"
            columns = ddl.format_column_list(parameterized.columns)
            numbered = f"SELECT *, {number} FROM ({rows}) AS unlimited({columns})"
            return (
                f"SELECT * EXCEPT (cdfsql_row) FROM ({numbered}) AS numbered "
                f"WHERE {limit} IS NULL OR cdfsql_row <= {limit}"
            )

        return self.define_function(
            name, ddl.TableFunction(parameterized.arguments, parameterized.columns, format_body), "replace"
        )

    def rewrite_query(self, sql: str) -> None:
        """Returns None: queries on a foreign catalog are pushed down without rewriting."""
