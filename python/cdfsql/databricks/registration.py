"""Creates objects concurrently, and reports each error."""

import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from typing import TypeVar, get_args

from cdfsql.databricks import ddl
from cdfsql.databricks.model_source import PublishedTable
from cdfsql.databricks.models import RegisteredUDTFResult, RegisteredViewResult, RegistrationWarning
from cdfsql.databricks.registration_backend import RegistrationBackend
from cdfsql.databricks.warehouse import WorkspaceError
from cdfsql.errors import Error

ResultType = TypeVar("ResultType", bound=RegisteredViewResult)


def register_tables(
    backend: RegistrationBackend,
    entries: list[PublishedTable],
    register_table: Callable[[RegistrationBackend, PublishedTable, ddl.IfExists], ResultType],
    if_exists: ddl.IfExists,
    worker_count: int,
) -> list[ResultType]:
    """Registers every entry. Errors are raised at the end if `if_exists` is `error`, else warned."""
    if if_exists not in get_args(ddl.IfExists):
        raise ValueError(f"if_exists must be skip, replace or error, got {if_exists!r}")
    with ThreadPoolExecutor(worker_count) as pool:
        backend.create_prerequisites(if_exists)
        try:
            futures = [pool.submit(register_table, backend, entry, if_exists) for entry in entries]
            # A wait without a timeout can miss a signal.
            while wait(futures, timeout=0.1).not_done:
                pass
        except BaseException:
            # Ctrl-C reaches only this thread, and the pool waits for the others.
            pool.shutdown(wait=False, cancel_futures=True)
            backend.cancel_statements()
            raise
    results = [future.result() for future in futures]
    if failures := [f"{item.view_id}: {item.error_message}" for item in results if item.error_message]:
        message = "\n".join([f"{len(failures)} of {len(results)} were not registered:", *failures])
        if if_exists == "error":
            raise WorkspaceError(message)
        warnings.warn(message, RegistrationWarning, stacklevel=3)
    backend.verify_access()
    return results


def register_view(
    backend: RegistrationBackend, entry: PublishedTable, if_exists: ddl.IfExists
) -> RegisteredViewResult:
    failed = RegisteredViewResult(view_id=entry.table.name, error_message=entry.view_conflict)
    if failed.error_message:
        return failed
    try:
        backend.create_view(entry, if_exists)
    except (Error, ValueError) as error:
        return replace(failed, error_message=str(error))
    name = ddl.format_name(*backend.qualify_name(entry.table.name))
    return RegisteredViewResult(view_id=entry.table.name, view_name=name, view_registered=True)


def register_udtf(
    backend: RegistrationBackend, entry: PublishedTable, if_exists: ddl.IfExists
) -> RegisteredUDTFResult:
    result = RegisteredUDTFResult(view_id=entry.table.name)
    if entry.function is None:
        return result
    if entry.function_conflict:
        return replace(result, error_message=entry.function_conflict)
    try:
        info = backend.create_udtf(entry, entry.function, if_exists)
    except (Error, ValueError) as error:
        return replace(result, error_message=str(error))
    name = ddl.format_name(*backend.qualify_name(entry.function.name))
    return replace(result, function_name=name, function_info=info)


def register_udtf_and_view(
    backend: RegistrationBackend, entry: PublishedTable, if_exists: ddl.IfExists
) -> RegisteredUDTFResult:
    function, table = register_udtf(backend, entry, if_exists), register_view(backend, entry, if_exists)
    errors = "; ".join(item.error_message for item in (function, table) if item.error_message)
    return replace(
        function,
        view_name=table.view_name,
        view_registered=table.view_registered,
        error_message=errors or None,
    )
