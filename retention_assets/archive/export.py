"""Writes a new revision: the object, then its manifest, then the ledger."""

from typing import Any

from retention_assets.archive.packing import Packing
from retention_assets.errors import Refused
from retention_assets.format.keys import RevisionKey
from retention_assets.format.manifest import Manifest, sha256
from retention_assets.ledger.entries import Entry
from retention_assets.postgres.catalog.overlap import require_apart
from retention_assets.postgres.records.snapshot import Snapshot
from retention_assets.proof.evidence import Proof
from retention_assets.run.step import NO_ERROR, Work
from retention_assets.store.archive import COMPLETE, Revision


def export(work: Work, previous: Entry, vanished: int) -> Revision:
    store, folder = work.services.store, work.archive.folder(work.day)
    store.discard_unfinished(folder)
    written = Packing()
    with work.snapshot() as snapshot:
        if snapshot.taken_at < work.range[1]:
            raise Refused(f"By the database's clock {work.day} is not over. Check both clocks.")
        require_apart(snapshot.transaction, work.source, work.day, work.inspection.neighbours)
        key = RevisionKey.new(folder, work.day, previous.revision + 1, snapshot.taken_at)
        store.write(key.object, written.members(work, snapshot))
    manifest = _manifest(work, previous, key, snapshot, written)
    content = manifest.to_bytes()
    # A worker may freeze here, and write this manifest much later. Whoever has the day by then
    # must know, and purge only under a revision that sorts after it.
    work.save(announced_key=key.manifest)
    store.write(key.manifest, [content])
    revision = Revision(key, manifest, sha256(content))
    work.save(
        **ledger_facts(revision, previous),
        horizon=snapshot.horizon,
        vanished_count=previous.vanished_count + vanished,
        adopted=False,
    )
    blocks = dict(enumerate(written.proven))
    work.services.proofs[work.id] = Proof(
        revision, work.inspection.signature, snapshot.horizon, blocks, written.spared, gated=False
    )
    return revision


def ledger_facts(revision: Revision, previous: Entry) -> dict[str, Any]:
    """The ledger's columns for a day whose newest revision this is."""
    manifest = revision.manifest
    return {
        "state": "archived",
        "revision": manifest.revision,
        "manifest_key": revision.key.manifest,
        "manifest_sha256": revision.manifest_sha256,
        "record_count": manifest.record_count,
        "final_count": manifest.record_count - manifest.pending_count,
        "pending_count": manifest.pending_count,
        "child_counts": manifest.child_counts,
        "stored_bytes": previous.stored_bytes + manifest.compressed_bytes,
        "archived_at": manifest.generated_at,
        "announced_key": None,
        **NO_ERROR,
    }


def _manifest(
    work: Work, previous: Entry, key: RevisionKey, snapshot: Snapshot, written: Packing
) -> Manifest:
    source, blocks = work.source, written.blocks
    return Manifest(
        **dict(source.definition),
        source=source.name,
        instance_id=work.services.config.instance_id,
        database_id=work.inspection.identity.database,
        archive_date=work.day,
        timezone=source.timezone,
        range_start=work.range[0],
        range_end=work.range[1],
        revision=key.revision,
        status=COMPLETE,
        snapshot_at=snapshot.taken_at,
        generated_at=work.services.clock(),
        record_count=written.records,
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
        sha256=written.stored.hexdigest(),
        content_sha256=written.content.hexdigest(),
        previous_manifest_key=previous.manifest_key,
        previous_manifest_sha256=previous.manifest_sha256,
        previous_purged=previous.revision_purged,
        order=source.order,
        blocks=tuple(blocks),
    )
