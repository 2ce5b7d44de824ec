"""Locks and describes just those partitions that some days lie in.

LOCK TABLE on a partitioned table takes all its partitions, which can fill the server's lock table.
On a single partition it needs a privilege there. A query needs neither, and locks the partitions
that it cannot prune.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import date

from psycopg.sql import SQL, Composable, Identifier

from retention_assets.errors import DatabaseUnavailable
from retention_assets.postgres.compose import compose
from retention_assets.postgres.database import Database, Transaction
from retention_assets.postgres.records.rows import texts
from retention_assets.postgres.source import Source, Table

_PARTITIONS_PER_TRANSACTION = 100
"""About how many partitions one transaction may lock, when it looks at many days."""

# pg_class is read under the snapshot, and pg_relation_filenode gives what holds now.
_LOCKED = """
select relation, pg_relation_size(relation) / current_setting('block_size')::int, exists (
    select from pg_class where oid = relation and relkind = 'r'
    and relfilenode is distinct from pg_relation_filenode(oid))
from (select distinct relation from pg_locks
      where pid = pg_backend_pid() and locktype = 'relation') locks
where relation <> all({tables}::oid[])
  and exists (select from pg_partition_ancestors(relation) where relid = any({tables}::oid[]))"""

# Attaching, detaching or truncating a partition rewrites its row in pg_class. A foreign key to it
# is a trigger.
_SIGNATURES = """
select oid, concat(xmin, array(
    select concat(t.oid, '.', t.xmin) from pg_trigger t where tgrelid = c.oid order by t.oid))
from pg_class c where oid = any({partitions}::oid[])"""

# Takes the first value from each list in FOR VALUES FROM (...) TO (...), or IN (...). It locks no
# partition, since pg_get_expr is given none.
_TIME_BOUNDS = """
select min(bound[1])
from pg_inherits join pg_class c on c.oid = inhrelid
join pg_partitioned_table on partrelid = inhparent and partstrat <> 'h'
join pg_attribute on (attrelid, attnum) = (partrelid, partattrs[0]),
     regexp_matches(pg_get_expr(relpartbound, 0), '[(]''?(-?[0-9][^'',)]*)', 'g') bound
where inhparent = any({partitions}::oid[]) and attname = {time}
group by bound[1]::{kind} order by bound[1]::{kind}"""


@dataclass(frozen=True)
class Partition:
    oid: int
    pages: int


def lock_partitions(
    transaction: Transaction, source: Source, days: Collection[date]
) -> list[Partition]:
    """Takes ACCESS SHARE on the partitions that can have rows of these days."""
    for table in source.tables:
        if table.partitioned:
            column = source.time_column_of(table)
            within = source.within_days(days, Identifier(column)) if column else SQL("true")
            query = "select from {table} where {within} limit 0"
            transaction.prepend(compose(query, table=table.sql, within=within))
    return locked_partitions(transaction, source)


def locked_partitions(transaction: Transaction, source: Source) -> list[Partition]:
    """Those of the source's partitions that the transaction has any lock on.

    A query locks after the snapshot is taken, and TRUNCATE and some rewrites do not respect an
    older snapshot. So this raises if one of them came in between.
    """
    tables = [table.oid for table in source.tables if table.partitioned]
    if not tables:
        return []
    (result,) = transaction.raw(compose(_LOCKED, tables=tables))
    found = [texts(result, row) for row in range(result.ntuples)]
    if any(rewritten == "t" for _, _, rewritten in found):
        raise DatabaseUnavailable(
            f"A partition of {source.root.label} or of a child was truncated or rewritten while "
            "we worked. Run the day again."
        )
    return [Partition(int(oid), int(pages or 0)) for oid, pages, _ in found]


def signatures_of(partitions: Iterable[int]) -> Composable:
    """A query for each partition's oid, and a text that changes when it must be inspected again."""
    return compose(_SIGNATURES, partitions=list(partitions))


def partition_ranges(database: Database, source: Source) -> list[list[Composable]]:
    """Conditions that split all of time wherever a partition of the source's table ends."""
    time, oids = source.time, list(source.root.partition_oids)
    query = compose(_TIME_BOUNDS, partitions=oids, time=time.name, kind=SQL(time.kind))
    bounds = [time.literal(text) for (text,) in database.read(query)]
    starts = [[compose("{time} >= {at}", time=time.sql, at=at)] for at in bounds]
    ends = [[compose("{time} < {at}", time=time.sql, at=at)] for at in bounds]
    return [start + end for start, end in zip([[], *starts], [*ends, []], strict=True)]


def has_many(table: Table) -> bool:
    """Whether it has too many partitions to lock them all for a mere report."""
    return len(table.partition_oids) > _PARTITIONS_PER_TRANSACTION


def in_lots(source: Source, days: Collection[date]) -> list[list[date]]:
    """Splits days so that a transaction for each lot locks few partitions."""
    partitions = sum(len(table.partition_oids) for table in source.tables)
    size, ordered = max(1, len(days) * _PARTITIONS_PER_TRANSACTION // partitions), sorted(days)
    return [ordered[n : n + size] for n in range(0, len(ordered), size)]
