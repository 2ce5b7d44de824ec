"""Compares what is online with a manifest: the whole day's counts, and each block's SHA-256."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace

from retention_assets.days import period
from retention_assets.errors import Mismatch
from retention_assets.format.manifest import Block, Manifest, sha256
from retention_assets.format.schema import Definition
from retention_assets.parallel import in_order
from retention_assets.postgres.compose import all_of
from retention_assets.postgres.database import Transaction
from retention_assets.postgres.records.render import warm_heaps
from retention_assets.postgres.records.rows import Tally
from retention_assets.postgres.records.snapshot import Snapshot
from retention_assets.postgres.records.spans import Span
from retention_assets.postgres.records.survey import DayCount
from retention_assets.proof.evidence import ProvenBlock
from retention_assets.proof.scans import locate
from retention_assets.run.step import Work


def require_same_definition(work: Work, manifest: Manifest) -> None:
    """A manifest says nothing of rows that were chosen, or are now written, in another way."""
    zone = work.source.timezone
    if (manifest.range_start, manifest.range_end) != work.range:
        raise Mismatch(
            "time range", period(manifest.range_start, manifest.range_end, zone), work.period
        )
    for field in Definition.model_fields:
        before, now = getattr(manifest, field), getattr(work.source.definition, field)
        if before != now and isinstance(now, tuple):
            raise Mismatch(f"definition of the {field}", "the archived one", "a changed one")
        if before != now:
            raise Mismatch(f"setting {field}", before, now)


def require_same_counts(work: Work, blocks: Mapping[int, Block], count: DayCount) -> None:
    for table in work.source.tables:
        expected = sum(block.final_counts[table.position] for block in blocks.values())
        Mismatch.require(f"final rows of {table.label}", expected, count.final[table.position])


def prove_block(
    work: Work, transaction: Transaction, span: Span, block: Block, pending_too: bool = False
) -> Tally:
    """Render a block again. Returns the tally of the rows that gave the manifest's SHA-256."""
    source = work.source
    condition = span.condition(source)
    rendering = work.inspection.renderer.render(
        transaction,
        condition if pending_too else all_of([condition, source.final]),
        block.records,
        block.final_bytes + block.pending_bytes,
    )
    found = "more than was archived" if rendering.oversize else sha256(rendering.final)
    if found != block.final_sha256:
        raise Mismatch("SHA-256 of the online rows", block.final_sha256, found, _period(work, span))
    if pending_too:
        found = sha256(rendering.pending)
        Mismatch.require("SHA-256 of the pending rows", block.pending_sha256, found)
    return rendering.tally


def prove_blocks(
    work: Work,
    snapshot: Snapshot,
    manifest: Manifest,
    wanted: Sequence[int],
    *,
    pending_too: bool,
    stop_early: bool,
) -> dict[int, ProvenBlock]:
    """Raises one `Mismatch`, whose period reaches from the first bad block to the last."""
    if not wanted:
        return {}
    bounds = (Span(work.day, block.start, block.end) for block in manifest.blocks)
    spans = list(locate(work, snapshot, bounds))

    def prove(n: int) -> Tally | Mismatch:
        with snapshot.worker() as transaction:
            if n:
                warm_heaps(transaction)
            try:
                return prove_block(work, transaction, spans[n], manifest.blocks[n], pending_too)
            except Mismatch as mismatch:
                return mismatch

    proven, bad, done = {}, [], 0
    with closing(in_order(prove, wanted, work.services.config.limits.workers)) as results:
        for n, result in zip(wanted, results, strict=True):
            if isinstance(result, Tally):
                proven[n] = ProvenBlock(spans[n], result, whole=pending_too)
            elif stop_early:
                raise result
            else:
                bad.append((spans[n], result))
            done += manifest.blocks[n].records
            work.report("gate", done, manifest.record_count)
    if bad:
        (span, first), last = bad[0], bad[-1][0]
        affected = _period(work, replace(span, end=last.end))
        raise Mismatch(first.subject, first.expected, first.found, affected)
    return proven


def _period(work: Work, span: Span) -> str:
    start, end = work.range
    return period(
        work.source.time.instant(span.start[0]) if span.start else start,
        work.source.time.instant(span.end[0]) if span.end else end,
        work.source.timezone,
    )
