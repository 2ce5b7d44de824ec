"""Cuts a day into blocks of bounded size, renders them in parallel, and streams them as gzip."""

import hashlib
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import islice

from psycopg.sql import Composable

from retention_assets.errors import DatabaseError, Refused
from retention_assets.format.manifest import Block, sha256
from retention_assets.format.members import deflate, inflate
from retention_assets.format.records import keys_of
from retention_assets.parallel import CORES, in_order
from retention_assets.postgres.database import Transaction
from retention_assets.postgres.failures import TOO_LARGE
from retention_assets.postgres.records.ctids import locate
from retention_assets.postgres.records.cutting import adjoin, cut_by_count, cut_by_size, thinned
from retention_assets.postgres.records.snapshot import Snapshot, warm_heaps
from retention_assets.postgres.records.spans import Bound, Span
from retention_assets.proof.day import LeasedDay
from retention_assets.proof.rows import Rendering

BLOCK_BYTES = 4 * 2**20

_MAX_PENDING_KEYS = 20_000
"""Keeps a manifest small. Only cold.py needs them."""
_MEASURED_ROWS = 100
# A block is cut from an estimate, and cut again only if it turns out this many times too large.
_ROWS_SLACK = 2
_BYTES_SLACK = 3


@dataclass(frozen=True)
class _Rendered:
    span: Span
    records: int
    size: int
    rendering: Rendering


@dataclass(frozen=True)
class _Oversize:
    span: Span
    records: int
    size: int
    """Of that many records."""
    counted: bool
    """False if the span may have more."""


class ObjectWriter:
    """Streams a day's gzip members, and keeps what the manifest has to say of them."""

    def __init__(self, day: LeasedDay, snapshot: Snapshot) -> None:
        self._day, self._snapshot = day, snapshot
        self._has_long_lines, self._largest_block = False, 0
        self._room_for_keys = _MAX_PENDING_KEYS
        self.blocks: list[Block] = []
        self.stored = hashlib.sha256()
        self.content = hashlib.sha256()
        self.records = self.fingerprint = 0

    def members(self, cut_like: Sequence[Block] = ()) -> Iterator[bytes]:
        """With the bounds of `cut_like`, blocks whose rows are unchanged keep their SHA-256."""
        whole, spans = self._day.whole(self._snapshot), []
        # Two pools, so that no connection stands idle while its block is compressed.
        with (
            closing(self._render_day(whole, cut_like)) as rendered,
            closing(in_order(_pack, rendered, CORES, ahead=0)) as packed,
        ):
            for each, block, member in packed:
                rendering = each.rendering
                spans.append(each.span)
                self.blocks.append(self._with_pending_keys(block, rendering.pending))
                self.stored.update(member)
                self.content.update(rendering.final)
                self.content.update(rendering.pending)
                self.records += block.records
                self.fingerprint += rendering.fingerprint
                self._day.report("archive", self.records)
                yield member
        self._day.finder.remember(whole, spans)

    def _with_pending_keys(self, block: Block, pending: bytes) -> Block:
        if block.pending_counts[0] > self._room_for_keys:
            return block
        self._room_for_keys -= block.pending_counts[0]
        keys = keys_of(pending, self._day.source.definition)
        return block.model_copy(update={"pending_keys": keys})

    def _render_day(self, whole: Span, cut_like: Sequence[Block]) -> Generator[_Rendered]:
        day, snapshot = self._day, self._snapshot
        if len(cut_like) > 1:
            rows = max(block.records for block in cut_like)
            yield from self._render_all(locate(snapshot, whole, map(day.span, cut_like)), rows)
            return
        sizes = sorted(size for _, size in self._sizes(thinned(whole)[0], _MEASURED_ROWS))
        if len(sizes) < _MEASURED_ROWS:
            rows = self._rows_per_block(len(sizes), sum(sizes))
        else:  # one large record says little of the others
            rows = self._rows_per_block(len(sizes) - 1, sum(sizes[:-1]))
        if len(sizes) < min(_MEASURED_ROWS, rows):
            yield from self._render_all([whole], rows)
        else:
            yield from self._cut_and_render(whole, rows, by_key=False)

    def _rows_per_block(self, records: int, size: int) -> int:
        fitting = BLOCK_BYTES * max(records, 1) // max(size, 1)
        return max(1, min(self._day.config.limits.batch_rows, fitting))

    def _cut_and_render(self, span: Span, rows: int, *, by_key: bool) -> Iterator[_Rendered]:
        snapshot = self._snapshot
        parts = cut_by_count(snapshot.transaction, self._day.source, span, rows, by_key=by_key)
        return self._render_all(locate(snapshot, span, parts), rows, join=True)

    def _render_all(
        self, spans: Iterable[Span], rows: int, *, join: bool = False
    ) -> Iterator[_Rendered]:
        """Each span has about `rows` records. With `join`, several make a block if they fit."""
        day, snapshot, together = self._day, self._snapshot, 1

        def blocks() -> Iterator[tuple[Span, int]]:
            unread = iter(spans)
            while some := list(islice(unread, together)):
                yield from ((span, rows * count) for span, count in adjoin(day.source, some))

        results = in_order(lambda block: self._render(*block), blocks(), day.config.limits.workers)
        with closing(results):
            for result in results:
                if join and result.records:
                    together = max(1, self._rows_per_block(result.records, result.size) // rows)
                if isinstance(result, _Rendered):
                    yield result
                elif result.counted:
                    sizes = self._sizes(result.span, result.records)
                    parts = cut_by_size(day.source, result.span, sizes, BLOCK_BYTES)
                    yield from self._render_all(locate(snapshot, result.span, parts), len(sizes))
                else:
                    fitting = self._rows_per_block(result.records, result.size)
                    yield from self._cut_and_render(result.span, fitting, by_key=True)

    def _sizes(self, span: Span, rows: int) -> list[tuple[Bound, int]]:
        with self._reading(span) as (transaction, condition):
            return self._day.rows.sizes(transaction, condition, rows)

    def _render(self, span: Span, rows: int) -> _Rendered | _Oversize:
        most = rows * _ROWS_SLACK
        if span.ctids and span.ctids.count > most:  # no need to send them all to learn that
            sizes = self._sizes(thinned(span)[0], _MEASURED_ROWS)
            return _Oversize(span, len(sizes), sum(size for _, size in sizes), counted=False)
        size, long_lines = BLOCK_BYTES * _BYTES_SLACK, self._has_long_lines
        with self._reading(span) as (transaction, condition):
            warm_heaps(transaction, self._largest_block)
            rendering = self._day.rows.render(
                transaction, condition, most, size, long_lines=long_lines
            )
        records = rendering.versions.records
        self._largest_block = max(self._largest_block, rendering.size)
        if rendering.oversize and not long_lines:
            self._has_long_lines = True
            return self._render(span, rows)
        if rendering.oversize:
            return _Oversize(span, records, rendering.size, counted=records <= most)
        return _Rendered(span, records, rendering.size, rendering)

    @contextmanager
    def _reading(self, span: Span) -> Iterator[tuple[Transaction, Composable]]:
        try:
            with self._snapshot.worker() as transaction:
                yield transaction, span.condition(self._day.source)
        except DatabaseError as error:
            if error.sqlstate != TOO_LARGE:
                raise
            raise Refused(
                f"A record in {span.period(self._day.source)} is over PostgreSQL's limit of "
                "1 GB for one value. Shrink it, or leave it out with `where`."
            ) from None


def _pack(rendered: _Rendered) -> tuple[_Rendered, Block, bytes]:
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
        compressed_sha256=sha256(member),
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
    return rendered, block, member
