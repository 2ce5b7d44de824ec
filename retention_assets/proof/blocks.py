"""Shows which online rows give a stored block's lines."""

from collections import defaultdict
from collections.abc import Collection, Container
from dataclasses import dataclass, replace
from datetime import date
from typing import Literal

from psycopg.sql import Composable

from retention_assets.errors import Mismatch
from retention_assets.format.comparison import Edits, Excerpt, compare
from retention_assets.format.lines import NO_LINES, LineSet
from retention_assets.format.manifest import Extent, extents_of, sha256
from retention_assets.postgres.compose import all_of, compose
from retention_assets.postgres.database import Transaction
from retention_assets.postgres.records.snapshot import Snapshot, warm_heaps
from retention_assets.postgres.records.spans import Span
from retention_assets.postgres.records.survey import count_days
from retention_assets.postgres.source import Source
from retention_assets.proof.day import LeasedDay
from retention_assets.proof.rows import Rendering
from retention_assets.proof.versions import Ctid, Versions
from retention_assets.words import count

_ROOM_TO_GROW = 16 * 2**20
ARCHIVE_AGAIN = "Run `retention run` to archive the day as it is now."

_AT_CTIDS = """ctid = any({ctids}::tid[])
and (tableoid, ctid) in (select * from unnest({oids}::oid[], {ctids}::tid[]))"""


@dataclass(frozen=True)
class StoredBlock:
    """A block of the revision that is being proven."""

    revision: Excerpt
    extent: Extent
    span: Span
    """The slice of the day that it was rendered from."""
    unpurged: LineSet
    """Its final lines whose rows should still be online."""

    @property
    def is_whole(self) -> bool:
        """Whether none of it has been purged."""
        return len(self.unpurged) == len(self.extent.final)

    def excerpt(self, lines: LineSet) -> Excerpt:
        return replace(self.revision, extents=[self.extent], lines=lines)


@dataclass(frozen=True)
class ProvenRows:
    """The final records that meet `condition` had these versions, and gave these stored lines."""

    condition: Composable
    versions: Versions
    lines: LineSet


@dataclass(frozen=True)
class Difference:
    """How a block's online final rows differ from its unpurged lines."""

    edited: LineSet
    gone: LineSet
    late: int
    """Final records that the block never had. Those that were pending and have finished are not."""
    online_sha256: str
    edits_sum: int = 0


def edits_in(differences: list[Difference | None]) -> Edits:
    found = list(filter(None, differences))
    return Edits(sum(len(each.edited) for each in found), sum(each.edits_sum for each in found))


@dataclass(frozen=True)
class BlockProof:
    block: StoredBlock
    versions: Versions
    """Unless there is a `difference`, its final versions give exactly the unpurged lines."""
    proven_by: Literal["versions", "content"]
    difference: Difference | None = None

    @classmethod
    def as_written(cls, block: StoredBlock) -> BlockProof:
        """What the rendering of the block found. It goes into no `Verified`."""
        stored = block.extent.block
        digests = stored.final_versions or "", stored.pending_versions or ""
        versions = Versions(*digests, stored.final_counts, stored.pending_counts, {})
        return cls(block, versions, "content")

    @property
    def has_archived_versions(self) -> bool:
        stored, online = self.block.extent.block, self.versions
        return (online.final, online.pending) == (stored.final_versions, stored.pending_versions)

    def rows(self, source: Source) -> ProvenRows:
        """All the span's final records. For a block with no `difference`."""
        return ProvenRows(self.block.span.condition(source), self.versions, self.block.unpurged)


class LinesChanged(Mismatch):
    """Archived records were edited or deleted after the gate. Their batch was rolled back."""

    def __init__(self, lines: LineSet, period: str, edits: Edits) -> None:
        records = count(len(lines), "archived record was", "archived records were")
        problem = f"During the purge, {records} edited or deleted in {period}."
        super().__init__(problem, ARCHIVE_AGAIN, "no changed record", len(lines), period)
        self.edits = edits


def prove_block(
    day: LeasedDay, snapshot: Snapshot, block: StoredBlock, *, by_versions: bool
) -> BlockProof:
    """`by_versions` lets the manifest's digest of row versions stand in for a rendering."""
    stored, most = block.extent.block, _most(day, block)
    with snapshot.worker() as transaction:
        condition = block.span.condition(day.source)
        online = day.rows.versions(transaction, condition, rows=most)
    grown = online.records >= most  # then these are only some of its rows
    if not grown:
        if not block.unpurged and not online.final_counts[0]:
            return BlockProof(block, online, "versions")
        if by_versions and block.is_whole and online.final == stored.final_versions:
            return BlockProof(block, online, "versions")

    with snapshot.worker() as transaction:
        rendering = _render_final_rows(day, transaction, block)
    # Only the rendering's own versions are known to be those of its lines.
    online = replace(
        rendering.versions, pending=online.pending, pending_counts=online.pending_counts
    )
    if grown:
        with snapshot.worker() as transaction:
            (counted,) = count_days(transaction, day.source, [day.date], True, condition).values()
        final_counts = counted.final if rendering.oversize else online.final_counts
        online = replace(online, final_counts=final_counts, pending_counts=counted.pending)
    if block.is_whole and not rendering.oversize and sha256(rendering.final) == stored.final_sha256:
        return BlockProof(block, online, "content")
    return BlockProof(
        block, online, "content", _difference(block, replace(rendering, versions=online))
    )


def pending_is_unchanged(
    day: LeasedDay, snapshot: Snapshot, proof: BlockProof, *, by_versions: bool
) -> bool:
    """No delete rests on this. It decides whether a revision can be reused."""
    stored, online = proof.block.extent.block, proof.versions
    if online.pending_counts != stored.pending_counts:
        return False
    if not stored.pending_counts[0] or (by_versions and online.pending == stored.pending_versions):
        return True
    pending = compose(
        "{span} and not {final}",
        span=proof.block.span.condition(day.source),
        final=day.source.final,
    )
    with snapshot.worker() as transaction:
        rendering = day.rows.render(transaction, pending, stored.records, stored.pending_bytes)
    return sha256(rendering.pending) == stored.pending_sha256


def find_lines(
    day: LeasedDay, transaction: Transaction, block: StoredBlock, taken: Container[Ctid] = ()
) -> dict[int, Ctid]:
    """The row that gives each of the block's unpurged lines, byte for byte.

    It holds in this snapshot only. Any other row of the span is left out, so a late or newly
    finished record stays online and holds nothing back. If the span has grown too much to be
    rendered at once, all its rows wait for the next revision. Otherwise a line with no row raises
    `LinesChanged`, unless the source's rows may change. Identical rows give the lines of several
    blocks, so name those that other blocks have `taken`.
    """
    rendering = _render_final_rows(day, transaction, block, with_ctids=True)
    if rendering.oversize:
        return {}
    found = _match_lines(block, rendering, taken)
    changed = block.unpurged - LineSet.of(found)
    if not changed or day.source.config.rows_may_change:
        return found
    if block.span.ctids:  # a row may have a new ctid by now
        anywhere = replace(block, span=replace(block.span, ctids=None))
        return find_lines(day, transaction, anywhere, taken)
    edits = edits_in([_difference(block, rendering)])
    raise LinesChanged(changed, block.span.period(day.source), edits)


def prove_found(day: LeasedDay, transaction: Transaction, found: dict[int, Ctid]) -> ProvenRows:
    """For any part of what `find_lines` has found in the same snapshot."""
    condition = at_ctids(day.source, [day.date], list(found.values()))
    return ProvenRows(condition, day.rows.versions(transaction, condition), LineSet.of(found))


def at_ctids(source: Source, days: Collection[date], ctids: list[Ctid]) -> Composable:
    """The days only prune partitions. Otherwise they would tempt the planner to read them whole."""
    condition = compose(
        _AT_CTIDS, oids=[oid for oid, _ in ctids], ctids=[place for _, place in ctids]
    )
    return all_of([source.of_days(days), condition]) if source.root.partitioned else condition


def _render_final_rows(
    day: LeasedDay, transaction: Transaction, block: StoredBlock, *, with_ctids: bool = False
) -> Rendering:
    stored = block.extent.block
    if block.span.start:
        warm_heaps(transaction, stored.final_bytes)
    return day.rows.render(
        transaction,
        all_of([block.span.condition(day.source), day.source.final]),
        _most(day, block),
        stored.final_bytes + stored.pending_bytes + _ROOM_TO_GROW,
        with_ctids=with_ctids,
    )


def _most(day: LeasedDay, block: StoredBlock) -> int:
    """How many of a span's records are read at once, however many have arrived since."""
    return block.extent.block.records + max(day.config.limits.batch_rows, 1000)


def _match_lines(
    block: StoredBlock, rendering: Rendering, taken: Container[Ctid]
) -> dict[int, Ctid]:
    """For each unpurged stored line that an online row gives, that row. No row counts twice."""
    numbers = defaultdict(list)
    for lines in block.excerpt(block.unpurged).blocks():
        for number, _, text in reversed(lines):
            numbers[text].append(number)
    online = zip(rendering.final.split(b"\n")[:-1], rendering.ctids, strict=True)
    return {
        numbers[text].pop(): ctid
        for text, ctid in online
        if numbers.get(text) and ctid not in taken
    }


def _difference(block: StoredBlock, rendering: Rendering) -> Difference | None:
    """None if the rendering is exactly the unpurged lines, byte for byte."""
    records = rendering.versions.final_counts[0]
    if rendering.oversize:
        # Only pending records that have finished can explain it without a late or edited one.
        pending = len(block.extent.pending)
        more = max(0 if pending else 1, records - len(block.unpurged) - pending)
        return Difference(NO_LINES, NO_LINES, more, "far more than was archived")
    digest = sha256(rendering.final)
    as_block = {"final_counts": (records,), "pending_counts": (0,), "final_sha256": digest}
    online = Excerpt(
        block.revision.definition,
        extents_of([block.extent.block.model_copy(update=as_block)]),
        lambda _: rendering.final,
        LineSet([range(1, records + 1)]),
    )
    final = compare(block.excerpt(block.unpurged), online)
    if not (final.edited or final.gone or final.added):
        return None
    late = compare(block.excerpt(LineSet([block.extent.pending])), online.only(final.added)).added
    return Difference(final.edited, final.gone, len(late), digest, final.edits_sum)
