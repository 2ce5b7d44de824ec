"""Archives a day: reuses its newest revision if that is still true, or else writes the next.

The order of writes is the object, then its manifest, then the ledger.
"""

import logging
from dataclasses import dataclass
from functools import partial

from retention_assets.archive.predecessor import Predecessor, compare_with, find_predecessor
from retention_assets.archive.recording import adopt_newest, record_revision
from retention_assets.archive.writer import ObjectWriter
from retention_assets.errors import Damage, ObjectCold, Refused
from retention_assets.format.comparison import Excerpt
from retention_assets.format.history import Succession
from retention_assets.format.keys import RevisionKey
from retention_assets.format.lines import LineSet
from retention_assets.format.manifest import (
    COMPLETE,
    FORMAT_VERSION,
    Block,
    Manifest,
    Revision,
    extents_of,
    sha256,
)
from retention_assets.ledger.days import Entry, Export
from retention_assets.ledger.restores import restored
from retention_assets.postgres.records.snapshot import Snapshot
from retention_assets.proof.checks import CheckFailed
from retention_assets.proof.day import LeasedDay
from retention_assets.proof.gate import Verified, gate_if_unchanged
from retention_assets.words import count

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Archival:
    revision: Revision
    reused: Verified | None
    """The gate's evidence, if the revision was there already. None if it has just been written."""


def archive_day(day: LeasedDay, entry: Entry) -> Archival:
    entry = adopt_newest(day, entry)
    try:
        if entry.revision and (verified := _reusable(day, entry)):
            return Archival(verified.revision, verified)
        return Archival(_write_revision(day, entry), None)
    except Damage as damage:
        raise CheckFailed(day.period, {"stored_object": damage}) from None


def _reusable(day: LeasedDay, entry: Entry) -> Verified | None:
    try:
        return gate_if_unchanged(day, entry)
    except ObjectCold:
        return None  # what cannot be read back proves nothing, so it is written again
    except Damage as damage:
        if entry.expired and day.archive.is_expiry(day.date, damage):
            return None
        # Fail if the damaged revision is the only copy of purged rows, and none are left to
        # archive. A new, empty revision would hide the loss.
        if entry.state == "purged" and entry.day_count > entry.pending_count + entry.referred_count:
            raise
        lost = entry.purged_of_revision
        log.log(
            logging.CRITICAL if lost else logging.WARNING,
            "%s: %s Writing a new revision of the rows that are online.%s",
            day,
            damage.problem,
            f" It had {count(lost, 'purged record')}. {damage.cure}" if lost else "",
        )
        return None


def _write_revision(day: LeasedDay, entry: Entry) -> Revision:
    store, folder = day.archive.store, day.archive.folder(day.date)
    predecessor = find_predecessor(day, entry)
    store.discard_unfinished(folder)
    with day.snapshot() as snapshot:
        if snapshot.taken_at < day.end:
            raise Refused(f"By the database's clock {day.date} is not over. Check both clocks.")
        day.require_apart(snapshot)
        put_back = predecessor and restored(day.ledger, snapshot.transaction, day.date)
        key = RevisionKey.new(folder, day.date, entry.next_revision, snapshot.taken_at)
        writer = ObjectWriter(day, snapshot)
        members = writer.members(_bounds_to_keep(day, entry, predecessor))
        store.write(key.object, members, unique=True)

    succession = Succession((), ())
    if predecessor and put_back:
        read, lines = partial(day.archive.read_block, key.object), range(1, writer.records + 1)
        new = Excerpt(day.source.definition, extents_of(writer.blocks), read, LineSet([lines]))
        succession = compare_with(day, predecessor, put_back, new)
    manifest = _manifest(day, entry, key, snapshot, writer, succession)
    content = manifest.to_bytes()

    # A worker may freeze here, and write this manifest much later. Whoever has the day by then
    # must know, and purge only under a revision that sorts after it.
    day.journal.begin(day.lease, day.ledger.announced(key))
    store.write(key.manifest, [content], unique=True)
    revision = Revision(key, manifest, sha256(content), len(content))
    before = predecessor.revision if predecessor else None
    export = Export(snapshot.next_xid, writer.fingerprint)
    record_revision(day, entry, revision, before, export=export, edits_sum=succession.edits_sum)
    return revision


def _bounds_to_keep(day: LeasedDay, entry: Entry, before: Predecessor | None) -> tuple[Block, ...]:
    """While most of a revision is online, cutting alike spares the comparison most of its reads."""
    if before is None or entry.deletable_count * 2 <= entry.final_count:
        return ()
    manifest = before.revision.manifest
    # Bounds that include a key are in order only under the collation that they were cut by.
    by_time = all(len(block.start or ()) <= 1 for block in manifest.blocks)
    return manifest.blocks if by_time and manifest.definition == day.source.definition else ()


def _manifest(
    day: LeasedDay,
    previous: Entry,
    key: RevisionKey,
    snapshot: Snapshot,
    writer: ObjectWriter,
    succession: Succession,
) -> Manifest:
    source, blocks = day.source, writer.blocks
    return Manifest(
        **dict(source.definition),
        schema_version=FORMAT_VERSION,
        source=source.name,
        instance_id=day.config.instance_id,
        database_id=day.inspection.database,
        archive_date=day.date,
        timezone=source.timezone,
        range_start=day.start,
        range_end=day.end,
        revision=key.revision,
        status=COMPLETE,
        snapshot_at=snapshot.taken_at,
        generated_at=day.clock(),
        record_count=writer.records,
        pending_count=sum(block.pending_counts[0] for block in blocks),
        child_counts={
            child.schema.path: sum(
                block.final_counts[child.position] + block.pending_counts[child.position]
                for block in blocks
            )
            for child in source.tables[1:]
        },
        uncompressed_bytes=sum(block.final_bytes + block.pending_bytes for block in blocks),
        compressed_bytes=sum(block.compressed_bytes for block in blocks),
        object_key=key.object,
        sha256=writer.stored.hexdigest(),
        content_sha256=writer.content.hexdigest(),
        previous_manifest_key=previous.manifest_key,
        previous_manifest_sha256=previous.manifest_sha256,
        previous_purged=previous.revision_purged,
        earlier=succession.earlier,
        changes=succession.changes,
        order=source.order,
        blocks=tuple(blocks),
    )
