"""Our stand-in for a missing time index: one scan notes the ctids of each span's rows."""

import os
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from psycopg.sql import SQL, Composable, Identifier

from retention_assets.parallel import in_order
from retention_assets.postgres.compose import all_of, compose, joined
from retention_assets.postgres.database import Transaction, settings
from retention_assets.postgres.records.cursors import each_row
from retention_assets.postgres.records.rows import number
from retention_assets.postgres.records.snapshot import Snapshot
from retention_assets.postgres.records.spans import Span
from retention_assets.postgres.source import Source

_MAX_CTIDS = 200_000
_LISTS_A_TRIP = 16
"""Few, since a list can take megabytes, and each worker holds a round trip's worth."""
_PAGE_BYTES = 8192

_CTIDS = """
select bucket, case when count(*) <= {most} then array_agg(place) end
from ({rows}) r where place is not null group by bucket"""

# The bounds are sorted in among the rows, so keys compare under their own types and collations.
_BY_KEY = """
select by_time + count(*) filter (where place is null)
                     over (order by {order}, place nulls first rows unbounded preceding) as bucket,
       place
from (select {by_time}, ctid, {columns} {rows}
      union all select 0, null, {typed} from unnest({texts}) bound ({order})
) r (by_time, place, {order})"""


def locate(snapshot: Snapshot, tiling: Iterable[Span]) -> Iterable[Span]:
    """Give adjoining spans their rows' ctids, if no index can find those rows."""
    source = snapshot.source
    if source.time_is_indexed:
        return tiling
    spans = list(tiling)
    if len(spans) == 1:
        return spans
    lists, workers = _CtidLists(), min(snapshot.database.limits.workers, len(spans))

    def scan(pages: Composable) -> None:
        with snapshot.reader() as transaction:
            _find_ctids(source, spans, lists, transaction, pages)

    list(in_order(scan, _page_ranges(source, workers), workers))
    return [replace(span, ctids=partial(lists.read, n)) for n, span in enumerate(spans)]


def _page_ranges(source: Source, count: int) -> list[Composable]:
    """Conditions of which each row meets exactly one."""
    pages = source.root.bytes // _PAGE_BYTES // len(source.root.partition_oids)
    cuts = [f"({pages * n // count},0)" for n in range(1, count)]
    lows = [SQL("true"), *(compose("ctid >= {cut}::tid", cut=cut) for cut in cuts)]
    highs = [*(compose("ctid < {cut}::tid", cut=cut) for cut in cuts), SQL("true")]
    return list(map(all_of, zip(lows, highs, strict=True)))


class _CtidLists:
    """The lists grow with the day, so they wait in a temporary file. They hold no row's content."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._lock = threading.Lock()
        self._extents: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
        self._crowded: set[int] = set()

    def __del__(self) -> None:
        self._file.close()

    def add(self, bucket: int, ctids: bytes | None) -> None:
        """`ctids` is an array of ctids, or None where there are too many to be of use."""
        with self._lock:
            if ctids is None:
                self._crowded.add(bucket)
            else:
                self._extents[bucket].append((self._file.tell(), self._file.write(ctids[1:-1])))

    def read(self, bucket: int) -> str | None:
        """All that were added to the bucket, as one array."""
        if bucket in self._crowded:
            return None
        extents = self._extents.get(bucket, ())
        lists = (os.pread(self._file.fileno(), size, start) for start, size in extents)
        return "{" + b",".join(lists).decode() + "}"


def _find_ctids(
    source: Source,
    spans: list[Span],
    lists: _CtidLists,
    transaction: Transaction,
    among: Composable,
) -> None:
    """Of the rows in adjoining spans that meet `among`, each under its span's number."""
    transaction.prepend(*settings(enable_hashagg="off"))  # it would hold the whole day in memory
    query = compose(_CTIDS, most=_MAX_CTIDS, rows=_bucketed(source, spans, among))
    for result in each_row(transaction, query, per_trip=_LISTS_A_TRIP):
        lists.add(number(result, 0, 0), result.get_value(0, 1))


def _bucketed(source: Source, spans: list[Span], among: Composable) -> Composable:
    """Each row's place, and its span's number: the count of inner bounds that it has reached."""
    bounds = [span.end for span in spans[:-1] if span.end]
    whole = all_of([replace(spans[0], end=spans[-1].end).condition(source), among])
    rows = compose("from {table} where {whole}", table=source.root.sql, whole=whole)
    by_time = source.time.bucket([bound[0] for bound in bounds if len(bound) == 1])
    keyed = [bound for bound in bounds if len(bound) > 1]
    if not keyed:
        return compose(
            "select {by_time} as bucket, ctid as place {rows}", by_time=by_time, rows=rows
        )
    columns = [source.root.schema.column(name) for name in source.order]
    return compose(
        _BY_KEY,
        order=joined(SQL(f"c{n}") for n in range(len(columns))),
        columns=joined(Identifier(column.name) for column in columns),
        by_time=by_time,
        rows=rows,
        typed=joined(SQL(f"c{n}::{column.type}") for n, column in enumerate(columns)),
        texts=joined(compose("{v}::text[]", v=list(each)) for each in zip(*keyed, strict=True)),
    )
