"""Brings the ledger up to the store, after a crash or when the ledger was lost or rolled back."""

import logging
from contextlib import suppress

from retention_assets.archive.export import ledger_facts
from retention_assets.errors import Mismatch
from retention_assets.format.manifest import Manifest, sha256
from retention_assets.ledger.entries import Entry
from retention_assets.ledger.registry import Identity, moved_after
from retention_assets.proof.gate import unknown_revision
from retention_assets.run.step import Work

log = logging.getLogger(__name__)


def adopt_newest(work: Work) -> Entry:
    entry = work.entry()
    if not entry.revision and not work.ledger.has_revisions():
        _require_our_shelf(work)
    key = unknown_revision(work, entry)
    if key is None:
        return entry
    ours = key.manifest == entry.announced_key
    try:
        revision = work.archive.load(key)
    except Mismatch:  # it is numbered past and linked to, and the gate will not accept it
        digest = sha256(work.archive.manifest_bytes(key))
        facts = {"revision": key.revision, "manifest_key": key.manifest, "manifest_sha256": digest}
        work.save(**facts, state="archived", adopted=True)
        return work.entry()
    _require_ours(work, revision.manifest)
    log.info("%s %s: taking up revision %d from the store", *work.id, key.revision)
    facts = ledger_facts(revision, entry) | {
        "adopted": not ours,
        "horizon": 0,
        "announced_key": None if ours else entry.announced_key,
    }
    if not ours and _was_purged(work, revision.manifest):
        facts["state"] = "purged"
        work.lease.write(work.ledger.moving_boundary(work.range[1]))
    work.save(**facts)
    return work.entry()


def _was_purged(work: Work, manifest: Manifest) -> bool:
    return manifest.record_count > manifest.pending_count and not work.has_final_rows()


def _require_our_shelf(work: Work) -> None:
    """Before a source's first revision: is another database already writing under this name?"""
    for key in work.archive.revisions()[-1:]:
        with suppress(Mismatch):
            _require_ours(work, work.archive.load(key).manifest)


def _require_ours(work: Work, manifest: Manifest) -> None:
    ours, table = work.inspection.identity, manifest.tables[0]
    inherited = moved_after(work.ledger, manifest.snapshot_at)
    database = ours.database if inherited else manifest.database_id
    ours.require_same(
        Identity(manifest.timezone, table.label, table.key, database), manifest.source
    )
