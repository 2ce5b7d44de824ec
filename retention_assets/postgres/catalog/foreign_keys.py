"""The foreign keys that refer to a table."""

from dataclasses import dataclass

from retention_assets.postgres.compose import compose
from retention_assets.postgres.database import Transaction

# A key on or to a partitioned table is repeated for each partition. This takes the topmost.
_FOREIGN_KEYS = """
select k.conname as name, k.conrelid as referrer,
       k.confdeltype = 'c' as cascades, k.confdeltype in ('n', 'd') as overwrites,
       array(select array[own.attname::text, theirs.attname::text]
             from unnest(k.conkey, k.confkey) with ordinality pair (own, theirs, place)
             join pg_attribute own on (own.attrelid, own.attnum) = (k.conrelid, pair.own)
             join pg_attribute theirs
               on (theirs.attrelid, theirs.attnum) = (k.confrelid, pair.theirs)
             order by pair.place) as pairs
from pg_constraint k left join pg_constraint parent on parent.oid = k.conparentid
where k.contype = 'f' and k.confrelid = any({partition_oids}::oid[])
  and (parent.confrelid = any({partition_oids}::oid[])) is not true
order by k.conname"""


@dataclass(frozen=True)
class ForeignKey:
    name: str
    referrer: int
    """The oid of the table that has the key."""
    join: dict[str, str]
    """Each of its columns, and the one that it refers to."""
    cascades: bool
    overwrites: bool
    """ON DELETE SET NULL, or SET DEFAULT."""


def foreign_keys_to(transaction: Transaction, partition_oids: tuple[int, ...]) -> list[ForeignKey]:
    return [
        ForeignKey(key.name, key.referrer, dict(key.pairs), key.cascades, key.overwrites)
        for key in transaction.rows(compose(_FOREIGN_KEYS, partition_oids=list(partition_oids)))
    ]
