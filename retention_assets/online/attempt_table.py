"""An attempt's two writes, on connections that are never the application's."""

import threading
import time
from collections.abc import Callable, Mapping
from concurrent import futures
from typing import Any

from psycopg.sql import SQL, Composable, Identifier

from retention_assets.config import Limits
from retention_assets.config.values import Secret
from retention_assets.errors import DatabaseError, DatabaseUnavailable
from retention_assets.online import background
from retention_assets.postgres.compose import all_of, compose, joined, literal
from retention_assets.postgres.database import Database

_RETRY_SECONDS = 0.1


class AttemptTable:
    def __init__(
        self, url: str, table: str, key: tuple[str, ...], timeout: float, connections: int
    ) -> None:
        limits = Limits(statement_timeout=timeout, lock_timeout=timeout)
        self.database = Database(Secret.of(url), limits, "the AttemptLog's url")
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

        self._persist(write, repeatable=lambda: not key)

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

        self._persist(write, repeatable=lambda: True)

    def _persist(self, write: Callable[[], None], repeatable: Callable[[], bool]) -> None:
        """Tries again until the timeout, since an idle connection may have died unnoticed."""
        deadline = time.monotonic() + self._timeout - 2 * _RETRY_SECONDS
        while error := self._once(write):
            passing = isinstance(error, DatabaseUnavailable) and repeatable()
            if not passing or time.monotonic() > deadline:
                raise error
            time.sleep(_RETRY_SECONDS)

    def _once(self, write: Callable[[], None]) -> Exception | None:
        """A write that hangs gives its slot up after the timeout, so that later ones get by."""
        if not self._slots.acquire(timeout=self._timeout):
            return DatabaseUnavailable("No connection came free. Raise `connections`.")
        try:
            job = background.begin(write)
            futures.wait([job], self._timeout)
        finally:
            self._slots.release()
        return job.result()


def _equations(values: Mapping[str, Any]) -> list[Composable]:
    return [
        compose("{name} = {value}", name=Identifier(name), value=literal(value))
        for name, value in values.items()
    ]
