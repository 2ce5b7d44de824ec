"""Cuts a day into spans of its (time, key) order, each of which is read and deleted as a block."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date

from psycopg.sql import SQL, Composable, Identifier, Literal

from retention_assets.days import day_end, day_start
from retention_assets.postgres.compose import all_of, compose, joined
from retention_assets.postgres.database import Transaction, settings
from retention_assets.postgres.records.cursors import each_row
from retention_assets.postgres.records.places import Places
from retention_assets.postgres.records.rows import number
from retention_assets.postgres.source import Source

Bound = tuple[str, ...]
"""PostgreSQL's text for a time, then for a key where rows that share a time are cut apart."""

_MAX_PLACES = 200_000
_BOUNDS_A_TRIP = 64
_LISTS_A_TRIP = 16
"""Fewer, since a list of places can take megabytes, and each share holds a trip's worth."""

_PLACES = """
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


@dataclass(frozen=True)
class Span:
    """[start, end) of a day. An open bound is the day's own, so spans tile the whole day."""

    day: date
    start: Bound | None = None
    end: Bound | None = None
    places: Places | None = None
    bucket: int = 0

    def condition(self, source: Source) -> Composable:
        start = self.start or (source.time.text(day_start(self.day, source.timezone)),)
        end = self.end or (source.time.text(day_end(self.day, source.timezone)),)
        tied = len(start) > 1 and len(end) > 1 and start[0] == end[0]
        # To estimate a constant near the table's oldest row, the planner walks the index over every
        # row that we have just deleted. So a block's times are hidden, where nothing rests on them.
        hidden = (
            (self.start or self.end)
            and len(start + end) == 2
            and len(source.root.partition_oids) == 1
        )
        conditions: list[Composable] = []
        for bound, operator in ((start, ">="), (end, "<")):
            time = compose("(select {t})" if hidden else "{t}", t=source.time.literal(bound[0]))
            columns: list[Composable] = [Identifier(name) for name in source.order[: len(bound)]]
            values = [time, *map(Literal, bound[1:])]
            if len(bound) > 1:  # in terms that an index on the time, or on the key, can serve
                conditions.append(_compare(columns[:1], operator[0] + "=", values[:1]))
            conditions.append(_compare(columns[tied:], operator, values[tied:]))
        if not (self.places and (places := self.places.read(self.bucket))):
            return all_of([*conditions, source.scope])
        # `is true` hides the bounds from the planner, which might prefer the key's index.
        return compose(
            "{day} and ({bounds}) is true and ctid = any({places}::tid[])",
            day=source.of_day(self.day),
            bounds=all_of(conditions),
            places=places,
        )


def _compare(left: list[Composable], operator: str, right: list[Composable]) -> Composable:
    return compose("({a}) {op} ({b})", a=joined(left), op=SQL(operator), b=joined(right))


def cut(
    transaction: Transaction, source: Source, span: Span, rows: int, by_key: bool
) -> Iterator[Span]:
    """Cut at every `rows`-th row, in one pass. Cutting by time alone can use just the index."""
    query = compose(
        "select {columns} from {table} where {condition} order by {columns}",
        columns=joined(map(Identifier, source.order if by_key else source.order[:1])),
        table=source.root.sql,
        condition=span.condition(source),
    )
    start = span.start
    for result in each_row(transaction, query, per_trip=_BOUNDS_A_TRIP, start=rows, step=rows):
        end = tuple((result.get_value(0, n) or b"").decode() for n in range(result.nfields))
        if end != start:
            yield replace(span, start=start, end=end)
            start = end
    yield replace(span, start=start)


def find_places(
    source: Source, spans: list[Span], places: Places, transaction: Transaction, among: Composable
) -> None:
    """Of the rows in adjoining spans that meet `among`, each under its span's number."""
    transaction.prepend(*settings(enable_hashagg="off"))  # it would hold the whole day in memory
    query = compose(_PLACES, most=_MAX_PLACES, rows=_bucketed(source, spans, among))
    for result in each_row(transaction, query, per_trip=_LISTS_A_TRIP):
        places.add(number(result, 0, 0), result.get_value(0, 1))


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
