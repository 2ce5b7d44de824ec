"""Cuts a day into blocks of bounded size, renders them in parallel, and streams them as gzip."""

import hashlib
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from retention_assets.errors import DatabaseError, Refused
from retention_assets.format.manifest import Block, sha256
from retention_assets.format.members import deflate, inflate
from retention_assets.parallel import CORES, in_order
from retention_assets.postgres.failures import TOO_LARGE
from retention_assets.postgres.records.ctids import locate
from retention_assets.postgres.records.snapshot import Snapshot, warm_heaps
from retention_assets.postgres.records.spans import Span, cut
from retention_assets.proof.day import LeasedDay
from retention_assets.proof.rows import Rendering

BLOCK_BYTES = 4 * 2**20

_MEASURED_ROWS = 100
# A block is cut from an estimate, and cut again only if it turns out this many times too large.
_ROWS_SLACK = 2
_BYTES_SLACK = 3


@dataclass(frozen=True)
class _Rendered:
    span: Span
    rendering: Rendering


@dataclass(frozen=True)
class _Oversize:
    span: Span
    rows: int
    """How many of its records would make a block."""


class ObjectWriter:
    """Streams a day's gzip members, and keeps what the manifest has to say of them."""

    def __init__(self, day: LeasedDay, snapshot: Snapshot) -> None:
        self._day, self._snapshot = day, snapshot
        self.blocks: list[Block] = []
        self.stored = hashlib.sha256()
        self.content = hashlib.sha256()
        self.records = 0

    def members(self, cut_like: Sequence[Block] = ()) -> Iterator[bytes]:
        """With the bounds of `cut_like`, blocks whose rows are unchanged keep their SHA-256."""
        # Two pools, so that no connection stands idle while its block is compressed.
        with (
            closing(self._render_all(*self._spans(cut_like))) as rendered,
            closing(in_order(_pack, rendered, CORES, ahead=0)) as packed,
        ):
            for rendering, block, member in packed:
                self.blocks.append(block)
                self.stored.update(member)
                self.content.update(rendering.final)
                self.content.update(rendering.pending)
                self.records += block.records
                self._day.report("archive", self.records)
                yield member

    def _spans(self, cut_like: Sequence[Block]) -> tuple[Iterable[Span], int]:
        """The spans, and about how many records each has."""
        day, snapshot, whole = self._day, self._snapshot, Span(self._day.date)
        if len(cut_like) > 1:
            return locate(snapshot, map(day.span, cut_like)), max(b.records for b in cut_like)
        with snapshot.worker() as transaction:
            records, size = day.rows.measure(
                transaction, whole.condition(day.source), _MEASURED_ROWS
            )
        rows = self._rows_per_block(records, size)
        if records < min(_MEASURED_ROWS, rows):
            return [whole], rows
        return locate(
            snapshot, cut(snapshot.transaction, day.source, whole, rows, by_key=False)
        ), rows

    def _rows_per_block(self, records: int, size: int) -> int:
        fitting = BLOCK_BYTES * max(records, 1) // max(size, 1)
        return max(1, min(self._day.config.limits.batch_rows, fitting))

    def _render_all(self, spans: Iterable[Span], rows: int) -> Generator[_Rendered, None, None]:
        day, snapshot = self._day, self._snapshot
        results = in_order(partial(self._render, rows), spans, day.config.limits.workers)
        with closing(results):
            for result in results:
                if isinstance(result, _Rendered):
                    yield result
                    continue
                parts = cut(snapshot.transaction, day.source, result.span, result.rows, by_key=True)
                yield from self._render_all(locate(snapshot, parts), result.rows)

    def _render(self, rows: int, span: Span) -> _Rendered | _Oversize:
        try:
            with self._snapshot.worker() as transaction:
                if span.start:
                    warm_heaps(transaction)
                rendering = self._day.rows.render(
                    transaction,
                    span.condition(self._day.source),
                    rows * _ROWS_SLACK,
                    BLOCK_BYTES * _BYTES_SLACK,
                )
        except DatabaseError as error:
            if error.sqlstate != TOO_LARGE:
                raise
            if rows == 1:
                raise Refused(
                    f"A record in {span.period(self._day.source)} is over PostgreSQL's limit of "
                    "1 GB for one value. Shrink it, or leave it out with `where`."
                ) from None
            return _Oversize(span, 1)
        if rendering.oversize:
            return _Oversize(span, self._rows_per_block(rendering.versions.records, rendering.size))
        return _Rendered(span, rendering)


def _pack(rendered: _Rendered) -> tuple[Rendering, Block, bytes]:
    """The member is inflated again here, so a copy with its SHA-256 is known to hold the lines."""
    span, rendering, versions = rendered.span, rendered.rendering, rendered.rendering.versions
    lines = rendering.final + rendering.pending
    member = deflate(lines)
    block = Block(
        start=span.start,
        end=span.end,
        final_counts=versions.final_counts,
        pending_counts=versions.pending_counts,
        final_bytes=len(rendering.final),
        pending_bytes=len(rendering.pending),
        compressed_bytes=len(member),
        final_sha256=sha256(rendering.final),
        pending_sha256=sha256(rendering.pending),
        final_versions=versions.final,
        pending_versions=versions.pending,
    )
    if inflate("being written", block, member) != lines:
        raise Refused(
            "A block that was compressed and inflated again has other bytes, so nothing was "
            "stored. Check this machine's memory, and reinstall the isal package."
        )
    return rendering, block, member
