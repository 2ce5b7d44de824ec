"""Where a restore puts its rows: the tables, and how each column takes archived values."""

from dataclasses import dataclass

from psycopg.sql import Composable

from retention_assets.format.schema import TableSchema
from retention_assets.restore.create_types import TypeNames


@dataclass(frozen=True)
class Slot:
    """A column that takes archived values."""

    type: Composable
    same_as: frozenset[str]
    """The archived types whose values it takes as they are. Others go through their text."""
    is_json: bool = False
    generated: bool = False
    money_digits: int | None = None
    """For a money column, the decimals of the database's currency."""


@dataclass(frozen=True)
class Target:
    """A table that takes archived rows."""

    sql: Composable
    label: str
    slots: dict[str, Slot]
    key: tuple[str, ...]
    triggers: tuple[str, ...] = ()
    """Those that could alter or drop a row on its way in."""


@dataclass(frozen=True)
class Destination:
    tables: dict[tuple[str, str], Target]
    """By archived schema and name, the source's own table first."""
    types: TypeNames
    search_path: tuple[str, ...]
    notes: tuple[str, ...]
    live: bool

    def target(self, table: TableSchema) -> Target | None:
        return self.tables.get((table.namespace, table.name))
