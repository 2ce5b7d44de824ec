"""Transactions that read or delete a source's rows, under settings that no role can alter."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from datetime import datetime

from psycopg.sql import Composable

from retention_assets.errors import DatabaseUnavailable
from retention_assets.postgres.compose import compose
from retention_assets.postgres.database import Database, Transaction, settings, use_search_path
from retention_assets.postgres.source import Source

VALUE_SETTINGS = settings(
    timezone="UTC",
    intervalstyle="postgres",
    extra_float_digits=3,
    bytea_output="hex",
    lc_monetary="C",
    xmloption="content",
    array_nulls="on",
    quote_all_identifiers="off",
)
"""Together with the ISO DateStyle of every transaction, these fix how a value reads as text."""

# A block is a small slice that an index or its places can reach, whatever the statistics say.
BLOCK_SETTINGS = settings(
    enable_seqscan="off",
    enable_nestloop="off",
    enable_mergejoin="off",
    enable_incremental_sort="off",
    max_parallel_workers_per_gather=0,
)

# Any DDL that could change what a row reads as, or what deleting it does, rewrites one of these.
# After a failover or a crash, transaction ids can be handed out again, which voids a horizon. The
# one changes the server's start time, and the other resets its statistics.
_SIGNATURE = """
(select md5(array[{oids}]::oid[]::text || string_agg(item, ',' order by item)) from (
    select concat('c', oid, '.', xmin) from pg_class where oid = any({partition_oids}::oid[])
    union all select concat('p', inhrelid) from pg_inherits
        where inhparent = any({partition_oids}::oid[])
    union all select concat('a', attrelid, '.', attnum, '.', xmin) from pg_attribute
        where attnum > 0 and attrelid = any({tables}::oid[] || array(
            select typrelid from pg_type where oid = any({types}::oid[])))
    union all select concat('i', indexrelid, '.', xmin) from pg_index
        where indrelid = any({tables}::oid[])
    union all select concat('t', oid, '.', xmin) from pg_trigger
        where tgrelid = any({partition_oids}::oid[])
    union all select concat('r', oid, '.', xmin) from pg_rewrite
        where ev_class = any({tables}::oid[])
    union all select concat('s', extract(epoch from pg_postmaster_start_time()), '.',
                            extract(epoch from stats_reset)) from pg_stat_bgwriter
    union all select concat('e', oid, '.', xmin) from pg_enum where enumtypid = any({types}::oid[])
) items (item))"""

_OPEN = """
select pg_export_snapshot() as name, clock_timestamp() as taken_at, {signature} as signature,
       pg_snapshot_xmin(pg_current_snapshot())::text::int8 as horizon"""


def reading(source: Source) -> list[Composable]:
    # Without row security, a policy that would hide rows is an error instead.
    fixed = settings(row_security="off", work_mem="32MB")
    if money := source.definition.money:  # so that a rule reads amounts as the application does
        fixed += settings(lc_monetary=money.lc_monetary)
    return [*VALUE_SETTINGS, *fixed, use_search_path(source.search_path)]


def signature_of(source: Source) -> Composable:
    """An expression that changes whenever the source must be inspected again."""
    names = [table.sql.as_string() for table in source.tables]
    return compose(
        _SIGNATURE,
        oids=compose("array(select to_regclass(name) from unnest({n}::text[]) name)", n=names),
        partition_oids=[oid for table in source.tables for oid in table.partition_oids],
        tables=[table.oid for table in source.tables],
        types=list(source.type_oids),
    )


def require_signature(source: Source, expected: str, found: str) -> None:
    if found != expected:
        raise DatabaseUnavailable(
            f"The definition of {source.root.label} or of a child changed while we worked, or "
            "the server restarted. Run the day again."
        )


@dataclass(frozen=True)
class Snapshot:
    """One state of the database, which any number of workers can read."""

    database: Database
    source: Source
    transaction: Transaction
    name: str
    taken_at: datetime
    horizon: int
    """Every transaction with a lower id had ended when the snapshot was taken."""

    def reader(self) -> AbstractContextManager[Transaction]:
        """A transaction of its own, which sees the same state."""
        shared = compose("set transaction snapshot {name}", name=self.name)
        return self.database.transaction("snapshot", [shared, *reading(self.source)])

    @contextmanager
    def worker(self) -> Iterator[Transaction]:
        """A reader for the one statement that reads a block."""
        with self.reader() as transaction:
            transaction.prepend(*BLOCK_SETTINGS)
            transaction.commit_with_next()
            yield transaction


@contextmanager
def take_snapshot(database: Database, source: Source, signature: str) -> Iterator[Snapshot]:
    # The lock comes first: TRUNCATE and table rewrites do not respect an older snapshot.
    with database.held("snapshot", [*reading(source), source.lock("access share")]) as transaction:
        (state,) = transaction.rows(compose(_OPEN, signature=signature_of(source)))
        require_signature(source, signature, state.signature)
        yield Snapshot(database, source, transaction, state.name, state.taken_at, state.horizon)
