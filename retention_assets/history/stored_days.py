"""Which revision each day's history starts from, by the journal and a listing of the store."""

from collections.abc import Container
from dataclasses import dataclass
from datetime import date

from retention_assets.errors import Damage
from retention_assets.format.journal import EntryKey
from retention_assets.format.keys import RevisionKey
from retention_assets.store.archive import SourceArchive
from retention_assets.store.journal import StoredJournal, Stranger, list_entries, read_journal


@dataclass(frozen=True)
class StoredDay:
    key: RevisionKey
    manifest_sha256: str | None
    """None if the journal does not name that revision yet."""
    expired: frozenset[str]
    """The names of the revisions that the lifecycle rule has removed a file of."""
    damage: Damage | None


def stored_days(
    archive: SourceArchive, first: date | None, last: date | None
) -> tuple[list[StoredDay], list[Damage]]:
    """The days that are stored or in the journal, oldest first, and the journal's damage."""
    if first and first == last:
        entries, listing = list_entries(archive), archive.store.sizes(archive.folder(first))
    else:
        listing = archive.store.sizes(archive.prefix)
        entries = EntryKey.among(listing)
    journal = read_journal(archive, entries)
    for cold in journal.cold:
        raise cold
    keys: dict[date, list[RevisionKey]] = {day: [] for day in journal.days}
    for each in filter(None, map(RevisionKey.parse, listing)):
        keys.setdefault(each.day, []).append(each)
    days = [day for day in sorted(keys) if (first or day) <= day <= (last or day)]
    if any((key := journal.unnamed(d, keys[d])) and not journal.expects(key) for d in days):
        journal = read_journal(archive)  # a run may have begun while we listed
    found = (_stored_day(archive, journal, day, keys[day], listing) for day in days)
    return list(filter(None, found)), journal.damage


def _stored_day(
    archive: SourceArchive,
    journal: StoredJournal,
    day: date,
    keys: list[RevisionKey],
    listing: Container[str],
) -> StoredDay | None:
    record, key, digest, damage = journal.record(day), journal.unnamed(day, keys), None, None
    if key and not journal.expects(key):
        damage = Stranger(key)
    if key is None and record.revision:
        key, digest = archive.key_of(day, record.revision), record.manifest_sha256
    if key is None:
        return None
    # A file that is gone too soon is found when it is read.
    gone = (
        name for name in (*record.files, *key.files) if archive.folder(day) + name not in listing
    )
    expired = (name.partition(".")[0] for name in gone if archive.file_has_expired(day, name))
    return StoredDay(key, digest, frozenset(expired), damage)
