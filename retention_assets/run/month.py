"""The monthly policy's purge: all of a month is proven, in every source, before any of it goes."""

from collections.abc import Collection, Container, Generator, Iterator
from datetime import date
from typing import NamedTuple

from retention_assets.errors import Refused, RetentionError
from retention_assets.ledger.days import Entry
from retention_assets.postgres.records.survey import count_days
from retention_assets.retries import retrying
from retention_assets.run.day import Steps, work_on_day
from retention_assets.run.outcomes import Failed, Gated, NotPurged, Outcome, failure
from retention_assets.run.referred import referring_first
from retention_assets.run.services import Services
from retention_assets.run.waiting import blocked, not_purged, planned_wait
from retention_assets.words import count


class _Obstacle(NamedTuple):
    source: str
    day: date
    cause: str

    @property
    def reason(self) -> str:
        source, day, cause = self
        return f"nothing of {day:%Y-%m} is purged, because {source} {day} {cause}"

    def failure(self) -> Failed:
        sentence = f"{self.reason[0].upper()}{self.reason[1:]}."
        return failure(self.source, self.day, "purge", Refused(sentence))


def purge_month(
    services: Services,
    day: date,
    wanted: Container[tuple[str, date]] | None,
    may_archive: bool,
    failed: Collection[tuple[str, date]] = (),
) -> Iterator[Outcome]:
    """Prove the month that `day` is in, then purge its `wanted` days, or all of them.

    `failed` are the days that have failed earlier in this run.
    """
    unheld = _unheld(services, day)
    chosen = [e for e in unheld if wanted is None or (e.source, e.archive_date) in wanted]
    if waiting := [reason for entry in chosen if (reason := blocked(services, entry))]:
        yield from waiting
        return

    named = ((entry.source, entry.archive_date) for entry in unheld)
    obstacle = (
        next((_Obstacle(*each, "has failed") for each in named if each in failed), None)
        or look_ahead(services, day)
        or (yield from _prove_all(services, unheld, may_archive))
    )
    why = obstacle.reason if obstacle else None
    if obstacle:
        yield obstacle.failure()
    order = referring_first(services, services.config.sources)
    chosen.sort(key=lambda entry: order.index(entry.source))
    for source, each in ((entry.source, entry.archive_date) for entry in chosen):
        if why is None:
            steps = Steps(purge=True, allow_late=may_archive)
            for outcome in work_on_day(services, source, each, steps):
                if not isinstance(outcome, Gated):  # that was reported above
                    yield outcome
                if isinstance(outcome, Failed):  # something has changed since the month was proven
                    why = f"the purge of {day:%Y-%m} stopped, because {source} {each} failed"
        elif (entry := services.ledger(source).entry(each)).state != "purged":
            yield not_purged(entry, "month", why)


def _unheld(services: Services, day: date) -> list[Entry]:
    return [
        entry
        for source, days in services.policy.proven_together(day).items()
        for entry in map(services.ledger(source).entry, days)
        if not planned_wait(services, entry)
    ]


def look_ahead(services: Services, day: date) -> _Obstacle | None:
    """The cheap reasons, so that a stuck row does not cost a month's gates. It only reads."""
    entries = _unheld(services, day)
    for source in dict.fromkeys(entry.source for entry in entries):
        days = [entry.archive_date for entry in entries if entry.source == source]
        try:
            if found := retrying(services.config.limits, source)(
                _in_the_way, services, source, days
            ):
                return found
        except RetentionError as error:
            return _refused(source, days[0], error)
    return None


def _in_the_way(services: Services, source: str, days: list[date]) -> _Obstacle | None:
    inspection = services.inspect(source)
    with services.snapshot(source) as snapshot:
        counts = count_days(snapshot.transaction, inspection.source, days, children=False)
    for day, online in counts.items():
        if online.pending[0]:
            return _Obstacle(source, day, f"has {count(online.pending[0], 'pending row')}")
    services.purgers[source].require_clear(inspection, days[0])
    return None


def _prove_all(
    services: Services, entries: list[Entry], may_archive: bool
) -> Generator[Outcome, None, _Obstacle | None]:
    obstacle = None
    for entry in entries:
        source, day = entry.source, entry.archive_date
        for outcome in work_on_day(services, source, day, Steps(archive=may_archive)):
            yield outcome
        obstacle = obstacle or _objection(services, source, day, outcome)
    return obstacle


def _objection(services: Services, source: str, day: date, last: Outcome) -> _Obstacle | None:
    if isinstance(last, NotPurged) and last.reason == "expired":
        return None
    if not isinstance(last, Gated):
        return _Obstacle(source, day, "has failed")
    if last.pending:
        return _Obstacle(source, day, f"has {count(last.pending, 'pending row')}")
    try:
        if key := services.ledger(source).entry(day).key:
            archive = services.archive(source)
            services.purgers[source].require_lasting(archive.store, archive.key_of(day, key.name))
    except RetentionError as error:
        return _refused(source, day, error)
    return None


def _refused(source: str, day: date, error: RetentionError) -> _Obstacle:
    return _Obstacle(source, day, f"cannot be purged. {str(error).rstrip('.')}")
