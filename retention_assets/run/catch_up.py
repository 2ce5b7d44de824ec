"""A run over many days: everything that is due, oldest first, each source on its own."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from functools import partial

from retention_assets.archive.day import archive_day
from retention_assets.days import days_between, month_of, require_range
from retention_assets.errors import ConfigError, RetentionError, StoreError, Unavailable
from retention_assets.proof.gate import gate_day
from retention_assets.purge.day import purge_day
from retention_assets.purge.eligibility import planned_wait, reason_to_wait
from retention_assets.purge.monthly import purge_month
from retention_assets.run.due import Due, find_due
from retention_assets.run.outcomes import Failed, Outcome
from retention_assets.run.services import Services
from retention_assets.run.step import failure, require_archivable, with_retries
from retention_assets.run.strays import describe_strays

log = logging.getLogger(__name__)

_OUTAGES_IN_A_ROW = 2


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


def run(services: Services, request: Request) -> Iterator[Outcome]:
    """Faults come as `Failed`. Only a senseless request, or no database at all, is raised."""
    selected = request.days(services)
    with_retries(services, "ledger", services.require_ledger)
    due: dict[str, list[Due]] = {}
    for source, days in selected.items():
        try:
            due[source] = with_retries(services, source, partial(_plan, services, source, days))
        except RetentionError as error:
            yield failure(source, None, "archive" if request.archive else "purge", error)
    if services.config.purge.policy == "monthly":
        yield from _by_month(services, request, due)
    else:
        for source in due:
            yield from _by_day(services, request, due[source])


def _plan(services: Services, source: str, days: list[date]) -> list[Due]:
    for strays in describe_strays(services, source):
        log.warning("%s: %s", source, strays)
    return find_due(services, source, days)


def _by_day(services: Services, request: Request, days: list[Due]) -> Iterator[Outcome]:
    outages = 0
    for due in days:
        errors = []
        for outcome in _guarded(services, request, due):
            errors += [outcome.error] if isinstance(outcome, Failed) else []
            yield outcome
        outages = outages + 1 if errors and isinstance(errors[0], Unavailable | StoreError) else 0
        if outages >= _OUTAGES_IN_A_ROW or any(isinstance(e, ConfigError) for e in errors):
            if due is not days[-1]:
                log.warning("%s: leaving its later days to the next run.", due.entry.source)
            return


def _guarded(services: Services, request: Request, due: Due) -> Iterator[Outcome]:
    source, day = due.entry.source, due.entry.archive_date
    try:
        yield from _one_day(services, request, due)
    except RetentionError as error:  # from reading the ledger between steps
        yield failure(source, day, "purge", error)


def _one_day(services: Services, request: Request, due: Due) -> Iterator[Outcome]:
    entry, source, day = due.entry, due.entry.source, due.entry.archive_date
    ledger, monthly = services.ledger(source), services.config.purge.policy == "monthly"
    # What is about to be purged is compared afresh, and gets a new revision if it has changed.
    if request.archive and (
        due.stale or request.reverify or (request.purge and not monthly and _ready(services, due))
    ):
        for step in (archive_day, gate_day):
            yield (outcome := step(services, source, day))
            if isinstance(outcome, Failed):
                return
        entry = with_retries(services, source, partial(ledger.entry, day))
    waiting = planned_wait(services, entry)
    if request.purge and waiting:
        yield waiting
    elif request.purge and not monthly:
        yield from purge_day(services, source, day)
    if waiting or not (monthly and request.purge):
        services.proofs.pop((source, day), None)


def _ready(services: Services, due: Due) -> bool:
    return not with_retries(services, due.entry.source, lambda: reason_to_wait(services, due.entry))


def _by_month(services: Services, request: Request, due: dict[str, list[Due]]) -> Iterator[Outcome]:
    months: dict[date, dict[str, list[Due]]] = {}
    for source, days in due.items():
        for each in days:
            month = month_of(each.entry.archive_date)[0]
            months.setdefault(month, {}).setdefault(source, []).append(each)
    for month, sources in sorted(months.items()):
        for days in sources.values():
            yield from _by_day(services, request, days)
        ripe = {
            (source, each.entry.archive_date)
            for source, days in sources.items()
            for each in days
            if not planned_wait(services, each.entry)
        }
        if request.purge and ripe:
            yield from purge_month(services, month, ripe, may_archive=request.archive)
