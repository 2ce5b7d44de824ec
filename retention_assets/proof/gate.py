"""The gate: the proof that a day's online rows, its manifest and its stored object agree."""

import math
import random
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Literal

from retention_assets.days import period
from retention_assets.errors import Damage, Mismatch, ObjectCold, Refused
from retention_assets.format.keys import RevisionKey
from retention_assets.format.lines import LineSet
from retention_assets.format.manifest import Revision
from retention_assets.format.schema import Definition
from retention_assets.ledger.days import Entry
from retention_assets.ledger.purges import purged_lines
from retention_assets.parallel import CORES, in_order
from retention_assets.postgres.records.snapshot import Snapshot
from retention_assets.postgres.records.survey import oldest_pending
from retention_assets.proof.blocks import (
    ARCHIVE_AGAIN,
    BlockProof,
    StoredBlock,
    edits_in,
    pending_is_unchanged,
    prove_block,
)
from retention_assets.proof.checks import (
    Checked,
    CheckFailed,
    CheckName,
    Online,
    online_mismatches,
    passed_checks,
)
from retention_assets.proof.day import LeasedDay

_MAX_TRANSACTIONS_SINCE = 2**31
_SEAL = object()

_Depth = Literal["a sample", "versions", "everything"]
"""The row versions of a sample of blocks; those of all; or those, and the content of a sample."""


@dataclass(frozen=True)
class Verified(Checked):
    """The evidence that a purge needs. Only `gate` and `gate_if_unchanged` make one.

    The whole object of its `revision` was read back and verified.
    """

    day: LeasedDay
    entry: Entry
    blocks: tuple[BlockProof, ...]
    """Those that have lines left to purge."""
    seal: object = field(repr=False)

    def __post_init__(self) -> None:
        if self.seal is not _SEAL:
            raise TypeError("Only the gate makes a Verified.")


def gate(day: LeasedDay, *, written: Revision | None = None, allow_late: bool = False) -> Verified:
    """Raises `CheckFailed` unless every final record that is left to purge is as it was archived.

    A pending record that has finished since then fails nothing, and stays for the next revision.
    So does a late record under `allow_late`, which is for a run that has just archived the day, and
    any changed record in a source with `rows_may_change`. `written` is what this run has written.
    """
    return _verified(day, *_check(day, written, allow_late, "versions"))


def check_written(day: LeasedDay, written: Revision) -> Checked:
    """For a run that has just written this revision, and purges nothing under it.

    It reads the whole object back. Of the rows, which were just rendered, it reads a sample.
    """
    _, revision, online = _check(day, written, True, "a sample")
    checks = tuple(passed_checks(day, revision, online))
    return Checked(revision, checks, online.pending, online.oldest_pending)


def gate_if_unchanged(day: LeasedDay, entry: Entry) -> Verified | None:
    """The same gate, for reusing a revision. It gives None at the first change of any kind.

    It raises `Damage` if a stored file is damaged, and `ObjectCold` if it cannot be read now.
    """
    try:
        revision = current_revision(day, entry)
        unpurged = _unpurged(day, revision)
        online = _examine(day, entry, revision, unpurged, "everything", stop_at_a_change=True)
    except Damage:
        raise
    except Mismatch:
        return None
    if not online.unchanged:
        return None
    _read_back(day, revision, unpurged, "everything")
    _check_digests_of_rendered_blocks(online)
    return _verified(day, entry, revision, online)


def unknown_revision(day: LeasedDay, entry: Entry) -> RevisionKey | None:
    """The store's newest revision of the day, if it comes after the ledger's."""
    stored = [key for key in day.archive.revisions(day.date) if key.name not in entry.disowned]
    return stored[-1] if stored and (not entry.key or stored[-1].name > entry.key.name) else None


def current_revision(day: LeasedDay, entry: Entry) -> Revision:
    """The ledger's revision. Readers start from the newest, so rows may go under no other."""
    newer = unknown_revision(day, entry)
    if (later := newer.manifest if newer else entry.announced_key) or not entry.key:
        problem = f"The revision {later} was begun after the one that the ledger has."
        raise Mismatch(problem, ARCHIVE_AGAIN, entry.manifest_key, later)
    return day.archive.load(day.archive.key_of(day.date, entry.key.name), entry.manifest_sha256)


def _check(
    day: LeasedDay, written: Revision | None, allow_late: bool, if_just_written: _Depth
) -> tuple[Entry, Revision, Online]:
    entry = day.entry()
    if not entry.revision:
        raise Refused("The day has no archive. Archive it first.")
    try:
        revision = current_revision(day, entry)
    except Mismatch as mismatch:
        raise CheckFailed(day.period, {"stored_object": mismatch}) from None
    unpurged = _unpurged(day, revision)
    depth = if_just_written if revision == written else "everything"

    failed: dict[CheckName, Mismatch] = {}
    with ThreadPoolExecutor(1) as beside:
        reading = beside.submit(_read_back, day, revision, unpurged, depth)
        try:
            online = _examine(day, entry, revision, unpurged, depth, allow_late=allow_late)
        except Damage as damage:  # met while comparing a block's lines
            raise CheckFailed(day.period, {"stored_object": damage}) from None
        except Mismatch as changed:
            both: dict[CheckName, Mismatch] = {"online_counts": changed, "online_sha256": changed}
            raise CheckFailed(day.period, both) from None
        try:
            reading.result()
            if depth == "everything":
                _check_digests_of_rendered_blocks(online)
        except Mismatch as damage:
            failed["stored_object"] = damage
    if failed := failed | online_mismatches(day, online):
        edits = edits_in([proof.difference for proof in online.mismatched])
        passed = tuple(c for c in passed_checks(day, revision, online) if c.name not in failed)
        raise CheckFailed(day.period, failed, passed, edits)
    return entry, revision, online


def _unpurged(day: LeasedDay, revision: Revision) -> LineSet:
    return revision.manifest.final_lines - purged_lines(day.ledger, revision)


def _read_back(day: LeasedDay, revision: Revision, unpurged: LineSet, depth: _Depth) -> None:
    def progress(done: int) -> None:
        day.report("gate", done, revision.manifest.record_count)

    try:
        if depth == "everything":
            # The content's SHA-256 covers every line. Few of the blocks' own will be used.
            day.archive.verify(revision, progress, block_digests=False)
        else:
            day.archive.verify_copy(revision, progress)
    except ObjectCold:
        if unpurged:  # otherwise there is nothing to delete, and a cold object is no damage
            raise


def _check_digests_of_rendered_blocks(online: Online) -> None:
    """A rendering was compared with the manifest's SHA-256, which must be the stored lines'."""
    blocks = (p.block for p in online.blocks if p.proven_by == "content" and p.block.unpurged)
    for _ in in_order(lambda block: block.revision.read(block.extent), blocks, CORES):
        pass


def _examine(
    day: LeasedDay,
    entry: Entry,
    revision: Revision,
    unpurged: LineSet,
    depth: _Depth,
    *,
    allow_late: bool = False,
    stop_at_a_change: bool = False,
) -> Online:
    """Raises `Mismatch` if the source is no longer defined as it was archived."""
    with day.snapshot() as snapshot:
        day.require_apart(snapshot)
        if entry.state == "purged" and not unpurged:
            return _count_what_is_left(day, snapshot, entry, allow_late)
        _require_same_definition(day, revision)
        trusted = _versions_can_be_trusted(day, entry, snapshot)
        online = Online([0] * len(day.source.tables), [0] * len(day.source.tables))
        proofs = _prove_blocks(day, snapshot, revision, unpurged, trusted, depth)
        with closing(proofs):
            for proof in proofs:
                online.add(proof, _is_acceptable(day, proof, allow_late))
                online.unchanged = online.unchanged and not proof.difference
                # Once the purge has begun, a pending row matters only when it is new, or finishes.
                if online.unchanged and entry.state == "archived":
                    online.unchanged = pending_is_unchanged(
                        day, snapshot, proof, by_versions=trusted
                    )
                if stop_at_a_change and not online.unchanged:
                    return online
        online.unchanged = online.unchanged and online.pending == entry.pending_count
        rewritten = not all(proof.has_archived_versions for proof in online.blocks)
        if online.unchanged and entry.state == "archived" and (rewritten or not trusted):
            online.new_fingerprint = day.count_online(snapshot).fingerprint
        for proof in online.blocks:
            if proof.versions.pending_counts[0] and not online.oldest_pending:
                with snapshot.worker() as transaction:
                    among = proof.block.span.condition(day.source)
                    online.oldest_pending = oldest_pending(transaction, day.source, among)
        return online


def _require_same_definition(day: LeasedDay, revision: Revision) -> None:
    """A manifest says nothing of rows that are chosen, or written as lines, in another way."""
    manifest = revision.manifest
    if (manifest.range_start, manifest.range_end) != (day.start, day.end):
        then = period(manifest.range_start, manifest.range_end, day.source.timezone)
        raise Mismatch("The day's time range has changed.", ARCHIVE_AGAIN, then, day.period)
    for name in Definition.model_fields:
        before, now = getattr(manifest, name), getattr(day.source.definition, name)
        if before != now and isinstance(now, tuple):
            problem = f"The definition of the source's {name} has changed."
            raise Mismatch(problem, ARCHIVE_AGAIN, "the archived one", "a changed one")
        if before != now:
            raise Mismatch(f"The setting {name} has changed.", ARCHIVE_AGAIN, before, now)


def _versions_can_be_trusted(day: LeasedDay, entry: Entry, snapshot: Snapshot) -> bool:
    """Whether no transaction id that the revision saw can have been given out again."""
    return (
        entry.exported_xid is not None
        and 0 <= snapshot.next_xid - entry.exported_xid < _MAX_TRANSACTIONS_SINCE
        and day.rows.versions_fix_content
    )


def _prove_blocks(
    day: LeasedDay,
    snapshot: Snapshot,
    revision: Revision,
    unpurged: LineSet,
    trusted: bool,
    depth: _Depth,
) -> Generator[BlockProof]:
    stored = day.archive.excerpt(revision)
    tiling = (
        replace(day.span(each.block), records=len(unpurged.within(each.final)) + len(each.pending))
        for each in stored.extents
    )
    spans = day.finder.locate(snapshot, day.date, tiling)
    blocks = [
        StoredBlock(stored, extent, span, unpurged.within(extent.final))
        for extent, span in zip(stored.extents, spans, strict=True)
    ]
    # Some blocks are rendered even if their versions agree, as a check on the shortcut itself.
    candidates = [block.extent.offset for block in blocks if block.unpurged]
    wanted = max(1, math.ceil(len(candidates) * day.config.purge.sample))
    sample = set(random.sample(candidates, min(wanted, len(candidates))))

    def prove(block: StoredBlock) -> BlockProof:
        sampled = block.extent.offset in sample
        if depth == "a sample" and not sampled:
            return BlockProof.as_written(block)
        by_versions = trusted and not (sampled and depth == "everything")
        return prove_block(day, snapshot, block, by_versions=by_versions)

    return in_order(prove, blocks, day.config.limits.workers)


def _is_acceptable(day: LeasedDay, proof: BlockProof, allow_late: bool) -> bool:
    """If a block that differs is accepted, its delete first compares it line by line."""
    found = proof.difference
    if found is None or day.source.config.rows_may_change:
        return True
    # With no key, rows that share a time are dealt to blocks by a digest of their content. So a
    # pending row that finishes can land in another block, where it looks like a late one.
    by_digest = not day.source.root.schema.key and any(
        len(bound or ()) > 1 for bound in (proof.block.span.start, proof.block.span.end)
    )
    may_have_finished = by_digest and any(each.pending for each in proof.block.revision.extents)
    return not (found.edited or found.gone) and (allow_late or may_have_finished or not found.late)


def _count_what_is_left(
    day: LeasedDay, snapshot: Snapshot, entry: Entry, allow_late: bool
) -> Online:
    """Of a day that is purged whole. There is no block to prove, and none will be deleted."""
    left = day.count_online(snapshot)
    late = left.final[0] and left.records > entry.pending_count
    refused = late and not (allow_late or day.source.config.rows_may_change)
    return Online(
        expected=[0 if refused else rows for rows in left.final],
        found=list(left.final),
        pending=left.pending[0],
        oldest_pending=left.oldest_pending,
        unchanged=not left.final[0] and left.pending[0] == entry.pending_count,
    )


def _verified(day: LeasedDay, entry: Entry, revision: Revision, online: Online) -> Verified:
    if online.new_fingerprint is not None and online.new_fingerprint != entry.fingerprint:
        day.lease.write(day.ledger.found_unchanged(day.date, online.new_fingerprint))
    if entry.edits_digest and not entry.edits_to_report:
        day.lease.write(day.ledger.edits_settled(day.date))
    return Verified(
        day=day,
        entry=entry,
        revision=revision,
        blocks=tuple(proof for proof in online.blocks if proof.block.unpurged),
        checks=tuple(passed_checks(day, revision, online)),
        pending=online.pending,
        oldest_pending=online.oldest_pending,
        seal=_SEAL,
    )
