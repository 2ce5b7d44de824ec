"""The purge of one partition, as an asset asks for it."""

from collections.abc import Iterator
from datetime import date

from retention_assets.archive.day import archive_day
from retention_assets.errors import RetentionError
from retention_assets.proof.gate import gate_day
from retention_assets.purge.day import purge_day
from retention_assets.purge.eligibility import reason_to_wait
from retention_assets.purge.monthly import purge_month
from retention_assets.run.outcomes import Failed, Outcome
from retention_assets.run.services import Services
from retention_assets.run.step import failure, require_archivable, with_retries


def purge_partition(
    services: Services, source: str, day: date, *, may_archive: bool
) -> Iterator[Outcome]:
    """May also purge other days: those that waited for this one, or the rest of its month.

    `may_archive` lets those other days get a new revision first, if they have changed.
    """
    try:
        require_archivable(services, source, day)
        with_retries(services, source, services.require_ledger)
        ledger = services.ledger(source)
        reason = reason_to_wait(services, ledger.entry(day))
        if reason and reason.blocked:
            # A backfill runs days in any order, so a day that is early leaves word in the ledger.
            # Word first, then another look: either we see the earlier day, or its run sees us.
            ledger.write(ledger.saving(day, waiting=True))
        yield from _purge(services, source, day, may_archive)
        yield from _those_that_waited(services, source, day, may_archive)
    except RetentionError as error:
        yield failure(source, day, "purge", error)


def _purge(services: Services, source: str, day: date, may_archive: bool) -> Iterator[Outcome]:
    entry = services.ledger(source).entry(day)
    if _daily(services) or entry.state == "purged" or reason_to_wait(services, entry):
        return purge_day(services, source, day)
    return purge_month(services, day, None, may_archive=may_archive)


def _those_that_waited(
    services: Services, source: str, day: date, may_archive: bool
) -> Iterator[Outcome]:
    for name in [source] if _daily(services) else services.config.sources:
        ledger = services.ledger(name)
        for later in [entry.archive_date for entry in ledger.entries().values() if entry.waiting]:
            entry = ledger.entry(later)
            if later <= day or not entry.waiting or reason_to_wait(services, entry):
                continue
            for step in (archive_day, gate_day) if may_archive else ():
                yield (outcome := step(services, name, later))
                if isinstance(outcome, Failed):
                    return
            for result in _purge(services, name, later, may_archive):
                yield result
                if isinstance(result, Failed):
                    return


def _daily(services: Services) -> bool:
    return services.config.purge.policy == "daily"
