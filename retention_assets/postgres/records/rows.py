"""The rows that make up some records, table by table.

Rendering, counting and deleting all walk the same links, so they cannot disagree on which
children belong to a record.
"""

import binascii
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from psycopg.pq.abc import PGresult
from psycopg.sql import SQL, Composable, Identifier

from retention_assets.postgres.compose import all_of, compose, joined
from retention_assets.postgres.source import Source, Table

FINGERPRINT = SQL("sum(hash_record_extended(row(rel, place, writer), 0))")
"""Changes when any of the rows is written. It decides when to look at a day, and proves nothing."""

_CTIDS_OF_CHILDREN = """
c.ctid = any(array(select unnest(array(select c.ctid from {child} c where {join}))
                   from {parents} p))"""


def number(result: PGresult, row: int, column: int) -> int:
    return int(result.get_value(row, column) or 0)


def named(result: PGresult, name: str) -> list[bytes | None]:
    """The first row's value in each column of that name."""
    columns = range(result.nfields)
    return [result.get_value(0, n) for n in columns if result.fname(n) == name.encode()]


def unhex(bytea: bytes | None, kind: np.dtype[Any]) -> NDArray[Any]:
    """A bytea that holds one value of this kind after another."""
    return np.frombuffer(binascii.a2b_hex(memoryview(bytea or b"")[len(r"\x") :]), kind)


def texts(result: PGresult, row: int) -> tuple[str, ...]:
    """PostgreSQL's own text of each value."""
    return tuple((result.get_value(row, n) or b"").decode() for n in range(result.nfields))


@dataclass(frozen=True)
class Link:
    """How to reach one table's rows from its parent's."""

    name: Composable
    target: Composable
    parent: Composable | None
    condition: Composable
    outputs: Composable

    def select(self, tail: Composable | None = None) -> Composable:
        return compose(
            "select {outputs} from {tables} where {condition} {tail}",
            outputs=self.outputs,
            tables=joined(filter(None, (self.target, self.parent))),
            condition=self.condition,
            tail=tail or SQL(""),
        )


def rows_of(table: Table) -> Composable:
    """The name of the WITH query that holds a table's rows."""
    return Identifier(f"rows {table.position}")


def alias(table: Table, column: str) -> Composable:
    """Columns go by number, so that no user's name can clash with ours."""
    return SQL(f"c{[each.name for each in table.schema.columns].index(column)}")


def links(
    source: Source,
    condition: Composable,
    *,
    whole: bool = False,
    only_final: bool = False,
    day: Composable | None = None,
) -> list[Link]:
    """The records that meet `condition`: `whole`, or just the columns that lead to children.

    `day` is an expression to hand down from each record to its children. With it, the rows are
    taken to be whole days; without it, one block.
    """
    all_final = only_final or source.config.final_when is None
    carried = {"final": SQL("true") if all_final else source.final} | ({"day": day} if day else {})
    condition = all_of([condition, source.final]) if only_final else condition
    root = source.root
    outputs = _outputs(source, root, carried, whole)
    found = [Link(rows_of(root), _alone(root), None, condition, outputs)]
    for child in source.tables[1:]:
        parent = source.tables[child.parent or 0]
        joins, probes = _joins(child, parent), [] if day else _probes(source, child, parent)
        if all_final and len(probes) == len(joins) == 1:
            # The probe says all that the join would, and the parent has nothing to hand down.
            above, conditions, inherited = None, probes, carried
        else:
            above, conditions = compose("{parent} p", parent=rows_of(parent)), joins + probes
            inherited = {name: SQL(f"p.{name}") for name in carried}
        conditions = [*conditions, *_pruning(source, child)]
        target = compose("{table} c", table=_alone(child))
        outputs = _outputs(source, child, inherited, whole)
        found.append(Link(rows_of(child), target, above, all_of(conditions), outputs))
    return found


def with_queries(queries: Sequence[tuple[Composable, Composable]]) -> Composable:
    parts = (compose("{name} as ({query})", name=name, query=query) for name, query in queries)
    return compose("with {parts}", parts=joined(parts, ",\n"))


def _alone(table: Table) -> Composable:
    """So that the rows of a plain table have one tableoid, even if it gains an heir meanwhile."""
    return table.sql if table.partitioned else compose("only {table}", table=table.sql)


def _outputs(
    source: Source, table: Table, carried: Mapping[str, Composable], whole: bool
) -> Composable:
    own = SQL("" if table.parent is None else "c.")
    joins = {name for child in source.children(table) for name in child.schema.join.values()}
    columns = (
        compose(
            "{c}{column}{cast} as {alias}",
            c=own,
            column=Identifier(column.name),
            cast=SQL("::text" if column.form == "json" else ""),
            alias=alias(table, column.name),
        )
        for column in table.schema.columns
        if whole or column.name in joins
    )
    version = compose("{c}tableoid as rel, {c}ctid as place, {c}xmin as writer", c=own)
    named = (compose("{value} as {name}", value=v, name=SQL(name)) for name, v in carried.items())
    return joined([version, *named, *columns])


def _joins(child: Table, parent: Table) -> list[Composable]:
    return [
        child.equal(own, Identifier("c", own), compose("p.{it}", it=alias(parent, theirs)))
        for own, theirs in child.schema.join.items()
    ]


def _pruning(source: Source, child: Table) -> list[Composable]:
    """What the join implies of the child's time. The planner then locks no other partition."""
    column = source.time_column_of(child)
    if not (column and child.partitioned and source.days):
        return []
    return [source.within_days(source.days, Identifier("c", column))]


def _probes(source: Source, child: Table, parent: Table) -> list[Composable]:
    """The join said again, so that a block never scans the whole child, whatever the statistics."""
    join = child.schema.join
    telling = {*join} - {source.time_column_of(child)}
    if len(telling) > 1 and not child.index_prefixes.isdisjoint(map(frozenset, (join, telling))):
        # One column alone, such as a tenant, may match the children of every day.
        probe = compose(
            _CTIDS_OF_CHILDREN,
            child=child.sql,
            join=all_of([*_joins(child, parent), *_pruning(source, child)]),
            parents=rows_of(parent),
        )
        return [probe]
    return [
        compose(
            "c.{own} {equals} any(array(select {theirs} from {rows}))",
            own=Identifier(own),
            equals=child.equals[own],
            theirs=alias(parent, theirs),
            rows=rows_of(parent),
        )
        for own, theirs in child.schema.join.items()
        if own in child.indexed and (own in telling or telling.isdisjoint(child.indexed))
    ]
