"""Embedded mode: two Python UDFs run the engine, and views and functions unpack their rows."""

import hashlib
import json
import re
import tempfile
import warnings
from collections.abc import Container, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from cdfsql import _native
from cdfsql._native import CONNECTION_PARAMETERS, TIME_SERIES_SCHEMA
from cdfsql.databricks import ddl
from cdfsql.databricks.data_model_query_rewriter import SqlFunctionColumn
from cdfsql.databricks.model_source import ModelSource, PublishedTable
from cdfsql.databricks.models import RegistrationWarning
from cdfsql.databricks.registration_backend import (
    format_function_call,
    format_select_all,
    get_filter_parameters,
)
from cdfsql.databricks.scope import ScopeSettings, complete_scope, read_scope_settings
from cdfsql.databricks.secret_manager import SecretManagerHelper
from cdfsql.databricks.udf_query import format_pairs, format_udf_query
from cdfsql.databricks.unity import UnityCatalog
from cdfsql.databricks.warehouse import Warehouse, WorkspaceError, wrap_workspace_errors
from cdfsql.databricks.wheel import build_installed_wheel

if TYPE_CHECKING:
    from databricks.sdk.service.catalog import FunctionInfo

LIST_SPLITS_UDF, READ_SPLIT_UDF = "cdfsql_slices", "cdfsql_rows"
_UDFS = {
    LIST_SPLITS_UDF: ("list_slices", {"secrets": "MAP<STRING, STRING>", "request": "STRING"}),
    READ_SPLIT_UDF: (
        "read_slice",
        {"secrets": "MAP<STRING, STRING>", "request": "STRING", "piece": "STRING"},
    ),
}
# In each UDF's body. Increment it when definitions need a newer wheel, so that the UDFs are replaced.
_PROTOCOL_MARKER = "# cdfsql protocol 2"
# Databricks and pip report these causes only as text.
_WHEEL_ERROR = re.compile(r"not a supported wheel|No module named '?cdfsql|shared object|ENVIRONMENT_SETUP")
_NETWORK_ERROR = re.compile(r"timed out|timeout|dns error|connect(ion)? (error|refused)|unreachable", re.I)
_WHEEL_NAME = re.compile(r"cdfsql-[\w.+-]*linux[\w.]*_(?P<machine>x86_64|aarch64)\.whl")


@dataclass(frozen=True, kw_only=True)
class Embedded:
    """Runs the engine inside Databricks, with no server to host."""

    # One wheel per CPU architecture of the compute. Defaults to the installed package.
    wheels: Sequence[str | Path] = ()
    volume: str = "cdfsql"
    environment_version: str = "6"
    # Target size of a split, in rows times columns.
    slice_values: int = 1_000_000
    # Number of Spark tasks that read the splits of one query.
    tasks: int = 8

    def __post_init__(self) -> None:
        for parameter_name, count in (("slice_values", self.slice_values), ("tasks", self.tasks)):
            if not isinstance(count, int) or count < 1:
                raise ValueError(f"{parameter_name} must be a positive integer, got {count!r}")
        if isinstance(self.wheels, str):
            raise ValueError(f"wheels must be a list of paths, got {self.wheels!r}")
        for wheel in map(Path, self.wheels):
            if not wheel.is_file() or not _WHEEL_NAME.fullmatch(wheel.name):
                raise ValueError(f"{wheel} is not a Linux wheel of cdfsql")


class EmbeddedCatalog(UnityCatalog):
    def __init__(self, source: ModelSource, scope: str, warehouse: Warehouse, mode: Embedded) -> None:
        super().__init__(source, scope, warehouse)
        self._mode = mode
        self._secrets = SecretManagerHelper(self.client)
        self._settings = ScopeSettings({}, {})

    def create_prerequisites(self, if_exists: ddl.IfExists) -> None:
        self.warehouse.check_not_classic()
        complete_scope(self._secrets, self.scope, self.source.connection)
        self._settings = read_scope_settings(self._secrets, self.scope)
        self.create_schema()
        existing = {name: info for name in _UDFS if (info := self.get_function_info(name))}
        current = [info for info in existing.values() if _PROTOCOL_MARKER in (info.routine_definition or "")]
        if if_exists == "replace" or len(current) < len(_UDFS):
            self._install_udfs(existing.keys())

    def verify_access(self) -> None:
        def format_query(table: PublishedTable) -> str:
            name = ddl.quote_name(*table.schema_reference, table.table.name)
            return self._format_udf_query(
                f"SELECT 1 FROM {name} LIMIT 1", [SqlFunctionColumn("n", "INT")], {}
            )

        try:
            self.run_access_check(format_query)
        except WorkspaceError as error:
            raise WorkspaceError(error.message, self._describe_cause(error.message)) from error

    def _describe_cause(self, message: str) -> str:
        if _WHEEL_ERROR.search(message):
            return (
                "the wheel could not be loaded, probably for its CPU architecture: serverless compute may be "
                'x86_64 or aarch64, so register with Embedded(wheels=[...]) for both and if_exists="replace"'
            )
        if _NETWORK_ERROR.search(message):
            return (
                "egress from the UDF to CDF is probably blocked: on a serverless warehouse, enable the "
                'preview "Enable networking for isolated workloads" and then restart the warehouse'
            )
        return f"check the credentials in the secret scope {self.scope}"

    def create_view(self, entry: PublishedTable, if_exists: ddl.IfExists) -> None:
        self.define_view(
            entry, self._format_udf_query(format_select_all(entry), entry.table.columns, {}), if_exists
        )

    def create_udtf(
        self, entry: PublishedTable, function: _native.Function, if_exists: ddl.IfExists
    ) -> "FunctionInfo | None":
        placeholders = _assign_placeholders(get_filter_parameters(function))
        statement = format_function_call(
            entry, function, {key: f":{placeholder}" for key, placeholder in placeholders.items()}
        )
        if entry.schema_reference[1] == TIME_SERIES_SCHEMA:
            # A row's NULL id reaches the engine as a constant, which would mean every series.
            statement += " WHERE :p0 IS NOT NULL"

        def format_body(values: dict[str, str]) -> str:
            arguments = {placeholder: values[key] for key, placeholder in placeholders.items()}
            connection = {key: values[key] for key in CONNECTION_PARAMETERS}
            return self._format_udf_query(statement, function.columns, arguments, connection)

        definition = ddl.TableFunction(function.parameters, function.columns, format_body, has_defaults=True)
        self.define_function(function.name, definition, if_exists)
        return self.get_function_info(function.name)

    def create_sql_function(
        self, name: str, parameterized: _native.ParameterizedQuery, max_staleness: str | None
    ) -> str:
        placeholders = _assign_placeholders(parameterized.arguments)
        casts = {
            argument.name: f"CAST(:{placeholders[argument.name]} AS {argument.sql_type})"
            for argument in parameterized.arguments
        }
        statement = parameterized.format_body(casts)

        def format_body(values: dict[str, str]) -> str:
            arguments = {placeholders[key]: values[key] for key in placeholders}
            return self._format_udf_query(
                statement, parameterized.columns, arguments, max_staleness=max_staleness
            )

        return self.define_function(
            name, ddl.TableFunction(parameterized.arguments, parameterized.columns, format_body), "replace"
        )

    def rewrite_query(self, sql: str) -> str | None:
        # Only the credentials: the function has the other settings, which SECRET() would redact in results.
        keys = {_native.get_scope_setting(key): key for key in self._secrets.list_keys(self.scope)}
        if keys and not keys.keys() >= set(_native.CALLER_SETTINGS):
            # A `_udtf` function cannot authenticate with this scope, which has a token.
            return None
        scope_keys = [keys.get(setting, setting) for setting in _native.CALLER_SETTINGS]
        call = self.source.rewrite_as_udtf_call(sql, self.scope, scope_keys)
        return call and _native.map_schemas(
            self.source.session, call, [(self.source.engine_schema, self.source.published_schema)]
        )

    def _install_udfs(self, existing: Container[str]) -> None:
        with tempfile.TemporaryDirectory() as directory:
            wheels = [Path(wheel) for wheel in self._mode.wheels] or [build_installed_wheel(Path(directory))]
            architectures = {_get_architecture(wheel) for wheel in wheels}
            if len(architectures) == 1 and self.warehouse.is_serverless:
                message = (
                    f"only a wheel for {architectures.pop()} is given, but serverless compute may be "
                    "x86_64 or aarch64 from one run to the next: pass both in Embedded(wheels=[...])"
                )
                warnings.warn(message, RegistrationWarning, stacklevel=2)
            volume = self.qualify_name(self._mode.volume)
            self.warehouse.execute_statement(
                ddl.format_create("VOLUME", volume, "skip"), f"create the volume {ddl.quote_name(*volume)}"
            )
            dependencies = [
                self._upload_wheel(wheel, volume) + _format_environment_marker(wheel, wheels)
                for wheel in wheels
            ]
        for name, (handler, parameters) in _UDFS.items():
            declared = ", ".join(f"{ddl.quote_name(key)} {sql_type}" for key, sql_type in parameters.items())
            # Spark allows only deterministic functions under LATERAL. The request holds the statement's time,
            # so a result is never reused by a later one.
            statement = (
                f"{ddl.format_create('FUNCTION', self.qualify_name(name), 'replace')}({declared})\n"
                "RETURNS ARRAY<STRING>\nLANGUAGE PYTHON\nDETERMINISTIC\n"
                f"ENVIRONMENT (dependencies = {ddl.quote_string(json.dumps(dependencies))}, "
                f"environment_version = {ddl.quote_string(self._mode.environment_version)})\n"
                f"AS $$\n{_PROTOCOL_MARKER}\nfrom cdfsql.databricks.udf import {handler}\n"
                f"return {handler}({', '.join(parameters)})\n$$"
            )
            if name in existing:
                self.replace_function(name, [statement])
            else:
                self.warehouse.execute_statement(
                    statement, f"create the function {ddl.quote_name(*self.qualify_name(name))}"
                )

    def _upload_wheel(self, wheel: Path, volume: ddl.FullName) -> str:
        # Content-addressed path: a wheel never changes while an environment is being built from it.
        digest = hashlib.sha256(wheel.read_bytes()).hexdigest()[:16]
        path = "/".join(["/Volumes", *(part.lower() for part in volume), digest, wheel.name])
        with wheel.open("rb") as content, wrap_workspace_errors(f"upload {path}"):
            self.client.files.upload(path, content, overwrite=True)
        return path

    def _format_udf_query(
        self,
        statement: str,
        columns: Sequence[ddl.TypedName],
        arguments: dict[str, str],
        connection: dict[str, str] | None = None,
        max_staleness: str | None = None,
    ) -> str:
        """`connection` has the caller's connection arguments. With it, the query references no secret."""
        request = {
            "statement": ddl.quote_string(statement),
            "catalog": ddl.quote_string(self.source.engine_schema[0]),
            "time": "current_timestamp()",
            "time_zone": "current_timezone()",
            "slice_rows": str(max(1, self._mode.slice_values // len(columns))),
            "tasks": str(self._mode.tasks),
        }
        if max_staleness is not None:
            request["max_staleness"] = ddl.quote_string(max_staleness)
        settings = {name: ddl.quote_string(value) for name, value in self._settings.literals.items()}
        for key, values in (("settings", settings), ("arguments", arguments), ("connection", connection)):
            if values:
                request[key] = format_pairs("named_struct", values)
        secret_keys = {} if connection else self._settings.secret_keys
        return format_udf_query(
            list_udf=ddl.quote_name(*self.qualify_name(LIST_SPLITS_UDF)),
            read_udf=ddl.quote_name(*self.qualify_name(READ_SPLIT_UDF)),
            request=request,
            secrets={name: ddl.format_secret(self.scope, key) for name, key in secret_keys.items()},
            columns=columns,
            task_count=self._mode.tasks,
        )


def _assign_placeholders(parameters: Sequence[ddl.TypedName]) -> dict[str, str]:
    """Maps each parameter name to an identifier that is valid in a `:placeholder`."""
    return {parameter.name: f"p{index}" for index, parameter in enumerate(parameters)}


def _get_architecture(wheel: Path) -> str | None:
    name = _WHEEL_NAME.fullmatch(wheel.name)
    return name["machine"] if name else None


def _format_environment_marker(wheel: Path, wheels: list[Path]) -> str:
    return f' ; platform_machine == "{_get_architecture(wheel)}"' if len(wheels) > 1 else ""
