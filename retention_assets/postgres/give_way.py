"""Ends a transaction of ours when another session waits for one of its locks.

Even our weakest lock can stop an application: an ALTER TABLE waits for it, and every later
statement on that table waits behind the ALTER TABLE. A thread watches for this, because the
transaction's owner may be stuck in a request to the store. On a standby, the session that waits
is the replay of the WAL, which also waits for snapshots, and for pages that a cursor has pinned.

A transaction is known by a tag at the end of its application_name. Unlike a process id, that
also works behind a pooler.
"""

import logging
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from retention_assets.errors import GaveWay, RetentionError
from retention_assets.postgres.compose import compose

if TYPE_CHECKING:
    from retention_assets.postgres.database import Database, Transaction

log = logging.getLogger(__name__)

TAGGED = " ra:[0-9a-f]{16}$"
"""Matches the application_name of a transaction of ours."""

# Waits for advisory locks are ours. A wait for a virtualxid (CREATE INDEX CONCURRENTLY) holds up
# nobody else. A waiter with a tag is a run, a restore or `hold add`, and is meant to wait.
# pg_blocking_pids knows nothing of the replay, which alone takes exclusive locks on a standby.
_BLOCKING = """
select right(holder.application_name, 19) as tag
from pg_locks waiting, pg_stat_get_activity(waiting.pid) waiter,
     unnest(pg_blocking_pids(waiting.pid)) blocker, pg_stat_get_activity(blocker) holder
where not waiting.granted and waiting.locktype in ('relation', 'object', 'transactionid', 'tuple')
  and waiter.application_name !~ {tagged}
  and right(holder.application_name, 19) = any({tags})
union all
select right(holder.application_name, 19)
from pg_locks waiting join pg_locks held using (database, relation),
     pg_stat_get_activity(held.pid) holder
where (select pg_is_in_recovery()) and not waiting.granted and waiting.mode = 'AccessExclusiveLock'
  and held.granted and right(holder.application_name, 19) = any({tags})"""

# PostgreSQL does not say whom the replay waits for. A snapshot of ours is the one if no other
# session has an older one. A pin could be anyone's.
_STALLING = """
select right(ours.application_name, 19) as tag, pg_last_wal_replay_lsn()::text as stuck_at
from pg_stat_get_activity(null) replay, pg_stat_get_activity(null) ours
where (select pg_is_in_recovery()) and replay.backend_type = 'startup'
  and right(ours.application_name, 19) = any({tags}) and ours.backend_xmin is not null
  and (replay.wait_event_type = 'BufferPin'
       or replay.wait_event = 'RecoveryConflictSnapshot' and not exists (
           select from pg_stat_get_activity(null) other
           where other.datid = ours.datid and age(other.backend_xmin) > age(ours.backend_xmin)))"""

_READ_SESSIONS_AGAIN = compose("select pg_stat_clear_snapshot()")
_PAUSE = "set local idle_in_transaction_session_timeout = {ms}"

_END = """
select pg_terminate_backend(pid) from pg_stat_get_activity(null)
where right(application_name, 19) = any({tags})"""


@dataclass
class Watched:
    """An open transaction."""

    reads_snapshot: bool
    tag: str = field(default_factory=lambda: f"ra:{secrets.token_hex(8)}")
    began: float = field(default_factory=time.monotonic)
    gave_way: bool = False


class Watcher:
    """Gives each transaction `lock_timeout` to finish, and then ends it if it blocks anyone.

    The thread runs only while a transaction is open. `connect` gives it a connection of the same
    role, which needs no privilege to end that role's sessions.
    """

    def __init__(self, connect: Callable[[], Database], lock_timeout: float) -> None:
        self._connect = connect
        self._grace = lock_timeout
        self._interval = max(lock_timeout / 4, 0.02)
        self._lock = threading.Lock()
        self._open: dict[str, Watched] = {}
        self._thread: threading.Thread | None = None
        self._stop = threading.Event()
        self._warned = False
        self._stuck: tuple[str, float] | None = None

    @contextmanager
    def watching(self, reads_snapshot: bool) -> Iterator[Watched]:
        watched = Watched(reads_snapshot)
        with self._lock:
            if reads_snapshot and any(w.gave_way and w.reads_snapshot for w in self._open.values()):
                raise GaveWay
            self._open[watched.tag] = watched
            if self._thread is None:
                self._stop = threading.Event()
                self._thread = threading.Thread(
                    target=self._watch, args=[self._stop], name="give-way", daemon=True
                )
                self._thread.start()
        try:
            yield watched
        finally:
            with self._lock:
                del self._open[watched.tag]

    def close(self) -> None:
        with self._lock:
            thread, self._thread = self._thread, None
            self._stop.set()
        if thread:
            thread.join(1)  # it may be waiting for a server that no longer answers

    def _watch(self, stop: threading.Event) -> None:
        with closing(self._connect()) as database:
            stop.wait(0.05)  # a command that only reads the ledger is over by then
            while self._is_needed(stop):
                try:
                    with database.transaction("read") as transaction:
                        # Begin before the pause. That reserves a pooler's server connection
                        # while there is one: blocked sessions soon take all the others.
                        transaction.raw(
                            compose("set local role none"),
                            compose(
                                _PAUSE, ms=round((self._interval + database.limits.lease) * 1000)
                            ),
                        )
                        while not stop.wait(self._interval) and self._end_blockers(transaction):
                            pass
                except RetentionError as error:
                    if not self._warned and not stop.is_set():
                        log.warning("Cannot check whether we block other sessions. %s", error)
                    self._warned = True
                    stop.wait(self._interval)

    def _is_needed(self, stop: threading.Event) -> bool:
        with self._lock:
            if not self._open and not stop.is_set():
                self._thread = None
                stop.set()
            return not stop.is_set()

    def _end_blockers(self, transaction: Transaction) -> bool:
        """Returns whether any transaction of ours blocks another session, however young it is."""
        with self._lock:
            tags = list(self._open)
        transaction.prepend(_READ_SESSIONS_AGAIN)
        found = {row.tag for row in transaction.rows(compose(_BLOCKING, tags=tags, tagged=TAGGED))}
        found |= self._stalling_replay(transaction, tags)
        with self._lock:
            cutoff = time.monotonic() - self._grace
            ending = [w for w in self._open.values() if w.tag in found and w.began <= cutoff]
            # Readers of a snapshot rely on its holder's lock. Without it they could find the
            # table rewritten, and so empty. They are marked before that lock goes.
            if any(w.reads_snapshot for w in ending):
                ending += [w for w in self._open.values() if w.reads_snapshot]
            for watched in ending:
                watched.gave_way = True
        if ending:
            # By tag and not by process id: a pooler may have passed the session to another client.
            transaction.raw(_READ_SESSIONS_AGAIN, compose(_END, tags=[w.tag for w in ending]))
        return bool(found)

    def _stalling_replay(self, transaction: Transaction, tags: list[str]) -> set[str]:
        """Only once the replay has stood at one place for `lock_timeout`."""
        rows, now = transaction.rows(compose(_STALLING, tags=tags)), time.monotonic()
        if not rows:
            return set()
        if not self._stuck or self._stuck[0] != rows[0].stuck_at:
            self._stuck = (rows[0].stuck_at, now)
        return {row.tag for row in rows if now - self._stuck[1] >= self._grace}
