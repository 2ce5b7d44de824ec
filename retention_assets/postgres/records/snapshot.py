"""Transactions that read or delete a source's rows, under settings that no role can alter."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from datetime import datetime
from weakref import WeakSet

from psycopg import Connection
from psycopg.sql import SQL, Composable

from retention_assets.postgres.compose import compose
from retention_assets.postgres.database import Database, Transaction, settings, use_search_path
from retention_assets.postgres.inspection import Inspection, signature_of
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

# A block is a small slice that an index or its ctids can reach, whatever the statistics say.
BLOCK_SETTINGS = settings(
    enable_seqscan="off",
    enable_nestloop="off",
    enable_mergejoin="off",
    enable_incremental_sort="off",
    max_parallel_workers_per_gather=0,
)

OLDEST_RUNNING = SQL("select pg_snapshot_xmin(pg_current_snapshot())::text::int8")
"""Every transaction with a lower id has ended. A standby knows this too."""

_OPEN = """
select pg_export_snapshot() as name, clock_timestamp() as taken_at, {signature} as signature,
       pg_snapshot_xmax(pg_current_snapshot())::text::int8 as next_xid"""

_FEW_PARTITIONS = 16
_LARGE_BLOCK = 2**17
_HEAP_BYTES = 30_000_000
_warmed: WeakSet[Connection] = WeakSet()


def reading(source: Source) -> list[Composable]:
    # Without row security, a policy that would hide rows is an error instead.
    fixed = settings(row_security="off", work_mem="32MB")
    if money := source.definition.money:  # so that a rule reads amounts as the application does
        fixed += settings(lc_monetary=money.lc_monetary)
    if any(len(child.partition_oids) > _FEW_PARTITIONS for child in source.tables[1:]):
        # A foreign key's check would get a generic plan, which locks every partition of the child.
        fixed += settings(plan_cache_mode="force_custom_plan")
    return [*VALUE_SETTINGS, *fixed, use_search_path(source.search_path)]


def warm_heaps(transaction: Transaction, block_bytes: int) -> None:
    """Allocate and free one large buffer on each side of the connection, if blocks are large.

    glibc then keeps freed buffers of up to that size for reuse. Otherwise it maps and unmaps
    each block's buffers, and the page faults add nearly half to the cost of rendering.
    """
    if block_bytes > _LARGE_BLOCK and transaction.connection not in _warmed:
        _warmed.add(transaction.connection)
        filler = SQL(f"select octet_length(repeat(repeat('.', {_HEAP_BYTES // 1000}), 1000))")
        transaction.prepend(filler)
        bytes(_HEAP_BYTES // 2)


@dataclass(frozen=True)
class Snapshot:
    """One state of the database, which any number of workers can read."""

    database: Database
    source: Source
    transaction: Transaction
    name: str
    taken_at: datetime
    next_xid: int
    """The 64-bit id that the next transaction was to get."""
    checks: Sequence[Composable] = ()
    """Each reader runs these first."""

    def reader(self) -> AbstractContextManager[Transaction]:
        """A transaction of its own, which sees the same state."""
        shared = compose("set transaction snapshot {name}", name=self.name)
        return self.database.transaction("snapshot", [shared, *reading(self.source), *self.checks])

    @contextmanager
    def worker(self) -> Iterator[Transaction]:
        """A reader for the one statement that reads a block."""
        with self.reader() as transaction:
            transaction.prepend(*BLOCK_SETTINGS)
            transaction.commit_with_next()
            yield transaction


@contextmanager
def take_snapshot(database: Database, inspection: Inspection) -> Iterator[Snapshot]:
    with database.held("snapshot") as transaction:
        yield export_snapshot(database, transaction, inspection)


def export_snapshot(
    database: Database, transaction: Transaction, inspection: Inspection
) -> Snapshot:
    """`transaction` must not have run a query yet. The snapshot lasts as long as it does."""
    source = inspection.source
    # The lock comes first: TRUNCATE and table rewrites do not respect an older snapshot.
    transaction.prepend(*reading(source), source.lock("access share"))
    (state,) = transaction.rows(compose(_OPEN, signature=signature_of(source)))
    inspection.require_current(state.signature)
    return Snapshot(database, source, transaction, state.name, state.taken_at, state.next_xid)
