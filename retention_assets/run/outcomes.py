"""What the engine reports. The graph turns these into events, and the CLI into lines."""

from dataclasses import dataclass
from datetime import date, datetime
from typing import Literal

from retention_assets.errors import Mismatch, RetentionError
from retention_assets.format.manifest import Manifest
from retention_assets.ledger.entries import Step

CheckName = Literal["stored_object", "online_counts", "online_sha256"]
Reason = Literal["off", "young", "held", "blocked", "paused", "month"]


@dataclass(frozen=True)
class Check:
    name: CheckName
    passed: bool
    subject: str
    expected: str
    found: str
    period: str
    """The time range that was checked or, on a failure, that is affected."""

    @classmethod
    def failed(cls, name: CheckName, mismatch: Mismatch, period: str) -> "Check":
        where = mismatch.period or period
        return cls(name, False, mismatch.subject, mismatch.expected, mismatch.found, where)


class GateFailed(Mismatch):
    def __init__(self, checks: tuple[Check, ...]) -> None:
        first = next(check for check in checks if not check.passed)
        super().__init__(first.subject, first.expected, first.found, first.period)
        self.checks = checks


@dataclass(frozen=True)
class Archived:
    source: str
    day: date
    manifest: Manifest
    manifest_key: str
    reused: bool
    day_count: int
    """The day's records, those purged under earlier revisions included."""
    vanished: int
    """At least this many records have left the database since the last revision, not by us."""
    seconds: float


@dataclass(frozen=True)
class Gated:
    """The gate passed. One that does not is `Failed`, with `checks`."""

    source: str
    day: date
    revision: int
    checks: tuple[Check, ...]
    pending: int
    oldest_pending: datetime | None
    seconds: float


@dataclass(frozen=True)
class Purged:
    source: str
    day: date
    revision: int
    deleted: dict[str, int]
    """Rows per table, since the day's last completed purge. Empty if there was nothing to do."""
    records: int
    """The records of this day that were ever purged."""
    pending: int
    seconds: float


@dataclass(frozen=True)
class NotPurged:
    source: str
    day: date
    reason: Reason
    message: str
    would_delete: int

    @property
    def blocked(self) -> bool:
        """Whether something is in the way, as opposed to the wait being intended."""
        return self.reason == "blocked"


@dataclass(frozen=True)
class Failed:
    source: str
    day: date | None
    """None if no day of the source could be worked on."""
    step: Step
    error: RetentionError

    @property
    def checks(self) -> tuple[Check, ...]:
        return self.error.checks if isinstance(self.error, GateFailed) else ()


Outcome = Archived | Gated | Purged | NotPurged | Failed
