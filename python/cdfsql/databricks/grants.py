"""Keeps the grants on a function that is recreated."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from cdfsql.databricks import ddl
from cdfsql.databricks.warehouse import WorkspaceError, wrap_workspace_errors

if TYPE_CHECKING:
    from databricks.sdk import WorkspaceClient
    from databricks.sdk.service.catalog import PermissionsChange


@contextmanager
def preserve_function_grants(client: "WorkspaceClient", name: ddl.FullName) -> Iterator[None]:
    """Reads the grants on the function `name`, and applies them again after the block has recreated it."""
    grants = _list_grants(client, name)
    try:
        yield
        if grants:
            with wrap_workspace_errors(f"restore the grants on {ddl.quote_name(*name)}"):
                client.grants.update("function", ".".join(name), changes=grants)
    except WorkspaceError as error:
        if not grants:
            raise
        listed = "; ".join(
            f"{', '.join(privilege.value for privilege in grant.add or [])} to {grant.principal}"
            for grant in grants
        )
        raise WorkspaceError(error.message, f"check that the function still grants {listed}") from error


def _list_grants(client: "WorkspaceClient", name: ddl.FullName) -> "list[PermissionsChange]":
    from databricks.sdk.service.catalog import PermissionsChange

    grants, page_token = [], None
    with wrap_workspace_errors(f"read the grants on {ddl.quote_name(*name)}"):
        while True:
            page = client.grants.get("function", ".".join(name), max_results=0, page_token=page_token)
            grants += [
                PermissionsChange(principal=assignment.principal, add=assignment.privileges)
                for assignment in page.privilege_assignments or []
            ]
            if not (page_token := page.next_page_token):
                return grants
