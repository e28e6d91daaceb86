"""Secret scopes, in a workspace or in cdfsql's own store."""

import base64
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from cdfsql import _native
from cdfsql.databricks.warehouse import wrap_workspace_errors
from cdfsql.errors import ProgrammingError

if TYPE_CHECKING:
    from databricks.sdk import WorkspaceClient
    from databricks.sdk.service.workspace import SecretScope


class SecretStore(ABC):
    @abstractmethod
    def store_secrets(self, secret_scope: str, secrets: Mapping[str, str]) -> None:
        """Creates `secret_scope` if it is missing, and sets `secrets`. Other keys are unchanged."""

    @abstractmethod
    def get_secret(self, secret_scope: str, secret_key: str) -> str: ...

    @abstractmethod
    def list_keys(self, secret_scope: str) -> list[str]:
        """Empty if there is no such scope."""

    def set_cdf_credentials(
        self,
        scope_name: str,
        project: str,
        cdf_cluster: str,
        client_id: str | None = None,
        client_secret: str | None = None,
        tenant_id: str | None = None,
        base_url: str | None = None,
        *,
        token_url: str | None = None,
        scopes: str | Sequence[str] | None = None,
        audience: str | None = None,
        token: str | None = None,
    ) -> None:
        """Validates that the settings are complete, then stores them. Does not authenticate."""
        settings = {
            "project": project,
            "cdf_cluster": cdf_cluster,
            "client_id": client_id,
            "client_secret": client_secret,
            "tenant_id": tenant_id,
            "base_url": base_url,
            "token_url": token_url,
            "scopes": scopes if scopes is None or isinstance(scopes, str) else ",".join(scopes),
            "audience": audience,
            "token": token,
        }
        config = _native.Config.from_keys({key: value for key, value in settings.items() if value})
        self.store_secrets(scope_name, config.keys() | {"base_url": config.base_url})

    def ensure_base_url(self, scope_name: str, base_url: str) -> bool:
        """Adds `base_url` to a scope that has none, and returns whether it was added."""
        if "base_url" in map(_native.get_scope_setting, self.list_keys(scope_name)):
            return False
        self.store_secrets(scope_name, {"base_url": base_url.strip().rstrip("/")})
        return True


class SecretManagerHelper(SecretStore):
    """The secret scopes of a Databricks workspace."""

    def __init__(self, workspace_client: "WorkspaceClient") -> None:
        self.workspace_client = workspace_client

    def _find_scope(self, scope_name: str) -> "SecretScope | None":
        scopes = self.workspace_client.secrets.list_scopes()
        return next((scope for scope in scopes if (scope.name or "").lower() == scope_name.lower()), None)

    def create_scope_if_not_exists(self, scope_name: str) -> "SecretScope":
        from databricks.sdk.errors import ResourceAlreadyExists
        from databricks.sdk.service.workspace import SecretScope

        with wrap_workspace_errors(f"create the secret scope {scope_name}"):
            if scope := self._find_scope(scope_name):
                return scope
            with suppress(ResourceAlreadyExists):
                self.workspace_client.secrets.create_scope(scope_name)
        return SecretScope(name=scope_name)

    def store_secrets(self, secret_scope: str, secrets: Mapping[str, str]) -> None:
        self.create_scope_if_not_exists(secret_scope)
        for key, value in secrets.items():
            with wrap_workspace_errors(f"write {key} to the secret scope {secret_scope}"):
                self.workspace_client.secrets.put_secret(secret_scope, key, string_value=value)

    def get_secret(self, secret_scope: str, secret_key: str) -> str:
        with wrap_workspace_errors(f"read {secret_key} from the secret scope {secret_scope}"):
            response = self.workspace_client.secrets.get_secret(secret_scope, secret_key)
        return base64.b64decode(response.value or "").decode()

    def list_keys(self, secret_scope: str) -> list[str]:
        with wrap_workspace_errors(f"list the secret scope {secret_scope}"):
            if self._find_scope(secret_scope) is None:
                return []
            return [
                secret.key
                for secret in self.workspace_client.secrets.list_secrets(secret_scope)
                if secret.key
            ]


class LocalSecretStore(SecretStore):
    """The secret scopes in cdfsql's own store."""

    def __init__(self, session: _native.Session) -> None:
        self._session = session

    def create_scope_if_not_exists(self, scope_name: str) -> None:
        self.store_secrets(scope_name, {})

    def store_secrets(self, secret_scope: str, secrets: Mapping[str, str]) -> None:
        _native.put_secrets(self._session, secret_scope, dict(secrets))

    def get_secret(self, secret_scope: str, secret_key: str) -> str:
        value = _native.get_secrets(self._session, secret_scope).get(secret_key.lower())
        if value is None:
            raise ProgrammingError(f"there is no key {secret_key} in the secret scope {secret_scope}")
        return value

    def list_keys(self, secret_scope: str) -> list[str]:
        return list(_native.get_secrets(self._session, secret_scope))
