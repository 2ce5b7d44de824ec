"""What a run reports. The graph turns these into events, and the CLI into lines."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Literal

from retention_assets.errors import Mismatch, RetentionError
from retention_assets.format.manifest import Manifest
from retention_assets.ledger.days import Entry, Step
from retention_assets.proof.checks import Check, CheckFailed
from retention_assets.purge.purger import Removed
from retention_assets.store.lake import Copied
from retention_assets.words import count

log = logging.getLogger(__name__)

Reason = Literal["off", "young", "held", "blocked", "paused", "month", "expired", "edited"]


@dataclass(frozen=True)
class Archived:
    source: str
    day: date
    entry: Entry
    """As the step has left it."""
    manifest: Manifest
    manifest_key: str
    reused: bool
    day_count: int
    """The day's records, those purged under earlier revisions included."""
    vanished: int
    """Records that have left the database since the last revision, not by a purge."""
    edited: int
    """Edited final records that are not yet reported. If there are any, a `Failed` follows."""
    seconds: float
    journal_head: str | None = None
    """The SHA-256 of the journal's newest entry. In a long run, a later entry names this step."""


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
    entry: Entry
    """As the step has left it."""
    revision: int
    deleted: dict[str, int]
    """Rows per table, since the day's last completed purge. Empty if there was nothing to do."""
    records: int
    """The records of this day that were ever purged."""
    pending: int
    referred: dict[str, int]
    """The final records that stay online, by the foreign key that still refers to them."""
    seconds: float
    freed_bytes: int = 0
    """What TRUNCATE gave back in this run. A DELETE frees nothing until VACUUM."""
    day_freed_bytes: int = 0
    """The same, over all of the day's purges."""
    not_truncated: dict[str, str] = field(default_factory=dict)
    """With `truncate_partitions`, each table or partition whose rows went by DELETE, and why."""

    journal_head: str | None = None

    @classmethod
    def of(cls, entry: Entry, removed: Removed, seconds: float) -> Purged:
        return cls(
            entry.source,
            entry.archive_date,
            entry,
            entry.revision,
            removed.rows,
            records=entry.purged_count,
            pending=entry.pending_count,
            referred=entry.referred,
            seconds=seconds,
            freed_bytes=removed.freed_bytes,
            day_freed_bytes=entry.freed_bytes,
            not_truncated=removed.not_truncated,
        )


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
    step: Step | Literal["parquet"]
    error: RetentionError

    @property
    def checks(self) -> tuple[Check, ...]:
        return self.error.checks if isinstance(self.error, CheckFailed) else ()


@dataclass(frozen=True)
class WouldArchive:
    source: str
    day: date
    records: int


@dataclass(frozen=True)
class WouldPurge:
    source: str
    day: date
    records: int
    pending: int
    referred: dict[str, int]


Outcome = Archived | Gated | Purged | NotPurged | Copied | Failed
Forecast = WouldArchive | WouldPurge | NotPurged | Failed
"""What a dry run reports."""


def describe_referred(referred: Mapping[str, int]) -> str:
    total = count(sum(referred.values()), "record stays", "records stay")
    keys = ", ".join(f"{key} ({records:,})" for key, records in sorted(referred.items()))
    return f"{total}, still referred to through {keys}"


def failure(source: str, day: date | None, step: Step, error: RetentionError) -> Failed:
    """Every failure is logged here, once."""
    subject = f"{source} {day}" if day else source
    if isinstance(error, Mismatch):
        effect = " Nothing more is deleted from this day in this run." if day else ""
        log.critical("%s: %s%s", subject, error, effect)
    else:
        log.error("%s: %s", subject, error)
    return Failed(source, day, step, error)
