"""Executes statements on a SQL warehouse and waits for them to finish."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING

from cdfsql.errors import OperationalError

if TYPE_CHECKING:
    from databricks.sdk import WorkspaceClient
    from databricks.sdk.service.sql import EndpointInfo, StatementResponse

MAX_POLL_INTERVAL_SECONDS = 1.0
# Long enough for a stopped warehouse to start.
STATEMENT_TIMEOUT_SECONDS = 20 * 60.0


class WorkspaceError(OperationalError, RuntimeError):
    """Databricks rejected a request, or a statement did not succeed."""


@contextmanager
def wrap_workspace_errors(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:  # The base class of SDK, timeout and network errors.
        raise WorkspaceError(f"could not {action}: {error}") from error


class Warehouse:
    def __init__(self, client: "WorkspaceClient", warehouse_id: str | None, debug: bool = False) -> None:
        self.client = client
        self.cancelled = threading.Event()
        self._configured_id = warehouse_id
        self._debug = debug

    @cached_property
    def warehouse_id(self) -> str:
        if self._configured_id:
            return self._configured_id
        for warehouse in self._warehouses:
            if warehouse.id and not _is_classic(warehouse):
                return warehouse.id
        raise WorkspaceError(
            "the workspace has no SQL warehouse of type pro or serverless", "create one, or pass warehouse_id"
        )

    @property
    def is_serverless(self) -> bool:
        return any(warehouse.enable_serverless_compute for warehouse in self._list_selected())

    def check_not_classic(self) -> None:
        if any(map(_is_classic, self._list_selected())):
            raise WorkspaceError(
                f"warehouse {self.warehouse_id} is classic, so it runs no Python UDF and no federated query",
                "pass the warehouse_id of a pro or serverless warehouse",
            )

    @cached_property
    def _warehouses(self) -> "list[EndpointInfo]":
        with wrap_workspace_errors("list the SQL warehouses"):
            return list(self.client.warehouses.list())

    def _list_selected(self) -> "list[EndpointInfo]":
        return [warehouse for warehouse in self._warehouses if warehouse.id == self.warehouse_id]

    def execute_statement(self, statement: str, action: str) -> None:
        """Returns only if the statement succeeded. The SDK itself raises nothing when one fails."""
        if self._debug:
            print(f"{statement};\n")
        with wrap_workspace_errors(action):
            self._sleep_unless_cancelled(0)
            # A call that waited for the statement would, if interrupted, leave no id to cancel it by.
            started = self.client.statement_execution.execute_statement(
                statement=statement, warehouse_id=self.warehouse_id, wait_timeout="0s"
            )
            response = self._wait_for_completion(started)
        if _get_state(response) != "SUCCEEDED":
            error = response.status and response.status.error
            cause = (error and error.message) or f"the statement ended as {_get_state(response)}"
            raise WorkspaceError(f"could not {action}: {cause}")

    def _sleep_unless_cancelled(self, seconds: float) -> None:
        if self.cancelled.wait(seconds):
            raise InterruptedError("the statement was cancelled")

    def _wait_for_completion(self, response: "StatementResponse") -> "StatementResponse":
        statements, statement_id = self.client.statement_execution, response.statement_id or ""
        deadline = time.monotonic() + STATEMENT_TIMEOUT_SECONDS
        poll_interval = MAX_POLL_INTERVAL_SECONDS / 8
        try:
            while _get_state(response) in ("PENDING", "RUNNING"):
                if time.monotonic() >= deadline:
                    raise TimeoutError(f"the statement timed out after {STATEMENT_TIMEOUT_SECONDS:.0f} s")
                self._sleep_unless_cancelled(poll_interval)
                poll_interval = min(2 * poll_interval, MAX_POLL_INTERVAL_SECONDS)
                response = statements.get_statement(statement_id)
        except BaseException:
            # Left running, it could still create something that was reported as failed.
            with suppress(OSError):
                statements.cancel_execution(statement_id)
            raise
        return response


def _is_classic(warehouse: "EndpointInfo") -> bool:
    return warehouse.warehouse_type is not None and warehouse.warehouse_type.value == "CLASSIC"


def _get_state(response: "StatementResponse") -> str:
    return str(response.status.state.value) if response.status and response.status.state else "unknown"
