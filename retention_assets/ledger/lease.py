"""One worker at a time for each day of a source.

The lease is an advisory lock in a held transaction, so it ends with its process, or when that
process freezes. A worker that wakes after losing it can write nothing more: see `Lease.fence`.
"""

import logging
import secrets
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date

from psycopg.pq.abc import PGresult
from psycopg.sql import Composable

from retention_assets.errors import DatabaseError, DatabaseUnavailable, Refused
from retention_assets.ledger.days import Ledger
from retention_assets.postgres.compose import compose
from retention_assets.postgres.database import Transaction, milliseconds, settings

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1
_DIVISION_BY_ZERO = "22012"


@dataclass(frozen=True)
class Lease:
    ledger: Ledger
    writers: Composable
    token: int

    @property
    def fence(self) -> Composable:
        """True while the lease is ours. The next holder waits for a transaction that saw true."""
        return compose(
            "case when pg_try_advisory_xact_lock_shared({writers}) "
            "then not pg_try_advisory_xact_lock_shared({token}) else false end",
            writers=self.writers,
            token=self.token,
        )

    def write(self, *statements: Composable) -> list[PGresult]:
        """Commit these statements together, if the lease is still ours."""
        # Without the lease this divides by zero, and PostgreSQL skips the rest of the message.
        fenced = compose("select 1 / ({fence})::int", fence=self.fence)
        try:
            with self.ledger.database.transaction() as transaction:
                transaction.commit_with_next()
                return transaction.raw(fenced, *statements)[1:]
        except DatabaseError as error:
            if error.sqlstate == _DIVISION_BY_ZERO:  # audit_sql can do that too
                require_lease(self.ledger.read("select {it} as ours", it=self.fence)[0].ours)
            raise


def require_lease(ours: bool) -> None:
    if not ours:
        raise DatabaseUnavailable("This worker lost its lease on the day. Run the day again.")


def _key(ledger: Ledger, purpose: str, name: str | Composable) -> Composable:
    template = "hashtextextended(concat_ws('/', {why}, {source}, {instance}, {name}), 0)"
    return ledger.sql(template, why=f"retention {purpose}", name=name)


def is_leased(ledger: Ledger, day: Composable) -> Composable:
    """Whether any worker has this day. If none has, none can until the transaction ends."""
    return compose("not pg_try_advisory_xact_lock_shared({key})", key=_key(ledger, "lease", day))


@contextmanager
def lease_days(ledger: Ledger, days: Iterable[date]) -> Iterator[dict[date, Lease]]:
    """One connection holds them all. Oldest first, so that no two workers wait for each other."""
    with ledger.database.held("read") as holder:
        yield {day: _take(holder, ledger, day.isoformat(), "this day") for day in sorted(days)}


@contextmanager
def take_lease(ledger: Ledger, name: str, what: str) -> Iterator[Lease]:
    """Waits until no other worker has the source's lease of that name. It needs no ledger table."""
    with ledger.database.held("read") as holder:
        yield _take(holder, ledger, name, what)


def _take(holder: Transaction, ledger: Ledger, name: str, what: str) -> Lease:
    def key(purpose: str) -> Composable:
        return _key(ledger, purpose, name)

    lease = Lease(ledger, key("writers"), secrets.randbits(63))
    patience = ledger.database.limits.statement_timeout
    deadline, told = time.monotonic() + patience, False
    # Polling, because a blocked statement would keep a snapshot and hold back VACUUM.
    while not holder.value(compose("select pg_try_advisory_xact_lock({k})", k=key("lease"))):
        if time.monotonic() > deadline:
            raise Refused(f"Another run has had {what} for {patience:g} s. Let it finish.")
        if not told:
            log.info("%s %s: waiting for another run to finish %s", ledger.source, name, what)
            told = True
        time.sleep(_POLL_SECONDS)
    holder.raw(
        compose("select pg_advisory_xact_lock({token})", token=lease.token),
        # Wait out the last holder's open transactions; the rollback frees that lock again.
        compose("savepoint drain"),
        *settings(lock_timeout=milliseconds(patience)),
        compose("select pg_advisory_xact_lock({writers})", writers=lease.writers),
        compose("rollback to drain"),
        compose("release drain"),
    )
    return lease
