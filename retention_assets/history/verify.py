"""Re-reads what is stored, compares it with the ledger where there is one, and notes the result."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

from retention_assets.days import days_between, last_complete_day, require_range
from retention_assets.errors import ConfigError, Damage, DatabaseError, ObjectCold
from retention_assets.format.keys import RevisionKey
from retention_assets.history.chain import DayVerified, Defect, check_day
from retention_assets.journal.refusals import NotOurArchive
from retention_assets.journal.writer import Journal
from retention_assets.ledger.days import Entry, Ledger
from retention_assets.ledger.installation import require_installed
from retention_assets.ledger.journal import has_head
from retention_assets.parallel import in_order
from retention_assets.retries import retrying
from retention_assets.store.archive import SourceArchive
from retention_assets.store.journal import read_journal

log = logging.getLogger(__name__)

_DAYS_AT_ONCE = 3
_NEVER = datetime.min.replace(tzinfo=UTC)


@dataclass(frozen=True)
class JournalVerified:
    head: str | None
    entries: int
    """The head's number."""
    chain: frozenset[str]
    """The SHA-256 of each entry that the head leads back to."""
    findings: tuple[Defect, ...]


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


def verify_journal(archive: SourceArchive, ledger: Ledger) -> JournalVerified:
    """Reads every entry. `verify` compares the days with what the entries say."""
    retried = retrying(ledger.config.limits, archive.source)
    journal = retried(read_journal, archive, every_entry=True)
    head, findings = journal.head, [Defect.of(damage) for damage in journal.damage]
    if journal.cold:
        log.warning("%s: some of the journal is in cold storage, and was not read.", archive.source)
    if not head and retried(_needs_journal, archive):
        findings.append(Defect(f"The journal in {archive.prefix} is missing.", "a journal", "none"))
    try:
        with suppress(ConfigError, DatabaseError):  # `verify` warns that the ledger is out of reach
            if has_head(ledger):
                retried(Journal(ledger, archive).require_last, [head] if head else [])
    except NotOurArchive as refusal:
        findings.append(Defect(str(refusal), "the ledger's head", "another"))
    return JournalVerified(
        head.sha256 if head else None,
        head.number if head else 0,
        frozenset(journal.chain),
        tuple(findings),
    )


def _needs_journal(archive: SourceArchive) -> bool:
    """Release 0.2.0 wrote none. Since then, an entry comes before every manifest."""
    newest = max(archive.revisions(), key=lambda key: key.stamp, default=None)
    with suppress(Damage, ObjectCold):
        if newest and not archive.has_expired(newest.taken_at):
            return archive.load(newest).manifest.schema_version > 1
    return False


def verify(
    archive: SourceArchive, ledger: Ledger, first: date | None = None, last: date | None = None
) -> Iterator[DayVerified]:
    """Every day that is stored, is known, or ought to be. An open end stops at the newest."""
    require_range(first, last)
    # The listing comes last, so that a run that is under way cannot make a revision look lost.
    config, entries = ledger.config, ledger_entries(ledger)
    retried = retrying(config.limits, archive.source)
    journal = retried(read_journal, archive)
    stored: dict[date, list[RevisionKey]] = {}
    for key in retried(archive.revisions):
        if key.name not in journal.record(key.day).disowned:
            stored.setdefault(key.day, []).append(key)
    known = {*stored, *(day for day, entry in entries.items() if entry.revision)}
    known |= {day for day, record in journal.days.items() if record.revision}
    yesterday = last_complete_day(archive.clock(), config.timezone)
    end = min(last or max(known, default=date.min), yesterday)
    expected = days_between(config.first_day(archive.source), end)
    days = (day for day in sorted({*known, *expected}) if (first or day) <= day <= (last or day))

    def check(day: date) -> DayVerified:
        return check_day(archive, config, journal, day, stored.get(day, []), entries.get(day))

    for verified in in_order(check, days, _DAYS_AT_ONCE):
        _note(ledger, archive.clock(), verified, entries)
        yield verified


def reverify_oldest(archive: SourceArchive, ledger: Ledger, days: int) -> Iterator[DayVerified]:
    """Up to `days` of the ledger's days: those never checked, then those checked longest ago."""
    entries, config = _entries(ledger), ledger.config
    retried = retrying(config.limits, archive.source)
    journal = retried(read_journal, archive)
    archived = [entry for entry in entries.values() if _is_worth_reading(archive, entry)]
    archived.sort(key=lambda entry: (entry.verified_at or _NEVER, entry.archive_date))
    for entry in archived[:days]:
        day = entry.archive_date
        verified = check_day(archive, config, journal, day, retried(archive.revisions, day), entry)
        _note(ledger, archive.clock(), verified, entries)
        yield verified


def _is_worth_reading(archive: SourceArchive, entry: Entry) -> bool:
    """Not if its loss is acknowledged, or if it was read after all of it had expired."""
    if entry.key is None or entry.loss_acknowledged:
        return False
    age = (entry.verified_at or _NEVER) - entry.key.taken_at
    return not (entry.expired and age > timedelta(seconds=archive.expire_after or 0))


def _note(
    ledger: Ledger, now: datetime, verified: DayVerified, entries: Mapping[date, Entry]
) -> None:
    """Stamps the day, and has the next run replace its newest revision if that is damaged."""
    entry = entries.get(verified.day)
    if not entry or not entry.key:
        return
    damage = [finding for finding in verified.findings if finding.revision == entry.key.name]
    # A purged day's object can only be put back, and then the failure is over.
    sound = not damage and not verified.cold
    repaired = sound and entry.state == "purged" and entry.failed_step == "gate"
    with suppress(DatabaseError):  # a role that may only read still gets its answer
        cleared = [ledger.recovered(verified.day)] if repaired else []
        ledger.write(ledger.verified(verified.day, now), *cleared)
        for finding in damage:
            if not finding.unreadable:
                ledger.write(ledger.failed(entry, "gate", finding.subject))
