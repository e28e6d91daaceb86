"""Runs a hand-written CREATE VIEW."""

from typing import TYPE_CHECKING

from cdfsql.databricks import ddl
from cdfsql.databricks.warehouse import Warehouse

if TYPE_CHECKING:
    from databricks.sdk import WorkspaceClient


class UDTFRegistry:
    def __init__(self, workspace_client: "WorkspaceClient", warehouse_id: str | None = None) -> None:
        self.workspace_client = workspace_client
        self.warehouse_id = warehouse_id

    def register_view(
        self,
        catalog: str,
        schema: str,
        view_name: str,
        view_sql: str,
        comment: str | None = None,
        warehouse_id: str | None = None,
        debug: bool = False,
    ) -> None:
        """`view_sql` is the whole statement, and is sent as it is."""
        view = ddl.quote_name(catalog, schema, view_name)
        warehouse = Warehouse(self.workspace_client, warehouse_id or self.warehouse_id, debug)
        warehouse.execute_statement(view_sql, f"create the view {view}")
        if comment:
            warehouse.execute_statement(
                ddl.format_comment_on("TABLE", (catalog, schema, view_name), comment), f"comment on {view}"
            )
