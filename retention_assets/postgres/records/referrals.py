"""Finds the rows that refer to the final records of some days, in one query."""

from collections.abc import Collection, Iterator, Sequence
from datetime import date
from typing import NamedTuple

from psycopg.sql import SQL, Composable, Identifier

from retention_assets.days import day_start
from retention_assets.postgres.catalog.references import Reference
from retention_assets.postgres.compose import all_of, compose, joined
from retention_assets.postgres.database import Transaction
from retention_assets.postgres.records.rows import number, rows_of, with_queries
from retention_assets.postgres.source import Source, Table

Record = tuple[int, str]
"""The tableoid and ctid of a record's own row."""

# Each row comes with its own tableoid and ctid, and with those of its record.
_ROOT = """
select tableoid as rel, ctid as place, tableoid as record_rel, ctid as record_place, {day} as day
       {columns}
from {table} where {condition}"""

_CHILD = """
select c.*, p.record_rel, p.record_place, p.day from {parent} p cross join lateral (
    select tableoid as rel, ctid as place {columns} from {table} c where {join} {tail}) c"""

_FROM_OUTSIDE = """
select distinct {number}, t.day, t.record_rel, t.record_place, null::oid, null::tid
from {referred} t where {among} and exists (select from {referrer} r where {refers} {tail})"""

_FROM_INSIDE = """
select distinct {number}, t.day, t.record_rel, t.record_place, o.record_rel, o.record_place
from {referred} t cross join lateral (
    select tableoid as rel, ctid as place from {referrer} r where {refers} {tail}) r
left join {own} o on (o.rel, o.place) = (r.rel, r.place)
where {among}
  and (o.record_rel, o.record_place) is distinct from (t.record_rel, t.record_place)"""


class Referral(NamedTuple):
    record: Record
    day: date
    """The record's."""
    referrer: Record | None
    """None for a row that is in no final record of these days."""
    reference: Reference


def find_referrals(
    transaction: Transaction,
    source: Source,
    references: Sequence[Reference],
    days: Collection[date],
    among: Composable | None = None,
) -> list[Referral]:
    """Run it under BLOCK_SETTINGS, so that each table is either probed by an index or read once.

    `among` is a quicker way to those days' rows. References within one record are left out.
    """
    usable = [each for each in references if each.keeps and each.readable]
    if not usable or not days:
        return []
    ordered = sorted(days)
    selects = (_select(source, each, position, days) for position, each in enumerate(usable))
    queries = with_queries(list(_rows(source, usable, ordered, among or source.of_days(days))))
    (result,) = transaction.raw(joined([queries, joined(selects, "\nunion all")], "\n"))

    def record(row: int, column: int) -> Record | None:
        place = result.get_value(row, column + 1)
        return (number(result, row, column), place.decode()) if place else None

    return [
        Referral(
            referred, ordered[number(result, n, 1) - 1], record(n, 4), usable[number(result, n, 0)]
        )
        for n in range(result.ntuples)
        if (referred := record(n, 2))
    ]


def _rows(
    source: Source, references: Sequence[Reference], days: list[date], among: Composable
) -> Iterator[tuple[Composable, Composable]]:
    """A WITH query for each table. PostgreSQL runs only those that are used."""
    time, zone = source.time, source.timezone
    for table in source.tables:
        names = {name for child in source.children(table) for name in child.schema.join.values()}
        names.update(n for r in references if r.table is table for n in r.key.join.values())
        columns = joined(
            (compose(", {c} as {a}", c=Identifier(n), a=_alias(table, n)) for n in sorted(names)),
            "",
        )
        if table.parent is None:
            query = compose(
                _ROOT,
                day=time.bucket([time.text(day_start(day, zone)) for day in days]),
                columns=columns,
                table=table.sql,
                condition=all_of([among, source.final]),
            )
        else:
            parent = source.tables[table.parent]
            joins = [
                table.equal(own, Identifier("c", own), compose("p.{a}", a=_alias(parent, theirs)))
                for own, theirs in table.schema.join.items()
            ]
            if column := source.time_column_of(table):  # so that other partitions are not locked
                joins.append(source.within_days(days, Identifier("c", column)))
            query = compose(
                _CHILD,
                parent=rows_of(parent),
                columns=columns,
                table=table.sql,
                join=all_of(joins),
                tail=_probe(not table.indexed.isdisjoint(table.schema.join)),
            )
        yield rows_of(table), query


def _select(
    source: Source, reference: Reference, position: int, days: Collection[date]
) -> Composable:
    key, referrer = reference.key, reference.referrer
    refers: list[Composable] = [
        compose(
            "t.{theirs} {collate} {equals} r.{own}",
            theirs=_alias(reference.table, theirs),
            collate=_collate(reference.collations.get(own)),
            equals=key.operators[own].sql,
            own=Identifier(own),
        )
        for own, theirs in key.join.items()
    ]
    time = source.time_column_of(reference.table)
    refers += (
        source.within_days(days, Identifier("r", own))
        for own, theirs in key.join.items()
        if theirs == time
    )
    partitions = list(reference.partitions)
    # A foreign key does not bind the tables that inherit from its own.
    only = SQL("only" if len(referrer.partition_oids) == 1 else "")
    return compose(
        _FROM_INSIDE if reference.own else _FROM_OUTSIDE,
        number=position,
        referred=rows_of(reference.table),
        among=compose("t.rel = any({oids}::oid[])" if partitions else "true", oids=partitions),
        referrer=joined([only, referrer.sql], " "),
        refers=all_of(refers),
        tail=_probe(not referrer.searchable.isdisjoint(key.join)),
        own=reference.own and rows_of(reference.own),
    )


def _collate(name: tuple[str, str] | None) -> Composable:
    return compose("collate {name}", name=Identifier(*name)) if name else SQL("")


def _probe(indexed: bool) -> Composable:
    """OFFSET keeps a subquery from becoming a join, so it looks each row up in the index."""
    return SQL("offset 0" if indexed else "")


def _alias(table: Table, column: str) -> Composable:
    """By number, so that no user's name can clash with ours. A key's column may be omitted."""
    names = [each.name for each in (*table.schema.columns, *table.omitted)]
    return SQL(f"c{names.index(column)}")
