"""Enters a stored revision in the ledger: one that we wrote, or one that we found in the store."""

import logging
from contextlib import suppress

from retention_assets.errors import Damage
from retention_assets.format.lines import NO_LINES
from retention_assets.format.manifest import Manifest, Revision, extents_of, sha256
from retention_assets.ledger.days import Entry
from retention_assets.ledger.purges import checkpoint, checkpoints_reported
from retention_assets.ledger.sources import Identity, moved_after
from retention_assets.proof.day import LeasedDay
from retention_assets.proof.gate import unknown_revision
from retention_assets.words import count

log = logging.getLogger(__name__)


def record_revision(
    day: LeasedDay,
    entry: Entry,
    revision: Revision,
    predecessor: Revision | None = None,
    *,
    exported_xid: int | None = None,
) -> None:
    """The edits that it found are recorded with it, so that no crash can leave them unreported."""
    changes, ledger = revision.manifest.changes, day.ledger
    vanished = sum(len(change.vanished) for change in changes)
    statements = [ledger.archived(entry, revision, exported_xid=exported_xid, vanished=vanished)]
    reported = {entry.key.name: entry.reported_lines} if entry.key else {}
    edited = {c.name: new for c in changes if (new := c.edited - reported.get(c.name, NO_LINES))}
    if edited and not day.source.config.rows_may_change:
        period = day.period
        if predecessor and list(edited) == [predecessor.key.name]:
            extents = extents_of(predecessor.manifest.blocks)
            blocks = [e.block for e in extents if edited[predecessor.key.name].within(e.final)]
            with suppress(ValueError, ArithmeticError):  # the time column has another type by now
                period = day.span(blocks[0], blocks[-1]).period(day.source)
        records = entry.edits_to_report + sum(map(len, edited.values()))
        statements.append(ledger.edits_found(day.date, records, period))
    day.lease.write(*statements)
    if vanished:
        log.warning(
            "%s: %s vanished without a purge. The archive keeps them. Find out what else deletes "
            "from %s.",
            day,
            count(vanished, "archived record"),
            day.source.root.label,
        )


def adopt_newest(day: LeasedDay) -> Entry:
    """Brings the ledger up to the store, after a crash or when the ledger was lost."""
    entry = day.entry()
    if not entry.revision and not day.ledger.has_revisions():
        # Before a source's first revision: is another database already writing under this name?
        for newest in day.archive.revisions()[-1:]:
            with suppress(Damage):
                _require_ours(day, day.archive.load(newest).manifest)
    key = unknown_revision(day, entry)
    if key is None:
        return entry
    try:
        revision = day.archive.load(key)
    except Damage:
        digest = sha256(day.archive.manifest_bytes(key))
        day.lease.write(day.ledger.adopted_unreadable(key, digest))
        return day.entry()
    _require_ours(day, revision.manifest)
    log.info("%s: taking up revision %d from the store", day, key.revision)
    if key.manifest == entry.announced_key:
        record_revision(day, entry, revision)
    else:
        _adopt(day, entry, revision)
    return day.entry()


def _adopt(day: LeasedDay, entry: Entry, revision: Revision) -> None:
    """If none of its final rows is online, they are taken to have been purged."""
    ledger, final = day.ledger, revision.manifest.final_lines
    statements = [ledger.adopted(entry, revision)]
    with day.snapshot() as snapshot:
        online = day.count_online(snapshot, children=False)
    if final and not online.final[0]:
        statements += [
            *ledger.purge_began(day.date, day.end),
            checkpoint(ledger, day.date, revision.key.manifest, 0, final, {}),
            checkpoints_reported(ledger, day.date),
            ledger.purge_completed(day.date, day.clock(), {}),
        ]
    day.lease.write(*statements)


def _require_ours(day: LeasedDay, manifest: Manifest) -> None:
    ours, table = Identity.of(day.inspection), manifest.tables[0]
    archived = Identity(manifest.timezone, table.label, table.key, manifest.database_id)
    if moved_after(day.ledger, manifest.snapshot_at):
        archived = Identity(manifest.timezone, ours.table, table.key, ours.database)
    ours.require_same(archived, manifest.source)
