"""Our stand-in for a missing index: notes the ctids of each day's rows, and of each span's."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from itertools import pairwise

from psycopg.sql import SQL, Composable, Identifier

from retention_assets.days import day_start
from retention_assets.parallel import in_order
from retention_assets.postgres.compose import all_of, compose, joined
from retention_assets.postgres.partitions import lock_partitions
from retention_assets.postgres.records.ctid_lists import CTID, CTIDS_PER_STATEMENT, CtidLists, Ctids
from retention_assets.postgres.records.cursors import each_row
from retention_assets.postgres.records.rows import FINGERPRINT, number, unhex
from retention_assets.postgres.records.snapshot import Snapshot
from retention_assets.postgres.records.spans import Span, among_copies, sort_keys
from retention_assets.postgres.source import Source

_LISTS_PER_TRIP = 4
"""Few, since a list can take megabytes, and each worker holds a round trip's worth."""
_PAGES_PER_SCAN = 4096

_CTIDS = """
select bucket, string_agg(tidsend(place), null), {fingerprint}
from (select *, {part} as part from ({rows}) r where place is not null) r group by bucket, part"""

_PART = "row_number() over (order by place) / {most}"

_BY_TIME = "select {by_time} as bucket, tableoid as rel, ctid as place, xmin as writer {rows}"

# The bounds are sorted in among the rows, so keys compare under their own types and collations.
_BY_KEY = """
select by_time + count(*) filter (where place is null)
                     over (order by {order}, place nulls first rows unbounded preceding) as bucket,
       place
from (select {by_time}, ctid, {keys} {rows}
      union all select 0, null, {typed} from unnest({texts}) bound ({order})
) r (by_time, place, {order})"""

_STILL_THERE = "select count(*), {fingerprint} from ({rows}) r"


@dataclass(frozen=True)
class NotedDay:
    """The row versions that a scan found of one day."""

    day: date
    ctids: Ctids
    rows: int
    fingerprint: int

    def is_still_there(self, snapshot: Snapshot) -> bool:
        """False if any of them was updated, deleted or moved. It may overlook new rows."""
        source = snapshot.source

        def look(condition: Composable) -> tuple[int, int]:
            found = compose(_BY_TIME, by_time=0, rows=_rows(source, condition))
            with snapshot.worker() as transaction:
                (sums,) = transaction.raw(
                    compose(_STILL_THERE, fingerprint=FINGERPRINT, rows=found)
                )
            return number(sums, 0, 0), number(sums, 0, 1)

        if not self.rows:
            return True
        conditions = Span(self.day, ctids=self.ctids).conditions(source)
        sums = in_order(look, conditions, snapshot.database.limits.workers)
        return [*map(sum, zip(*sums, strict=True))] == [self.rows, self.fingerprint]


def note_days(snapshot: Snapshot, days: Sequence[date]) -> dict[date, NotedDay]:
    """Finds the rows of all these days, oldest first, in one pass over the table."""
    source, lists = snapshot.source, CtidLists()
    by_day = source.time.bucket([source.time.text(day_start(d, source.timezone)) for d in days[1:]])

    conditions = list(_page_ranges(snapshot, days))

    def scan(condition: Composable) -> list[tuple[int, int, int]]:
        rows = compose(_BY_TIME, by_time=by_day, rows=_rows(source, condition))
        return _note(snapshot, lists, rows, FINGERPRINT, few=len(conditions) > 1)

    counts: Counter[int] = Counter()
    fingerprints: Counter[int] = Counter()
    for parts in in_order(scan, conditions, snapshot.database.limits.workers):
        for bucket, count, fingerprint in parts:
            counts[bucket] += count
            fingerprints[bucket] += fingerprint
    return {day: NotedDay(day, lists[n], counts[n], fingerprints[n]) for n, day in enumerate(days)}


def _page_ranges(snapshot: Snapshot, days: Sequence[date]) -> Iterator[Composable]:
    """Conditions of which each row of these days meets exactly one."""
    source, transaction = snapshot.source, snapshot.transaction
    wanted, pages = source.of_days(days), [source.root.bytes // 8192]
    if source.root.partitioned:
        locked = lock_partitions(transaction, replace(source, tables=source.tables[:1]), days)
        pages = [each.pages for each in locked] or [0]
    cuts = range(0, max(pages), max(1, _PAGES_PER_SCAN // len(pages)))[1:]
    if cuts:  # the planner may know a shortcut, such as a BRIN index
        query = compose("explain (format json) select {rows}", rows=_rows(source, wanted))
        cuts = cuts if '"Seq Scan"' in json.dumps(transaction.value(query)) else range(0)
    if not cuts:
        yield wanted
        return
    for low, high in pairwise([0, *cuts, 2**32 - 1]):
        limits = {"low": f"({low},0)", "high": f"({high},0)"}
        yield all_of([wanted, compose("ctid >= {low}::tid and ctid < {high}::tid", **limits)])


def locate(snapshot: Snapshot, whole: Span, tiling: Iterable[Span]) -> Iterator[Span]:
    """Gives spans that tile `whole` their rows' ctids, unless the time index finds just those."""
    if whole.ctids is not None:
        yield from _locate(snapshot, whole, list(tiling))
        return
    tied: list[Span] = []
    for span in tiling:
        tied.append(span)
        if len(span.end or ()) < 2 or span.end == whole.end:
            yield from _locate(snapshot, Span(span.day, tied[0].start, span.end), tied)
            tied = []


def _locate(snapshot: Snapshot, whole: Span, spans: list[Span]) -> list[Span]:
    if len(spans) == 1:
        return [replace(spans[0], ctids=whole.ctids)]
    source, lists = snapshot.source, CtidLists()
    # Spans of copies are located together, under a list number after those of the spans.
    firsts = [n for n, span in enumerate(spans) if not (n and among_copies(source, span.start))]
    runs = list(pairwise([*firsts, len(spans)]))
    numbers = [first + len(spans) * (stop - first > 1) for first, stop in runs]
    bounds = [spans[first].start or () for first in firsts[1:]]

    def scan(condition: Composable) -> None:
        rows = _bucketed(source, bounds, condition)
        _note(snapshot, lists, rows, SQL("0"), numbers, few=whole.ctids is not None)

    list(in_order(scan, whole.conditions(source), snapshot.database.limits.workers, ahead=0))
    for (first, stop), own in zip(runs, numbers, strict=True):
        if own != first:
            lists[own].deal(first, map(_copies, spans[first : stop - 1]))
    return [replace(span, ctids=lists[n]) for n, span in enumerate(spans)]


def _copies(span: Span) -> int:
    start, end = (int((*(bound or ()), "0", "0", "0")[2]) for bound in (span.start, span.end))
    return max(0, end - start) if span.records is None else span.records


def _note(
    snapshot: Snapshot,
    lists: CtidLists,
    rows: Composable,
    fingerprint: Composable,
    numbers: Sequence[int] = range(2**31),
    *,
    few: bool,
) -> list[tuple[int, int, int]]:
    """Adds each bucket's ctids to its list. Gives each part's bucket, count and fingerprint.

    Unless the rows are known to be `few`, the server sorts them, and sends them in parts.
    """
    part = 0 if few else compose(_PART, most=CTIDS_PER_STATEMENT)
    query, parts = compose(_CTIDS, part=part, rows=rows, fingerprint=fingerprint), []
    with snapshot.reader() as transaction:
        for result in each_row(transaction, query, per_trip=_LISTS_PER_TRIP):
            bucket, ctids = number(result, 0, 0), unhex(result.get_value(0, 1), CTID)
            lists.add(numbers[bucket], ctids)
            parts.append((bucket, len(ctids), number(result, 0, 2)))
    return parts


def _rows(source: Source, condition: Composable) -> Composable:
    return compose("from {table} where {condition}", table=source.root.sql, condition=condition)


def _bucketed(source: Source, bounds: list[tuple[str, ...]], condition: Composable) -> Composable:
    """Each row's ctid, and the number of `bounds` that it has reached."""
    rows = _rows(source, condition)
    by_time = source.time.bucket([bound[0] for bound in bounds if len(bound) == 1])
    keyed = [bound for bound in bounds if len(bound) > 1]
    if not keyed:
        return compose(_BY_TIME, by_time=by_time, rows=rows)
    keys = sort_keys(source, Identifier)
    types = [*(source.root.schema.column(name).type for name in source.order), "text"][: len(keys)]
    return compose(
        _BY_KEY,
        order=joined(SQL(f"c{n}") for n in range(len(keys))),
        keys=joined(keys),
        by_time=by_time,
        rows=rows,
        typed=joined(SQL(f"c{n}::{kind}") for n, kind in enumerate(types)),
        texts=joined(compose("{v}::text[]", v=list(each)) for each in zip(*keyed, strict=True)),
    )
