"""Enters a stored revision in the ledger: one that we wrote, or one that we found in the store."""

import logging
from contextlib import suppress

from retention_assets.errors import Damage
from retention_assets.format.comparison import Edits
from retention_assets.format.keys import RevisionKey
from retention_assets.format.manifest import Revision, extents_of, sha256
from retention_assets.journal.refill import Refill
from retention_assets.ledger.days import Entry, Export
from retention_assets.proof.day import LeasedDay
from retention_assets.proof.gate import unknown_revision
from retention_assets.store.journal import Stranger, read_journal
from retention_assets.words import count

log = logging.getLogger(__name__)


def record_revision(
    day: LeasedDay,
    entry: Entry,
    revision: Revision,
    predecessor: Revision | None = None,
    *,
    export: Export | None = None,
    edits_sum: int = 0,
) -> None:
    """The edits that it found are recorded with it, so that no crash can leave them unreported."""
    changes, ledger = revision.manifest.changes, day.ledger
    vanished = sum(len(change.vanished) for change in changes)
    statements = [ledger.archived(entry, revision, export=export, vanished=vanished)]
    edited = {change.name: change.edited for change in changes if change.edited}
    if edited and not day.source.config.rows_may_change:
        period = day.period
        if predecessor and list(edited) == [predecessor.key.name]:
            extents = extents_of(predecessor.manifest.blocks)
            blocks = [e.block for e in extents if edited[predecessor.key.name].within(e.final)]
            with suppress(ValueError, ArithmeticError):  # the time column has another type by now
                period = day.span(blocks[0], blocks[-1]).period(day.source)
        edits = Edits(sum(map(len, edited.values())), edits_sum)
        statements += ledger.edits_found(entry, edits, period)
    day.lease.write(*statements)
    if vanished:
        log.warning(
            "%s: %s vanished without a purge. The archive keeps them. Find out what else deletes "
            "from %s.",
            day,
            count(vanished, "archived record"),
            day.source.root.label,
        )


def adopt_newest(day: LeasedDay, entry: Entry) -> Entry:
    """Brings the ledger up to the store, after a crash or when it has lost this day."""
    key = unknown_revision(day, entry)
    if key is None:
        return entry
    announced = RevisionKey.parse(entry.announced_key)
    if announced is None or key.name > announced.name:
        _take_from_journal(day, entry, key)
        return day.entry()
    log.info("%s: taking up revision %d from the store", day, key.revision)
    try:
        revision = day.archive.load(key)
    except Damage:
        digest = sha256(day.archive.manifest_bytes(key))
        day.lease.write(day.ledger.adopted_unreadable(key, digest))
        return day.entry()
    record_revision(day, entry, revision)
    if key.name != announced.name:  # that one may still appear
        day.lease.write(day.ledger.announced(announced))
    return day.entry()


def _take_from_journal(day: LeasedDay, entry: Entry, key: RevisionKey) -> None:
    day.journal.require_last()
    journal = read_journal(day.archive).require_whole()
    if journal.unnamed(day.date, [key]):
        raise Stranger(key)
    journal.days = {day.date: journal.record(day.date)}
    refill = Refill(day.ledger, day.archive, day.source, journal, [key], {day.date: entry})
    day.lease.write(*refill.from_own_journal())
