"""Cuts a span into smaller ones, by the count or by the size of its records."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

from retention_assets.postgres.compose import compose, joined
from retention_assets.postgres.database import Transaction
from retention_assets.postgres.records.ctid_lists import CTIDS_PER_STATEMENT
from retention_assets.postgres.records.cursors import each_row
from retention_assets.postgres.records.rows import texts
from retention_assets.postgres.records.spans import (
    Bound,
    Span,
    after_copies,
    among_copies,
    sort_keys,
)
from retention_assets.postgres.source import Source

_BOUNDS_PER_TRIP = 64


def thinned(span: Span) -> tuple[Span, int]:
    """A span with every nth of its ctids, so few that one statement can take them, and that n."""
    if span.ctids is None:
        return span, 1
    step = max(1, math.ceil(span.ctids.count / CTIDS_PER_STATEMENT))
    return replace(span, ctids=span.ctids.every(step)), step


def cut_by_count(
    transaction: Transaction, source: Source, span: Span, rows: int, *, by_key: bool
) -> Iterator[Span]:
    """At about every `rows`-th row, in one pass. Cutting by time alone can use just the index."""
    sample, thinning = thinned(span)
    keys, step = sort_keys(source) if by_key else [source.time.sql], max(1, rows // thinning)
    query = compose(
        "select {keys} from {table} where {condition} order by {keys}",
        keys=joined(keys),
        table=source.root.sql,
        condition=sample.condition(source),
    )
    results = each_row(transaction, query, per_trip=_BOUNDS_PER_TRIP, start=step, step=step)
    return _tile(source, span, ((texts(result, 0), step * thinning) for result in results))


def cut_by_size(
    source: Source, span: Span, records: Iterable[tuple[Bound, int]], size: int
) -> Iterator[Span]:
    """Into spans of at most `size` bytes, or one record. `records` has each one's keys and size."""

    def cuts() -> Iterator[tuple[Bound, int]]:
        rows = filled = 0
        previous: Bound = ()
        for keys, own in records:
            if rows and filled + own > size:
                tied = source.time.instant(keys[0]) == source.time.instant(previous[0])
                yield keys if tied else keys[:1], rows
                rows = filled = 0
            rows, filled, previous = rows + 1, filled + own, keys

    return _tile(source, span, cuts())


def adjoin(source: Source, spans: Iterable[Span]) -> list[tuple[Span, int]]:
    """Joins neighbouring spans, and says how many each was made of."""
    found: list[tuple[Span, int]] = []
    for span in spans:
        last, count = found[-1] if found else (span, 0)
        bounds = (last.start, span.start, span.end)
        if not count or any(among_copies(source, bound) for bound in bounds):
            found.append((span, 1))
            continue
        ctids = None
        if last.ctids and span.ctids and last.ctids.lists is span.ctids.lists:
            ctids = replace(last.ctids, last=span.ctids.last)
        elif last.ctids or span.ctids:
            found.append((span, 1))
            continue
        found[-1] = Span(span.day, last.start, span.end, ctids), count + 1
    return found


def _tile(source: Source, span: Span, cuts: Iterable[tuple[Bound, int]]) -> Iterator[Span]:
    """Each cut is the keys of a row, and the number of rows since the cut before."""
    start = span.start
    for end, rows in cuts:
        if start and not source.root.schema.key and len(end) == 2 and end == start[:2]:
            end = (*end, str(rows + int(start[2] if len(start) == 3 else 0)))  # the same row again
        elif start and among_copies(source, start):
            yield Span(span.day, start, start := after_copies(start))
        if end != start:
            yield Span(span.day, start, start := end)
    if start and among_copies(source, start):
        last = after_copies(start)
        if span.end != last and not (span.end and span.end[:2] == start[:2]):
            yield Span(span.day, start, start := last)
    yield Span(span.day, start, span.end)
