"""What applications import. Nothing here can reach the store or delete a row."""

from retention_assets.online.answers import (
    Archived,
    CloseFailed,
    Group,
    InvalidCursor,
    InvalidQuery,
    Overview,
    Page,
    PendingPage,
    PendingRow,
    Window,
)
from retention_assets.online.attempts import Attempt, AttemptLog
from retention_assets.online.reader import MAX_PAGE_SIZE, Online

__all__ = [
    "MAX_PAGE_SIZE",
    "Archived",
    "Attempt",
    "AttemptLog",
    "CloseFailed",
    "Group",
    "InvalidCursor",
    "InvalidQuery",
    "Online",
    "Overview",
    "Page",
    "PendingPage",
    "PendingRow",
    "Window",
]
