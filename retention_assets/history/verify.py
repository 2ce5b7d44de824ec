"""Re-reads what is stored, compares it with the ledger where there is one, and notes the result."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime
from functools import partial

from retention_assets.errors import ConfigError, DatabaseError
from retention_assets.format.keys import RevisionKey
from retention_assets.history.days import UNREADABLE, DayVerified, check_day, check_range
from retention_assets.ledger.days import Entry
from retention_assets.retries import retrying
from retention_assets.run.services import Services

log = logging.getLogger(__name__)

_NEVER = datetime.min.replace(tzinfo=UTC)


def ledger_entries(services: Services, source: str) -> dict[date, Entry]:
    """Empty, with a warning, where the ledger is out of reach."""
    services.config.source(source)
    try:
        services.require_ledger()
        return services.ledger(source).entries()
    except (ConfigError, DatabaseError) as error:
        log.warning("%s: skipped the comparison with the ledger. %s", source, error)
        return {}


def verify(
    services: Services, source: str, first: date | None = None, last: date | None = None
) -> Iterator[DayVerified]:
    entries = ledger_entries(services, source)
    # The object's own digests cover every byte, so the blocks' would only double the hashing.
    for verified in check_range(services, source, first, last, entries, block_digests=False):
        _note(services, verified, entries)
        yield verified


def reverify_oldest(services: Services, source: str, days: int) -> Iterator[DayVerified]:
    """Up to `days` of the ledger's days: those never checked, then those checked longest ago."""
    services.require_ledger()
    entries = services.ledger(source).entries()
    archived = [entry for entry in entries.values() if entry.revision]
    archived.sort(key=lambda entry: (entry.verified_at or _NEVER, entry.archive_date))
    for entry in archived[:days]:
        day = entry.archive_date
        keys = retrying(services.config.limits, source)(
            partial(services.archive(source).revisions, day)
        )
        verified = check_day(services, source, day, keys, entry, block_digests=False)
        _note(services, verified, entries)
        yield verified


def _note(services: Services, verified: DayVerified, entries: Mapping[date, Entry]) -> None:
    """Stamps the day, and has the next run replace its newest revision if that is damaged."""
    entry = entries.get(verified.day)
    newest = RevisionKey.parse(entry.manifest_key) if entry else None
    if not entry or not newest:
        return
    ledger = services.ledger(verified.source)
    damage = [finding for finding in verified.findings if finding.revision == newest.name]
    # A purged day's object can only be put back, and then the failure is over.
    repaired = not damage and entry.state == "purged" and entry.failed_step == "gate"
    with suppress(DatabaseError):  # a role that may only read still gets its answer
        cleared = [ledger.recovered(verified.day)] if repaired else []
        ledger.write(ledger.verified(verified.day, services.clock()), *cleared)
        for finding in damage:
            if finding.subject != UNREADABLE:
                ledger.write(ledger.failed(entry, "gate", finding.subject))
