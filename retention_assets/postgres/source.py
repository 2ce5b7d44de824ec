"""A configured source, joined with what the catalog says about it."""

from dataclasses import dataclass
from datetime import date

from psycopg.sql import SQL, Composable, Identifier

from retention_assets.config import SourceConfig
from retention_assets.days import day_end, day_start
from retention_assets.format.schema import Definition, TableSchema
from retention_assets.postgres.compose import all_of, compose, joined
from retention_assets.postgres.time_column import TimeColumn

Keys = tuple[tuple[str, ...], ...]
"""Records' keys, as PostgreSQL's text."""
MAX_SPARED = 10_000


@dataclass(frozen=True)
class Table:
    schema: TableSchema
    position: int
    """Its place in `Source.tables`, and in every list of counts."""
    parent: int | None
    oid: int
    partition_oids: tuple[int, ...]
    """Its own oid, and its partitions'."""
    base_types: dict[str, str]
    """For each column of a built-in scalar type, that type's name, seen through domains."""
    indexed: frozenset[str]
    """The columns that lead an index which we can use: for ranges, or in a child for the join."""
    unique: tuple[frozenset[str], ...]
    bytes: int
    """Its size when it was inspected."""

    @property
    def sql(self) -> Composable:
        return Identifier(self.schema.namespace, self.schema.name)

    @property
    def label(self) -> str:
        return self.schema.label

    @property
    def joins_parent(self) -> Composable:
        """True for a row `c` of this child and the row `p` that it belongs to."""
        return all_of(
            compose("c.{own} = p.{theirs}", own=Identifier(own), theirs=Identifier(theirs))
            for own, theirs in self.schema.join.items()
        )

    def is_unique(self, columns: set[str]) -> bool:
        return any(key <= columns for key in self.unique)


@dataclass(frozen=True)
class Source:
    name: str
    config: SourceConfig
    timezone: str
    time: TimeColumn
    tables: tuple[Table, ...]
    definition: Definition
    search_path: tuple[str, ...]
    """Fixed, so that rules and rendered values do not depend on the role."""
    type_oids: tuple[int, ...]
    spared: Keys = ()
    """Records that count as pending, even if they have finished."""

    @property
    def root(self) -> Table:
        return self.tables[0]

    @property
    def order(self) -> tuple[str, ...]:
        """The columns by which a day's records are sorted, and cut into blocks."""
        return tuple(dict.fromkeys((self.time.name, *self.root.schema.key)))

    @property
    def time_is_indexed(self) -> bool:
        return self.time.name in self.root.indexed

    @property
    def final(self) -> Composable:
        final, key = rule(self.config.final_when), self.root.schema.key
        if not self.spared:
            return final
        types = [SQL(self.root.schema.column(name).type) for name in key]
        rows = (
            joined(compose("{v}::{t}", v=v, t=t) for v, t in zip(values, types, strict=True))
            for values in self.spared
        )
        return compose(
            "({final} and ({key}) not in (values ({rows})))",
            final=final,
            key=joined(map(Identifier, key)),
            rows=joined(rows, "), ("),
        )

    @property
    def scope(self) -> Composable:
        return rule(self.config.where)

    def children(self, table: Table) -> list[Table]:
        return [child for child in self.tables if child.parent == table.position]

    def of_day(self, day: date) -> Composable:
        """True for the rows of the source's own table that belong to `day`."""
        within = self.time.within(day_start(day, self.timezone), day_end(day, self.timezone))
        return all_of([within, self.scope])

    def lock(self, mode: str) -> Composable:
        tables = joined(table.sql for table in self.tables)
        return compose("lock table {tables} in {mode} mode", tables=tables, mode=SQL(mode))


def rule(text: str | None) -> Composable:
    """A user's condition, in which NULL counts as false. The line break ends a `--` comment."""
    return SQL("true") if text is None else compose("(({text}\n) is true)", text=SQL(text))
