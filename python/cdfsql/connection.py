"""Connections."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from typing import Any, Self

from cdfsql import _credentials, _display, _native
from cdfsql._arrow import Params, bind_parameters, convert_to_table
from cdfsql.dbapi import Cursor
from cdfsql.errors import InterfaceError, ProgrammingError
from cdfsql.result import Query, Result


class Connection:
    """A session on the engine, from `connect` or `demo`. Threads may share it."""

    def __init__(
        self,
        source: _credentials.ConnectionSource,
        *,
        home: str | os.PathLike[str] | None,
        catalog: str,
        schema: str | None,
        timezone: str | None,
        max_staleness: str | None,
        progress: bool | None,
        local_files: bool = True,
        simulator: _native.Demo | None = None,
    ) -> None:
        self.config = _credentials.load_config(source)
        self.session = _native.Session(self.config, home and os.path.expanduser(home), catalog, schema)
        self.catalog = catalog
        self.progress = _display.is_interactive() if progress is None else progress
        self._source = source
        self._simulator = simulator
        if local_files:
            self.session.enable_local_files()
        if timezone:
            self.session.set_setting("timezone", timezone)
        if max_staleness is not None:
            self.session.set_setting("max_staleness", str(max_staleness))

    @property
    def home(self) -> str:
        """The directory of stored views, functions, users and secrets."""
        return str(self.session.home)

    def sql(self, text: str, params: Params = None) -> Result:
        """Runs the statements of `text`, and returns the last one's result.

        A final query is only planned here; it executes when its rows are read.
        `params` is a sequence for `?` and `$1`, or a mapping for `:name`.
        """
        query = self._run_leading_statements(text, params)
        return query.plan_lazily() if query.statement.is_query else query.execute_now()

    def execute(self, text: str, params: Params = None) -> Result:
        """Like `sql`, but also runs a final query now, and keeps its rows in memory."""
        return self._run_leading_statements(text, params).execute_now()

    def _run_leading_statements(self, text: str, params: Params) -> Query:
        """Runs every statement of `text` but the last, which it returns."""
        parameters = bind_parameters(params)
        statements = self.session.parse_statements(text)
        if not statements:
            raise ProgrammingError("text contains no SQL statement")
        if isinstance(params, Sequence) and statements[-1].is_query:
            # `IN (?)` with `params` as its list would otherwise match only the first item.
            expected_count = max(statement.parameter_count for statement in statements)
            if len(params) > expected_count:
                raise ProgrammingError(
                    f"too many parameters: params has {len(params)} values, expected {expected_count}",
                    "to pass a list as one value, write IN (?) and [values]",
                )
        *leading_queries, last_query = (
            Query(self.session, statement, parameters, self.progress, self._simulator)
            for statement in statements
        )
        for query in leading_queries:
            query.execute_now()
        return last_query

    def register(self, name: str, frame: Any) -> None:
        """Makes a table of a pandas or Polars DataFrame, an Arrow table or a dict of lists."""
        self.session.register_table(name, convert_to_table(frame))

    def unregister(self, name: str) -> None:
        if not self.session.unregister_table(name):
            raise ProgrammingError(f"table {name} is not registered")

    def credentials(self) -> dict[str, str]:
        """Returns the `connect` settings for the same project in another process, including secrets."""
        return _credentials.export_credentials(self._source, self.config)

    def cursor(self) -> Cursor:
        self.session.check_open()
        return Cursor(self)

    def commit(self) -> None:
        """Does nothing: each statement takes effect at once."""

    def rollback(self) -> None:
        """Does nothing, like `commit`. pandas and other DB-API callers use it after an error."""

    def close(self) -> None:
        self.session.close()
        if self._simulator:
            self._simulator.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<cdfsql.Connection to {self.config.project} at {self.config.base_url}>"


def connect(
    source: _credentials.ConnectionSource = None,
    *,
    home: str | os.PathLike[str] | None = None,
    catalog: str = "main",
    schema: str | None = None,
    timezone: str | None = None,
    max_staleness: str | None = None,
    progress: bool | None = None,
    local_files: bool = True,
) -> Connection:
    """Connects to a CDF project. Nothing is sent to it until the first statement.

    `source` is the path of a `config.toml` or `.env`, a dict of the `[cognite]` table's keys, or a
    `CogniteClient`. Without one, settings are found as the command line finds them.
    `max_staleness`, such as `"5m"`, accepts data up to that old.
    `progress` is on by default in a terminal or a notebook.
    `local_files=False` rejects `read_files`, for a program that runs SQL from other people.
    """
    return Connection(
        source,
        home=home,
        catalog=catalog,
        schema=schema,
        timezone=timezone,
        max_staleness=max_staleness,
        progress=progress,
        local_files=local_files,
    )


def demo(
    *,
    scale: float = 1.0,
    home: str | os.PathLike[str] | None = None,
    catalog: str = "main",
    schema: str | None = None,
    timezone: str | None = None,
    max_staleness: str | None = None,
    progress: bool | None = None,
) -> Connection:
    """Starts the built-in CDF simulator and connects to it. `home` defaults to a temporary directory."""
    if not 0 < scale < math.inf:
        raise InterfaceError(f"scale must be a finite positive number, got {scale}")
    simulator = _native.Demo(scale)
    return Connection(
        simulator.config,
        home=home or simulator.home,
        catalog=catalog,
        schema=schema or simulator.schema,
        timezone=timezone,
        max_staleness=max_staleness,
        progress=progress,
        simulator=simulator,
    )
