"""Adds entries to a source's journal.

An entry for each step would slow a backlog of small days down. So a run first writes an `open`
entry, which says that work may follow. Later entries say what it was, and the last closes.
"""

import logging
import threading
import time
from collections.abc import Sequence
from datetime import date, timedelta

from psycopg.sql import Composable

from retention_assets.days import last_complete_day
from retention_assets.errors import RetentionError, StoreError, StoreUnavailable
from retention_assets.format.journal import COMPLETE_EVERY, EntryKey, Head, JournalEntry
from retention_assets.format.manifest import sha256
from retention_assets.journal.refusals import refusal
from retention_assets.ledger import day_records
from retention_assets.ledger import journal as in_ledger
from retention_assets.ledger.days import Ledger
from retention_assets.ledger.journal import JournalState
from retention_assets.ledger.lease import Lease
from retention_assets.store.archive import SourceArchive
from retention_assets.store.journal import list_entries

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_ENTRIES = 10
_STEPS_ENTERED_AT_ONCE = 3
"""Enough for an ordinary night, whose outcomes then carry a head that names them."""
_ATTEMPTS = 50


class Journal:
    """One run's writer. ownership.py must have accepted the store first."""

    def __init__(self, ledger: Ledger, archive: SourceArchive) -> None:
        self.ledger, self.archive = ledger, archive
        self.head: str | None = None
        """The SHA-256 of the newest entry that this run has written or seen in the store."""
        self._lock = threading.RLock()
        self._written: Head | None = None
        self._written_at = 0.0
        self._steps_done = 0

    def begin(self, lease: Lease, *statements: Composable, purge_of: date | None = None) -> None:
        """Commits what begins a manifest or a purge, and returns once an open entry covers it."""
        with self._lock:
            stale = time.monotonic() - self._written_at > _SECONDS_BETWEEN_ENTRIES
            if stale or not _covers(self._written, purge_of):
                self._append(opens=True, purge_of=purge_of)
        begun, *_ = lease.write(in_ledger.step_begun(self.ledger), in_ledger.DURABLE, *statements)
        stored = begun.get_value(0, 0)
        if not _covers(Head.model_validate_json(stored) if stored else None, purge_of):
            self._append(opens=True, purge_of=purge_of)  # another run has closed it meanwhile

    def step_done(self) -> str | None:
        """Gives the head. In a long run, the step waits for the next entry that is due."""
        self._steps_done += 1
        if self._steps_done <= _STEPS_ENTERED_AT_ONCE:
            self.close_or_warn()
        return self.head

    def close_or_warn(self) -> None:
        """An open journal is safe, and the next run closes it. So this fails no finished step."""
        try:
            self.close()
        except RetentionError as error:
            log.warning("%s: the journal is not up to date. %s", self.archive.source, error)

    def close(self, *, moved: bool = False) -> None:
        """Enters all that the journal lacks. If that is nothing, it writes nothing."""
        self._append(opens=False, moved=moved)

    def require_last(self, beyond: Sequence[EntryKey] = ()) -> JournalState:
        """Raises `Refused` unless the store's head is the ledger's. It lists only those near it.

        `beyond` are entries that an earlier listing showed.
        """
        state = in_ledger.read_state(self.ledger)
        for _ in range(_ATTEMPTS):
            number = state.key.number if state.key else 0
            near = filter(None, range(number - bool(state.unstored), number + 2))
            listed = {*list_entries(self.archive, *near), *beyond}
            if is_in_step(self.archive, state, sorted(listed)):
                self.head = state.stored_sha256
                return state
            state, before = in_ledger.read_state(self.ledger), state
            if state.is_as(before):  # otherwise another worker of ours has added an entry
                raise refusal(self.archive, state)
        raise self._crowded()

    def _append(self, *, opens: bool, purge_of: date | None = None, moved: bool = False) -> None:
        with self._lock:
            outrun = False
            for _ in range(_ATTEMPTS):
                if not (opens or moved or self._has_news()):
                    self._written = None
                    return
                state = self.require_last()
                if state.key and state.unstored:
                    self._store(state.key, state.unstored)
                    continue
                # If other runs keep beginning steps, the last of them closes the journal.
                entry, changes = self._next(state, opens or outrun, purge_of, moved)
                if in_ledger.seal(self.ledger, state, entry, changes):
                    content = entry.to_bytes()
                    self._store(EntryKey(entry.number, sha256(content)), content)
                    self._written, self._written_at = entry.head, time.monotonic()
                    return
                outrun = in_ledger.read_state(self.ledger).steps != state.steps
            raise self._crowded()

    def _has_news(self) -> bool:
        state = in_ledger.read_state(self.ledger)
        if state.unstored or (state.head and state.head.open):
            return True
        self.head = state.stored_sha256
        return bool(day_records.changed_days(self.ledger, every_day=False).records)

    def _next(
        self, state: JournalState, opens: bool, purge_of: date | None, moved: bool
    ) -> tuple[JournalEntry, day_records.Changes]:
        before, config = state.head, self.ledger.config
        number = before.number + 1 if before else 1
        complete = moved or number % COMPLETE_EVERY == 1
        changes = day_records.changed_days(self.ledger, every_day=complete)
        until = [before.purging_until] if before and before.purging_until else []
        if purge_of:
            kept = timedelta(config.keep_days(self.ledger.source) or 0)
            until += [purge_of, last_complete_day(state.now, config.timezone) - kept]
        entry = JournalEntry(
            schema_version=2,
            source=self.archive.source,
            instance_id=self.archive.instance_id,
            number=number,
            previous_sha256=state.key.sha256 if state.key else None,
            previous_written_at=before.written_at if before else None,
            written_at=state.now,
            server=state.server,
            ledger_id=state.ledger_id,
            timezone=state.timezone,
            table=state.table,
            online_from=state.online_from,
            open=opens,
            purging_until=max(until, default=None) if opens else None,
            moved=moved,
            complete=complete,
            days=changes.records,
        )
        return entry, changes

    def _store(self, key: EntryKey, content: bytes) -> None:
        """Lists after writing: of two databases that write one number, at least one sees both."""
        try:
            self.archive.store.write(key.under(self.archive.prefix), [content])
        except StoreError:
            if key not in list_entries(self.archive, key.number):  # another worker may store it too
                raise
        if set(list_entries(self.archive, key.number)) - {key}:
            raise refusal(self.archive, in_ledger.read_state(self.ledger))
        self.ledger.write(in_ledger.entry_stored(self.ledger, key))
        self.head = key.sha256

    def _crowded(self) -> StoreUnavailable:
        return StoreUnavailable(
            f"Other runs kept adding to the journal of {self.archive.source}. Run again."
        )


def _covers(head: Head | None, purge_of: date | None) -> bool:
    if head is None or not head.open:
        return False
    return purge_of is None or purge_of <= (head.purging_until or date.min)


def is_in_step(archive: SourceArchive, state: JournalState, listed: Sequence[EntryKey]) -> bool:
    """Whether the store has the ledger's head, or the one before if it is unstored, last."""
    head, key = state.head, state.key
    if head is None or key is None:
        return not listed
    first_free = key.number + (not state.unstored)
    if any(each.number >= first_free and each != key for each in listed):
        return False
    if key in listed:
        return True
    if not state.unstored:
        return archive.has_expired(head.written_at)
    if head.previous_sha256 is None or archive.has_expired(head.previous_written_at):
        return True
    return EntryKey(key.number - 1, head.previous_sha256) in listed
