"""What a run would do. It only reads: it takes no lease, and needs no connection that may write."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from itertools import groupby

from retention_assets.errors import Refused, RetentionError
from retention_assets.journal.inventory import find_loss
from retention_assets.journal.refill import count_online
from retention_assets.journal.writer import Journal
from retention_assets.ledger.days import Entry
from retention_assets.postgres.records.referrals import find_referrals
from retention_assets.postgres.records.snapshot import BLOCK_SETTINGS, reading
from retention_assets.postgres.records.survey import DayCount
from retention_assets.purge.order import staying
from retention_assets.run.catch_up import Request, days_that_are_over, due_days
from retention_assets.run.month import look_ahead
from retention_assets.run.outcomes import Forecast, NotPurged, WouldArchive, WouldPurge, failure
from retention_assets.run.services import Services
from retention_assets.run.waiting import blocked, not_purged, planned_wait

log = logging.getLogger(__name__)


def dry_run(services: Services, request: Request) -> Iterator[Forecast]:
    """Faults come as `Failed`, as in a real run."""
    services.standby = None  # reading there begins with a write on the primary
    rehearsal, selected = _Rehearsal(services, request), days_that_are_over(services, request)
    for source, days in selected.items():
        try:
            yield from rehearsal.archive(source, days)
        except RetentionError as error:
            yield failure(source, None, "archive" if request.archive else "purge", error)
    if request.purge:
        yield from rehearsal.purge()


class _Rehearsal:
    def __init__(self, services: Services, request: Request) -> None:
        self._services, self._request = services, request
        self._due: list[Entry] = []
        """As the run's archive step would leave them."""
        self._changed: set[tuple[str, date]] = set()
        """Days whose rows have come or gone, and that this run would not archive again."""
        self._archived_from: dict[str, date] = {}
        self._first_failed: dict[str, date] = {}
        self._referred: defaultdict[tuple[str, date], Counter[str]] = defaultdict(Counter)

    def archive(self, source: str, days: list[date]) -> Iterator[Forecast]:
        services = self._services
        inspection, ledger = services.inspect(source), services.ledger(source)
        if loss := find_loss(Journal(ledger, services.archive(source)), inspection):
            services.losses[source] = loss
            yield failure(source, None, "gate", loss)
        due = due_days(services, source, days)
        # A run also looks again at each day that it is about to purge.
        counted = [
            each.entry.archive_date
            for each in due
            if each.stale or (self._request.purge and not planned_wait(services, each.entry))
        ]
        counts = count_online(ledger, inspection.source, counted)
        for each in due:
            entry, day = each.entry, each.entry.archive_date
            online = counts.get(day)
            differs = online and online.records != entry.record_count - entry.purged_of_revision
            if online and self._request.archive and (each.stale or differs):
                yield WouldArchive(source, day, online.records)
                entry = _archived(entry, online)
            elif differs and not inspection.source.config.rows_may_change:
                self._changed.add((source, day))
            self._due.append(entry)
        if self._request.archive and days:
            self._archived_from[source] = days[0]

    def purge(self) -> Iterator[Forecast]:
        services, ripe, off = self._services, [], {}
        for entry in self._due:
            if waiting := planned_wait(services, entry):
                yield waiting
                if waiting.reason == "off":
                    off[entry.source] = entry
            else:
                ripe.append(entry)
        for source, entry in off.items():
            if refusal := self._refusal(entry):
                log.warning("%s: with purging on, this would stop it. %s", source, refusal)
        for source, entry in {entry.source: entry for entry in ripe}.items():
            if refusal := self._refusal(entry):
                yield failure(source, None, "purge", refusal)
                ripe = [each for each in ripe if each.source != source]
            else:
                self._find_referred(source, ripe)
        ripe.sort(key=lambda entry: entry.archive_date)
        for first, entries in groupby(ripe, lambda e: services.policy.round_of(e.archive_date)):
            yield from self._round(first, list(entries))

    def _refusal(self, entry: Entry) -> RetentionError | None:
        services, purger = self._services, self._services.purgers[entry.source]
        try:
            purger.require_clear(services.inspect(entry.source), entry.archive_date)
            if entry.key:
                key = services.archive(entry.source).key_of(entry.archive_date, entry.key.name)
                purger.require_lasting(services.store, key)
        except RetentionError as error:
            return error
        return None

    def _find_referred(self, source: str, ripe: list[Entry]) -> None:
        """The records of another source in this run are taken to go first."""
        inspection = self._services.inspect(source)
        others = {entry.source for entry in ripe} - {source}
        references = [each for each in inspection.references if others.isdisjoint(each.archived_by)]
        days = [entry.archive_date for entry in ripe if entry.source == source]
        opening = [*reading(inspection.source), *BLOCK_SETTINGS]
        with self._services.database.transaction("snapshot", opening) as transaction:
            referrals = find_referrals(transaction, inspection.source, references, days)
        for referral in staying(referrals).values():
            self._referred[source, referral.day][referral.reference.label] += 1

    def _round(self, first: date, entries: list[Entry]) -> Iterator[Forecast]:
        if not self._services.policy.proven_together(first):
            yield from map(self._day, entries)
            return
        why = None
        if obstacle := look_ahead(self._services, first):
            why = obstacle.reason
            yield obstacle.failure()
        forecasts = [] if why else list(map(self._day, entries))
        if not why and all(isinstance(each, WouldPurge) for each in forecasts):
            yield from forecasts
            return
        why = why or f"another day of {first:%Y-%m} is in the way"
        stopped = {(e.source, e.day): e for e in forecasts if not isinstance(e, WouldPurge)}
        for entry in entries:
            yield stopped.get((entry.source, entry.archive_date)) or not_purged(entry, "month", why)

    def _day(self, entry: Entry) -> Forecast:
        source, day = entry.source, entry.archive_date
        if waiting := self._blocked(entry):
            return waiting
        if entry.state == "missing" or (source, day) in self._changed:
            self._first_failed[source] = day
            found = "has changed since it was archived" if entry.revision else "has no archive"
            return failure(source, day, "gate", Refused(f"The day {found}. Archive it first."))
        referred = self._referred[source, day]
        records = max(0, entry.deletable_count - referred.total())
        return WouldPurge(source, day, records, entry.pending_count, dict(referred))

    def _blocked(self, entry: Entry) -> NotPurged | None:
        if entry.state == "purged" and not self._services.losses:
            return None
        if failed := self._first_failed.get(entry.source):
            return not_purged(entry, "blocked", f"the earlier day {failed} would fail")
        # The days that the run archives are in nobody's way by then.
        first = self._archived_from.get(entry.source, entry.archive_date)
        waiting = blocked(self._services, replace(entry, archive_date=first))
        return waiting and replace(waiting, day=entry.archive_date)


def _archived(entry: Entry, online: DayCount) -> Entry:
    return replace(
        entry,
        state="archived",
        final_count=online.final[0],
        pending_count=online.pending[0],
        purged_of_revision=0,
    )
