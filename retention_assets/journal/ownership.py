"""Whether this database may write to this store's archive, and how an operator says that it may."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime
from functools import cached_property

from psycopg.sql import Composable

from retention_assets.errors import ConfigError, Damage
from retention_assets.format.journal import EntryKey, Head
from retention_assets.format.keys import RevisionKey
from retention_assets.journal.refill import Refill
from retention_assets.journal.refusals import (
    NotOurArchive,
    Other,
    refusal,
    their_newest,
    what_other_was,
    wrong_store,
)
from retention_assets.journal.writer import Journal, is_in_step
from retention_assets.ledger import day_records
from retention_assets.ledger import journal as in_ledger
from retention_assets.ledger.days import Entry
from retention_assets.ledger.journal import JournalState
from retention_assets.ledger.sources import Identity, moved_after
from retention_assets.postgres.inspection import Inspection
from retention_assets.store.journal import StoredJournal, read_journal
from retention_assets.words import count

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Listing:
    """A source's files, and the ledger from just before, so that a race makes none look lost."""

    state: JournalState
    entries: dict[date, Entry]
    sizes: Mapping[str, int]

    @classmethod
    def take(cls, journal: Journal) -> Listing:
        ledger, archive = journal.ledger, journal.archive
        return cls(
            in_ledger.read_state(ledger), ledger.entries(), archive.store.sizes(archive.prefix)
        )

    @cached_property
    def journal(self) -> list[EntryKey]:
        return EntryKey.among(self.sizes)

    @cached_property
    def revisions(self) -> list[RevisionKey]:
        return RevisionKey.among(self.sizes)


def require_ours(journal: Journal, inspection: Inspection, *, dry_run: bool = False) -> Listing:
    """Raises `NotOurArchive`. It refills a new ledger, and starts over in a new store if it can."""
    while True:
        listing = Listing.take(journal)
        state = listing.state
        try:
            statements = _to_get_in_step(journal, inspection, listing)
        except NotOurArchive:
            if in_ledger.read_state(journal.ledger).is_as(state):
                raise
            continue  # another worker of ours has changed both meanwhile
        if dry_run or not statements:
            journal.head = state.stored_sha256
            return listing
        in_ledger.write_if_unchanged(journal.ledger, state, statements)


def _to_get_in_step(journal: Journal, inspection: Inspection, listing: Listing) -> list[Composable]:
    """What the ledger must commit before this database writes to the store. Usually nothing."""
    archive, state = journal.archive, listing.state
    archived = [entry for entry in listing.entries.values() if entry.key]
    if state.key:
        if is_in_step(archive, state, listing.journal):
            return []
        if listing.journal and listing.journal[-1].sha256 not in state.left:
            journal.require_last(listing.journal)
            return []
        return _start_over(journal, inspection, listing)

    # The ledger has no head: this is the first run, or the first after an upgrade or a lost ledger.
    stored = read_journal(archive, listing.journal).require_whole()
    refill = _refill(journal, inspection, listing, stored)
    if stored.head and stored.head.sha256 in state.left:
        return _start_over(journal, inspection, listing)
    if not archived:
        _require_same_source(journal, inspection, listing, stored)
    if newest := stored.newest:
        is_new = not archived and newest.ledger_id != state.ledger_id
        if not is_new or (
            not newest.server.is_same(state.server) and refill.purged_rows_are_online()
        ):
            raise refusal(archive, state)
        log.warning("%s: the ledger is new. Refilling it from the journal.", archive.source)
        head = in_ledger.head_taken_up(journal.ledger, state, stored.head, newest.head)
        return [*refill.from_own_journal(), head]

    # Release 0.2.0 kept no journal, so only its files can show that this is the store.
    expected = {e.key.name for e in archived if e.key and not archive.has_expired(e.key.taken_at)}
    if expected and expected.isdisjoint(key.name for key in listing.revisions):
        return _start_over(journal, inspection, listing)
    return refill.from_own_journal()


def _start_over(journal: Journal, inspection: Inspection, listing: Listing) -> list[Composable]:
    """In an empty store, or one that we have left before. Every row must still be online."""
    ledger, archive, state = journal.ledger, journal.archive, listing.state
    if any(
        entry.purged_count or entry.purged_of_revision or _may_have_purged_rows(entry)
        for entry in listing.entries.values()
    ):
        raise refusal(archive, state) if state.key else wrong_store(archive, state)
    stored = read_journal(archive, listing.journal).require_whole()
    refill = _refill(journal, inspection, replace(listing, entries={}), stored)
    log.warning(
        "%s: %s is not the store that was used last. Nothing was purged, so the days that it lacks "
        "are archived again.",
        archive.source,
        archive.store.url,
    )
    return [
        *(day_records.day_forgotten(ledger, day) for day in listing.entries),
        *refill.from_predecessor(),
        in_ledger.head_taken_up(ledger, state, stored.head, stored.newest and stored.newest.head),
    ]


def _may_have_purged_rows(entry: Entry) -> bool:
    """Whether rows of the day may have been purged, or may be at any moment."""
    return entry.state == "purging" or entry.doubtful or entry.day_count > entry.record_count


def _refill(
    journal: Journal, inspection: Inspection, listing: Listing, stored: StoredJournal
) -> Refill:
    return Refill(
        journal.ledger,
        journal.archive,
        inspection.source,
        stored,
        listing.revisions,
        listing.entries,
    )


def _require_same_source(
    journal: Journal, inspection: Inspection, listing: Listing, stored: StoredJournal
) -> None:
    """The ledger is new, so only the store can say what this name has stood for."""
    ours = Identity.of(inspection)

    def require(zone: str, table: str, database: str, when: datetime) -> None:
        moved = moved_after(journal.ledger, when)
        archived = Identity(zone, table, ours.key, database)
        archived = (
            replace(archived, table=ours.table, database=ours.database) if moved else archived
        )
        ours.require_same(archived, journal.archive.source)

    if entry := stored.newest:
        require(entry.timezone, entry.table, entry.server.database_id, entry.written_at)
    elif listing.revisions:
        with suppress(Damage):
            manifest = journal.archive.load(max(listing.revisions, key=lambda k: k.stamp)).manifest
            table = manifest.tables[0].label
            require(manifest.timezone, table, manifest.database_id, manifest.snapshot_at)


def take_over(journal: Journal, inspection: Inspection, other: Other | None) -> str:
    """An operator says that this database and this store are the real ones. Says what it did."""
    ledger, archive = journal.ledger, journal.archive
    while True:
        listing = Listing.take(journal)
        state, stored = listing.state, read_journal(archive, listing.journal)
        refill = _refill(journal, inspection, listing, stored)
        is_new = not state.key and not any(entry.key for entry in listing.entries.values())
        if is_new:
            _require_same_source(journal, inspection, listing, stored)
        in_step = is_in_step(archive, state, listing.journal)
        theirs = None if in_step else their_newest(archive, state)
        was = other or (what_other_was(state, theirs) if theirs else "real")
        if was is None:
            raise ConfigError(str(refusal(archive, state)))

        said = "the journal goes on from this database"
        if was == "copy":
            names = refill.without_the_copy()
            statements = [day_records.disowned(ledger, day, names[day]) for day in names]
            left_out = count(sum(map(len, names.values())), "revision")
            said += f", and the history leaves out {left_out} of the copy"
        elif (
            is_new
            and not _written_from_this_ledger(state, stored)
            and not refill.purged_rows_are_online()
        ):
            statements = refill.from_own_journal()
        else:
            statements = refill.from_predecessor()
            said += ", and the history keeps what the other wrote" if theirs else ""
        if not in_step:
            head = _head_to_follow(state, stored)
            statements.append(in_ledger.head_taken_up(ledger, state, stored.head, head))
        if in_ledger.write_if_unchanged(ledger, state, [*statements, day_records.moved(ledger)]):
            journal.close(moved=True)
            return said


def _head_to_follow(state: JournalState, stored: StoredJournal) -> Head | None:
    """The next entry must follow the store's last one, even if that cannot be read."""
    if stored.head is None:
        return None
    if stored.newest:
        return stored.newest.head.model_copy(update={"number": stored.head.number})
    return Head(
        number=stored.head.number,
        previous_sha256=None,
        previous_written_at=None,
        written_at=state.now,
        server=state.server,
        open=False,
        purging_until=None,
    )


def _written_from_this_ledger(state: JournalState, stored: StoredJournal) -> bool:
    """Whether the journal was written from this ledger, which is then a backup or a copy."""
    return stored.newest is not None and stored.newest.ledger_id == state.ledger_id
