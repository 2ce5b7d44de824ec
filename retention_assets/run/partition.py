"""One day of one source, as Dagster's assets, checks and days job ask for it.

A record that arrives after the archive fails nothing here, since the archive and the purge may be
separate runs. It stays online until the next catch-up takes it.
"""

import logging
from collections.abc import Iterator
from datetime import date

from retention_assets.errors import Refused, RetentionError
from retention_assets.purge.purger import Removed
from retention_assets.run.day import Steps, require_archivable, work_on_day
from retention_assets.run.month import purge_month
from retention_assets.run.outcomes import Failed, NotPurged, Outcome, Purged, failure
from retention_assets.run.referred import purge_freed, referred_to_by
from retention_assets.run.services import Services
from retention_assets.run.waiting import not_purged, planned_wait, reason_to_wait

log = logging.getLogger(__name__)


def archive_partition(
    services: Services, source: str, day: date, *, say_why_it_waits: bool
) -> Iterator[Outcome]:
    for outcome in work_on_day(services, source, day, Steps(archive=True, gate=False)):
        yield outcome
    if say_why_it_waits and not isinstance(outcome, Failed):
        entry = services.ledger(source).entry(day)
        if entry.state != "purged" and (waiting := planned_wait(services, entry)):
            yield waiting


def gate_partition(services: Services, source: str, day: date) -> Iterator[Outcome]:
    return work_on_day(services, source, day, Steps(allow_late=True))


def purge_partition(
    services: Services, source: str, day: date, *, may_archive: bool
) -> Iterator[Outcome]:
    """May also purge other days: those that waited for this one, the rest of its month, and the
    records of any source that stayed only because this one referred to them.

    `may_archive` says that this day's archive was launched too, so theirs may be written.
    """
    try:
        require_archivable(services, source, day)
        ledger = services.ledger(source)
        entry = ledger.entry(day)
        if not entry.revision:
            raise Refused(f"The day has no archive. Materialize {source}/archive first.")
        reason = reason_to_wait(services, entry)
        if reason and reason.blocked:
            # A backfill runs days in any order. Set `waiting` before checking again. If the earlier
            # day finishes in between, either we see that, or its run sees the flag.
            ledger.write(ledger.purge_requested(day))
        yield from _purge(services, source, day, may_archive)
        yield from _those_that_waited(services, source, day, may_archive)
        if not reason:
            yield from _those_it_freed(services, source, may_archive)
    except RetentionError as error:
        yield failure(source, day, "purge", error)


def archive_and_purge_partition(services: Services, source: str, day: date) -> Iterator[Outcome]:
    """Under the daily policy, one gate serves both steps."""
    alone, done = not services.policy.proven_together(day), False
    for outcome in work_on_day(services, source, day, Steps(archive=True, purge=alone)):
        done = isinstance(outcome, Purged)
        if not isinstance(outcome, NotPurged):  # the purge below says why, or finds the way clear
            yield outcome
    if done:
        yield from _those_that_waited(services, source, day, may_archive=True)
        yield from _those_it_freed(services, source, may_archive=True)
    elif not isinstance(outcome, Failed):
        yield from purge_partition(services, source, day, may_archive=True)


def _purge(
    services: Services, source: str, day: date, may_archive: bool, *, archive: bool = False
) -> Iterator[Outcome]:
    entry = services.ledger(source).entry(day)
    waiting = reason_to_wait(services, entry)
    if entry.state == "purged" and planned_wait(services, entry):  # such as a hold that came later
        yield Purged.of(entry, Removed({}), 0)
    elif entry.state == "purged" or waiting or not services.policy.proven_together(day):
        steps = Steps(archive=archive, purge=True, allow_late=True)
        for outcome in work_on_day(services, source, day, steps):
            expired = isinstance(outcome, NotPurged) and outcome.reason == "expired"
            yield Purged.of(entry, Removed({}), 0) if expired else outcome
    else:
        others = []
        for outcome in purge_month(services, day, None, may_archive=may_archive):
            yield outcome
            others.append(outcome)
        first = next(iter(others), None)
        if isinstance(first, NotPurged) and all((o.source, o.day) != (source, day) for o in others):
            yield not_purged(entry, "month", f"its month waits for {first.source} {first.day}")


def _those_that_waited(
    services: Services, source: str, day: date, may_archive: bool
) -> Iterator[Outcome]:
    for name in services.policy.must_follow(source, day):
        ledger = services.ledger(name)
        for later in [entry.archive_date for entry in ledger.entries().values() if entry.waiting]:
            entry = ledger.entry(later)
            asked = later > day and entry.waiting and entry.revision
            if not asked or reason_to_wait(services, entry):
                continue
            log.info("Also purging %s %s, which was launched earlier and had to wait.", name, later)
            for outcome in _purge(services, name, later, may_archive, archive=may_archive):
                yield outcome
                if isinstance(outcome, Failed):
                    return


def _those_it_freed(services: Services, source: str, may_archive: bool) -> Iterator[Outcome]:
    sources = dict.fromkeys(referred_to_by(services, source))
    return purge_freed(services, sources, may_archive=may_archive)
