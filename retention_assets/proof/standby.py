"""A snapshot on a physical standby that is as good as one on the primary.

A copy of the cluster has the same system identifier, and can have the same ctid and xmin with other
content. So the session that holds the snapshot must show two markers that we write on the primary:

- One before the snapshot is taken. The snapshot then has all that was committed until now, our
  earlier purges and live restores included.
- One after the last row was read. A server that has replayed this marker has replayed nothing but
  the primary's WAL up to it. If it was promoted on the way, or followed a server that was, it never
  shows the marker.

What was read counts only once the `with` block has ended without an error.
"""

import logging
import secrets
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date

from psycopg.sql import SQL

from retention_assets.errors import ConfigError, DatabaseError, DatabaseUnavailable
from retention_assets.ledger.days import Ledger
from retention_assets.ledger.markers import Marker
from retention_assets.postgres.compose import compose
from retention_assets.postgres.database import DATABASE_ID, Database, Transaction
from retention_assets.postgres.failures import READ_URL, SNAPSHOT_NOT_HERE
from retention_assets.postgres.inspection import Inspection
from retention_assets.postgres.partitions import lock_partitions
from retention_assets.postgres.records.snapshot import (
    OLDEST_RUNNING,
    Snapshot,
    export_snapshot,
    take_snapshot,
)

log = logging.getLogger(__name__)

_SERVER = "select pg_is_in_recovery() as is_standby, {database} as database"

# Two servers can give their snapshots the same name. An advisory lock exists on one only.
_BESIDE_THE_HOLDER = """begin
    if pg_try_advisory_xact_lock_shared({key}) then raise sqlstate {state}; end if;
end"""


@contextmanager
def snapshot_for_reading(
    ledger: Ledger,
    inspection: Inspection,
    standby: Database | None,
    write: Callable[..., object],
    days: Collection[date] = (),
) -> Iterator[Snapshot]:
    """On the standby, if there is one. `write` commits statements on the primary.

    `days` are those whose partitions the caller is going to lock.
    """
    # With a standby, the primary's snapshot reads nothing. It keeps VACUUM and DDL from writing WAL
    # that the standby could not replay past us, with or without hot_standby_feedback.
    with take_snapshot(ledger.database, inspection) as on_primary:
        if standby is None:
            yield on_primary
            return
        if days:
            lock_partitions(on_primary.transaction, inspection.source, days)
        with standby.held("snapshot") as holder:
            session = _Session(ledger, inspection, standby, holder, write)
            try:
                # The primary's clock says whether the day is over.
                yield replace(session.take_snapshot(), taken_at=on_primary.taken_at)
            except DatabaseError as error:
                if error.sqlstate != SNAPSHOT_NOT_HERE:
                    raise
                holder.raw(SQL("select"))  # raises if it is the holder that was lost
                raise ConfigError(
                    f"{READ_URL} leads to more than one server, as a load balancer does, and a "
                    "snapshot can be read on only one. Give the address of a single standby."
                ) from None
            holder.chain("read")
            session.await_new_marker()


@dataclass(frozen=True)
class _Session:
    """The standby's session that holds the snapshot."""

    ledger: Ledger
    inspection: Inspection
    standby: Database
    holder: Transaction
    write: Callable[..., object]

    def take_snapshot(self) -> Snapshot:
        for _ in self._tries(
            "a transaction with over 64 savepoints to end on the primary",
            "Until then, PostgreSQL cannot share a standby's snapshot. Run again later, or raise "
            "limits.standby_wait.",
            first_pause=0.1,
        ):
            if snapshot := self._shareable_snapshot():
                break
        assert snapshot
        return snapshot

    def await_new_marker(self) -> None:
        marker = Marker(self.ledger)
        self.write(*marker.writing)
        for _ in self._replay():
            if self._shows(marker):
                break
            self.holder.chain("read")
            self.holder.flush()  # so that we hold no snapshot and no lock while we wait

    def _shareable_snapshot(self) -> Snapshot | None:
        """None if the workers would not see what the holder sees.

        After a transaction with over 64 subtransactions, a standby exports its snapshots without
        their lists of running transactions. A worker would see those once they commit, and could
        set wrong hint bits on their rows. To find out, we keep a transaction of our own running.
        """
        running, key = Marker(self.ledger), secrets.randbits(63)
        body = compose(_BESIDE_THE_HOLDER, key=key, state=SNAPSHOT_NOT_HERE).as_string()
        with self.ledger.database.held("write", running.writing) as transaction:
            xid = transaction.value(SQL("select pg_current_xact_id()::text"))
            self.holder.chain("read")
            self.await_new_marker()
            self.holder.chain("snapshot")
            snapshot = export_snapshot(self.standby, self.holder, self.inspection)
            snapshot = replace(snapshot, checks=[compose("do {body}", body=body)])
            self.holder.prepend(compose("select pg_advisory_xact_lock({key})", key=key))
            # If just two ids lie between its xmin and xmax, they are this transaction's and the
            # marker's. Nothing else was running, so there is no list to lose.
            if snapshot.next_xid - self.holder.value(OLDEST_RUNNING) <= 2:
                transaction.prepend(SQL("rollback and chain"))
                transaction.flush()
                return snapshot
        ended = compose("select pg_xact_status({xid}::xid8) <> 'in progress'", xid=xid)
        for _ in self._replay():
            self._require_standby()
            if self.holder.value(ended):
                break
        with snapshot.worker() as transaction:
            if running.is_replayed(transaction) is None:
                return snapshot
        self.holder.chain("read")
        self.holder.flush()
        return None

    def _shows(self, marker: Marker) -> bool:
        self._require_standby()
        replayed = marker.is_replayed(self.holder) if marker.has_table(self.holder) else None
        if replayed is False:
            raise ConfigError(
                f"{READ_URL} gets its rows by logical replication, so they are other row versions "
                "than the primary's. Give the address of a physical standby."
            )
        return bool(replayed)

    def _require_standby(self) -> None:
        (server,) = self.holder.rows(compose(_SERVER, database=DATABASE_ID))
        fix = f"Give the address of a standby of database.url, or remove {READ_URL}."
        if server.database != self.inspection.database:
            raise ConfigError(
                f"{READ_URL} leads to the database {server.database}, and database.url to "
                f"{self.inspection.database}. {fix}"
            )
        if not server.is_standby:
            raise ConfigError(
                f"{READ_URL} is not a standby. It is a primary or a copy, or was promoted. {fix}"
            )

    def _replay(self) -> Iterator[None]:
        return self._tries(
            "its server to replay what we wrote on the primary",
            "If it is behind, let it catch up, or raise limits.standby_wait. Otherwise it does "
            "not follow this primary.",
            first_pause=0.001,
        )

    def _tries(self, awaited: str, cure: str, first_pause: float) -> Iterator[None]:
        """Pauses between the rounds of a loop, and raises after `limits.standby_wait`."""
        began, patience, told = time.monotonic(), self.standby.limits.standby_wait, False
        while True:
            yield
            waited = time.monotonic() - began
            if waited > patience:
                raise DatabaseUnavailable(
                    f"{READ_URL}: we waited {patience:g} s for {awaited}. {cure}"
                )
            if waited > 5 and not told:
                log.info("%s: waiting for %s", READ_URL, awaited)
                told = True
            time.sleep(min(first_pause + waited / 4, 1))
