"""Empties partitions with TRUNCATE, under the same proof as the DELETE.

A partition may hold nothing but proven rows, and a few that stay. These are copied out, and back in
after the TRUNCATE. The slow part of the proof comes before the lock:

1. We wait until no writer of the partitions is running. The gate may have read a standby, which can
   show a commit before the primary does. Then we count the rows that are to go, page by page.
2. The blocks must still have the versions that the gate proved, and as many rows as we counted.
   Those rows were there before the count and after it, so they are the ones that it met.
3. With writers locked out, we count again. A row whose xmin is below the oldest id that was running
   in step 1 was met by the first count. Any other row is newer, and both counts take a SHA-256 of
   the newer versions. If the counts and digests agree, no row has come or gone. Nor has any moved
   to another ctid, since `require_partitions_current` would show a rewrite.

Other tables can make a record pending, or give it a child. So step 3 asks `final_when` again if
it may look beyond the row, and for a source with children it repeats step 2.

TRUNCATE and COPY could fire triggers, so a leaf with any such `Leaf.obstacle` is refused. The rows
that stay get new versions, with the same values. Readers wait from the TRUNCATE to the commit. Once
another statement has waited for about a second, we give up.
"""

from collections import Counter
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from itertools import takewhile
from threading import Event
from typing import NamedTuple

import psycopg
from psycopg.sql import SQL, Composable, Identifier

from retention_assets.errors import DatabaseError, LockedOut, Unavailable
from retention_assets.ledger import holds
from retention_assets.ledger.lease import require_lease
from retention_assets.parallel import in_order
from retention_assets.postgres.catalog.leaves import Leaf, read_leaves
from retention_assets.postgres.compose import compose, joined
from retention_assets.postgres.database import Database, Transaction, settings
from retention_assets.postgres.partitions import signatures_of
from retention_assets.postgres.records.rows import number
from retention_assets.postgres.records.snapshot import BLOCK_SETTINGS, OLDEST_RUNNING, reading
from retention_assets.proof.blocks import BlockProof
from retention_assets.proof.delete import checkpoint_of, guard, require_guard
from retention_assets.proof.gate import Verified
from retention_assets.proof.versions import packed

_LONGEST_WAIT = 1.0
_PAGES_A_COUNT = 8192
_MAX_STAYING_BYTES = 16 * 2**20
_CHANGED = "rows changed after they were proven"

# The server itself ends the transaction, and its locks, if this process stalls. The commit would
# keep them while it waited for a synchronous standby. The purge's last write still waits for that.
_BRIEFLY = settings(
    lock_timeout="100ms",
    statement_timeout="1s",
    idle_in_transaction_session_timeout="1s",
    synchronous_commit="local",
)

_OTHERS_HAVE_WAITED = """
select extract(epoch from clock_timestamp() - min(waitstart)) from pg_locks
where not granted and relation = any({oids}::oid[])
  and database = (select oid from pg_database where datname = current_database())"""

_SIZES = """
select pg_relation_size({oid}::oid) / current_setting('block_size')::int as pages,
       pg_total_relation_size({oid}::oid) as bytes"""

# No index is asked, so even a corrupt one cannot hide a row. `age` compares transaction ids across
# a wraparound. The alias lets `final_when` name the table.
_COUNT = """
select count(*) as rows, count(*) filter (where not {final}) as pending,
       sha256(string_agg(tidsend(ctid) || xidsend(xmin), null)
              filter (where age(xmin) <= (select age({oldest_xid}::xid8::xid))))
from only {leaf} {alias}
where ctid >= {first}::tid and ctid < {end}::tid and ctid <> all({staying}::tid[])"""

# SQL_ASCII turns conversion off. FREEZE shows the rows to older snapshots too.
_COPY_OUT = "copy (select {columns} from only {leaf} where {which}) to stdout (encoding SQL_ASCII)"
_COPY_IN = "copy {leaf} ({columns}) from stdin (freeze, encoding SQL_ASCII)"


class NotTruncated(Exception):
    """Says why. Nothing was removed."""


class _Counted(NamedTuple):
    """A range of a leaf's pages, without the rows that stay."""

    oid: int
    first_page: int
    rows: int
    newer_versions: bytes | None


class Truncation:
    """Removes the rows of `verified.blocks`, and keeps those at the ctids of `staying`.

    After `LockedOut` a step may be tried again. After `NotTruncated` the rows may go by DELETE.
    """

    def __init__(
        self,
        verified: Verified,
        purger: Database,
        leaves: list[Leaf],
        staying: Mapping[int, list[str]],
    ) -> None:
        self._verified, self._day, self._purger = verified, verified.day, purger
        self._leaves, self._staying = leaves, staying
        self._names = joined(compose("only {leaf}", leaf=leaf.sql) for leaf in leaves)
        self._oldest_xid = 0
        self._proven: set[_Counted] = set()

    def prove(self) -> None:
        """Steps 1 and 2."""
        try:
            with self._locking() as transaction:
                self._require_lease(transaction)
                oldest_xid = transaction.value(OLDEST_RUNNING)
            counted, rows = set(self._count(oldest_xid)), Counter[int]()
            with self._day.snapshot() as snapshot:
                for found in self._prove_blocks(snapshot.worker):
                    rows.update(found)
        except DatabaseError as error:
            if isinstance(error, Unavailable):
                raise
            raise NotTruncated(f"it cannot be read ({error})") from None
        for each in counted:
            rows[each.oid] -= each.rows
        if any(rows.values()):
            raise NotTruncated("it has other rows, which stay")
        self._oldest_xid, self._proven = oldest_xid, counted

    def carry_out(self) -> int:
        """Step 3, and the TRUNCATE. Gives the bytes freed."""
        may_have_committed = False
        try:
            with self._locking() as transaction:
                self._require_unchanged(transaction)
                freed = self._empty(transaction)
                signatures = transaction.rows(signatures_of(leaf.oid for leaf in self._leaves))
                may_have_committed = True
        except DatabaseError as error:
            if may_have_committed or isinstance(error, LockedOut):
                raise
            raise NotTruncated(f"the attempt was rolled back ({error})") from None
        self._day.inspection.partition_signatures.update(signatures)  # no need to inspect again
        return freed

    def _locking(self) -> AbstractContextManager[Transaction]:
        """As for the DELETE, the locks come before the snapshot."""
        opening = [
            *reading(self._day.source),
            *_BRIEFLY,
            holds.freezing(self._day.ledger),
            compose("lock table {leaves} in share row exclusive mode", leaves=self._names),
            SQL("set constraints all immediate"),  # so that nothing can fail as late as the commit
        ]
        return self._purger.transaction("delete", opening)

    def _count(self, oldest_xid: int) -> Generator[_Counted]:
        source = self._day.source
        # An unchanged row gives the same answer, and asking would more than double the time.
        final = SQL("true") if source.final_by_row_alone else source.final
        with self._reader() as transaction:
            sizes = transaction.raw(*(compose(_SIZES, oid=leaf.oid) for leaf in self._leaves))

        def count(place: tuple[Leaf, int]) -> _Counted:
            leaf, page = place
            query = compose(
                _COUNT,
                leaf=leaf.sql,
                alias=Identifier(leaf.table.schema.name),
                final=final if leaf.table.parent is None else SQL("true"),
                first=f"({page},0)",
                end=f"({page + _PAGES_A_COUNT},0)",
                staying=self._staying.get(leaf.oid, []),
                oldest_xid=str(oldest_xid),
            )
            with self._reader() as transaction:
                ((rows, pending, newer_versions),) = transaction.rows(query)
            if pending:
                raise NotTruncated("it has new pending rows")
            return _Counted(leaf.oid, page, rows, newer_versions)

        places = (
            (leaf, page)
            for leaf, size in zip(self._leaves, sizes, strict=True)
            for page in range(0, number(size, 0, 0), _PAGES_A_COUNT)
        )
        return in_order(count, places, self._day.config.limits.workers)

    def _prove_blocks(
        self, reader: Callable[[], AbstractContextManager[Transaction]]
    ) -> Generator[Mapping[int, int]]:
        """Gives each block's count of rows by partition."""
        day = self._day
        # No row may count twice. Spans do not overlap, and the gate refuses a child of two records.
        # A proven row that also stays, such as a child that has gained a pending parent, is left
        # out here and so changes the digest.
        staying = packed((oid, ctid) for oid, ctids in self._staying.items() for ctid in ctids)

        def prove(proof: BlockProof) -> Mapping[int, int]:
            with reader() as transaction:
                condition = proof.block.span.condition(day.source)
                versions = day.rows.versions(transaction, condition, without=staying)
            if proof.difference or versions.final != proof.versions.final:
                raise NotTruncated(_CHANGED)
            return versions.final_by_partition

        return in_order(prove, self._verified.blocks, day.config.limits.workers)

    def _require_unchanged(self, transaction: Transaction) -> None:
        day, leaves = self._day, self._leaves
        require_guard(day.inspection, *transaction.raw(guard([day])))
        day.inspection.require_partitions_current(transaction, day.ledger.database)
        if read_leaves(transaction, day.source, (leaf.oid for leaf in leaves)) != leaves:
            raise NotTruncated("its definition changed during the purge")
        if obstacle := next(filter(None, (leaf.obstacle for leaf in leaves)), None):
            raise NotTruncated(obstacle)
        counted = set(self._giving_way(transaction, self._count(self._oldest_xid)))
        if any(each.rows for each in counted ^ self._proven):
            raise NotTruncated(_CHANGED)
        if len(day.source.tables) > 1:
            self._giving_way(transaction, self._prove_blocks(self._reader))

    def _giving_way[T](self, transaction: Transaction, work: Generator[T]) -> list[T]:
        given_up = Event()

        def results() -> list[T]:
            with closing(work):
                return list(takewhile(lambda _: not given_up.is_set(), work))

        with ThreadPoolExecutor(1) as beside:
            working = beside.submit(results)
            try:
                while wait([working], _LONGEST_WAIT / 20).not_done:
                    self._give_way(transaction)
            except BaseException:
                given_up.set()
                with suppress(psycopg.Error):  # unlock now, and not once the workers have finished
                    transaction.connection.rollback()
                raise
        return working.result()

    def _empty(self, transaction: Transaction) -> int:
        kept = [(leaf, ctids) for leaf in self._leaves if (ctids := self._staying.get(leaf.oid))]
        copies = []
        transaction.prepend(*BLOCK_SETTINGS)
        for leaf, ctids in kept:
            self._give_way(transaction)
            if leaf.obstacle_to_putting_back:
                raise NotTruncated(leaf.obstacle_to_putting_back)
            columns = joined(map(Identifier, leaf.stored_columns))
            which = compose("ctid = any({ctids}::tid[])", ctids=ctids)
            before = _copy_out(transaction, leaf, SQL("*"), which)
            copies.append((leaf, columns, _copy_out(transaction, leaf, columns, which), before))

        size = self._bytes(transaction)
        # Never CASCADE, which would empty the tables that refer to these.
        transaction.raw(compose("truncate {leaves} restrict", leaves=self._names))
        for leaf, columns, lines, before in copies:
            self._give_way(transaction)
            statement = compose(_COPY_IN, leaf=leaf.sql, columns=columns)
            with transaction.connection.cursor().copy(statement.as_string()) as copy:
                copy.write(b"".join(lines))
            if sorted(_copy_out(transaction, leaf, SQL("*"), SQL("true"))) != sorted(before):
                raise NotTruncated("its pending rows would not come back with the same values")
        freed = max(0, size - self._bytes(transaction))

        proven = [proof.rows(self._day.source) for proof in self._verified.blocks]
        transaction.raw(checkpoint_of(self._verified, proven, 0, freed))
        return freed

    def _give_way(self, transaction: Transaction) -> None:
        query = compose(_OTHERS_HAVE_WAITED, oids=[leaf.oid for leaf in self._leaves])
        if (transaction.value(query) or 0) > _LONGEST_WAIT * 0.9:
            raise NotTruncated("it kept another statement waiting for a second")

    @contextmanager
    def _reader(self) -> Iterator[Transaction]:
        """One that begins under the lock sees the rows that the TRUNCATE will meet."""
        opening = [*reading(self._day.source), *BLOCK_SETTINGS]
        with self._purger.transaction("snapshot", opening) as transaction:
            self._require_lease(transaction)
            transaction.commit_with_next()
            yield transaction

    def _require_lease(self, transaction: Transaction) -> None:
        """It shows that the transaction is on the server that will truncate."""
        require_lease(transaction.value(compose("select {it}", it=self._day.lease.fence)))

    def _bytes(self, transaction: Transaction) -> int:
        sizes = (compose(_SIZES, oid=leaf.oid) for leaf in self._leaves)
        return sum(number(result, 0, 1) for result in transaction.raw(*sizes))


def _copy_out(
    transaction: Transaction, leaf: Leaf, columns: Composable, which: Composable
) -> list[bytes]:
    lines, size = [], 0
    statement = compose(_COPY_OUT, columns=columns, leaf=leaf.sql, which=which)
    with transaction.connection.cursor().copy(statement.as_string()) as copy:
        for line in copy:
            lines.append(bytes(line))
            size += len(line)
            if size > _MAX_STAYING_BYTES:
                raise NotTruncated("its pending rows are too large to put back quickly")
    return lines
