"""Comes back for the records that purges have left online, once nothing refers to them any more."""

import time
from collections import Counter
from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import date

from retention_assets.errors import RetentionError, Unavailable
from retention_assets.postgres.records.referrals import find_referrals
from retention_assets.postgres.records.snapshot import BLOCK_SETTINGS, reading
from retention_assets.proof.gate import gate
from retention_assets.purge.order import staying
from retention_assets.retries import retrying
from retention_assets.run.day import Steps, note_failure, work_on_day
from retention_assets.run.outcomes import Archived, Failed, Outcome, Purged, failure
from retention_assets.run.services import Services
from retention_assets.run.waiting import held, paused, planned_wait, reason_to_wait


def referring_first(services: Services, sources: Iterable[str]) -> list[str]:
    """Each source after those that refer to it, as far as that can be. Otherwise as given."""
    wanted, ordered, seen = list(sources), list[str](), set[str]()

    def add(source: str) -> None:
        if source in wanted and source not in seen:
            seen.add(source)
            for referrer in _referring_to(services, source):
                add(referrer)
            ordered.append(source)

    for source in wanted:
        add(source)
    return ordered


def referred_to_by(services: Services, source: str) -> list[str]:
    """The source, and the sources with records left online that its purge may have freed."""
    waiting = [
        name
        for name in services.config.sources
        if name != source and any(e.referred for e in services.ledger(name).entries().values())
    ]
    found = [source]
    for referrer in found:  # the list grows as we go
        found += [n for n in waiting if n not in found and referrer in _referring_to(services, n)]
    return found


def _referring_to(services: Services, source: str) -> list[str]:
    with suppress(RetentionError):  # the source's own run reports it
        references = services.inspect(source).references
        return [name for each in references if each.keeps for name in each.archived_by]
    return []


def purge_freed(
    services: Services, days: Mapping[str, Container[date] | None], *, may_archive: bool
) -> Iterator[Outcome]:
    """Among these days of each source, or all of them. What goes may free more, so it repeats."""
    sources, again = list(days), True
    while again:
        again = False
        for source in list(sources):
            for outcome in _purge_freed(services, source, days[source], may_archive):
                yield outcome
                again |= isinstance(outcome, Purged) and bool(outcome.deleted)
                if isinstance(outcome, Failed) and source in sources:
                    sources.remove(source)


def _purge_freed(
    services: Services, source: str, among: Container[date] | None, may_archive: bool
) -> Iterator[Outcome]:
    retried = retrying(services.config.limits, source)
    try:
        days = retried(_days_with_freed_records, services, source, among)
    except RetentionError as error:
        yield failure(source, None, "purge", error)
        return
    for day in list(days) if may_archive else ():
        for outcome in work_on_day(services, source, day, Steps(archive=True, gate=False)):
            if isinstance(outcome, Failed):
                days.remove(day)
            if not (isinstance(outcome, Archived) and outcome.reused):
                yield outcome
    try:
        # A day that has a new revision waits for earlier days like any other.
        entries = retried(services.ledger(source).entries) if days else {}
        if days := [day for day in days if not reason_to_wait(services, entries[day])]:
            yield from retried(_purge_together, services, source, days, may_archive)
    except RetentionError as error:
        yield note_failure(services.ledger(source), days[0], "purge", error)


def _days_with_freed_records(
    services: Services, source: str, among: Container[date] | None
) -> list[date]:
    """One query, which reads only the rows that were left and those that refer to them."""
    left = {
        day: entry.referred_count
        for day, entry in services.ledger(source).entries().items()
        if entry.referred and entry.state == "purged" and entry.error is None
        if (among is None or day in among) and not planned_wait(services, entry)
    }
    if not left or services.purgers[source].pace.spent:
        return []
    services.journal(source)  # a run of another source has not yet looked for lost files here
    if source in services.losses:
        return []
    inspection = services.inspect(source)
    opening = [*reading(inspection.source), *BLOCK_SETTINGS]
    with services.database.transaction("snapshot", opening) as transaction:
        referrals = find_referrals(transaction, inspection.source, inspection.references, left)
    still = Counter(referral.day for referral in staying(referrals).values())
    return [day for day, records in left.items() if still[day] < records]


def _purge_together(
    services: Services, source: str, days: Collection[date], allow_late: bool
) -> list[Outcome]:
    """Under the leases of all the days, since a chain or a cycle can run through any of them."""
    began, outcomes, verified = time.monotonic(), list[Outcome](), []
    with services.leases(source, days) as leased:
        for day in leased:
            try:
                verified.append(gate(day, allow_late=allow_late))
            except Unavailable:
                raise
            except RetentionError as error:
                outcomes.append(note_failure(day.ledger, day.date, "gate", error))
        deleted = services.purgers[source].purge_together(verified) if verified else []
        entries = [each.day.entry() for each in verified]
    if isinstance(deleted, str):
        why = paused if deleted == "paused" else held
        return outcomes + [why(entry) for entry in entries if why is paused or entry.hold]
    seconds = time.monotonic() - began
    return outcomes + [Purged.of(*each, seconds) for each in zip(entries, deleted, strict=True)]
