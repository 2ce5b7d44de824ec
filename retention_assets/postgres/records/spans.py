"""A span is a slice of a day's (time, key) order. Its records are read and deleted as a block.

In a table with no key, a digest of the row's text stands in for the key. Nothing tells identical
rows apart, so where they fill several blocks, a bound also says how many copies come before it.
Which copies those are is decided in each snapshot, by their ctids.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date

from psycopg.sql import SQL, Composable, Identifier, Literal

from retention_assets.days import day_end, day_start, period
from retention_assets.postgres.compose import all_of, compose, joined
from retention_assets.postgres.records.ctid_lists import (
    CTIDS_PER_STATEMENT,
    Ctids,
    as_text,
    fill_their_pages,
)
from retention_assets.postgres.source import Source

Bound = tuple[str, ...]
"""PostgreSQL's text for a time, then for a key where rows that share a time are cut apart."""

_MAX_CTIDS = 1_000_000
_DIGEST = """(left(encode(sha256(textsend(row({columns})::text)), 'hex'), 32) collate "C")"""

# `is true` hides the bounds, or the planner would read the whole day by an index on them.
_BETWEEN_CTIDS = "ctid between {first}::tid and {last}::tid and ({bounds}) is true"
_AT_CTIDS = "ctid = any({ctids}::tid[]) and ({bounds}) is true"
# Pruning needs the day in plain sight. The subquery makes the ctids look cheap to fetch. Should an
# index win even so, their second copy makes a hashed filter.
_AT_CTIDS_OF_PARTITIONS = """{day} and ctid = any((select {ctids}::tid[])::tid[])
    and (ctid = any({ctids}::tid[])) is true and ({bounds}) is true"""


def sort_keys(source: Source, column: Callable[[str], Composable] = Identifier) -> list[Composable]:
    """What a bound holds the values of. `column` gives the SQL for a column's name."""
    keys, schema = [column(name) for name in source.order], source.root.schema
    if schema.key:
        return keys
    # A line has a json column as text, and that is how a row prints it too.
    return [*keys, compose(_DIGEST, columns=joined(column(c.name) for c in schema.columns))]


def among_copies(source: Source, bound: Bound | None) -> bool:
    """Whether the bound lies between identical rows."""
    return not source.root.schema.key and len(bound or ()) == 3


def after_copies(bound: Bound) -> Bound:
    """Sorts after every copy of the row, and before any other."""
    return bound[0], f"{bound[1]}+"


@dataclass(frozen=True)
class Span:
    """[start, end) of a day. An open bound is the day's own, so spans tile the whole day."""

    day: date
    start: Bound | None = None
    end: Bound | None = None
    ctids: Ctids | None = None
    """Where its rows lay when they were located, if no index finds just them."""
    records: int | None = None
    """How many it should have online, if that is known. A span of copies gets that many."""

    def period(self, source: Source) -> str:
        zone = source.timezone
        return period(
            source.time.instant(self.start[0]) if self.start else day_start(self.day, zone),
            source.time.instant(self.end[0]) if self.end else day_end(self.day, zone),
            zone,
        )

    def condition(self, source: Source) -> Composable:
        """True for its rows. Without ctids, a span of copies takes in all the copies."""
        if self.ctids and self.ctids.count > _MAX_CTIDS and not self._has_copies(source):
            return self._within_bounds(source)
        return next(self.conditions(source, _MAX_CTIDS))

    def conditions(self, source: Source, rows: int = CTIDS_PER_STATEMENT) -> Iterator[Composable]:
        """Each of its rows meets exactly one. If it has ctids, each is for about that many rows."""
        bounds = self._within_bounds(source)
        if self.ctids is None:
            yield bounds
            return
        listed_only = self.ctids.is_sample or self._has_copies(source) or source.root.partitioned
        for ctids in self.ctids.arrays(rows):
            if not listed_only and fill_their_pages(ctids):
                first, last = as_text(ctids[[0, -1]])
                yield compose(_BETWEEN_CTIDS, first=first, last=last, bounds=bounds)
            else:
                yield compose(
                    _AT_CTIDS_OF_PARTITIONS if source.root.partitioned else _AT_CTIDS,
                    day=source.of_day(self.day),
                    bounds=bounds,
                    ctids="{" + ",".join(f'"{each}"' for each in as_text(ctids)) + "}",
                )

    def _has_copies(self, source: Source) -> bool:
        return among_copies(source, self.start) or among_copies(source, self.end)

    def _within_bounds(self, source: Source) -> Composable:
        start = self.start or (source.time.text(day_start(self.day, source.timezone)),)
        end = self.end or (source.time.text(day_end(self.day, source.timezone)),)
        start = start[:2] if among_copies(source, start) else start
        end = after_copies(end) if among_copies(source, end) else end
        tied = len(start) > 1 and len(end) > 1 and start[0] == end[0]
        # Wrap the bounds in a subquery, so that the planner does not probe the index for them: that
        # would walk over every row that we have just deleted. Pruning partitions needs constants.
        hidden = (self.start or self.end) and len(start + end) == 2 and not source.root.partitioned
        conditions: list[Composable] = []
        for bound, operator in ((start, ">="), (end, "<")):
            time = compose("(select {t})" if hidden else "{t}", t=source.time.literal(bound[0]))
            columns = sort_keys(source)[: len(bound)] if len(bound) > 1 else [source.time.sql]
            values = [time, *map(Literal, bound[1:])]
            if len(bound) > 1:  # in terms that an index on the time, or on the key, can serve
                conditions.append(_compare(columns[:1], operator[0] + "=", values[:1]))
            conditions.append(_compare(columns[tied:], operator, values[tied:]))
        return all_of([*conditions, source.scope])


def _compare(left: list[Composable], operator: str, right: list[Composable]) -> Composable:
    return compose("({a}) {op} ({b})", a=joined(left), op=SQL(operator), b=joined(right))
