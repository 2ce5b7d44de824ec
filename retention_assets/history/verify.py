"""Re-reads what is stored, compares it with the ledger where there is one, and notes the result."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime
from functools import partial

from retention_assets.days import days_between, last_complete_day, require_range
from retention_assets.errors import ConfigError, DatabaseError
from retention_assets.format.keys import RevisionKey
from retention_assets.history.chain import UNREADABLE, DayVerified, check_day
from retention_assets.ledger.days import Entry, Ledger
from retention_assets.ledger.installation import require_installed
from retention_assets.parallel import in_order
from retention_assets.retries import retrying
from retention_assets.store.archive import SourceArchive

log = logging.getLogger(__name__)

_DAYS_AT_ONCE = 3
_NEVER = datetime.min.replace(tzinfo=UTC)


def ledger_entries(ledger: Ledger) -> dict[date, Entry]:
    """Empty, with a warning, where the ledger is out of reach."""
    ledger.config.source(ledger.source)
    try:
        return _entries(ledger)
    except (ConfigError, DatabaseError) as error:
        log.warning("%s: skipped the comparison with the ledger. %s", ledger.source, error)
        return {}


def _entries(ledger: Ledger) -> dict[date, Entry]:
    with ledger.database.transaction("read") as transaction:
        require_installed(transaction, ledger.config.database.ledger_schema)
    return ledger.entries()


def verify(
    archive: SourceArchive,
    ledger: Ledger,
    now: datetime,
    first: date | None = None,
    last: date | None = None,
) -> Iterator[DayVerified]:
    """Every day that is stored, is in the ledger, or ought to be. An open end stops at the newest."""
    require_range(first, last)
    # The ledger comes first, so that a run that is under way cannot make a revision look lost.
    config, entries = ledger.config, ledger_entries(ledger)
    stored: dict[date, list[RevisionKey]] = {}
    for key in retrying(config.limits, archive.source)(archive.revisions):
        stored.setdefault(key.day, []).append(key)
    known = {*stored, *(day for day, entry in entries.items() if entry.revision)}
    end = min(last or max(known, default=date.min), last_complete_day(now, config.timezone))
    expected = days_between(config.first_day(archive.source), end)
    days = (day for day in sorted({*known, *expected}) if (first or day) <= day <= (last or day))

    def check(day: date) -> DayVerified:
        return check_day(archive, config.limits, day, stored.get(day, []), entries.get(day))

    for verified in in_order(check, days, _DAYS_AT_ONCE):
        _note(ledger, now, verified, entries)
        yield verified


def reverify_oldest(
    archive: SourceArchive, ledger: Ledger, now: datetime, days: int
) -> Iterator[DayVerified]:
    """Up to `days` of the ledger's days: those never checked, then those checked longest ago."""
    entries, limits = _entries(ledger), ledger.config.limits
    archived = [entry for entry in entries.values() if entry.revision]
    archived.sort(key=lambda entry: (entry.verified_at or _NEVER, entry.archive_date))
    for entry in archived[:days]:
        day = entry.archive_date
        keys = retrying(limits, archive.source)(partial(archive.revisions, day))
        verified = check_day(archive, limits, day, keys, entry)
        _note(ledger, now, verified, entries)
        yield verified


def _note(
    ledger: Ledger, now: datetime, verified: DayVerified, entries: Mapping[date, Entry]
) -> None:
    """Stamps the day, and has the next run replace its newest revision if that is damaged."""
    entry = entries.get(verified.day)
    newest = RevisionKey.parse(entry.manifest_key) if entry else None
    if not entry or not newest:
        return
    damage = [finding for finding in verified.findings if finding.revision == newest.name]
    # A purged day's object can only be put back, and then the failure is over.
    repaired = not damage and entry.state == "purged" and entry.failed_step == "gate"
    with suppress(DatabaseError):  # a role that may only read still gets its answer
        cleared = [ledger.recovered(verified.day)] if repaired else []
        ledger.write(ledger.verified(verified.day, now), *cleared)
        for finding in damage:
            if finding.subject != UNREADABLE:
                ledger.write(ledger.failed(entry, "gate", finding.subject))
