"""A configured source, joined with what the catalog says about it."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import date

from psycopg.sql import SQL, Composable, Identifier

from retention_assets.config import SourceConfig
from retention_assets.days import day_end, day_start, stretches
from retention_assets.format.schema import Column, Definition, TableSchema
from retention_assets.postgres.compose import all_of, compose, joined
from retention_assets.postgres.shapes import Shape
from retention_assets.postgres.time_column import TimeColumn

# LOCK TABLE needs a privilege on the whole table, and a query does not. But a query takes its
# snapshot before its lock, so check that no TRUNCATE or rewrite has committed in between.
_LOCK_BY_READING = """begin
    perform from {tables} limit 0;
    if exists (select from pg_class where oid = any({oids}::oid[]) and relkind = 'r'
               and relfilenode is distinct from pg_relation_filenode(oid)) then
        raise serialization_failure using message = 'a table was truncated or rewritten';
    end if;
end"""
_CONNECTIVES = {"and", "or", "not", "in"}
_PLAIN_WORDS = {"is", "null", "true", "false", "like", "between"}
_REACHES_OUT = re.compile(
    r"^(--|/\*|current_|localtime)|^(table|select|user)$|^'.*\b(now|today|yesterday|tomorrow)\b",
    re.IGNORECASE | re.DOTALL,
)
# Connectives (k), other words (v) that are no function's name, and comparisons.
_PLAIN_RULE = re.compile(r"(k|v(?!\s*\()|(?<=v)\.(?=v)|[\s(),]|(<>|!=|[<>]=?|=)(?![<>=!]))*+")
_SQL_TOKEN = re.compile(r"""--[^\n]*|/\*.*?\*/|'[^']*'|"((?:[^"]|"")+)"|([\w$]+)""", re.DOTALL)


@dataclass(frozen=True)
class Table:
    schema: TableSchema
    position: int
    """Its index in `Source.tables`, and in every list of counts."""
    parent: int | None
    oid: int
    partition_oids: tuple[int, ...]
    """Its own oid, and its partitions'."""
    partitioned: bool
    base_types: dict[str, str]
    """For each column of a built-in scalar type, that type's name, seen through domains."""
    shapes: dict[str, Shape]
    equals: dict[str, Composable]
    """For each column, its type's own equality operator, with its schema."""
    omitted: tuple[Column, ...]
    """The columns in `omit_columns`, which `schema.columns` leaves out."""
    indexed: frozenset[str]
    """The columns that lead an index which we can use: for ranges, or in a child for the join."""
    index_prefixes: frozenset[frozenset[str]]
    """Each set of columns that a B-tree index begins with."""
    unique: tuple[frozenset[str], ...]
    id_columns: frozenset[str]
    """Those that are meant to tell rows apart, though no constraint may say so."""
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
            self.equal(own, Identifier("c", own), Identifier("p", theirs))
            for own, theirs in self.schema.join.items()
        )

    def equal(self, column: str, left: Composable, right: Composable) -> Composable:
        """Compares values of a column. A bare `=` could resolve to another type's operator."""
        return joined([left, self.equals[column], right], " ")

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
    operator_schemas: dict[str, str]
    """The schemas whose operators compare our columns, each with one such column."""
    type_oids: tuple[int, ...]
    days: tuple[date, ...] = ()
    """If set, only these days are read, so a child's other partitions can be left alone."""

    def during(self, days: Collection[date]) -> Source:
        return replace(self, days=tuple(days))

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
    def joins_are_indexed(self) -> bool:
        """Whether an index finds a row's children, and another a child's parent."""
        for child in self.tables[1:]:
            join, parent = child.schema.join, self.tables[child.parent or 0]
            if child.indexed.isdisjoint(join) or parent.indexed.isdisjoint(join.values()):
                return False
        return True

    @property
    def final(self) -> Composable:
        return rule(self.config.final_when)

    @property
    def final_by_row_alone(self) -> bool:
        """False unless `final_when` plainly looks at nothing but the row's own columns."""
        own = {self.root.schema.name, *(column.name for column in self.root.schema.columns)}

        def kind(token: re.Match[str]) -> str:
            (word,) = names_in(token[0])
            if _REACHES_OUT.search(token[0]):
                return "?"
            if token[2] and word in _CONNECTIVES:
                return "k"
            return "v" if not word or word.isdigit() or word in own | _PLAIN_WORDS else "?"

        return bool(_PLAIN_RULE.fullmatch(_SQL_TOKEN.sub(kind, self.config.final_when or "")))

    @property
    def scope(self) -> Composable:
        return rule(self.config.where)

    def children(self, table: Table) -> list[Table]:
        return [child for child in self.tables if child.parent == table.position]

    def of_day(self, day: date) -> Composable:
        """True for the rows of the source's own table that belong to `day`."""
        within = self.time.within(day_start(day, self.timezone), day_end(day, self.timezone))
        return all_of([within, self.scope])

    def of_days(self, days: Collection[date]) -> Composable:
        return all_of([self.within_days(days, self.time.sql), self.scope])

    def within_days(self, days: Collection[date], column: Composable) -> Composable:
        """True if a column that holds the source's time lies in one of these days."""
        zone = self.timezone
        ranges = (
            self.time.within(day_start(first, zone), day_end(last, zone), column)
            for first, last in stretches(days)
        )
        return compose("({ranges})", ranges=joined(ranges, " or "))

    def time_column_of(self, table: Table) -> str | None:
        """The column that the joins make equal to its record's time, if there is one."""
        if table.parent is None:
            return self.time.name
        theirs = self.time_column_of(self.tables[table.parent])
        return next((own for own, name in table.schema.join.items() if name == theirs), None)

    def lock(self, mode: str) -> Composable:
        """Of the tables, but not of their partitions. partitions.py locks those that are needed."""
        if mode == "access share" and any(table.omitted for table in self.tables):
            # Each table gets an alias, since tables in two schemas can share a name.
            tables = joined(
                compose("only {t} t{n}", t=t.sql, n=SQL(str(t.position))) for t in self.tables
            )
            body = compose(_LOCK_BY_READING, tables=tables, oids=[t.oid for t in self.tables])
            return compose("do {body}", body=body.as_string())
        tables = joined(compose("only {t}", t=table.sql) for table in self.tables)
        return compose("lock table {tables} in {mode} mode", tables=tables, mode=SQL(mode))


def names_in(*texts: str | None) -> set[str]:
    """Every word in a user's SQL that could name a column."""
    tokens = (token for text in texts for token in _SQL_TOKEN.findall(text or ""))
    return {quoted.replace('""', '"') or bare.lower() for quoted, bare in tokens}


def rule(text: str | None) -> Composable:
    """A user's condition, in which NULL counts as false. The line break ends a `--` comment."""
    return SQL("true") if text is None else compose("(({text}\n) is true)", text=SQL(text))
