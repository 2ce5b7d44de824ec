"""Which days of a source need work. It takes two counts, however long the history."""

from dataclasses import dataclass
from datetime import date
from itertools import accumulate

from retention_assets.ledger.entries import Entry
from retention_assets.postgres.records.snapshot import reading
from retention_assets.postgres.records.survey import DayCount, count_days
from retention_assets.run.services import Services

_WATCHED_RECORDS = 10_000_000


@dataclass(frozen=True)
class Due:
    entry: Entry
    stale: bool
    """The day has no revision, or its newest may no longer say what is online."""


def find_due(
    services: Services, source: str, days: list[date], *, watch_online: bool = True
) -> list[Due]:
    """Those of `days` that are not done, oldest first.

    `watch_online` also looks for changes to the newest archived days that are still online, which
    reads their rows once. Any other such change is found when its day comes to be purged.
    """
    inspected = services.inspect(source).source
    known = services.ledger(source).entries()
    entries = [known.get(day) or Entry(source, day) for day in days]
    purged = [entry.archive_date for entry in entries if entry.state == "purged"]
    online = _watched(entries) if watch_online else []
    with services.database.transaction("snapshot", reading(inspected)) as transaction:
        counts = count_days(transaction, inspected, purged, children=False)
        counts |= count_days(transaction, inspected, online)
    due = (Due(entry, _stale(entry, counts.get(entry.archive_date))) for entry in entries)
    return [each for each in due if each.stale or each.entry.state != "purged"]


def _watched(entries: list[Entry]) -> list[date]:
    """Bounded, because with purging off every day ever archived is still online."""
    newest = [entry for entry in reversed(entries) if entry.state == "archived"]
    before = accumulate((entry.record_count for entry in newest), initial=0)
    pairs = zip(newest, before, strict=False)
    return [entry.archive_date for entry, records in pairs if records < _WATCHED_RECORDS]


def _stale(entry: Entry, count: DayCount | None) -> bool:
    if entry.state == "missing" or entry.announced_key:
        return True
    # A hold is the way to stop trying a purged day whose object is gone for good.
    if entry.failed_step in ("archive", "gate") and not (entry.hold and entry.state == "purged"):
        return True
    if count and entry.state == "purged":
        return count.final[0] > 0 or count.pending[0] != entry.pending_count
    if count is None:
        return False
    children = sum(count.final[1:]) + sum(count.pending[1:])
    found = (count.records, count.pending[0], children)
    archived = (entry.record_count, entry.pending_count, sum(entry.child_counts.values()))
    return found != archived or count.newest >= entry.horizon
