"""The monthly policy: all of a month is proven, in every source, before any of it is deleted."""

from collections.abc import Container, Generator, Iterator
from datetime import date
from functools import partial

from retention_assets.archive.day import archive_day
from retention_assets.days import days_between, month_of
from retention_assets.errors import Refused, RetentionError
from retention_assets.ledger.entries import Entry
from retention_assets.postgres.records.snapshot import reading
from retention_assets.postgres.records.survey import count_days
from retention_assets.proof.gate import gate_day
from retention_assets.purge.day import purge_day
from retention_assets.purge.eligibility import blocked, not_purged, planned_wait
from retention_assets.purge.preflight import clear_to_purge, require_lasting
from retention_assets.run.outcomes import Failed, Gated, Outcome
from retention_assets.run.services import Services
from retention_assets.run.step import failure, with_retries

_Obstacle = tuple[str, date, str]


def purge_month(
    services: Services, day: date, wanted: Container[tuple[str, date]] | None, *, may_archive: bool
) -> Iterator[Outcome]:
    """Prove the month that `day` is in, then purge its `wanted` days, or all of them."""
    first, last = month_of(day)
    days = {
        source: days_between(max(first, services.config.first_day(source)), last)
        for source in services.config.sources
    }
    unheld = [
        entry
        for source in days
        for entry in map(services.ledger(source).entry, days[source])
        if not planned_wait(services, entry)
    ]
    chosen = [e for e in unheld if wanted is None or (e.source, e.archive_date) in wanted]
    if waiting := [reason for entry in chosen if (reason := blocked(services, entry))]:
        yield from waiting
        return
    obstacle = _look_ahead(services, unheld) or (
        yield from _reverify(services, unheld, may_archive)
    )
    if obstacle:
        source, culprit, cause = obstacle
        message = f"nothing of {first:%Y-%m} is purged, because {source} {culprit} {cause}"
        yield failure(source, culprit, "purge", Refused(message[0].upper() + message[1:] + "."))
    for source, each in ((entry.source, entry.archive_date) for entry in chosen):
        if not obstacle:
            for outcome in purge_day(services, source, each):
                yield outcome
                if isinstance(outcome, Failed):  # something has changed since the month was proven
                    obstacle = source, each, "has failed"
                    message = f"the purge of {first:%Y-%m} stopped, because {source} {each} failed"
        elif (current := services.ledger(source).entry(each)).state != "purged":
            yield not_purged(current, "month", message)
    services.proofs.clear()


def _look_ahead(services: Services, entries: list[Entry]) -> _Obstacle | None:
    """The cheap reasons, so that a stuck row does not cost a month's rendering every night."""
    for source in dict.fromkeys(entry.source for entry in entries):
        days = [entry.archive_date for entry in entries if entry.source == source]
        try:
            if found := with_retries(
                services, source, partial(_in_the_way, services, source, days)
            ):
                return found
        except RetentionError as error:
            return source, days[0], f"cannot be purged. {str(error).rstrip('.')}"
    return None


def _in_the_way(services: Services, source: str, days: list[date]) -> _Obstacle | None:
    inspection = services.inspect(source)
    with services.database.transaction("snapshot", reading(inspection.source)) as transaction:
        counts = count_days(transaction, inspection.source, days, children=False)
    for day, count in counts.items():
        if count.pending[0]:
            return source, day, f"has {count.pending[0]} pending rows"
    clear_to_purge(services, inspection, days[0])
    return None


def _reverify(
    services: Services, entries: list[Entry], may_archive: bool
) -> Generator[Outcome, None, _Obstacle | None]:
    obstacle = None
    for entry in entries:
        source, day = entry.source, entry.archive_date
        outcome: Outcome | None = None
        if may_archive and (source, day) not in services.proofs:
            yield (outcome := archive_day(services, source, day))
        if not isinstance(outcome, Failed):
            yield (outcome := gate_day(services, source, day))
        obstacle = obstacle or _objection(services, source, day, outcome)
    return obstacle


def _objection(services: Services, source: str, day: date, outcome: Outcome) -> _Obstacle | None:
    if not isinstance(outcome, Gated):
        return source, day, "has failed"
    if outcome.pending:
        return source, day, f"has {outcome.pending} pending rows"
    try:
        require_lasting(services, services.proofs[source, day].revision)
    except RetentionError as error:
        return source, day, f"cannot be purged. {str(error).rstrip('.')}"
    return None
