"""The Rust engine. Every call that may wait releases the GIL and stops on Ctrl-C.

Errors are raised as the classes of `cdfsql.errors`.
"""

from collections.abc import Callable, Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Protocol, TypeAlias, final

__version__: str
CONNECTION_PARAMETERS: list[str]  # Those of every `_udtf` function.
CALLER_SETTINGS: list[str]  # Those that a caller must pass in Databricks.
TIME_SERIES_SCHEMA: str

class _ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object: ...

# One row of values, and whether they are bound by their columns' names or by position.
_Parameters: TypeAlias = tuple[_ArrowStream, bool] | None
_Path: TypeAlias = str | PathLike[str]

@final
class Config:
    """The address and credentials of a CDF project. Keys are those of the `[cognite]` table."""

    @staticmethod
    def discover(path: _Path | None = None) -> Config: ...
    @staticmethod
    def from_keys(keys: dict[str, str]) -> Config: ...
    @staticmethod
    def from_callback(base_url: str, project: str, token: Callable[[], str]) -> Config: ...
    @staticmethod
    def read_keys_from_file(path: _Path) -> dict[str, str]: ...
    def keys(self) -> dict[str, str]:
        """Returns the input for an equal `from_keys` call, with secrets. Omits a token callback."""
    def export_keys(self) -> dict[str, str]:
        """As `keys`, but raises if another process could not use them without user interaction."""
    def get_token_endpoint(self) -> tuple[str, list[str]]:
        """Returns the token URL and the scopes of the client credentials flow, with defaults applied."""
    def with_max_concurrency(self, request_count: int) -> Config: ...
    def with_project_key(self, key: str) -> Config: ...
    @property
    def project(self) -> str: ...
    @property
    def project_key(self) -> str:
        """The key that identifies the project in the store."""
    @property
    def base_url(self) -> str: ...

@final
class Demo:
    """The simulator with its sample project, and a temporary home directory."""

    def __new__(cls, scale: float) -> Demo: ...
    @property
    def config(self) -> Config: ...
    @property
    def home(self) -> Path: ...
    @property
    def schema(self) -> str | None: ...
    def close(self) -> None: ...

@final
class Statement:
    @property
    def text(self) -> str: ...
    @property
    def is_query(self) -> bool: ...
    @property
    def has_secret(self) -> bool:
        """Whether the text contains a password or a literal client secret."""
    def is_for_catalog(self, catalog: str) -> bool:
        """Whether it references an object of `catalog`, and none that may be Spark's."""
    @property
    def parameter_count(self) -> int:
        """The number of positional parameters."""
    def with_limit(self, row_count: int) -> Statement:
        """The same query with a LIMIT, unless it has one of its own."""

@final
class ReadMetrics:
    requests: int
    rows: int
    bytes: int
    retries: int

@final
class ResultStream:
    """A running statement. Dropping or closing it cancels its requests."""

    def __arrow_c_schema__(self) -> object: ...
    def read_batch(self, progress: Callable[[ReadMetrics], None] | None = None) -> Batch | None:
        """Calls `progress` several times a second until the batch arrives."""
    def get_metrics(self) -> ReadMetrics: ...
    def take_notices(self) -> list[tuple[str, str | None]]:
        """Returns the message and hint of each notice since the last call."""
    def close(self) -> None: ...

@final
class Batch:
    def __arrow_c_array__(self, requested_schema: object | None = None) -> tuple[object, object]: ...

@final
class ResultSchema:
    def __arrow_c_schema__(self) -> object: ...

@final
class Column:
    """A column, parameter or argument."""

    name: str
    sql_type: str  # In Databricks SQL syntax.
    description: str | None

@final
class Table:
    name: str
    description: str | None
    columns: list[Column]

@final
class Function:
    name: str
    table: str | None  # The table that it reads; None for a stored function.
    description: str | None
    parameters: list[Column]
    columns: list[Column]
    def __arrow_c_schema__(self) -> object: ...

@final
class Schema:
    name: str
    description: str | None
    tables: list[Table]
    functions: list[Function]

@final
class ParameterizedQuery:
    """A query whose literals have become arguments."""

    def __new__(cls, session: Session, sql: str, keep_select_list: bool) -> ParameterizedQuery: ...
    @property
    def arguments(self) -> list[Column]: ...
    @property
    def columns(self) -> list[Column]: ...
    @property
    def full_scan_reasons(self) -> list[str]:
        """The reason for each view that needs a full scan."""
    @property
    def stored_objects(self) -> list[str]:
        """The referenced objects that are in the local store rather than in CDF."""
    def format_body(self, references: dict[str, str]) -> str:
        """The query, with qualified table names. Each argument is `references[name]`, or else NULL."""
    def format_create_statement(self, name: Sequence[str], scope: str, max_staleness: str | None) -> str:
        """CREATE OR REPLACE FUNCTION, for cdfsql's own store."""

@final
class Session:
    """An administrator's session. Without a `config` it has only what is stored in `home`."""

    def __new__(
        cls,
        config: Config | None,
        home: _Path | None = None,
        catalog: str = "main",
        schema: str | None = None,
    ) -> Session: ...
    @property
    def home(self) -> Path: ...
    def create_sibling(self) -> Session:
        """A new session on the same engine."""
    def enable_local_files(self) -> None: ...
    def check_open(self) -> None: ...
    def close(self) -> None: ...
    def parse_statements(self, sql: str) -> list[Statement]: ...
    def parse_name(self, text: str) -> list[str] | None:
        """None unless the whole text is a name."""
    def quote_identifier(self, name: str) -> str:
        """In the session's dialect."""
    def get_result_schema(self, query: Statement, parameters: _Parameters) -> ResultSchema: ...
    def execute_statement(self, statement: Statement, parameters: _Parameters = None) -> ResultStream | str:
        """Rows, or the tag of a statement that has none."""
    def plan_splits(self, query: Statement, parameters: _Parameters, split_count: int) -> list[str]:
        """Returns about `split_count` disjoint splits as JSON; one if the query cannot be split."""
    def execute_split(self, query: Statement, parameters: _Parameters, split: str) -> ResultStream: ...
    def set_setting(self, name: str, value: str) -> None: ...
    def get_setting(self, name: str) -> str | None: ...
    def register_table(self, name: str, table: _ArrowStream) -> None: ...
    def unregister_table(self, name: str) -> bool: ...
    def resolve_function(self, name: Sequence[str]) -> tuple[str, Function]:
        """Returns the schema and the metadata of a table function of the current catalog."""
    def list_schemas(self) -> list[Schema]:
        """Returns the metadata of the current catalog."""

@final
class Server:
    """A PostgreSQL server on a free port, with TLS if there is a host to certify.

    `get_time_settings` returns the zone of each query, and whether its timestamp literals are in that zone.
    """

    def __new__(
        cls,
        session: Session,
        host: str,
        certified_host: str | None,
        user: str,
        password: str,
        get_time_settings: Callable[[], tuple[str, bool]],
    ) -> Server: ...
    @property
    def port(self) -> int: ...
    @property
    def certificate(self) -> str | None: ...
    def publish_query(self, session: Session, query: Statement, parameters: _Parameters) -> tuple[str, str]:
        """Makes a query a table for this server's clients, and returns its schema and name."""
    def unpublish_query(self, name: str) -> None: ...
    def close(self) -> None: ...

def run_command(arguments: Sequence[str]) -> int: ...
def get_function_name(view_external_id: str) -> str: ...
def get_schema_name(space: str, external_id: str, version: str) -> str: ...
def get_scope_name(space: str, external_id: str, version: str) -> str: ...
def quote_identifier(name: str) -> str:
    """For Databricks SQL."""

def quote_string(text: str) -> str:
    """For Databricks SQL."""

def is_spark_only_error(sqlstate: str) -> bool:
    """Whether the error means that a query needs a function or syntax that the engine lacks."""

def find_model_schema(session: Session, space: str, external_id: str, version: str) -> str | None: ...
def list_published_tables(
    session: Session, model_schema: str
) -> list[tuple[str, Table, Function | None, str | None, str | None]]:
    """The schema, table, function, view name conflict and function name conflict of each."""

def get_scope_setting(key: str) -> str | None:
    """The connection setting that a key of a secret scope holds."""

def is_secret_setting(setting: str) -> bool: ...
def select_public_settings(settings: dict[str, str]) -> dict[str, str]: ...
def build_scope_contents(settings: dict[str, str]) -> dict[str, str] | None:
    """None if the credentials in `settings` expire."""

def resolve_udf_settings(owner: dict[str, str], caller: dict[str, str] | None) -> dict[str, str]:
    """With the connection arguments of a `caller`, the credentials of `owner` are never used."""

def rewrite_query(session: Session, sql: str, scope: str, scope_keys: Sequence[str]) -> str | None: ...
def map_schemas(
    session: Session, sql: str, schema_mappings: list[tuple[tuple[str, str], tuple[str, str]]]
) -> str:
    """Rewrites table references from one (catalog, schema) pair to another."""

def extract_time_series_hints(session: Session, sql: str) -> list[str | None]:
    """The start, end, aggregate and granularity that a query on datapoints asks for."""

def put_secrets(session: Session, scope: str, secrets: dict[str, str]) -> None:
    """Creates `scope` if it is missing, and sets `secrets` in one transaction."""

def get_secrets(session: Session, scope: str) -> dict[str, str]:
    """Empty if there is no such scope."""

def write_parquet(path: _Path, empty_table: _ArrowStream, batches: Iterator[_ArrowStream]) -> None: ...
