"""Empties partitions with TRUNCATE, under the same proof as the DELETE.

With writers locked out of the partitions, it shows that each holds nothing but proven rows and a
few that stay. The blocks must still have the versions that the gate proved, and a count of each
partition's pages must find exactly those rows and the ones that stay. These are then copied out,
and back in after the TRUNCATE.

TRUNCATE and COPY could fire triggers, so a leaf with any such `Leaf.obstacle` is refused. The rows
that stay get new versions, with the same values. Readers wait only for the TRUNCATE itself. Once a
writer has waited for a second, we give up.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial

from psycopg.sql import SQL, Composable, Identifier

from retention_assets.errors import DatabaseError, LockedOut
from retention_assets.ledger import holds
from retention_assets.ledger.lease import require_lease
from retention_assets.parallel import in_order
from retention_assets.postgres.catalog.leaves import Leaf, read_leaves
from retention_assets.postgres.compose import compose, joined
from retention_assets.postgres.database import Database, Transaction, settings
from retention_assets.postgres.partitions import signatures_of
from retention_assets.postgres.records.rows import links, with_queries
from retention_assets.postgres.records.snapshot import BLOCK_SETTINGS, reading
from retention_assets.postgres.source import Source
from retention_assets.proof.blocks import BlockProof
from retention_assets.proof.delete import checkpoint_of, guard, require_guard
from retention_assets.proof.gate import Verified
from retention_assets.proof.versions import packed

_LONGEST_WAIT = 1.0
_PAGES_A_COUNT = 8192
_MAX_STAYING_BYTES = 16 * 2**20

# The server itself ends the transaction, and its locks, if this process stalls.
_BRIEFLY = settings(
    lock_timeout="100ms", statement_timeout="1s", idle_in_transaction_session_timeout="1s"
)

_OTHERS_HAVE_WAITED = """
select extract(epoch from clock_timestamp() - min(waitstart)) from pg_locks
where not granted and relation = any({oids}::oid[])
  and database = (select oid from pg_database where datname = current_database())"""

_BY_PARTITION = "select rel::int8, array_agg(place::text) from ({rows}) rows group by rel"

_SIZES = """
select pg_relation_size({oid}::oid) / current_setting('block_size')::int as pages,
       pg_total_relation_size({oid}::oid) as bytes"""

# No index is asked, so even a corrupt one cannot hide a row.
_COUNT = """
select count(*) from only {leaf}
where ctid >= {first}::tid and ctid < {end}::tid and ctid <> all({staying}::tid[])"""

# SQL_ASCII turns conversion off. FREEZE shows the rows to older snapshots too.
_COPY_OUT = "copy (select {columns} from only {leaf} where {which}) to stdout (encoding SQL_ASCII)"
_COPY_IN = "copy {leaf} ({columns}) from stdin (freeze, encoding SQL_ASCII)"


class NotTruncated(Exception):
    """Says why. Nothing was removed."""


def ctids_of(transaction: Transaction, source: Source, records: Composable) -> dict[int, list[str]]:
    """The rows of the records that meet a condition, by the oid of their table or partition."""
    chain = links(source, records)
    rows = (compose("select rel, place from {it}", it=link.name) for link in chain)
    select = compose(_BY_PARTITION, rows=joined(rows, " union all "))
    queries = with_queries([(link.name, link.select()) for link in chain])
    return dict(transaction.rows(joined([queries, select], "\n")))


def truncate(verified: Verified, purger: Database, leaves: list[Leaf], staying: Composable) -> int:
    """Removes the rows of `verified.blocks`, and keeps the records that meet `staying`.

    Gives the bytes freed. Raises `LockedOut` if another try may work, and else `NotTruncated`.
    """
    day = verified.day
    names = joined(compose("only {leaf}", leaf=leaf.sql) for leaf in leaves)
    # As for the DELETE, the locks come before the snapshot.
    opening = [
        *reading(day.source),
        *_BRIEFLY,
        holds.freezing(day.ledger),
        compose("lock table {leaves} in share row exclusive mode", leaves=names),
        SQL("set constraints all immediate"),  # so that nothing can fail as late as the commit
    ]
    may_have_committed = False
    try:
        with purger.transaction("delete", opening) as transaction:
            require_guard(day.inspection, *transaction.raw(guard([day])))
            day.inspection.require_partitions_current(transaction, day.ledger.database)
            if read_leaves(transaction, day.source, (leaf.oid for leaf in leaves)) != leaves:
                raise NotTruncated("its definition changed during the purge")
            if obstacle := next(filter(None, (leaf.obstacle for leaf in leaves)), None):
                raise NotTruncated(obstacle)
            transaction.prepend(*BLOCK_SETTINGS)
            job = _Truncation(verified, purger, leaves, ctids_of(transaction, day.source, staying))
            job.prove(transaction)
            freed = job.empty(transaction, names)
            signatures = transaction.rows(signatures_of(leaf.oid for leaf in leaves))
            may_have_committed = True
    except DatabaseError as error:
        if may_have_committed or isinstance(error, LockedOut):
            raise
        raise NotTruncated(f"the attempt was rolled back ({error})") from None
    day.inspection.partition_signatures.update(signatures)  # this change needs no new inspection
    return freed


@dataclass(frozen=True)
class _Truncation:
    verified: Verified
    purger: Database
    leaves: list[Leaf]
    staying: dict[int, list[str]]

    def prove(self, transaction: Transaction) -> None:
        day = self.verified.day
        staying = packed((oid, ctid) for oid, ctids in self.staying.items() for ctid in ctids)
        # Each task gives rows by partition: proven ones count up, and those on the pages down.
        tasks: list[Callable[[], Mapping[int, int]]] = [
            partial(self._proven, proof, staying) for proof in self.verified.blocks
        ]
        for leaf in self.leaves:
            pages = transaction.rows(compose(_SIZES, oid=leaf.oid))[0].pages
            tasks += [partial(self._counted, leaf, n) for n in range(0, pages, _PAGES_A_COUNT)]
        balance: Counter[int] = Counter()
        looked_at = time.monotonic()
        with closing(in_order(lambda task: task(), tasks, day.config.limits.workers)) as results:
            for rows in results:
                balance.update(rows)
                if time.monotonic() - looked_at > _LONGEST_WAIT / 20:
                    looked_at = time.monotonic()
                    self._give_way(transaction)
        if any(balance.values()):
            raise NotTruncated("it has other rows, which stay")

    def empty(self, transaction: Transaction, names: Composable) -> int:
        day = self.verified.day
        kept = [(leaf, ctids) for leaf in self.leaves if (ctids := self.staying.get(leaf.oid))]
        copies = []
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
        transaction.raw(compose("truncate {leaves} restrict", leaves=names))
        for leaf, columns, lines, before in copies:
            self._give_way(transaction)
            statement = compose(_COPY_IN, leaf=leaf.sql, columns=columns)
            with transaction.connection.cursor().copy(statement.as_string()) as copy:
                copy.write(b"".join(lines))
            if sorted(_copy_out(transaction, leaf, SQL("*"), SQL("true"))) != sorted(before):
                raise NotTruncated("its pending rows would not come back with the same values")
        freed = max(0, size - self._bytes(transaction))

        proven = [proof.rows(day.source) for proof in self.verified.blocks]
        transaction.raw(checkpoint_of(self.verified, proven, 0, freed))
        return freed

    def _give_way(self, transaction: Transaction) -> None:
        query = compose(_OTHERS_HAVE_WAITED, oids=[leaf.oid for leaf in self.leaves])
        if (transaction.value(query) or 0) > _LONGEST_WAIT * 0.9:
            transaction.connection.rollback()  # now, and not once the workers have finished
            raise NotTruncated("it kept another statement waiting for a second")

    def _proven(self, proof: BlockProof, staying: bytes) -> Mapping[int, int]:
        day = self.verified.day
        # No row may count twice. Spans do not overlap, and a proven row that also stays, such as a
        # child that has gained a pending parent, is left out here and so changes the digest.
        with self._reader() as transaction:
            condition = proof.block.span.condition(day.source)
            versions = day.rows.versions(transaction, condition, without=staying)
        if proof.difference or versions.final != proof.versions.final:
            raise NotTruncated("rows changed after they were proven")
        return versions.final_by_partition

    def _counted(self, leaf: Leaf, page: int) -> Mapping[int, int]:
        query = compose(
            _COUNT,
            leaf=leaf.sql,
            first=f"({page},0)",
            end=f"({page + _PAGES_A_COUNT},0)",
            staying=self.staying.get(leaf.oid, []),
        )
        with self._reader() as transaction:
            return {leaf.oid: -transaction.value(query)}

    @contextmanager
    def _reader(self) -> Iterator[Transaction]:
        """It begins after the lock was granted, and the lease shows that it is on the same server.

        So it sees the rows that the TRUNCATE will meet.
        """
        day = self.verified.day
        opening = [*reading(day.source), *BLOCK_SETTINGS]
        with self.purger.transaction("snapshot", opening) as transaction:
            require_lease(transaction.value(compose("select {it}", it=day.lease.fence)))
            transaction.commit_with_next()
            yield transaction

    def _bytes(self, transaction: Transaction) -> int:
        sizes = (compose(_SIZES, oid=leaf.oid) for leaf in self.leaves)
        return sum(int(result.get_value(0, 1) or 0) for result in transaction.raw(*sizes))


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
