"""The foreign keys that lead into a source, and what each of them means for a purge."""

from dataclasses import dataclass

from retention_assets.config import Config
from retention_assets.postgres.catalog.overlap import Archived
from retention_assets.postgres.catalog.relations import (
    ForeignKey,
    Relation,
    foreign_keys_to,
    read_relation,
)
from retention_assets.postgres.compose import compose
from retention_assets.postgres.database import Transaction
from retention_assets.postgres.source import Source, Table

_READABLE = """
select (select bool_and(has_schema_privilege(name, 'usage')) from unnest({schemas}::text[]) name)
       and not row_security_active({referrer}::oid)
       and bool_and(has_column_privilege({referrer}::oid, own, 'select')
                    and has_column_privilege({referred}::oid, theirs, 'select'))
from unnest({own}::text[], {theirs}::text[]) pair (own, theirs)"""

# Deterministic collations agree on what is equal, so we take the one that the key's index has.
_COLLATIONS = """
select own, n.nspname, c.collname from unnest({own}::text[], {theirs}::text[]) pair (own, theirs)
join pg_attribute a on (a.attrelid, a.attname) = ({referrer}::oid, own)
join pg_attribute b on (b.attrelid, b.attname) = ({referred}::oid, theirs)
join pg_collation other on other.oid = b.attcollation and other.oid <> a.attcollation
join pg_collation c on c.oid = case when other.collisdeterministic then a.attcollation
                                    else other.oid end
join pg_namespace n on n.oid = c.collnamespace"""


@dataclass(frozen=True)
class Reference:
    key: ForeignKey
    referrer: Relation
    table: Table
    """The source's table that it refers to."""
    partitions: tuple[int, ...]
    """Those that it refers to, if it does not refer to all of that table."""
    own: Table | None
    """The referring table, if it is one of the source's."""
    archived_by: tuple[str, ...]
    """The sources that have the referring table, this one included."""
    followed: bool
    """It is a child's configured join, so it reaches only rows that go with their record."""
    keeps: bool
    """A record stays online while a row that stays refers to it through this key."""
    collations: dict[str, tuple[str, str]]
    """The one to compare by, for each column whose own differs from that of the referred column."""
    schemas: frozenset[str]
    """Those of the referring table, and of the operators and collations."""
    readable: bool
    """Whether this role can see which rows refer to which."""

    @property
    def label(self) -> str:
        return f"{self.key.name} of {self.referrer.name}"


def find_references(
    transaction: Transaction, config: Config, source: Source, archived: Archived
) -> tuple[Reference, ...]:
    return tuple(
        _reference(transaction, config, source, archived, table, key)
        for table in source.tables
        for key in foreign_keys_to(transaction, table.partition_oids)
    )


def _reference(
    transaction: Transaction,
    config: Config,
    source: Source,
    archived: Archived,
    table: Table,
    key: ForeignKey,
) -> Reference:
    referrer = read_relation(transaction, key.referrer)
    oids = set(referrer.partition_oids)
    archived_by = tuple(
        name for name, tables in archived.items() if any(oids & t for _, t in tables)
    )
    followed = any(
        key.referrer in child.partition_oids and child.schema.join.items() <= key.join.items()
        for child in source.children(table)
    )
    # Overwriting an archived row is an edit, so both the lost link and edits must be accepted.
    may_overwrite = (
        key.overwrites
        and key.name in source.config.allow_set_null
        and all(config.source(name).rows_may_change for name in archived_by)
    )
    restricts = not (key.cascades or key.overwrites)
    columns = {"own": list(key.join), "theirs": list(key.join.values())}
    parts = {"referrer": referrer.oid, "referred": table.oid, **columns}
    collations = {
        own: (s, name) for own, s, name in transaction.rows(compose(_COLLATIONS, **parts))
    }
    named = (*key.operators.values(), *collations.values())
    schemas = frozenset({referrer.namespace, *(schema for schema, _ in named)})
    to_all = key.referred == table.oid
    return Reference(
        key,
        referrer,
        table,
        partitions=() if to_all else read_relation(transaction, key.referred).partition_oids,
        own=next((each for each in source.tables if oids & set(each.partition_oids)), None),
        archived_by=archived_by,
        followed=followed,
        keeps=not (followed or may_overwrite) and (restricts or bool(archived_by)),
        collations=collations,
        schemas=schemas,
        readable=transaction.value(compose(_READABLE, schemas=list(schemas), **parts)),
    )
