"""A run over many days: everything that is due, oldest first, each source on its own."""

import logging
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import date
from itertools import chain

from retention_assets.days import ONE_DAY, days_between, require_range
from retention_assets.errors import ConfigError, LockedOut, RetentionError, StoreError, Unavailable
from retention_assets.journal.refusals import NotOurArchive
from retention_assets.retries import retrying
from retention_assets.run.ahead import Ahead, Outcomes
from retention_assets.run.day import Steps, require_archivable, work_on_day
from retention_assets.run.due import Due, describe_strays, find_due
from retention_assets.run.month import purge_month
from retention_assets.run.outcomes import Failed, Gated, NotPurged, Outcome, Purged, failure
from retention_assets.run.parquet import copy_to_parquet
from retention_assets.run.referred import purge_freed, referring_first
from retention_assets.run.services import Services
from retention_assets.run.waiting import planned_wait, reason_to_wait

log = logging.getLogger(__name__)

_OUTAGES_IN_A_ROW = 2

_Turn = tuple[Due, Iterable[Outcome]]


@dataclass(frozen=True)
class Request:
    sources: tuple[str, ...] = ()
    """All, if empty."""
    first: date | None = None
    last: date | None = None
    archive: bool = True
    purge: bool = True
    reverify: bool = False
    """Prove each archived day that is still online again, even if nothing shows a change."""

    def days(self, services: Services) -> dict[str, list[date]]:
        """Each source's days. Raises `ConfigError` for a request that makes no sense."""
        config = services.config
        starts = {source: config.first_day(source) for source in self.sources or config.sources}
        require_range(self.first, self.last)
        earliest = min(starts, key=starts.__getitem__)
        for day in filter(None, (self.last, self.first and max(self.first, starts[earliest]))):
            require_archivable(services, earliest, day)
        last = self.last or services.yesterday()
        return {
            source: days_between(max(start, self.first or start), last)
            for source, start in starts.items()
        }


def run(services: Services, request: Request) -> Generator[Outcome]:
    """Faults come as `Failed`. Only a senseless request, or no database at all, is raised."""
    selected = days_that_are_over(services, request)
    rounds: dict[date, dict[str, list[Due]]] = {}
    busy: set[tuple[str, date | None]] = set()
    planned: dict[str, set[date]] = {}
    for source in referring_first(services, selected) if request.purge else selected:
        days = selected[source]
        try:
            retried = retrying(services.config.limits, source)
            for due in retried(_plan, services, source, days, watch=request.archive):
                of_round = rounds.setdefault(services.policy.round_of(due.entry.archive_date), {})
                of_round.setdefault(source, []).append(due)
                if _needs_work(services, request, due):
                    busy.add((source, due.entry.archive_date))
            planned[source] = set(days)
        except RetentionError as error:
            yield failure(source, None, "archive" if request.archive else "purge", error)
        if loss := services.loss_to_report(source):
            yield failure(source, None, "gate", loss)
    outcomes = chain.from_iterable(
        _Round(services, request, bool(services.policy.proven_together(first))).run(first, due)
        for first, due in sorted(rounds.items())
    )
    yield from _counting_days(services, request, busy, outcomes)
    if request.purge:
        yield from purge_freed(services, planned, may_archive=request.archive)
    if request.archive and services.config.parquet:  # last, so that it delays no purge
        for source in selected:
            yield from copy_to_parquet(services, source, request.first, request.last)


def days_that_are_over(services: Services, request: Request) -> dict[str, list[date]]:
    """Each source's days of the request, up to yesterday by both clocks."""
    selected, limits = request.days(services), services.config.limits
    retrying(limits, "ledger")(services.require_ledger)
    today = retrying(limits, "ledger")(services.today_by_both_clocks)
    if services.today() > today + ONE_DAY:
        log.warning(
            "By the database's clock it is only %s, so we go by that. Set both right.", today
        )
    return {source: [day for day in days if day < today] for source, days in selected.items()}


def _plan(services: Services, source: str, days: list[date], *, watch: bool) -> list[Due]:
    services.journal(source, list_again=True)
    return due_days(services, source, days, watch=watch)


def due_days(services: Services, source: str, days: list[date], *, watch: bool = True) -> list[Due]:
    """It only reads."""
    with suppress(LockedOut):  # a mere report must not hold back the days that are not locked
        for strays in describe_strays(services, source):
            log.warning("%s: %s", source, strays)
    return find_due(services, source, days, watch=watch)


def _needs_work(services: Services, request: Request, due: Due) -> bool:
    """A day that only goes on waiting takes no time, and would spoil the estimate of it."""
    if request.archive and (due.stale or request.reverify):
        return True
    return request.purge and not planned_wait(services, due.entry)


def _counting_days(
    services: Services,
    request: Request,
    busy: set[tuple[str, date | None]],
    outcomes: Iterable[Outcome],
) -> Iterator[Outcome]:
    """Tells `services.progress` how many of the `busy` days have had their last outcome."""
    total, last = len(busy), (Purged, NotPurged, Failed) if request.purge else (Gated, Failed)
    if busy:
        services.progress("", services.today(), "days", 0, total)
    for outcome in outcomes:
        yield outcome
        if isinstance(outcome, last) and outcome.day and (outcome.source, outcome.day) in busy:
            busy.remove((outcome.source, outcome.day))
            services.progress(outcome.source, outcome.day, "days", total - len(busy), total)


@dataclass
class _Round:
    services: Services
    request: Request
    together: bool
    """Its days are purged only after all of them are proven, instead of one by one."""
    failed: set[tuple[str, date]] = field(default_factory=set)

    def run(self, first: date, due: dict[str, list[Due]]) -> Iterator[Outcome]:
        for days in due.values():
            with closing(self._turns(days)) as turns:
                yield from self._source(turns, last=days[-1])
        if self.together and self.request.purge:
            entries = (each.entry for days in due.values() for each in days)
            ripe = {
                (e.source, e.archive_date) for e in entries if not planned_wait(self.services, e)
            }
            if ripe:
                may_archive = self.request.archive
                yield from purge_month(self.services, first, ripe, may_archive, self.failed)

    def _source(self, turns: Iterable[_Turn], last: Due) -> Iterator[Outcome]:
        outages = 0
        for due, outcomes in turns:
            errors = []
            for outcome in outcomes:
                if isinstance(outcome, Failed):
                    errors.append(outcome.error)
                    self.failed.add((due.entry.source, due.entry.archive_date))
                yield outcome
            outage = errors and isinstance(errors[0], Unavailable | StoreError)
            outages = outages + 1 if outage else 0
            if outages >= _OUTAGES_IN_A_ROW or any(
                isinstance(e, ConfigError | NotOurArchive) for e in errors
            ):
                if due is not last:
                    log.warning("%s: leaving its other days to the next run.", due.entry.source)
                return

    def _turns(self, days: list[Due]) -> Generator[_Turn]:
        """Oldest first, except that changed days are archived before an earlier one is purged.

        A row may have been moved back to that earlier day. While it is online, we can tell this
        from a row that has vanished.
        """
        stale = [due for due in days if due.stale]
        purging = self.request.archive and self.request.purge and not self.together
        changed = [due for due in stale[1:] if due.entry.revision] if purging else []
        for due in changed:
            entry = due.entry
            yield due, work_on_day(self.services, entry.source, entry.archive_date, Steps(True))
        archived = {due.entry.archive_date for due in changed}
        days = [d for d in days if (d.entry.source, d.entry.archive_date) not in self.failed]

        def work(due: Due, is_ahead: bool) -> Outcomes:
            return self._day(due, due.entry.archive_date in archived, inspected=is_ahead)

        with closing(Ahead(self.services, days, work)) as ahead:
            for due in days:
                with closing(ahead.outcomes(due)) as outcomes:
                    yield due, outcomes

    def _day(self, due: Due, archived: bool, *, inspected: bool) -> Outcomes:
        services, request = self.services, self.request
        entry, source, day = due.entry, due.entry.source, due.entry.archive_date
        purge = request.purge and not self.together
        try:
            retried = retrying(services.config.limits, source)
            # A day that is about to be purged gets a new revision first, if it has changed.
            archive = (
                request.archive
                and not archived
                and (
                    due.stale
                    or request.reverify
                    or (purge and not retried(reason_to_wait, services, entry))
                )
            )
            if archive or (purge and (archived or not planned_wait(services, entry))):
                steps = Steps(archive, purge=purge, allow_late=archived, inspected=inspected)
                yield from work_on_day(services, source, day, steps)
                if purge or (source, day) in self.failed:
                    return
                entry = retried(services.ledger(source).entry, day)
            if request.purge and (waiting := planned_wait(services, entry)):
                yield waiting
        except RetentionError as error:  # from reading the ledger
            yield failure(source, day, "purge", error)
