"""The partitions that hold rows, and what would make it unsafe to TRUNCATE one."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from psycopg.sql import Composable, Identifier

from retention_assets.postgres.compose import compose
from retention_assets.postgres.database import Transaction
from retention_assets.postgres.failures import ON_DELETE_OR_TRUNCATE, ON_INSERT
from retention_assets.postgres.source import Source, Table

# Before PostgreSQL 15, a partition's copy of a user's trigger counts as internal.
_TRIGGER = """
(select min(tgname::text) from pg_trigger
 where tgrelid = any(line.oids) and (not tgisinternal or tgconstraint = 0) and tgenabled <> 'D'
   and tgtype & {events} <> 0)"""

_LEAVES = """
select c.oid, n.nspname as namespace, c.relname as name,
       array(select attname::text from pg_attribute
             where attrelid = c.oid and attnum > 0 and not attisdropped and attgenerated = ''
             order by attnum) as stored_columns,
       array(select distinct attname::text
             from pg_partitioned_table join pg_attribute
               on attrelid = partrelid and attnum = any(partattrs::int2[])
             where partrelid = any(line.oids)) as partition_key,
       (select min(conname::text) from pg_constraint
        where contype = 'f' and confrelid = any(line.oids) and conparentid = 0) as foreign_key,
       {on_removal} as removal_trigger, {on_insert} as insert_trigger,
       (select min(pubname::text)
        from pg_publication p, pg_get_publication_tables(pubname::text) published
        where published.relid = any(line.oids)) as publication,
       (select min(slot_name::text) from pg_replication_slots
        where database = current_database() and plugin <> 'pgoutput') as slot,
       has_schema_privilege(n.oid, 'usage') and has_table_privilege(c.oid, 'truncate')
           and has_any_column_privilege(c.oid, 'select') as may_truncate,
       has_table_privilege(c.oid, 'insert') as may_insert
from pg_class c join pg_namespace n on n.oid = c.relnamespace,
     lateral (select array(select relid::oid from pg_partition_ancestors(c.oid)) as oids) line
where c.oid = any({oids}::oid[]) and c.relkind = 'r' and c.relispartition
  and {table} = any(line.oids)
order by c.oid"""

_GRANT = "the purger lacks privileges on it; apply `retention setup --grants` again"


@dataclass(frozen=True)
class Leaf:
    """A partition that has no partitions of its own."""

    table: Table
    oid: int
    namespace: str
    name: str
    stored_columns: tuple[str, ...]
    """All but the generated ones."""
    partition_key: tuple[str, ...]
    """The columns that it, or any table above it, is a partition by."""
    obstacle: str | None
    """Why it must not be truncated."""
    obstacle_to_putting_back: str | None
    """Why it must not be truncated while it has rows that stay."""

    @property
    def sql(self) -> Composable:
        return Identifier(self.namespace, self.name)


def read_leaves(transaction: Transaction, source: Source, oids: Iterable[int]) -> list[Leaf]:
    """Those of `oids` that are leaves of the source's tables. Privileges are the session's."""
    wanted, leaves = set(oids), []
    for table in source.tables:
        query = compose(
            _LEAVES,
            oids=sorted(wanted.intersection(table.partition_oids)),
            table=table.oid,
            on_removal=compose(_TRIGGER, events=ON_DELETE_OR_TRUNCATE),
            on_insert=compose(_TRIGGER, events=ON_INSERT),
        )
        leaves += [
            Leaf(
                table,
                row.oid,
                row.namespace,
                row.name,
                tuple(row.stored_columns),
                tuple(row.partition_key),
                next(_obstacles(source, row), None),
                next(_obstacles_to_putting_back(table, row), None),
            )
            for row in transaction.rows(query)
        ]
    return leaves


def _obstacles(source: Source, row: Any) -> Iterator[str]:
    if source.config.where:
        yield "the source has a `where`, so other rows may share it"
    if row.foreign_key:
        yield f"the foreign key {row.foreign_key} refers to it"
    if row.removal_trigger:
        yield f"the trigger {row.removal_trigger} acts on DELETE or TRUNCATE"
    if row.publication:
        yield f"it is in the publication {row.publication}"
    if row.slot:
        yield f"the replication slot {row.slot} decodes its changes"
    if not row.may_truncate:
        yield _GRANT


def _obstacles_to_putting_back(table: Table, row: Any) -> Iterator[str]:
    if table.omitted:
        yield "it has pending rows, whose omitted columns we may not read"
    if any(shape.holds("xml") for shape in table.shapes.values()):
        yield "it has pending rows, and copying them would drop their xml declarations"
    if row.insert_trigger:
        yield f"putting its pending rows back would fire the trigger {row.insert_trigger}"
    if not row.may_insert:
        yield _GRANT
