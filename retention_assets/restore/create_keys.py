"""The keys of restored tables. They come last, because a history can have one key twice."""

from collections.abc import Sequence

from psycopg.sql import Composable, Identifier

from retention_assets.errors import DatabaseError
from retention_assets.format.manifest import sha256
from retention_assets.postgres.compose import compose, joined
from retention_assets.postgres.database import Database, Transaction
from retention_assets.restore.destination import Target

_NOT_UNIQUE = "23505"
_OUR_INDEX = """
select n.nspname as namespace, c.relname as name, i.indisprimary as is_primary
from pg_index i join pg_class c on c.oid = i.indexrelid
join pg_namespace n on n.oid = c.relnamespace
where i.indrelid = {table}::regclass and (i.indisprimary or c.relname = {plain})"""


def drop_keys(transaction: Transaction, targets: Sequence[Target]) -> None:
    for target in targets:
        for index in transaction.rows(_our_index(target)):
            drop = "alter table {t} drop constraint {c}" if index.is_primary else "drop index {i}"
            names = {"c": Identifier(index.name), "i": Identifier(index.namespace, index.name)}
            transaction.raw(compose(drop, t=target.sql, **names))


def add_keys(database: Database, targets: Sequence[Target]) -> list[str]:
    """A primary key, or else a plain index. Gives a note for each table with the latter."""
    notes = []
    for target in (target for target in targets if target.key):
        found = database.read(_our_index(target))
        if not (found[0].is_primary if found else _add_key(database, target)):
            notes.append(
                f"{target.label} has several rows with one ({', '.join(target.key)}), so it has "
                "an index there and no primary key. The key was used again after its row was "
                "purged or vanished, or the row moved out of a day that was not archived since."
            )
    return notes


def _add_key(database: Database, target: Target) -> bool:
    parts = {"table": target.sql, "key": joined(map(Identifier, target.key))}
    try:
        with database.transaction() as transaction:
            transaction.raw(compose("alter table {table} add primary key ({key})", **parts))
    except DatabaseError as error:
        if error.sqlstate != _NOT_UNIQUE:
            raise
        with database.transaction() as transaction:
            name = Identifier(_plain_name(target))
            transaction.raw(compose("create index {name} on {table} ({key})", name=name, **parts))
        return False
    return True


def _our_index(target: Target) -> Composable:
    return compose(_OUR_INDEX, table=target.sql.as_string(), plain=_plain_name(target))


def _plain_name(target: Target) -> str:
    return f"retention_key_{sha256(target.label.encode())[:16]}"
