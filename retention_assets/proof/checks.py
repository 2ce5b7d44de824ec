"""What the gate found, and how it tells users. No delete rests on anything here."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from retention_assets.errors import Mismatch
from retention_assets.format.comparison import NO_EDITS, Edits
from retention_assets.format.manifest import Revision
from retention_assets.proof.blocks import ARCHIVE_AGAIN, BlockProof
from retention_assets.proof.day import LeasedDay
from retention_assets.words import count

CheckName = Literal["stored_object", "online_counts", "online_sha256", "edited_rows"]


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
    def failed(cls, name: CheckName, mismatch: Mismatch, period: str) -> Check:
        where = mismatch.period or period
        return cls(name, False, mismatch.problem, mismatch.expected, mismatch.found, where)


class CheckFailed(Mismatch):
    """Reads as its first mismatch and any edits, and lists every check that was made."""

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
        problem = first.problem
        # This failure is the only report of the edits: the next run goes on without a word.
        if edits.records and failed["online_sha256"] is not first:
            problem += f" {failed['online_sha256'].problem}"
        super().__init__(problem, first.cure, first.expected, first.found, first.period)
        self.checks = (*(Check.failed(name, m, period) for name, m in failed.items()), *passed)


@dataclass(frozen=True)
class Checked:
    """A revision that has passed its checks."""

    revision: Revision
    checks: tuple[Check, ...]
    pending: int
    oldest_pending: datetime | None


@dataclass
class Online:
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

    def add(self, proof: BlockProof, acceptable: bool) -> None:
        block, found = proof.block, proof.versions.final_counts
        expected = found
        if not acceptable:
            self.mismatched.append(proof)
            whole = block.extent.block.final_counts
            expected = whole if block.is_whole else (len(block.unpurged), *found[1:])
        self.expected = [a + b for a, b in zip(self.expected, expected, strict=True)]
        self.found = [a + b for a, b in zip(self.found, found, strict=True)]
        self.pending += proof.versions.pending_counts[0]
        self.blocks.append(proof)


def online_mismatches(day: LeasedDay, online: Online) -> dict[CheckName, Mismatch]:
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


def passed_checks(day: LeasedDay, revision: Revision, online: Online) -> Iterator[Check]:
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
