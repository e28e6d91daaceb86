"""The secret scope that embedded mode's objects authenticate with."""

import warnings
from dataclasses import dataclass

from cdfsql import _native
from cdfsql.connection import Connection
from cdfsql.databricks.models import RegistrationWarning
from cdfsql.databricks.secret_manager import SecretManagerHelper
from cdfsql.databricks.warehouse import WorkspaceError
from cdfsql.errors import InterfaceError


@dataclass(frozen=True)
class ScopeSettings:
    """Databricks redacts each value that `SECRET()` returns from the results, so only secrets use it."""

    literals: dict[str, str]
    """Values by setting name."""
    secret_keys: dict[str, str]
    """Scope keys by setting name."""


def complete_scope(secrets: SecretManagerHelper, scope: str, connection: Connection) -> None:
    """Fills a missing or empty `scope` from `connection`, and adds `base_url` to one that lacks it."""
    if not secrets.list_keys(scope):
        contents = _native.build_scope_contents(connection.credentials())
        if contents is None:
            raise InterfaceError(
                f"the secret scope {scope} has no credentials, and this connection's would expire",
                "call generator.secret_helper.set_cdf_credentials(...) first",
            )
        secrets.store_secrets(scope, contents)
    try:
        secrets.ensure_base_url(scope, connection.config.base_url)
    except WorkspaceError as error:
        message = f"the cluster's public address will be used: {error}"
        warnings.warn(message, RegistrationWarning, stacklevel=2)


def read_scope_settings(secrets: SecretManagerHelper, scope: str) -> ScopeSettings:
    """Reads the settings of `scope` that are not secret. Secrets are never read."""
    literals, secret_keys, errors = {}, {}, []
    for key in sorted(secrets.list_keys(scope)):
        if (setting := _native.get_scope_setting(key)) is None:
            continue
        if _native.is_secret_setting(setting):
            secret_keys[setting] = key
            continue
        try:
            literals[setting] = secrets.get_secret(scope, key)
        except WorkspaceError as error:
            secret_keys[setting] = key
            errors.append(error)
    if errors:
        message = f"Databricks will redact the values of {', '.join(secret_keys)} in results: {errors[0]}"
        warnings.warn(message, RegistrationWarning, stacklevel=2)
    return ScopeSettings(_native.select_public_settings(literals), secret_keys)
