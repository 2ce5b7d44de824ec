"""What an application's calls return or raise. The errors' codes never change."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, ConfigDict

from retention_assets.errors import RetentionError


class _Value(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_bytes="base64")


class Window(_Value):
    """Both instants are None until the source's first purge."""

    online_from: datetime | None
    archived_before: datetime | None
    timezone: str


class Page(_Value):
    items: list[dict[str, Any]]
    next_cursor: str | None
    retention: Window


class Group(_Value):
    value: Any
    total: int
    pending: int


class Overview(_Value):
    total: int
    pending: int
    groups: list[Group]
    retention: Window


class PendingRow(_Value):
    time: datetime | None
    """None for a value that is no instant, such as `-infinity`."""
    key: dict[str, str]
    row: dict[str, Any] | None


class PendingPage(_Value):
    items: list[PendingRow]
    next_cursor: str | None
    retention: Window


class Archived(RetentionError):
    """The range lies before the online window, or straddles its start."""

    code = "archived"

    def __init__(self, source: str, retention: Window) -> None:
        super().__init__(source, retention)
        self.source = source
        self.retention = retention

    def __str__(self) -> str:
        return (
            f"{self.source} is online from {self.retention.online_from} only, and what came "
            "before is archived. Ask for a range that starts then or later."
        )

    def body(self) -> dict[str, Any]:
        """The error as JSON values, for a response."""
        window = self.retention.model_dump(mode="json")
        return {"code": self.code, "message": str(self), "retention": window}


class InvalidQuery(RetentionError, ValueError):
    """The caller asked for something that cannot be answered."""

    code = "invalid_query"


class InvalidCursor(InvalidQuery):
    code = "invalid_cursor"


class CloseFailed(RetentionError):
    """An attempt's final state was not written, or not all of it."""

    code = "close_failed"
    key: dict[str, Any] | None = None
    original: BaseException | None = None
    """What the attempt's body raised, if anything."""
