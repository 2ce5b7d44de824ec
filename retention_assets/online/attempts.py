"""Log rows that are inserted as pending, and always get a final state.

The writes use connections of their own, and run on threads of their own, so that neither the
application's rollback nor a cancellation or signal can interrupt them.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent import futures
from contextlib import suppress
from typing import Any, Self

from psycopg.sql import SQL, Composable, Identifier

from retention_assets.config import Limits
from retention_assets.config.values import Secret, listed
from retention_assets.errors import (
    ConfigError,
    DatabaseError,
    DatabaseUnavailable,
    RetentionError,
    Unavailable,
)
from retention_assets.online.answers import CloseFailed
from retention_assets.postgres.compose import all_of, compose, joined, literal
from retention_assets.postgres.database import Database

log = logging.getLogger(__name__)

_MAX_ERROR_CHARACTERS = 1000
_RETRY_SECONDS = 0.1

Job = futures.Future[Exception | None]
"""Its result is the error that the work ended with, if any."""


class AttemptLog:
    """The application's table of attempts. Threads and tasks can share one."""

    def __init__(
        self,
        url: str,
        table: str,
        *,
        key: str | Sequence[str] = "id",
        state_column: str = "result",
        states: tuple[Any, Any, Any] = ("pending", "success", "failure"),
        finished_column: str | None = None,
        error_column: str | None = None,
        timeout: float = 5,
        connections: int = 4,
    ) -> None:
        if not isinstance(url, str) or not url:
            raise ConfigError(
                "An AttemptLog takes a database URL. It opens connections of its own, "
                "so that it never commits a transaction of yours."
            )
        if not 0.001 <= timeout <= 3600 or connections < 1 or not key:
            raise ConfigError("An AttemptLog needs a key, a connection and a timeout up to 3600 s.")
        self.table = table
        self.state_column = state_column
        self.pending, self.success, self.failure = states
        self.finished_column = finished_column
        self.error_column = error_column
        self.timeout = timeout
        self.rows = _AttemptTable(url, table, tuple(listed(key)), timeout, connections)

    def attempt(self, /, **values: Any) -> Attempt:
        """For `with` or `async with`. `values` are the new row's columns."""
        return Attempt(self, values)

    def close(self) -> None:
        """Close the idle connections."""
        self.rows.database.close()


class Attempt:
    def __init__(self, attempts: AttemptLog, values: dict[str, Any]) -> None:
        self.key: dict[str, Any] = {}
        self._log = attempts
        self._initial = values | {attempts.state_column: attempts.pending}
        self._final: dict[str, Any] = {}
        self._failed = False
        self._opening: Job | None = None

    def set(self, /, **values: Any) -> None:
        """Columns to write along with the final state."""
        self._final |= values

    def fail(self, /, **values: Any) -> None:
        """Close as a failure even if nothing is raised."""
        self._failed = True
        self.set(**values)

    def __enter__(self) -> Self:
        opening = self._open()
        try:
            futures.wait([opening], self._log.timeout)
        except BaseException as interruption:
            self.__exit__(None, interruption, None)
            raise
        return self._opened(opening)

    async def __aenter__(self) -> Self:
        opening = self._open()
        try:
            await _wait_async(opening, self._log.timeout)
        except BaseException as interruption:
            await self.__aexit__(None, interruption, None)
            raise
        return self._opened(opening)

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        closing = self._close(error)
        self._closed(closing, error, _wait_uninterrupted(closing, self._log.timeout))

    async def __aexit__(
        self, _kind: object, error: BaseException | None, _traceback: object
    ) -> None:
        closing = self._close(error)
        self._closed(closing, error, await _wait_uninterrupted_async(closing, self._log.timeout))

    def _open(self) -> Job:
        if self._opening:
            raise ConfigError("An attempt is entered once. Call `attempt()` again for a retry.")
        self._opening = _start_thread(lambda: self._log.rows.insert(self._initial, self.key))
        return self._opening

    def _opened(self, opening: Job) -> Self:
        if error := self._fault(opening):
            self._close(error)  # the insert may have committed, or may still commit
            raise error
        return self

    def _close(self, error: BaseException | None) -> Job:
        attempts, values = self._log, dict(self._final)
        failed = self._failed or error is not None
        outcome = {attempts.state_column: attempts.failure if failed else attempts.success}
        if attempts.finished_column:
            outcome[attempts.finished_column] = SQL("now()")

        def write() -> None:
            futures.wait(filter(None, [self._opening]))
            if not self.key:
                return
            try:
                if error is not None and attempts.error_column:
                    values.setdefault(attempts.error_column, _describe(error))
                attempts.rows.update(self.key, values | outcome)
            except Exception as fault:
                # A value that the table rejects must not leave the row pending.
                if values and not isinstance(fault, Unavailable):
                    with suppress(RetentionError):
                        attempts.rows.update(self.key, outcome)
                raise

        return _start_thread(write)

    def _closed(
        self, closing: Job, error: BaseException | None, interruption: BaseException | None
    ) -> None:
        if fault := self._fault(closing):
            failure = CloseFailed(
                f"The closing write of the attempt {self.key} in {self._log.table} failed, "
                f"so it may still be pending. {fault}"
            )
            failure.key, failure.original = self.key, error
            if error is not None and not isinstance(error, Exception):
                interruption = interruption or error
            if interruption is None:
                raise failure from error
            # Re-raise the cancellation so that the task stops, and log the failure it hides.
            log.error("%s", failure)
            raise interruption from failure
        if interruption is not None:
            raise interruption

    def _fault(self, job: Job) -> Exception | None:
        if job.done():
            return job.result()
        return DatabaseUnavailable(f"The database did not answer in {self._log.timeout:g} s.")


def _describe(error: BaseException) -> str:
    """The error as text that PostgreSQL accepts: no NUL, and no lone surrogate."""
    text = f"{type(error).__name__}: {error}".removesuffix(": ").replace("\0", "")
    return text[:_MAX_ERROR_CHARACTERS].encode(errors="replace").decode()


class _AttemptTable:
    def __init__(
        self, url: str, table: str, key: tuple[str, ...], timeout: float, connections: int
    ) -> None:
        limits = Limits(statement_timeout=timeout, lock_timeout=timeout)
        self.database = Database(Secret.of(url), limits, "the AttemptLog's url", give_way=False)
        self._table = Identifier(*table.split(".", 1))
        self._key = key
        self._timeout = timeout
        self._slots = threading.Semaphore(connections)

    def insert(self, values: Mapping[str, Any], key: dict[str, Any]) -> None:
        """Fills `key` before the commit, so that the row is found even if the reply is lost."""
        statement = compose(
            "insert into {table} ({names}) values ({values}) returning {key}",
            table=self._table,
            names=joined(map(Identifier, values)),
            values=joined(map(literal, values.values())),
            # By number, since a named tuple cannot take every column's name.
            key=joined(
                compose("{name} as k{n}", name=Identifier(name), n=SQL(str(n)))
                for n, name in enumerate(self._key)
            ),
        )

        def write() -> None:
            with self.database.transaction() as transaction:
                rows = transaction.rows(statement)
                if not rows:
                    raise DatabaseError("The insert made no row. Check the table's triggers.")
                key.update(zip(self._key, rows[0], strict=True))

        self._retry(write, repeatable=lambda: not key)

    def update(self, key: Mapping[str, Any], values: Mapping[str, Any]) -> None:
        statement = compose(
            "update {table} set {values} where {key} returning 1 as one",
            table=self._table,
            values=joined(_equations(values)),
            key=all_of(_equations(key)),
        )

        def write() -> None:
            with self.database.transaction() as transaction:
                if (count := len(transaction.rows(statement))) != 1:
                    raise DatabaseError(
                        f"The attempt's key matches {count} rows, not one. "
                        "Check `key`, and that nothing else removes pending rows."
                    )

        self._retry(write, repeatable=lambda: True)

    def _retry(self, write: Callable[[], None], repeatable: Callable[[], bool]) -> None:
        """Tries again until the timeout, since an idle connection may have died unnoticed."""
        deadline = time.monotonic() + self._timeout - 2 * _RETRY_SECONDS
        while error := self._once(write):
            transient = isinstance(error, DatabaseUnavailable) and repeatable()
            if not transient or time.monotonic() > deadline:
                raise error
            time.sleep(_RETRY_SECONDS)

    def _once(self, write: Callable[[], None]) -> Exception | None:
        """A write that hangs frees its slot after the timeout, so that it blocks no later one."""
        if not self._slots.acquire(timeout=self._timeout):
            return DatabaseUnavailable("No connection came free. Raise `connections`.")
        try:
            job = _start_thread(write)
            futures.wait([job], self._timeout)
        finally:
            self._slots.release()
        return job.result()


def _equations(values: Mapping[str, Any]) -> list[Composable]:
    return [
        compose("{name} = {value}", name=Identifier(name), value=literal(value))
        for name, value in values.items()
    ]


def _start_thread(work: Callable[[], None]) -> Job:
    job = Job()
    job.set_running_or_notify_cancel()

    def run() -> None:
        try:
            work()
        except Exception as error:
            job.set_result(error)
        else:
            job.set_result(None)

    # A daemon thread, so that a database that hangs cannot keep the process from ending.
    threading.Thread(target=run, name="retention attempt", daemon=True).start()
    return job


def _wait_uninterrupted(job: Job, seconds: float) -> BaseException | None:
    """Wait for the job, but for `seconds` at most. Returns an interruption that came meanwhile."""
    deadline, interruption = time.monotonic() + seconds, None
    while not job.done() and (left := deadline - time.monotonic()) > 0:
        try:
            futures.wait([job], left)
        except (KeyboardInterrupt, SystemExit) as error:
            interruption = error
    return interruption


async def _wait_uninterrupted_async(job: Job, seconds: float) -> BaseException | None:
    deadline, interruption = time.monotonic() + seconds, None
    while not job.done() and (left := deadline - time.monotonic()) > 0:
        try:
            await _wait_async(job, left)
        except asyncio.CancelledError as error:
            interruption = error
    return interruption


async def _wait_async(job: Job, seconds: float) -> None:
    waiter = asyncio.wrap_future(job)
    try:
        await asyncio.wait([waiter], timeout=seconds)
    finally:
        waiter.cancel()  # the job runs on, and must not call back into a loop that has closed
