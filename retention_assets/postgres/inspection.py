"""A source as the catalog has it now, and the way to notice that the catalog has changed."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import date
from threading import Event

from psycopg.sql import Composable

from retention_assets.config import Config
from retention_assets.errors import DatabaseUnavailable
from retention_assets.postgres.catalog.inspect import inspect_source
from retention_assets.postgres.catalog.overlap import find_archived, find_neighbours
from retention_assets.postgres.catalog.references import Reference, find_references
from retention_assets.postgres.compose import compose
from retention_assets.postgres.database import Database, Transaction, database_id
from retention_assets.postgres.partitions import (
    Partition,
    lock_partitions,
    locked_partitions,
    signatures_of,
)
from retention_assets.postgres.source import Source

# DDL rewrites catalog rows, which gives them a new xmin. These decide how a stored value reads.
_COLUMNS_AND_TYPES = """
select concat('a', attrelid, '.', attnum, '.', xmin) from pg_attribute
    where attnum > 0 and attrelid = any({tables}::oid[] || array(
        select typrelid from pg_type where oid = any({types}::oid[])))
union all select concat('e', oid, '.', xmin) from pg_enum where enumtypid = any({types}::oid[])
union all select concat('x', oid, '.', xmin) from pg_extension
    where extname = any({extensions}::name[])
union all select concat('v', current_setting('server_version_num')::int / 10000)"""

# These decide which tables the names stand for, and what deleting from them does.
_EVERYTHING_ELSE = """
select concat('n', place, '.', to_regclass(name)::oid)
    from unnest({names}::text[]) with ordinality names (name, place)
union all select concat('c', oid, '.', xmin) from pg_class where oid = any({tables}::oid[])
union all select concat('p', inhrelid) from pg_inherits where inhparent = any({plain}::oid[])
union all select concat('i', indexrelid, '.', xmin) from pg_index
    where indrelid = any({tables}::oid[])
union all select concat('t', oid, '.', xmin) from pg_trigger
    where tgrelid = any({tables}::oid[])
union all select concat('r', oid, '.', xmin) from pg_rewrite
    where ev_class = any({tables}::oid[])"""

_DIGEST = """
(select encode(sha256(convert_to(string_agg(item, ',' order by item collate "C"), 'UTF8')), 'hex')
 from ({items}) items (item))"""


@dataclass(frozen=True)
class Inspection:
    source: Source
    database: str
    """The cluster's system identifier and the database's name."""
    signature: str
    """A digest of the catalog rows that the inspection rests on, but for the partitions'."""
    partition_signatures: dict[int, str]
    """By oid. They are apart, so that a day looks at its own partitions only."""
    types_signature: str
    """Of just those that decide how a stored value reads. A new index or partition keeps it."""
    neighbours: dict[str, str | None]
    """The `where` of each other source on the same table."""
    references: tuple[Reference, ...]
    """The foreign keys that lead into its tables."""
    archived_oids: frozenset[int]
    """The tables and partitions of every source."""
    outdated: Event = field(default_factory=Event, compare=False)
    """Is set once any transaction has found that the catalog has changed."""

    def __hash__(self) -> int:
        return hash(self.signature)

    def require_current(self, signature: str) -> None:
        if signature != self.signature:
            raise self._outdated()

    def require_partitions_current(self, transaction: Transaction, database: Database) -> None:
        """Every partition that the transaction has locked so far is as it was inspected.

        It locked them after its snapshot was taken, so we ask in a new one, through `database`.
        From then on the locks keep out DDL.
        """
        if not self._knows(locked_partitions(transaction, self.source), database):
            raise self._outdated()

    def is_current(self, database: Database, days: Collection[date]) -> bool:
        """For the partitions of these days too."""
        query = compose("select {it}", it=signature_of(self.source))
        if self.outdated.is_set() or database.read(query)[0][0] != self.signature:
            return False
        if not (days and any(table.partitioned for table in self.source.tables)):
            return True
        with database.transaction("read") as transaction:
            partitions = lock_partitions(transaction, self.source, days)
        return self._knows(partitions, database)

    def _knows(self, partitions: list[Partition], database: Database) -> bool:
        then = {each.oid: self.partition_signatures.get(each.oid) for each in partitions}
        return not then or then == dict(database.read(signatures_of(then)))

    def _outdated(self) -> DatabaseUnavailable:
        self.outdated.set()
        return DatabaseUnavailable(
            f"The definition of {self.source.root.label} or of a child changed while we "
            "worked. Run the day again."
        )


def inspect(
    database: Database,
    config: Config,
    name: str,
    known: Inspection | None,
    days: Collection[date] = (),
) -> Inspection:
    """Gives `known` back if the catalog has not changed since. It writes nothing."""
    if known and known.is_current(database, days):
        return known
    with database.transaction("snapshot") as transaction:
        archived = find_archived(transaction, config)
        neighbours = find_neighbours(config, archived, name)
        source = inspect_source(transaction, config, name)
        query = compose(
            "select {everything} as everything, {types} as types",
            everything=signature_of(source),
            types=_digest(source, _COLUMNS_AND_TYPES),
        )
        (signatures,) = transaction.rows(query)
        partitions = [oid for t in source.tables if t.partitioned for oid in t.partition_oids]
        return Inspection(
            source,
            database_id(transaction),
            signatures.everything,
            dict(transaction.rows(signatures_of(partitions))) if partitions else {},
            signatures.types,
            {other: config.source(other).where for other in neighbours},
            find_references(transaction, config, source, archived),
            frozenset(oid for each in archived.values() for _, oids in each for oid in oids),
        )


def signature_of(source: Source) -> Composable:
    """An expression that changes whenever the source must be inspected again."""
    return _digest(source, f"{_COLUMNS_AND_TYPES}\nunion all {_EVERYTHING_ELSE}")


def _digest(source: Source, items: str) -> Composable:
    filled = compose(
        items,
        names=[table.sql.as_string() for table in source.tables],
        tables=[table.oid for table in source.tables],
        plain=[table.oid for table in source.tables if not table.partitioned],
        types=list(source.type_oids),
        extensions=[kind.extension for kind in source.definition.types if kind.extension],
    )
    return compose(_DIGEST, items=filled)
