"""The gate: the proof that a day's online rows, its manifest and its stored object agree."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import date
from typing import TypeVar

from retention_assets.errors import Mismatch, Refused
from retention_assets.format.keys import RevisionKey
from retention_assets.format.manifest import Block
from retention_assets.ledger.checkpoints import purged_blocks
from retention_assets.ledger.entries import Entry
from retention_assets.postgres.catalog.overlap import require_apart
from retention_assets.postgres.records.snapshot import Snapshot
from retention_assets.postgres.records.survey import DayCount, pending_keys
from retention_assets.proof.evidence import Proof
from retention_assets.proof.online import (
    prove_blocks,
    require_same_counts,
    require_same_definition,
)
from retention_assets.proof.scans import count_day
from retention_assets.proof.stored import verify_copy, verify_object
from retention_assets.run.outcomes import Check, CheckName, Failed, Gated, GateFailed
from retention_assets.run.services import Services
from retention_assets.run.step import NO_ERROR, Work, run_step
from retention_assets.store.archive import Revision

Result = TypeVar("Result")


def gate_day(services: Services, source: str, day: date) -> Gated | Failed:
    return run_step(services, source, day, "gate", pass_gate)


def pass_gate(work: Work) -> Gated:
    """Leaves the proof in the services, or raises `GateFailed`."""
    began, entry = time.monotonic(), work.entry()
    if not entry.revision:
        raise Refused("The day has no archive. Archive it first.")
    try:
        revision = current_revision(work, entry)
    except Mismatch as mismatch:
        raise GateFailed((Check.failed("stored_object", mismatch, work.period),)) from None
    comparison = Comparison(work, entry, revision)
    mismatches: dict[CheckName, Mismatch] = {}

    def outcome(name: CheckName, check: Callable[[], Result]) -> Result | None:
        try:
            return check()
        except Mismatch as mismatch:
            mismatches[name] = mismatch
            return None

    with ThreadPoolExecutor(1) as beside:
        stored = beside.submit(outcome, "stored_object", comparison.stored_object)
        with work.snapshot() as snapshot:
            count = comparison.count(snapshot)
            outcome("online_counts", lambda: comparison.online_counts(count))
            proof = outcome("online_sha256", lambda: comparison.online_sha256(snapshot, count))
        stored.result()
    checks = tuple(
        Check.failed(check.name, mismatches[check.name], work.period)
        if check.name in mismatches
        else check
        for check in comparison.passing(count)
    )
    if mismatches or proof is None:
        raise GateFailed(checks)
    comparison.keep(proof)
    if entry.failed_step == "gate":
        work.save(**NO_ERROR)
    seconds = time.monotonic() - began
    return Gated(*work.id, entry.revision, checks, count.pending[0], count.oldest_pending, seconds)


def unknown_revision(work: Work, entry: Entry) -> RevisionKey | None:
    """The store's newest revision of the day, if it comes after the ledger's."""
    known, stored = RevisionKey.parse(entry.manifest_key), work.archive.revisions(work.day)
    return stored[-1] if stored and (not known or stored[-1].name > known.name) else None


def current_revision(work: Work, entry: Entry) -> Revision:
    """The ledger's revision, provided that it is unaltered and that restore would prefer it."""
    newer = unknown_revision(work, entry)
    if later := newer.manifest if newer else entry.announced_key:
        raise Mismatch("newest manifest", entry.manifest_key, f"{later}, begun later")
    key = RevisionKey.parse(entry.manifest_key)
    if key is None:
        raise Mismatch("manifest key in the ledger", "one of ours", entry.manifest_key)
    revision = work.archive.load(key.within(work.archive.folder(work.day)))
    Mismatch.require("manifest SHA-256", entry.manifest_sha256, revision.manifest_sha256)
    return revision


def unpurged_blocks(work: Work, entry: Entry, revision: Revision) -> dict[int, Block]:
    if entry.state == "purged":
        return {}
    done = purged_blocks(work.ledger, work.day, entry.manifest_key or "")
    return {n: block for n, block in enumerate(revision.manifest.blocks) if n not in done}


@dataclass
class Comparison:
    """The gate's three checks on one revision. Each raises `Mismatch`."""

    work: Work
    entry: Entry
    revision: Revision

    def __post_init__(self) -> None:
        self.blocks = unpurged_blocks(self.work, self.entry, self.revision)
        earlier = self.work.services.proofs.pop(self.work.id, None)
        self._earlier = earlier if earlier and earlier.revision == self.revision else None
        self.work = self.work.sparing(self._earlier.spared if self._earlier else ())

    def stored_object(self) -> None:
        def progress(done: int) -> None:
            self.work.report("gate", done, self.revision.manifest.record_count)

        if not self._earlier:
            verify_object(self.work.services.store, self.revision, progress=progress)
        elif not self._earlier.gated:  # this run has written it
            verify_copy(self.work.services.store, self.revision, progress)

    def count(self, snapshot: Snapshot) -> DayCount:
        work = self.work
        require_apart(snapshot.transaction, work.source, work.day, work.inspection.neighbours)
        return count_day(work, snapshot, len(self.blocks))

    def online_counts(self, count: DayCount) -> None:
        if self.blocks:
            require_same_definition(self.work, self.revision.manifest)
        require_same_counts(self.work, self.blocks, count)

    def online_sha256(
        self, snapshot: Snapshot, count: DayCount, *, for_reuse: bool = False
    ) -> Proof:
        work, manifest, earlier = self.work, self.revision.manifest, self._earlier
        if self.blocks:
            require_same_definition(work, manifest)
        if earlier and self._nothing_written_since(earlier, count):
            return earlier
        blocks = prove_blocks(
            work,
            snapshot,
            manifest,
            list(self.blocks),
            pending_too=for_reuse and self.entry.state == "archived",
            stop_early=for_reuse,
        )
        spared = work.source.spared
        if count.pending[0] and blocks and not earlier:
            spared = pending_keys(snapshot.transaction, work.source, work.day)
        signature = work.inspection.signature
        return Proof(self.revision, signature, snapshot.horizon, blocks, spared, gated=False)

    def keep(self, proof: Proof) -> None:
        """To be called once all three checks have passed."""
        self.work.services.proofs[self.work.id] = replace(proof, gated=True)

    def passing(self, count: DayCount) -> list[Check]:
        """How each check reads when it passes."""
        tables = self.work.source.tables
        rows = ", ".join(f"{table.label} {count.final[table.position]}" for table in tables)
        facts: dict[CheckName, tuple[str, str]] = {
            "stored_object": ("stored object SHA-256", self.revision.manifest.sha256),
            "online_counts": ("final rows", rows),
            "online_sha256": ("blocks with the manifest's SHA-256", str(len(self.blocks))),
        }
        return [
            Check(name, True, subject, value, value, self.work.period)
            for name, (subject, value) in facts.items()
        ]

    def _nothing_written_since(self, earlier: Proof, count: DayCount) -> bool:
        """Then the rows are the very versions that this run has rendered already.

        A row version from before the horizon that is visible now was visible then. Each
        delete shows the same again, for the rows that it removes.
        """
        proven = [earlier.blocks[n].tally.final for n in self.blocks if n in earlier.blocks]
        return (
            earlier.signature == self.work.inspection.signature
            and len(proven) == len(self.blocks)
            and count.newest_final < earlier.horizon
            and tuple(map(sum, zip(*proven, strict=True))) == count.final
        )
