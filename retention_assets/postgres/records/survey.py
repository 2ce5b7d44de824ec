"""Counts whole days, in one query and without rendering a row or knowing of blocks."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import date, datetime
from typing import Any

from psycopg.sql import SQL, Composable, Identifier

from retention_assets.days import ONE_DAY, day_start, days_between
from retention_assets.postgres.compose import compose, joined
from retention_assets.postgres.database import Transaction
from retention_assets.postgres.partitions import has_many
from retention_assets.postgres.records.rows import FINGERPRINT, links, rows_of
from retention_assets.postgres.source import Source, Table

STRAY_LIMIT = 100_000
_A_WEEK = ONE_DAY * 7

_COUNT = """
select {position} as position, {day} as day,
       count(*) filter (where final) as final, count(*) as total,
       {fingerprint} as fingerprint, {oldest} as oldest_pending
from {rows} {grouped}"""

_STRAYS = """
select count(*) filter (where time is null) as timeless,
       count(*) filter (where infinite) as infinite,
       count(*) filter (where not infinite and time < {first}) as early,
       count(*) filter (where not infinite and time >= {first}) as distant
from (select time, time::text ~* 'infinity|nan' as infinite from ({rows}) s) s"""

_SOME = "(select {time} as time from {table} where ({stray}) and {scope} limit {most})"

_ORPHANS = """
select count(*) from (select {columns} from {child} where {own_day} limit {most}) c
where not exists (select from {parent} p where {join} and {parents_day})"""


@dataclass(frozen=True)
class DayCount:
    """What is online of one day. Counts have one item per table."""

    final: tuple[int, ...]
    pending: tuple[int, ...]
    fingerprint: int
    oldest_pending: datetime | None

    @property
    def records(self) -> int:
        return self.final[0] + self.pending[0]


def count_days(
    transaction: Transaction,
    source: Source,
    days: Collection[date],
    children: bool = True,
    condition: Composable | None = None,
) -> dict[date, DayCount]:
    """`condition` is a better way to find the rows of these days, if the caller has one."""
    if not days:
        return {}
    source = source.during(days)
    if not children:
        source = replace(source, tables=source.tables[:1])
    time, zone = source.time, source.timezone
    calendar = days_between(min(days), max(days))
    starts = [time.text(day_start(day, zone)) for day in calendar]
    condition = condition or source.of_days(days)
    root, *rest = links(source, condition, day=time.bucket(starts) if len(starts) > 1 else SQL("1"))
    root = replace(root, outputs=compose("{o}, {time} as time", o=root.outputs, time=time.sql))
    queries = (
        # OFFSET keeps the rule from being evaluated again for each aggregate that looks at it.
        compose(
            "{name} as not materialized ({query} offset 0)", name=link.name, query=link.select()
        )
        for link in (root, *rest)
    )
    counts = (
        compose(
            _COUNT,
            position=table.position,
            # Grouping by a constant would still hash every row.
            day=SQL("day" if len(starts) > 1 else "1"),
            grouped=SQL("group by day" if len(starts) > 1 else ""),
            fingerprint=FINGERPRINT,
            oldest=SQL("null" if table.position else "(min(time) filter (where not final))::text"),
            rows=rows_of(table),
        )
        for table in source.tables
    )
    query = compose("with {w} {counts}", w=joined(queries), counts=joined(counts, "\nunion all "))
    found: dict[date, list[Any]] = {day: [] for day in days}
    for row in transaction.rows(query):
        found[calendar[0] + ONE_DAY * (row.day - 1)].append(row)
    return {day: _day_count(source, rows) for day, rows in found.items()}


def _day_count(source: Source, rows: list[Any]) -> DayCount:
    final, pending = [0] * len(source.tables), [0] * len(source.tables)
    for row in rows:
        final[row.position], pending[row.position] = row.final, row.total - row.final
    oldest = next((row.oldest_pending for row in rows if row.oldest_pending), None)
    return DayCount(
        tuple(final),
        tuple(pending),
        fingerprint=sum(int(row.fingerprint or 0) for row in rows),
        oldest_pending=source.time.instant(oldest) if oldest else None,
    )


def oldest_pending(transaction: Transaction, source: Source, among: Composable) -> datetime | None:
    query = compose(
        "select min(time)::text from (select {time} as time from {table} "
        "where {among} and not {final} offset 0) pending",
        time=source.time.sql,
        table=source.root.sql,
        among=among,
        final=source.final,
    )
    oldest = transaction.value(query)
    return source.time.instant(oldest) if oldest else None


@dataclass(frozen=True)
class Strays:
    """The rows that belong to no day, each kind counted up to `STRAY_LIMIT`."""

    timeless: int
    infinite: int
    early: int
    distant: int
    """Over a year ahead, as every row is if an epoch's unit is set too large."""
    partial: bool
    """Only some partitions were looked at."""


def count_strays(transaction: Transaction, source: Source, first_day: date, today: date) -> Strays:
    time, zone = source.time, source.timezone
    first, far = (time.at(day_start(day, zone)) for day in (first_day, today + ONE_DAY * 367))
    early = compose("{time} < {first}", time=time.sql, first=first)
    if partial := has_many(source.root):
        # Look at the last week before the first day, and where a wrong time_unit would put rows.
        week = source.within_days(days_between(first_day - _A_WEEK, first_day - ONE_DAY), time.sql)
        ancient, far = (time.at(day_start(date(year, 1, 1), zone)) for year in (1971, 2200))
        early = compose("{e} and ({week} or {t} < {a})", e=early, week=week, t=time.sql, a=ancient)
    kinds = [early, compose("{time} >= {far}", time=time.sql, far=far)]
    if not source.root.schema.column(time.name).not_null:
        kinds.append(compose("{time} is null", time=time.sql))
    parts = {"time": time.sql, "table": source.root.sql, "scope": source.scope}
    if source.time_is_indexed:
        each = (compose(_SOME, stray=kind, most=STRAY_LIMIT, **parts) for kind in kinds)
        rows = joined(each, " union all ")
    else:  # one scan for all kinds
        rows = compose(_SOME, stray=joined(kinds, " or "), most=None, **parts)
    (found,) = transaction.rows(compose(_STRAYS, first=first, rows=rows))
    timeless, infinite, before, distant = (min(number, STRAY_LIMIT) for number in found)
    return Strays(timeless, infinite, before, distant, partial)


def count_orphans(transaction: Transaction, source: Source, child: Table, day: date) -> int:
    """The rows of a child that have no parent, among its first `STRAY_LIMIT`.

    Among many partitions it looks at those of `day` only, if the join says which they are.
    """
    parent, column = source.tables[child.parent or 0], source.time_column_of(child)
    own_day: Composable = SQL("true")
    parents_day = own_day
    if column and (has_many(child) or has_many(parent)):
        own_day = source.within_days([day], Identifier(column))
        parents_day = source.within_days([day], Identifier("p", child.schema.join[column]))
    parts = {"child": child.sql, "parent": parent.sql, "join": child.joins_parent}
    parts |= {"own_day": own_day, "parents_day": parents_day}
    columns = joined(map(Identifier, child.schema.join))
    return int(transaction.value(compose(_ORPHANS, columns=columns, most=STRAY_LIMIT, **parts)))
