"""Converts the `source` argument of `connect` to connection settings."""

import os
from collections.abc import Mapping
from typing import Any, Protocol, TypeAlias

from cdfsql._native import Config
from cdfsql.errors import InterfaceError


class CogniteClient(Protocol):
    """Any version of `cognite.client.CogniteClient`, which need not be installed."""

    @property
    def config(self) -> Any: ...


ConnectionSource: TypeAlias = str | os.PathLike[str] | Mapping[str, Any] | CogniteClient | Config | None


def is_cognite_client(source: object) -> bool:
    return hasattr(getattr(source, "config", None), "credentials")


def load_config(source: ConnectionSource) -> Config:
    if isinstance(source, Config):
        return source
    if source is None or isinstance(source, str | os.PathLike):
        return Config.discover(source and os.path.expanduser(source))
    if isinstance(source, Mapping):
        return Config.from_keys(
            {key: _format_setting(value) for key, value in source.items() if value is not None}
        )
    if not is_cognite_client(source):
        raise InterfaceError(
            f"cannot connect with a source of type {type(source).__name__}",
            "pass the path of a config.toml or .env, a dict of its keys, a CogniteClient, or nothing",
        )
    settings = source.config
    return Config.from_callback(
        settings.base_url, settings.project, lambda: _fetch_token(settings.credentials)
    )


def export_credentials(source: ConnectionSource, config: Config) -> dict[str, str]:
    """Returns settings with which another process can authenticate without user interaction."""
    keys = config.export_keys()
    if not is_cognite_client(source):
        return keys
    provider = source.config.credentials  # type: ignore[union-attr]
    custom_arguments = getattr(provider, "token_custom_args", {})
    if getattr(provider, "client_secret", None):
        # Client credentials do not expire during a long job, unlike an access token.
        client = {name: getattr(provider, name) for name in ("client_id", "client_secret", "token_url")}
        if provider.scopes and custom_arguments.keys() <= {"audience"}:
            return {**keys, **client, **custom_arguments, "scopes": _format_setting(provider.scopes)}
        if not provider.scopes and not custom_arguments:
            # Cognite's own identity provider takes neither a scope nor an audience.
            return {**keys, **client, "provider": "cdf"}
    return {**keys, "token": _fetch_token(provider)}


def _fetch_token(provider: Any) -> str:
    _, header = provider.authorization_header()
    return str(header).removeprefix("Bearer ")


def _format_setting(value: object) -> str:
    return ",".join(value) if isinstance(value, list | tuple) else str(value)
