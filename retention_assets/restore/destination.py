"""Where a restore puts its rows: the tables, and how each column takes archived values."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from psycopg.sql import Composable

from retention_assets.format.schema import TableSchema
from retention_assets.postgres.compose import compose
from retention_assets.postgres.database import Database
from retention_assets.restore.create_types import TypeNames


@dataclass(frozen=True)
class Slot:
    """A column that takes archived values."""

    type: Composable
    same_as: frozenset[str]
    """The archived types whose values it takes as they are. Others go through their text."""
    is_json: bool = False
    generated: bool = False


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
    empty: bool = False
    unique: bool = True
    """False if several records may have one key."""

    def target(self, table: TableSchema) -> Target | None:
        return self.tables.get((table.namespace, table.name))


@contextmanager
def exclusively(database: Database, source: str, schema: str | None) -> Iterator[None]:
    """Two restores to one place would each find a key absent, and both insert its children."""
    name = f"retention restore/{source}/{schema or ''}"
    with database.held("read") as holder:
        holder.raw(compose("select pg_advisory_xact_lock(hashtextextended({n}, 0))", n=name))
        yield
