"""Cuts a day into blocks that are bounded in rows and bytes, and renders them in parallel."""

from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from retention_assets.errors import DatabaseError, Refused
from retention_assets.parallel import in_order
from retention_assets.postgres.failures import TOO_LARGE
from retention_assets.postgres.records.render import Rendering, warm_heaps
from retention_assets.postgres.records.snapshot import Snapshot
from retention_assets.postgres.records.spans import Span, cut
from retention_assets.proof.scans import locate
from retention_assets.run.step import Work

BLOCK_BYTES = 4 * 2**20
_SAMPLE_ROWS = 100
# A block is cut from an estimate, and cut again only if it turns out this many times too large.
_ROWS_SLACK = 2
_BYTES_SLACK = 3


@dataclass(frozen=True)
class Rendered:
    span: Span
    rendering: Rendering


@dataclass(frozen=True)
class _Oversize:
    span: Span
    rows: int
    """How many of its records would make a block."""


def render_day(work: Work, snapshot: Snapshot) -> Generator[Rendered, None, None]:
    source, day = work.source, Span(work.day)
    with snapshot.worker() as transaction:
        sampled, size = work.inspection.renderer.sample(transaction, day, _SAMPLE_ROWS)
    rows = _rows_per_block(work, sampled, size)
    spans: Iterable[Span] = [day]
    if sampled >= min(_SAMPLE_ROWS, rows):
        spans = locate(work, snapshot, cut(snapshot.transaction, source, day, rows, by_key=False))
    return _render_all(work, snapshot, spans, rows)


def _rows_per_block(work: Work, records: int, size: int) -> int:
    fitting = BLOCK_BYTES * max(records, 1) // max(size, 1)
    return max(1, min(work.services.config.limits.batch_rows, fitting))


def _render_all(
    work: Work, snapshot: Snapshot, spans: Iterable[Span], rows: int
) -> Generator[Rendered, None, None]:
    render = partial(_render, work, snapshot, rows)
    with closing(in_order(render, spans, work.services.config.limits.workers)) as results:
        for result in results:
            if isinstance(result, Rendered):
                yield result
            else:
                parts = cut(
                    snapshot.transaction, work.source, result.span, result.rows, by_key=True
                )
                yield from _render_all(work, snapshot, locate(work, snapshot, parts), result.rows)


def _render(work: Work, snapshot: Snapshot, rows: int, span: Span) -> Rendered | _Oversize:
    try:
        with snapshot.worker() as transaction:
            if span.start:
                warm_heaps(transaction)
            rendering = work.inspection.renderer.render(
                transaction,
                span.condition(work.source),
                rows * _ROWS_SLACK,
                BLOCK_BYTES * _BYTES_SLACK,
            )
    except DatabaseError as error:
        if error.sqlstate != TOO_LARGE:
            raise
        if rows == 1:
            raise Refused("A record is over PostgreSQL's limit of 1 GB for one value.") from None
        return _Oversize(span, 1)
    if rendering.oversize:
        return _Oversize(span, _rows_per_block(work, rendering.records, rendering.size))
    return Rendered(span, rendering)
