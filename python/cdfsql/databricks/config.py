"""Connection settings as an object."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from cdfsql import _native

if TYPE_CHECKING:
    from cognite.client import CogniteClient
    from cognite.client.credentials import OAuthClientCredentials

_DOMAIN = ".cognitedata.com"


@dataclass(kw_only=True)
class CDFConnectionConfig:
    """Client credentials. The URLs and `scopes` default to those of the cluster and of Entra ID."""

    client_id: str
    client_secret: str = field(repr=False)
    tenant_id: str = ""
    cdf_cluster: str
    project: str
    base_url: str = ""
    token_url: str = ""
    scopes: list[str] = field(default_factory=list)
    audience: str = ""

    def __post_init__(self) -> None:
        host = self.cdf_cluster.strip().lower().rpartition("://")[2].partition("/")[0]
        self.cdf_cluster = host.removesuffix(_DOMAIN)
        config = _native.Config.from_keys(self.to_keys())
        if not self.scopes and not self.cdf_cluster:
            raise ValueError("cdf_cluster or scopes is required")
        self.base_url = config.base_url
        self.token_url, self.scopes = config.get_token_endpoint()

    @classmethod
    def from_toml(cls, toml_file: str | Path = "config.toml", section: str = "cognite") -> Self:
        if section != "cognite":
            raise ValueError(f"settings are read from the [cognite] table; rename [{section}] in {toml_file}")
        keys = _native.Config.read_keys_from_file(toml_file)
        is_default = keys.get("provider", "entra_id").lower() == "entra_id" and "authority_url" not in keys
        if not is_default and not keys.keys() >= {"token_url", "scopes"}:
            raise ValueError(
                f"with a provider or authority_url, {toml_file} must also have token_url and scopes; "
                "cdfsql.connect accepts the file unchanged"
            )
        settings: dict[str, Any] = {setting.name: keys.get(setting.name, "") for setting in fields(cls)}
        return cls(**settings | {"scopes": settings["scopes"].replace(",", " ").split()})

    def to_keys(self) -> dict[str, str]:
        """For `cdfsql.connect` and `store_secrets`."""
        keys = vars(self) | {"scopes": ",".join(self.scopes)}
        return {key: value for key, value in keys.items() if value}

    def create_credentials(self) -> "OAuthClientCredentials":
        from cognite.client.credentials import OAuthClientCredentials

        audience: dict[str, Any] = {"audience": self.audience} if self.audience else {}
        return OAuthClientCredentials(
            self.token_url, self.client_id, self.client_secret, self.scopes, **audience
        )

    def create_client(self, client_name: str = "spark-udtf", **settings: Any) -> "CogniteClient":
        from cognite.client import ClientConfig, CogniteClient

        credentials = self.create_credentials()
        return CogniteClient(
            ClientConfig(client_name, self.project, credentials, base_url=self.base_url, **settings)
        )
