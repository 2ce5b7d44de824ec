"""Which days of a source need work, and which rows belong to no day."""

import logging
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from itertools import accumulate

from psycopg.sql import Composable

from retention_assets.errors import LockedOut
from retention_assets.ledger.days import Entry
from retention_assets.postgres.database import settings
from retention_assets.postgres.partitions import in_lots
from retention_assets.postgres.records.snapshot import reading
from retention_assets.postgres.records.survey import STRAY_LIMIT, DayCount, count_days, count_strays
from retention_assets.postgres.source import Source
from retention_assets.proof.finder import RowFinder
from retention_assets.run.services import Services
from retention_assets.run.waiting import planned_wait
from retention_assets.words import count

log = logging.getLogger(__name__)

_WATCHED_RECORDS = 10_000_000
_LOCKED = "%s %s: another session has locked its partition. The next run will look for changes."


@dataclass(frozen=True)
class Due:
    entry: Entry
    stale: bool
    """The day has no revision, or its newest may no longer say what is online."""


def due_by_ledger(services: Services, source: str, days: list[date]) -> list[Due]:
    """Those of `days` that the ledger alone shows not to be done, oldest first."""
    return _due(services.ledger(source).entry_of_each(days), {})


def find_due(services: Services, source: str, days: list[date], *, watch: bool = True) -> list[Due]:
    """Also those whose rows have changed. It takes two counts, however long the history.

    Of the archived days that are still online, it looks at the newest. A change to any other is
    found when that day comes to be purged. A run that archives nothing need not `watch` any.
    """
    inspected = services.inspect(source).source
    entries = services.ledger(source).entry_of_each(days)
    purged = [entry.archive_date for entry in entries if entry.state == "purged"]
    watched = set(_watched(entries) if watch else ())
    due = _due(entries, _count(services, inspected, purged, watched))
    days = [each.entry.archive_date for each in due]
    busy = [d.entry.archive_date for d in due if d.stale or not planned_wait(services, d.entry)]
    services.finders[source] = RowFinder(services.ledger(source), likely=busy, possible=days)
    return due


def _count(
    services: Services, source: Source, purged: list[date], watched: set[date]
) -> dict[date, DayCount]:
    """A lot that meets a locked partition is halved, until only the locked days are left out."""
    counts: dict[date, DayCount] = {}
    lots, no_wait = in_lots(source, [*purged, *watched]), list[Composable]()
    while lots:
        lot, transaction = lots.pop(), None
        try:
            with services.snapshot(source.name) as snapshot:
                transaction = snapshot.transaction
                transaction.prepend(*no_wait)
                counts |= count_days(transaction, source, {*lot} - watched, children=False)
                counts |= count_days(transaction, source, {*lot} & watched)
        except LockedOut:
            if transaction is None:  # it is the whole table
                raise
            no_wait, half = settings(lock_timeout=1), len(lot) // 2
            if half:
                lots += [lot[:half], lot[half:]]
            else:
                log.warning(_LOCKED, source.name, lot[0])
    return counts


def describe_strays(services: Services, source: str) -> list[str]:
    """A sentence for each kind of row that belongs to no day, and so stays online for ever."""
    inspected, first = services.inspect(source).source, services.config.first_day(source)
    with services.database.transaction("read", reading(inspected)) as transaction:
        strays = count_strays(transaction, inspected, first, services.today())
    kinds = (
        (strays.timeless, f"a NULL {inspected.time.name}", "Give them a time"),
        (strays.infinite, f"an infinite {inspected.time.name}", "Give them a time"),
        (strays.early, f"a time before start_date ({first})", "Move start_date back"),
        (strays.distant, "a time over a year ahead", "Correct their time, or time_unit,"),
    )
    return [
        f"{inspected.root.label} has {'at least ' * (strays.partial or rows >= STRAY_LIMIT)}"
        f"{count(rows, 'row')} with {kind}. Such rows belong to no day. "
        f"{fix} to have them archived."
        for rows, kind, fix in kinds
        if rows
    ]


def _due(entries: list[Entry], counts: dict[date, DayCount]) -> list[Due]:
    due = (Due(entry, _stale(entry, counts.get(entry.archive_date))) for entry in entries)
    return [each for each in due if each.stale or each.entry.state != "purged"]


def _watched(entries: list[Entry]) -> list[date]:
    """Bounded, because with purging off every day ever archived is still online."""
    newest = [entry for entry in reversed(entries) if entry.state == "archived"]
    before = accumulate((entry.record_count for entry in newest), initial=0)
    pairs = zip(newest, before, strict=False)
    return [entry.archive_date for entry, records in pairs if records < _WATCHED_RECORDS]


def _stale(entry: Entry, online: DayCount | None) -> bool:
    if entry.state == "missing" or entry.announced_key or entry.edits_to_report:
        return True
    # A hold is the way to stop trying a purged day whose object is gone for good.
    if entry.failed_step in ("archive", "gate") and not (entry.hold and entry.state == "purged"):
        return True
    if online is None:
        return False
    if entry.state == "purged":
        # Lines that the purge passed over, whose rows have since been changed, moved or deleted.
        passed_over = entry.final_count - entry.purged_of_revision - entry.referred_count
        if passed_over > 0 and entry.schema_version > 1 and not (entry.adopted or entry.expired):
            return True
        return (online.final[0], online.pending[0]) != (entry.referred_count, entry.pending_count)
    counts = (online.records, online.pending[0], Decimal(online.fingerprint))
    return counts != (entry.record_count, entry.pending_count, entry.fingerprint)
