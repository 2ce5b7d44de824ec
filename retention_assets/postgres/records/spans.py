"""Cuts a day into spans of its (time, key) order, each of which is read and deleted as a block."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import date

from psycopg.sql import SQL, Composable, Identifier, Literal

from retention_assets.days import day_end, day_start, period
from retention_assets.postgres.compose import all_of, compose, joined
from retention_assets.postgres.database import Transaction
from retention_assets.postgres.records.cursors import each_row
from retention_assets.postgres.source import Source

Bound = tuple[str, ...]
"""PostgreSQL's text for a time, then for a key where rows that share a time are cut apart."""

_BOUNDS_A_TRIP = 64


@dataclass(frozen=True)
class Span:
    """[start, end) of a day. An open bound is the day's own, so spans tile the whole day."""

    day: date
    start: Bound | None = None
    end: Bound | None = None
    ctids: Callable[[], str | None] | None = None
    """Where its rows lay when they were located, if the table has no time index."""

    def period(self, source: Source) -> str:
        zone = source.timezone
        return period(
            source.time.instant(self.start[0]) if self.start else day_start(self.day, zone),
            source.time.instant(self.end[0]) if self.end else day_end(self.day, zone),
            zone,
        )

    def condition(self, source: Source) -> Composable:
        start = self.start or (source.time.text(day_start(self.day, source.timezone)),)
        end = self.end or (source.time.text(day_end(self.day, source.timezone)),)
        tied = len(start) > 1 and len(end) > 1 and start[0] == end[0]
        # Wrap the bounds in a subquery, so that the planner does not probe the index for them: that
        # would walk over every row that we have just deleted. Pruning partitions needs constants.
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
        if not (self.ctids and (ctids := self.ctids())):
            return all_of([*conditions, source.scope])
        # `is true` hides the bounds from the planner, which might prefer the key's index.
        return compose(
            "{day} and ({bounds}) is true and ctid = any({ctids}::tid[])",
            day=source.of_day(self.day),
            bounds=all_of(conditions),
            ctids=ctids,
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
