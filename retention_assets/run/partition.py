"""The purge of one partition, as its asset asks for it."""

from collections.abc import Iterator
from datetime import date

from retention_assets.errors import RetentionError
from retention_assets.run.day import Steps, require_archivable, work_on_day
from retention_assets.run.month import purge_month
from retention_assets.run.outcomes import Failed, Outcome, failure
from retention_assets.run.referred import purge_freed, referred_to_by
from retention_assets.run.services import Services
from retention_assets.run.waiting import reason_to_wait


def purge_partition(
    services: Services, source: str, day: date, *, may_archive: bool
) -> Iterator[Outcome]:
    """May also purge other days: those that waited for this one, or the rest of its month. Records
    that earlier purges have left go too, in any source, if this one was the last to refer to them.

    `may_archive` says that the run has archived this day, and may do so with those others.
    """
    try:
        require_archivable(services, source, day)
        ledger = services.ledger(source)
        reason = reason_to_wait(services, ledger.entry(day))
        if reason and reason.blocked:
            # A backfill runs days in any order. Set `waiting` before checking again. If the earlier
            # day finishes in between, either we see that, or its run sees the flag.
            ledger.write(ledger.purge_requested(day))
        yield from _purge(services, source, day, Steps(purge=True, allow_late=may_archive))
        yield from _those_that_waited(services, source, day, may_archive)
        if not reason:
            sources = dict.fromkeys(referred_to_by(services, source))
            yield from purge_freed(services, sources, may_archive=may_archive)
    except RetentionError as error:
        yield failure(source, day, "purge", error)


def _purge(services: Services, source: str, day: date, steps: Steps) -> Iterator[Outcome]:
    entry = services.ledger(source).entry(day)
    done_or_waits = entry.state == "purged" or reason_to_wait(services, entry)
    if services.policy.proven_together(day) and not done_or_waits:
        return purge_month(services, day, None, may_archive=steps.allow_late)
    return work_on_day(services, source, day, steps)


def _those_that_waited(
    services: Services, source: str, day: date, may_archive: bool
) -> Iterator[Outcome]:
    steps = Steps(archive=may_archive, purge=True, allow_late=may_archive)
    for name in services.policy.must_follow(source, day):
        ledger = services.ledger(name)
        for later in [entry.archive_date for entry in ledger.entries().values() if entry.waiting]:
            entry = ledger.entry(later)
            if later <= day or not entry.waiting or reason_to_wait(services, entry):
                continue
            for outcome in _purge(services, name, later, steps):
                yield outcome
                if isinstance(outcome, Failed):
                    return
