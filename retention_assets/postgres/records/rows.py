"""The rows that make up some records, table by table.

Rendering, counting and deleting all walk the same links, so they cannot disagree on which
children belong to a record.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from psycopg.pq.abc import PGresult
from psycopg.sql import SQL, Composable, Identifier

from retention_assets.postgres.compose import all_of, compose, joined
from retention_assets.postgres.source import Source, Table

# `age` counts back from one fixed transaction, whose 64-bit id the subquery finds. As an oid, the
# age of a row that was frozen long ago is large instead of negative.
_AGE_ZERO = "next::text::int8 + age(next::xid) from pg_snapshot_xmax(pg_current_snapshot()) next"
_NEWEST = f"(select {_AGE_ZERO}) - (min(age(writer)::oid) {{among}})::int8"
NEWEST = compose(_NEWEST, among=SQL(""))
"""The highest id of a transaction that wrote one of the rows."""
NEWEST_FINAL = compose(_NEWEST, among=SQL("filter (where final)"))

TALLY = compose(
    """count(*) filter (where final), count(*) filter (where not final),
    sum(hashtidextended(place, rel::int8)) filter (where final), {newest}""",
    newest=NEWEST_FINAL,
)


@dataclass(frozen=True)
class Tally:
    """What some rows are, without their content. Each tuple has one item per table."""

    final: tuple[int, ...]
    pending: tuple[int, ...]
    places: tuple[int, ...]
    """A sum of 64-bit hashes of the final rows' (tableoid, ctid)."""
    newest: int
    """The highest id of a transaction that wrote one of the final rows."""

    @classmethod
    def read(cls, result: PGresult) -> "Tally":
        """From rows that start with a table's position and its `TALLY`."""
        rows = sorted(range(result.ntuples), key=lambda row: number(result, row, 0))
        final, pending, places, newest = (
            tuple(number(result, row, column) for row in rows) for column in range(1, 5)
        )
        return cls(final, pending, places, max(newest))


def written_before(horizon: int) -> Composable:
    """This age keeps its sign, since what a trigger of our own DELETE writes has a negative one."""
    return compose(f"age(xmin) > (select {_AGE_ZERO}) - {{horizon}}", horizon=horizon)


def number(result: PGresult, row: int, column: int) -> int:
    return int(result.get_value(row, column) or 0)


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
    return SQL(f"c{table.schema.columns.index(table.schema.column(column))}")


def links(
    source: Source,
    condition: Composable,
    *,
    whole: bool = False,
    day: Composable | None = None,
) -> list[Link]:
    """The records that meet `condition`: `whole`, or just the columns that lead to children.

    `day` is an expression to hand down from each record to its children. With it, the rows are
    taken to be whole days; without it, one block.
    """
    carried = {"final": source.final} | ({"day": day} if day else {})
    root = source.root
    outputs = _outputs(source, root, carried, whole)
    found = [Link(rows_of(root), root.sql, None, condition, outputs)]
    for child in source.tables[1:]:
        parent = source.tables[child.parent or 0]
        joins, probes = _joins(child, parent), [] if day else _probes(child, parent)
        if source.config.final_when is None and len(probes) == len(joins) == 1:
            # The probe says all that the join would, and the parent has nothing to hand down.
            above, conditions, inherited = None, probes, carried
        else:
            above, conditions = compose("{parent} p", parent=rows_of(parent)), joins + probes
            inherited = {name: SQL(f"p.{name}") for name in carried}
        target = compose("{table} c", table=child.sql)
        outputs = _outputs(source, child, inherited, whole)
        found.append(Link(rows_of(child), target, above, all_of(conditions), outputs))
    return found


def with_queries(queries: Sequence[tuple[Composable, Composable]]) -> Composable:
    parts = (compose("{name} as ({query})", name=name, query=query) for name, query in queries)
    return compose("with {parts}", parts=joined(parts, ",\n"))


def key_text(columns: Iterable[Composable]) -> Composable:
    """A key as an array of PostgreSQL's text for each value."""
    return compose("array[{key}]", key=joined(compose("concat({c})", c=c) for c in columns))


def tally_of(table: Table, padding: str = "") -> Composable:
    return compose(
        "select {position}, {tally}{padding} from {rows}",
        position=table.position,
        tally=TALLY,
        padding=SQL(padding),
        rows=rows_of(table),
    )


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


def _probes(child: Table, parent: Table) -> list[Composable]:
    """The join said again, so that a block never scans the whole child, whatever the statistics."""
    return [
        compose(
            "c.{own} {equals} any(array(select {theirs} from {rows}))",
            own=Identifier(own),
            equals=child.equals[own],
            theirs=alias(parent, theirs),
            rows=rows_of(parent),
        )
        for own, theirs in child.schema.join.items()
        if own in child.indexed
    ]
