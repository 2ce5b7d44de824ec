"""The publications of logical replication that would repeat a purge elsewhere."""

from retention_assets.postgres.compose import compose
from retention_assets.postgres.database import Transaction
from retention_assets.postgres.source import Table

# A publication lists either a partitioned table or its partitions.
_DELETING = """
select distinct pubname from pg_publication join pg_publication_tables t using (pubname)
join pg_namespace n on n.nspname = t.schemaname
join pg_class c on (c.relnamespace, c.relname) = (n.oid, t.tablename)
where pubdelete
  and c.oid = any({partition_oids}::oid[]
                  || array(select relid::oid from pg_partition_ancestors({oid})))
order by pubname"""


def publishing_deletes(transaction: Transaction, table: Table) -> list[str]:
    query = compose(_DELETING, partition_oids=list(table.partition_oids), oid=table.oid)
    return [row.pubname for row in transaction.rows(query)]
