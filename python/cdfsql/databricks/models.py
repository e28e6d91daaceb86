"""Registration result types."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Generic, TypeVar

if TYPE_CHECKING:
    from databricks.sdk.service.catalog import FunctionInfo


class RegistrationWarning(UserWarning):
    """Something was not registered, or not as it was before."""


@dataclass(frozen=True, kw_only=True)
class RegisteredViewResult:
    view_id: str
    view_name: str | None = None
    view_registered: bool = False
    error_message: str | None = None


@dataclass(frozen=True, kw_only=True)
class RegisteredUDTFResult(RegisteredViewResult):
    function_name: str | None = None
    function_info: "FunctionInfo | None" = None
    udtf_file_path: Path | None = None


Item = TypeVar("Item", bound=RegisteredViewResult)


@dataclass(frozen=True, kw_only=True)
class _Registration(Generic[Item]):
    catalog: str
    schema_name: str

    def _get_items(self) -> list[Item]:
        raise NotImplementedError

    @property
    def failures(self) -> list[Item]:
        return [item for item in self._get_items() if item.error_message is not None]

    @property
    def total_count(self) -> int:
        """The number of registered objects, excluding failures."""
        return len(self._get_items()) - len(self.failures)

    @property
    def by_view_id(self) -> dict[str, Item]:
        return {item.view_id: item for item in self._get_items()}

    def get(self, view_id: str) -> Item | None:
        return self.by_view_id.get(view_id)

    def __getitem__(self, view_id: str) -> Item:
        return self.by_view_id[view_id]


@dataclass(frozen=True, kw_only=True)
class UDTFRegistrationResult(_Registration[RegisteredUDTFResult]):
    registered_udtfs: list[RegisteredUDTFResult]

    def _get_items(self) -> list[RegisteredUDTFResult]:
        return self.registered_udtfs


@dataclass(frozen=True, kw_only=True)
class ViewRegistrationResult(_Registration[RegisteredViewResult]):
    registered_views: list[RegisteredViewResult]

    def _get_items(self) -> list[RegisteredViewResult]:
        return self.registered_views
