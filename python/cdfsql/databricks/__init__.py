"""The calls of `cognite-databricks`, on cdfsql's engine."""

from cdfsql._native import __version__
from cdfsql.databricks.config import CDFConnectionConfig
from cdfsql.databricks.data_model_query_rewriter import (
    CreatedSqlFunction,
    QueryNotPushdownCompatible,
    to_udtf_function_name,
)
from cdfsql.databricks.embedded import Embedded
from cdfsql.databricks.federated import Federated
from cdfsql.databricks.generator import UDTFGenerator, generate_udtf_notebook
from cdfsql.databricks.models import (
    RegisteredUDTFResult,
    RegisteredViewResult,
    RegistrationWarning,
    UDTFRegistrationResult,
    ViewRegistrationResult,
)
from cdfsql.databricks.secret_manager import SecretManagerHelper
from cdfsql.databricks.sql_analyzer import PushdownHints, SQLQueryAnalyzer
from cdfsql.databricks.udtf_registry import UDTFRegistry
from cdfsql.databricks.warehouse import WorkspaceError

__all__ = [
    "CDFConnectionConfig",
    "CreatedSqlFunction",
    "Embedded",
    "Federated",
    "PushdownHints",
    "QueryNotPushdownCompatible",
    "RegisteredUDTFResult",
    "RegisteredViewResult",
    "RegistrationWarning",
    "SQLQueryAnalyzer",
    "SecretManagerHelper",
    "UDTFGenerator",
    "UDTFRegistrationResult",
    "UDTFRegistry",
    "ViewRegistrationResult",
    "WorkspaceError",
    "__version__",
    "generate_udtf_notebook",
    "to_udtf_function_name",
]
