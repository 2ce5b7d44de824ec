"""The gate: the proof that a day's online rows, its manifest and its stored object agree."""

import math
import random
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Literal

from retention_assets.days import period
from retention_assets.errors import Damage, Mismatch, ObjectCold, Refused
from retention_assets.format.comparison import NO_EDITS, Edits
from retention_assets.format.keys import RevisionKey
from retention_assets.format.lines import LineSet
from retention_assets.format.manifest import Revision
from retention_assets.format.schema import Definition
from retention_assets.ledger.days import Entry
from retention_assets.ledger.purges import purged_lines
from retention_assets.parallel import in_order
from retention_assets.postgres.records.ctids import locate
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
from retention_assets.proof.day import LeasedDay
from retention_assets.words import count

CheckName = Literal["stored_object", "online_counts", "online_sha256", "edited_rows"]

_MAX_TRANSACTIONS_SINCE = 2**31
_SEAL = object()


@dataclass(frozen=True)
class Check:
    name: CheckName
    passed: bool
    subject: str
    """What was found, as a sentence."""
    expected: str
    found: str
    period: str
    """The time range that was checked or, on a failure, that is affected."""

    @classmethod
    def failed(cls, name: CheckName, mismatch: Mismatch, period: str) -> "Check":
        where = mismatch.period or period
        return cls(name, False, mismatch.problem, mismatch.expected, mismatch.found, where)


class CheckFailed(Mismatch):
    """Reads as its first mismatch, and lists every check that was made."""

    def __init__(
        self,
        period: str,
        failed: dict[CheckName, Mismatch],
        passed: tuple[Check, ...] = (),
        edits: Edits = NO_EDITS,
    ) -> None:
        self.edits = edits
        """Those that were found in the online rows."""
        first = next(iter(failed.values()))
        super().__init__(first.problem, first.cure, first.expected, first.found, first.period)
        self.checks = (*(Check.failed(name, m, period) for name, m in failed.items()), *passed)


@dataclass(frozen=True)
class Verified:
    """The evidence that a purge needs. Only `gate` and `gate_if_unchanged` make one."""

    day: LeasedDay
    entry: Entry
    revision: Revision
    """Its whole object was read back and verified."""
    blocks: tuple[BlockProof, ...]
    """Those that have lines left to purge."""
    checks: tuple[Check, ...]
    pending: int
    oldest_pending: datetime | None
    seal: object = field(repr=False)

    def __post_init__(self) -> None:
        if self.seal is not _SEAL:
            raise TypeError("Only the gate makes a Verified.")


@dataclass
class _Online:
    """What the day's online rows were found to be. Counts have one item for each table."""

    expected: list[int]
    found: list[int]
    blocks: list[BlockProof] = field(default_factory=list)
    mismatched: list[BlockProof] = field(default_factory=list)
    pending: int = 0
    oldest_pending: datetime | None = None
    unchanged: bool = True
    """The revision still says exactly what is online."""
    new_fingerprint: int | None = None
    """If so, but the rows have other versions than the ledger's fingerprint may be of."""


def gate(day: LeasedDay, *, written: Revision | None = None, allow_late: bool = False) -> Verified:
    """Raises `CheckFailed` unless every final record that is left to purge is as it was archived.

    A pending record that has finished since then fails nothing, and stays for the next revision.
    So does a late record under `allow_late`, which is for a run that has just archived the day, and
    any changed record in a source with `rows_may_change`. `written` is what this run has written.
    """
    entry = day.entry()
    if not entry.revision:
        raise Refused("The day has no archive. Archive it first.")
    try:
        revision = current_revision(day, entry)
    except Mismatch as mismatch:
        raise CheckFailed(day.period, {"stored_object": mismatch}) from None
    unpurged, ours = _unpurged(day, revision), revision == written

    failed: dict[CheckName, Mismatch] = {}
    with ThreadPoolExecutor(1) as beside:
        reading = beside.submit(_read_back, day, entry, revision, unpurged, not ours)
        try:
            online = _examine(day, entry, revision, unpurged, not ours, allow_late=allow_late)
        except Damage as damage:  # met while comparing a block's lines
            raise CheckFailed(day.period, {"stored_object": damage}) from None
        except Mismatch as changed:
            both: dict[CheckName, Mismatch] = {"online_counts": changed, "online_sha256": changed}
            raise CheckFailed(day.period, both) from None
        try:
            reading.result()
        except Mismatch as damage:
            failed["stored_object"] = damage
    if failed := failed | _online_mismatches(day, online):
        edits = edits_in([proof.difference for proof in online.mismatched])
        passed = tuple(c for c in _passed(day, revision, online) if c.name not in failed)
        raise CheckFailed(day.period, failed, passed, edits)
    return _verified(day, entry, revision, online)


def gate_if_unchanged(day: LeasedDay, entry: Entry) -> Verified | None:
    """The same gate, for reusing a revision. It gives None at the first change of any kind.

    It raises `Damage` if a stored file is damaged, and `ObjectCold` if it cannot be read now.
    """
    try:
        revision = current_revision(day, entry)
        unpurged = _unpurged(day, revision)
        online = _examine(day, entry, revision, unpurged, True, stop_at_a_change=True)
    except Damage:
        raise
    except Mismatch:
        return None
    if not online.unchanged:
        return None
    _read_back(day, entry, revision, unpurged, True)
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


def _unpurged(day: LeasedDay, revision: Revision) -> LineSet:
    return revision.manifest.final_lines - purged_lines(day.ledger, revision)


def _read_back(
    day: LeasedDay, entry: Entry, revision: Revision, unpurged: LineSet, take_sample: bool
) -> None:
    """The worker that exported a revision inflated all of it, so equal bytes hold equal lines."""

    def progress(done: int) -> None:
        day.report("gate", done, revision.manifest.record_count)

    try:
        if entry.exported_xid is not None:
            blocks = range(len(revision.manifest.blocks) if take_sample else 0)
            day.archive.verify_copy(revision, progress, inflating=_sample(day, blocks))
        else:
            day.archive.verify(revision, progress)
    except ObjectCold:
        if unpurged:  # otherwise there is nothing to delete, and a cold object is no damage
            raise


def _examine(
    day: LeasedDay,
    entry: Entry,
    revision: Revision,
    unpurged: LineSet,
    take_sample: bool,
    *,
    allow_late: bool = False,
    stop_at_a_change: bool = False,
) -> _Online:
    """Raises `Mismatch` if the source is no longer defined as it was archived."""
    with day.snapshot() as snapshot:
        day.require_apart(snapshot)
        if entry.state == "purged" and not unpurged:
            return _count_what_is_left(day, snapshot, entry, allow_late)
        _require_same_definition(day, revision)
        trusted = _versions_can_be_trusted(day, entry, snapshot)
        online = _Online([0] * len(day.source.tables), [0] * len(day.source.tables))
        proofs = _prove_blocks(day, snapshot, revision, unpurged, trusted, take_sample)
        with closing(proofs):
            for proof in proofs:
                _add_block(online, proof, _is_acceptable(day, proof, allow_late))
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
    take_sample: bool,
) -> Generator[BlockProof, None, None]:
    stored = day.archive.excerpt(revision)
    tiling = (
        replace(day.span(each.block), records=len(unpurged.within(each.final)) + len(each.pending))
        for each in stored.extents
    )
    spans = locate(snapshot, day.whole(snapshot), tiling)
    blocks = [
        StoredBlock(stored, extent, span, unpurged.within(extent.final))
        for extent, span in zip(stored.extents, spans, strict=True)
    ]
    sample = _sample(day, [each.extent.offset for each in blocks if each.unpurged and take_sample])

    def prove(block: StoredBlock) -> BlockProof:
        by_versions = trusted and block.extent.offset not in sample
        return prove_block(day, snapshot, block, by_versions=by_versions)

    return in_order(prove, blocks, day.config.limits.workers)


def _sample(day: LeasedDay, blocks: Sequence[int]) -> set[int]:
    """Some blocks are checked the long way in any case, as a check on the shortcuts themselves."""
    wanted = max(1, math.ceil(len(blocks) * day.config.purge.sample))
    return set(random.sample(blocks, min(wanted, len(blocks))))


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


def _add_block(online: _Online, proof: BlockProof, acceptable: bool) -> None:
    block, found = proof.block, proof.versions.final_counts
    expected = found
    if not acceptable:
        online.mismatched.append(proof)
        whole = block.extent.block.final_counts
        expected = whole if block.is_whole else (len(block.unpurged), *found[1:])
    online.expected = [a + b for a, b in zip(online.expected, expected, strict=True)]
    online.found = [a + b for a, b in zip(online.found, found, strict=True)]
    online.pending += proof.versions.pending_counts[0]
    online.blocks.append(proof)


def _count_what_is_left(
    day: LeasedDay, snapshot: Snapshot, entry: Entry, allow_late: bool
) -> _Online:
    """Of a day that is purged whole. There is no block to prove, and none will be deleted."""
    left = day.count_online(snapshot)
    late = left.final[0] and left.records > entry.pending_count
    refused = late and not (allow_late or day.source.config.rows_may_change)
    return _Online(
        expected=[0 if refused else rows for rows in left.final],
        found=list(left.final),
        pending=left.pending[0],
        oldest_pending=left.oldest_pending,
        unchanged=not left.final[0] and left.pending[0] == entry.pending_count,
    )


def _online_mismatches(day: LeasedDay, online: _Online) -> dict[CheckName, Mismatch]:
    failed: dict[CheckName, Mismatch] = {}
    for table, expected, found in zip(
        day.source.tables, online.expected, online.found, strict=True
    ):
        if expected != found:
            problem = (
                f"{table.label} has {count(found, 'final row')} of this day, and the archive "
                f"expects {expected:,}."
            )
            failed.setdefault("online_counts", Mismatch(problem, ARCHIVE_AGAIN, expected, found))
    if online.mismatched:
        first, last = (online.mismatched[n].block.extent.block for n in (0, -1))
        differences = [proof.difference for proof in online.mismatched if proof.difference]
        kinds = (
            (sum(len(each.edited) for each in differences), "edited"),
            (sum(len(each.gone) for each in differences), "deleted or moved"),
            (sum(each.late for each in differences), "added"),
        )
        parts = (f"{count(n, 'record was', 'records were')} {how}" for n, how in kinds if n)
        when = day.span(first, last).period(day.source)
        problem = f"Since the day was archived, {' and '.join(parts)} in {when}."
        failed["online_sha256"] = Mismatch(
            problem, ARCHIVE_AGAIN, first.final_sha256, differences[0].online_sha256, when
        )
    return failed


def _passed(day: LeasedDay, revision: Revision, online: _Online) -> Iterator[Check]:
    """How each check reads when it passes."""
    digest = revision.manifest.sha256
    yield Check(
        "stored_object", True, f"The object's SHA-256 is {digest}.", digest, digest, day.period
    )
    rows = ", ".join(f"{t.label} {online.found[t.position]}" for t in day.source.tables)
    yield Check("online_counts", True, f"Final rows: {rows}.", rows, rows, day.period)
    ways = [proof.proven_by for proof in online.blocks if proof.block.unpurged]
    summary = (
        f"Proven: {count(ways.count('versions'), 'block')} by row versions, and "
        f"{ways.count('content'):,} by rendering."
    )
    yield Check("online_sha256", True, summary, str(len(ways)), str(len(ways)), day.period)


def _verified(day: LeasedDay, entry: Entry, revision: Revision, online: _Online) -> Verified:
    if online.new_fingerprint is not None and online.new_fingerprint != entry.fingerprint:
        day.lease.write(day.ledger.found_unchanged(day.date, online.new_fingerprint))
    if entry.edits_digest and not entry.edits_to_report:
        day.lease.write(day.ledger.edits_settled(day.date))
    return Verified(
        day,
        entry,
        revision,
        blocks=tuple(proof for proof in online.blocks if proof.block.unpurged),
        checks=tuple(_passed(day, revision, online)),
        pending=online.pending,
        oldest_pending=online.oldest_pending,
        seal=_SEAL,
    )
