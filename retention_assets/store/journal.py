"""Reads a source's journal from the store, and says which of the stored revisions count."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from datetime import date

from retention_assets.errors import Damage, Mismatch, ObjectCold, ObjectMissing
from retention_assets.format.journal import (
    COMPLETE_EVERY,
    DayRecord,
    EntryKey,
    JournalEntry,
    journal_folder,
)
from retention_assets.format.keys import RevisionKey
from retention_assets.parallel import CORES, in_order
from retention_assets.store.archive import SourceArchive

_Loaded = JournalEntry | Damage | ObjectCold


@dataclass
class StoredJournal:
    """It is empty for an archive that only release 0.2.0 has written to."""

    head: EntryKey | None = None
    newest: JournalEntry | None = None
    days: dict[date, DayRecord] = field(default_factory=dict)
    chain: set[str] = field(default_factory=set)
    """The SHA-256 of each entry that was read, and that the head leads back to."""
    damage: list[Damage] = field(default_factory=list)
    cold: list[ObjectCold] = field(default_factory=list)

    def require_whole(self) -> StoredJournal:
        if self.damage:
            first = self.damage[0]
            first.args = (f"{first} If it is lost for good, run `retention setup --moved`.",)
            raise first
        if self.cold:
            raise self.cold[0]
        return self

    def record(self, day: date) -> DayRecord:
        return self.days.get(day) or DayRecord(day=day)

    def unnamed(self, day: date, stored: Iterable[RevisionKey]) -> RevisionKey | None:
        """The newest of the day's stored revisions, if the journal has not got that far."""
        record = self.record(day)
        newest = max((key for key in stored if key.name not in record.disowned), default=None)
        return newest if newest and newest.name > (record.revision or "") else None

    def expects(self, key: RevisionKey) -> bool:
        """Whether the database that writes the journal may have written this one since."""
        if self.newest is None or self.newest.open or self.damage or self.cold:
            return True
        return key.name <= (self.record(key.day).announced or "")


class Stranger(Damage):
    """A revision that no run of the journal's database can have written."""

    def __init__(self, key: RevisionKey) -> None:
        cure = (
            "Put back the journal's newest entries, if they were removed. Otherwise find out who "
            "wrote it, and run `retention setup --moved --other-was copy` to leave it out of the "
            "history, or `--other-was real` to take it in."
        )
        problem = f"The file {key.manifest} is not in the journal."
        Mismatch.__init__(self, problem, cure, "no such revision", key.name)
        self.key = key.manifest


def list_entries(archive: SourceArchive, *numbers: int) -> list[EntryKey]:
    """All entries, or only those with these numbers."""
    folders = [journal_folder(archive.prefix, n) for n in numbers]
    keys = map(archive.store.keys, folders or [journal_folder(archive.prefix)])
    return EntryKey.among(key for found in keys for key in found)


def load_entry(archive: SourceArchive, entry_key: EntryKey) -> JournalEntry:
    key = entry_key.under(archive.prefix)
    try:
        entry = JournalEntry.from_bytes(key, entry_key, b"".join(archive.store.read(key)))
    except ObjectMissing:
        raise Damage.missing(key) from None
    Damage.require(key, "source", archive.source, entry.source)
    Damage.require(key, "instance_id", archive.instance_id, entry.instance_id)
    return entry


def read_journal(
    archive: SourceArchive, listed: Iterable[EntryKey] | None = None, *, every_entry: bool = False
) -> StoredJournal:
    """Back from the head to a complete entry or, with `every_entry`, to the first."""
    by_number: dict[int, list[EntryKey]] = {}
    for key in sorted(list_entries(archive) if listed is None else listed, reverse=True):
        by_number.setdefault(key.number, []).append(key)
    journal, later = StoredJournal(), None
    oldest = _last_complete(max(by_number, default=1))
    wanted = [n for n in by_number if every_entry or n >= oldest]
    complete = False
    with closing(in_order(lambda n: _load_all(archive, by_number[n]), wanted, CORES)) as loaded:
        for number, found in zip(wanted, loaded, strict=True):
            key, entry = _choose(found, later)
            journal.head = journal.head or key
            if later and (later.number - 1, later.previous_sha256) != (number, key.sha256):
                journal.damage += _missing_before(archive, later)
            later = entry if isinstance(entry, JournalEntry) else None
            if isinstance(entry, ObjectCold):
                journal.cold.append(entry)
            elif isinstance(entry, Damage):
                journal.damage.append(entry)
            if not journal.damage:
                journal.chain.add(key.sha256)
            if later and not complete:
                journal.newest = journal.newest or later
                journal.days = {record.day: record for record in later.days} | journal.days
                complete = later.complete
            if complete and not every_entry:
                return journal
    if later:
        journal.damage += _missing_before(archive, later)
    return journal


def own_revisions(archive: SourceArchive, day: date | None = None) -> list[RevisionKey]:
    """Of one day or of all, oldest first, without those of a copy of the database or a stranger."""
    keys, journal = archive.revisions(day), read_journal(archive)
    return [
        key
        for key in keys
        if key.name not in journal.record(key.day).disowned
        and (not journal.unnamed(key.day, [key]) or journal.expects(key))
    ]


def _last_complete(number: int) -> int:
    return number - (number - 1) % COMPLETE_EVERY


def _load_all(archive: SourceArchive, keys: list[EntryKey]) -> dict[EntryKey, _Loaded]:
    def load(key: EntryKey) -> _Loaded:
        try:
            return load_entry(archive, key)
        except (Damage, ObjectCold) as fault:
            return fault

    return {key: load(key) for key in keys}


def _choose(
    found: Mapping[EntryKey, _Loaded], later: JournalEntry | None
) -> tuple[EntryKey, _Loaded]:
    """Two databases can write one number at once. The later one sees that, and goes no further."""

    def rank(key: EntryKey) -> tuple[bool, float]:
        entry = found[key]
        when = entry.written_at.timestamp() if isinstance(entry, JournalEntry) else float("inf")
        return not (later and later.previous_sha256 == key.sha256), when

    best = min(found, key=rank)
    return best, found[best]


def _missing_before(archive: SourceArchive, entry: JournalEntry) -> Iterator[Damage]:
    if entry.previous_sha256 and not archive.has_expired(entry.previous_written_at):
        yield Damage.missing(
            EntryKey(entry.number - 1, entry.previous_sha256).under(archive.prefix)
        )
