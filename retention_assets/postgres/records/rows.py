"""The rows that make up some records, table by table.

Rendering, counting and deleting all walk the same links, so they cannot disagree on which
children belong to a record.
"""

from collections.abc import Iterable, Sequence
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
    return compose(f"age(xmin)::oid > ((select {_AGE_ZERO}) - {{it}})::oid", it=horizon)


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
    found = []
    for table in source.tables:
        own = SQL("" if table.parent is None else "c.")
        outputs = [
            compose("{c}tableoid as rel, {c}ctid as place, {c}xmin as writer", c=own),
            *(
                compose("{value} as {name}", value=value, name=SQL(name))
                if table.parent is None
                else SQL(f"p.{name}")
                for name, value in carried.items()
            ),
            *_columns(source, table, own, whole),
        ]
        if table.parent is None:
            found.append(Link(rows_of(table), table.sql, None, condition, joined(outputs)))
        else:
            parent = source.tables[table.parent]
            found.append(
                Link(
                    rows_of(table),
                    compose("{table} c", table=table.sql),
                    compose("{parent} p", parent=rows_of(parent)),
                    _join(table, parent, probe=day is None),
                    joined(outputs),
                )
            )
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


def _columns(source: Source, table: Table, own: Composable, whole: bool) -> list[Composable]:
    joins = {name for child in source.children(table) for name in child.schema.join.values()}
    return [
        compose(
            "{c}{column}{cast} as {alias}",
            c=own,
            column=Identifier(column.name),
            cast=SQL("::text" if column.form == "json" else ""),
            alias=alias(table, column.name),
        )
        for column in table.schema.columns
        if whole or column.name in joins
    ]


def _join(child: Table, parent: Table, probe: bool) -> Composable:
    pairs = {own: alias(parent, theirs) for own, theirs in child.schema.join.items()}
    conditions = [
        compose("c.{own} = p.{theirs}", own=Identifier(own), theirs=theirs)
        for own, theirs in pairs.items()
    ]
    if probe:
        # Said twice, so that a block never scans the whole child, whatever the statistics.
        conditions += [
            compose(
                "c.{own} = any(array(select {theirs} from {rows}))",
                own=Identifier(own),
                theirs=theirs,
                rows=rows_of(parent),
            )
            for own, theirs in pairs.items()
            if own in child.indexed
        ]
    return all_of(conditions)
