"""Each source's state, from the ledger alone: it reads neither the store nor the sources."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import Literal, get_args

from retention_assets.days import days_between, require_range
from retention_assets.ledger import holds
from retention_assets.ledger.days import Entry, Ledger
from retention_assets.run.services import Services
from retention_assets.run.waiting import planned_wait

Mark = Literal[
    "archived",
    "purging",
    "purged",
    "pending_left",
    "referred_left",
    "held",
    "failed",
    "missing",
    "lost",
    "expired",
]
MARKS: tuple[Mark, ...] = get_args(Mark)


def mark_of(entry: Entry) -> Mark:
    """A day gets one mark: what most needs a person comes first."""
    if entry.lost:
        return "lost"
    if entry.error is not None:
        return "failed"
    if entry.expired:
        return "expired"
    if entry.state == "missing":
        return "missing"
    if entry.state == "purged" and not (entry.pending_count or entry.referred):
        return "purged"
    if entry.hold is not None:
        return "held"
    if entry.state == "purged":
        return "pending_left" if entry.pending_count else "referred_left"
    return entry.state


def records_of(entries: Sequence[Entry]) -> dict[str, int]:
    return {
        "archived": sum(entry.day_count for entry in entries),
        "purged": sum(entry.purged_count for entry in entries),
        "pending": sum(entry.pending_count for entry in entries),
        "referred": sum(entry.referred_count for entry in entries),
        "vanished": sum(entry.vanished_count for entry in entries),
    }


@dataclass(frozen=True)
class Blocker:
    """A day that keeps other days from being purged."""

    day: date
    reason: Literal["failed", "missing", "pending", "lost"]
    error: str | None = None


@dataclass(frozen=True)
class SourceStatus:
    source: str
    table: str
    online_from: datetime | None
    entries: list[Entry]
    """One for every complete day that was asked for, oldest first."""
    holds: list[holds.Hold]
    blocker: Blocker | None

    @property
    def days(self) -> dict[Mark, int]:
        counts = Counter(map(mark_of, self.entries))
        return {mark: counts[mark] for mark in MARKS}

    @property
    def records(self) -> dict[str, int]:
        return records_of(self.entries)

    @property
    def referred(self) -> dict[str, int]:
        """The records that stay online, by the foreign key that still refers to them."""
        return dict(sum((Counter(entry.referred) for entry in self.entries), Counter()))

    @property
    def stored_bytes(self) -> int:
        return sum(entry.stored_bytes for entry in self.entries)

    @property
    def freed_bytes(self) -> int:
        return sum(entry.freed_bytes for entry in self.entries)

    @property
    def failures(self) -> int:
        """Every step that ever failed, whether or not it has succeeded since."""
        return sum(entry.failures for entry in self.entries)

    @property
    def failed(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.error is not None]

    @property
    def newest_day(self) -> date | None:
        return max((entry.archive_date for entry in self.entries if entry.revision), default=None)

    @property
    def archived_at(self) -> datetime | None:
        """When the last revision of any day was written."""
        return max(filter(None, (entry.archived_at for entry in self.entries)), default=None)


def read_status(
    services: Services,
    sources: Sequence[str] = (),
    first: date | None = None,
    last: date | None = None,
) -> list[SourceStatus]:
    """All sources unless some are named. The range is cut to each source's complete days."""
    config = services.config
    starts = {source: config.first_day(source) for source in sources or config.sources}
    require_range(first, last)
    services.require_ledger()
    last = min(last or date.max, services.yesterday())
    return [
        _source_status(services, services.ledger(source), start, first, last)
        for source, start in starts.items()
    ]


def _source_status(
    services: Services, ledger: Ledger, start: date, first: date | None, last: date
) -> SourceStatus:
    known = ledger.entries()
    # Days archived under an earlier start_date still count.
    earlier = [entry for day, entry in known.items() if day < start]
    later = [known.get(day) or Entry(ledger.source, day) for day in days_between(start, last)]
    first = first or date.min
    return SourceStatus(
        source=ledger.source,
        table=services.config.source(ledger.source).table,
        online_from=ledger.online_from(),
        entries=[entry for entry in earlier + later if first <= entry.archive_date <= last],
        holds=[hold for hold in holds.active(ledger) if hold.last >= first],
        blocker=_loss(known.values()) or _blocker(services, ledger, later),
    )


def _loss(entries: Iterable[Entry]) -> Blocker | None:
    """A lost file stops the purge of every day, earlier ones too."""
    lost = (entry for entry in entries if entry.lost and not entry.loss_acknowledged)
    return next((Blocker(entry.archive_date, "lost", entry.lost) for entry in lost), None)


def _blocker(services: Services, ledger: Ledger, entries: list[Entry]) -> Blocker | None:
    """Looks at all days up to the last one asked for, since an earlier day blocks those too."""
    if entries and (found := ledger.first_blocker(entries[-1].archive_date)):
        day, failed = found
        error = next(entry.error for entry in entries if entry.archive_date == day)
        return Blocker(day, "failed" if failed else "missing", error)
    if services.config.purge.policy == "monthly":
        for entry in entries:
            if entry.pending_count and not planned_wait(services, entry):
                return Blocker(entry.archive_date, "pending")
    return None
