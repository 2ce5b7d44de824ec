"""Connections and transactions.

No state outlives a transaction, so a pooler in transaction mode can stand in between.
"""

import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Literal, cast

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.pq import TransactionStatus
from psycopg.pq.abc import PGresult
from psycopg.rows import namedtuple_row
from psycopg.sql import SQL, Composable, Composed, Identifier

from retention_assets.config import Limits
from retention_assets.config.values import Secret
from retention_assets.errors import ConfigError
from retention_assets.postgres.compose import compose, joined
from retention_assets.postgres.failures import translate

Mode = Literal["write", "read", "snapshot", "delete"]

_BEGIN = {
    "write": "begin isolation level read committed",
    "read": "begin isolation level read committed, read only",
    "snapshot": "begin isolation level repeatable read, read only",
    "delete": "begin isolation level repeatable read",
}
_CONNECTION_DEFAULTS = {
    "connect_timeout": "10",
    "application_name": "retention-assets",
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
}


def settings(**values: object) -> list[Composable]:
    """SET takes no snapshot, so these may come before a lock or an imported snapshot."""
    return [
        compose("set local {name} = {value}", name=SQL(name), value=value)
        for name, value in values.items()
    ]


def use_search_path(namespaces: Iterable[str]) -> Composable:
    path = joined(map(Identifier, ("pg_catalog", *namespaces)))
    return compose("set local search_path = {path}", path=path)


def milliseconds(seconds: float) -> int:
    return round(seconds * 1000)


class Transaction:
    """Sends its opening statements along with the first real one, to save a round trip."""

    def __init__(self, connection: psycopg.Connection[Any], opening: list[Composable]) -> None:
        self.connection = connection
        self._unsent = opening
        self._closing: list[Composable] = []
        self._ended = False

    def commit_with_next(self) -> None:
        """The next statement is the last, so the commit need not cost a round trip."""
        self._closing = [SQL("commit")]

    def prepend(self, *statements: Composable) -> None:
        """Run these just before the next statement."""
        self._unsent.extend(statements)

    def flush(self) -> None:
        """Send what is waiting, before something else uses `connection`."""
        if self._unsent:
            self.raw()

    def alone(self, statement: Composed) -> psycopg.Cursor[Any]:
        """For a user's SQL, which is refused if it holds a second statement."""
        self.flush()
        # Binary results use the extended protocol, which allows just one statement.
        return self.connection.execute(statement, binary=True)

    def raw(self, *statements: Composable) -> list[PGresult]:
        """The unconverted result of each statement, in one round trip."""
        cursor, results = self._send(statements), []
        for _ in statements:
            results.append(cast(PGresult, cursor.pgresult))
            cursor.nextset()
        return results

    def rows(self, statement: Composable) -> list[Any]:
        """The statement's rows, as named tuples."""
        cursor = self._send([statement])
        cursor.row_factory = namedtuple_row
        return cursor.fetchall() if cursor.description is not None else []

    def value(self, statement: Composable) -> Any:
        """The first value of the first row, or None."""
        row = self._send([statement]).fetchone()
        return row[0] if row else None

    def _send(self, statements: Sequence[Composable]) -> psycopg.Cursor[Any]:
        assert not self._ended, "this statement would run outside its transaction"
        earlier, self._unsent, self._ended = self._unsent, [], bool(self._closing)
        cursor = self.connection.execute(joined([*earlier, *statements, *self._closing], ";\n"))
        for _ in earlier:
            cursor.nextset()
        return cursor


class Database:
    """One role's connections, opened when first needed and then reused."""

    def __init__(self, url: Secret, limits: Limits, setting: str = "database.url") -> None:
        self.limits = limits
        self._url = url
        self._setting = setting
        self._idle: list[psycopg.Connection[Any]] = []

    @contextmanager
    def transaction(
        self, mode: Mode = "write", opening: Sequence[Composable] = ()
    ) -> Iterator[Transaction]:
        """Commits at the end, and rolls back on any exception."""
        connection = None
        try:
            connection = self._take()
            yield Transaction(
                connection, [SQL(_BEGIN[mode]), *self._settings(connection), *opening]
            )
            connection.commit()
        except psycopg.Error as error:
            raise translate(error, self._setting) from None
        finally:
            if connection:
                self._put_back(connection)

    def read(self, statement: Composable) -> list[Any]:
        """One statement's rows, in a single round trip."""
        # In binary, since the driver would parse text by the DateStyle that the commit brings back.
        cursor = compose("declare result binary cursor for {it}", it=statement)
        with self.transaction("read", [*settings(cursor_tuple_fraction=1), cursor]) as transaction:
            transaction.commit_with_next()
            return transaction.rows(SQL("fetch all from result"))

    @contextmanager
    def held(self, mode: Mode, opening: Sequence[Composable] = ()) -> Iterator[Transaction]:
        """A long transaction. The server ends it once this process stays silent for a lease."""
        with self.transaction(mode, opening) as transaction:
            done = threading.Event()

            def beat() -> None:
                with suppress(psycopg.Error):  # the owner meets the same fault by itself
                    while not done.wait(self.limits.lease / 4):
                        transaction.connection.execute("show transaction_isolation")

            heart = threading.Thread(target=beat, daemon=True)
            heart.start()
            try:
                yield transaction
            finally:
                done.set()
                heart.join()

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _settings(self, connection: psycopg.Connection[Any]) -> list[Composable]:
        """Our timeouts replace the role's, which are meant for an application's short queries."""
        own = settings(
            datestyle="ISO, YMD",
            statement_timeout=milliseconds(self.limits.statement_timeout),
            lock_timeout=milliseconds(self.limits.lock_timeout),
            idle_in_transaction_session_timeout=milliseconds(self.limits.lease),
            jit="off",
        )
        version = connection.info.server_version
        # Sorting for one aggregate would reorder the lines that another one joins.
        own += settings(enable_presorted_aggregate="off") if version >= 160000 else []
        return own + (settings(transaction_timeout=0) if version >= 170000 else [])

    def _take(self) -> psycopg.Connection[Any]:
        with suppress(IndexError):
            return self._idle.pop()
        return psycopg.connect(
            self._conninfo(), autocommit=True, prepare_threshold=None, client_encoding="UTF8"
        )

    def _put_back(self, connection: psycopg.Connection[Any]) -> None:
        with suppress(psycopg.Error):
            connection.rollback()
        if connection.info.transaction_status == TransactionStatus.IDLE:
            self._idle.append(connection)
        else:
            connection.close()
            self.close()  # what broke one connection has usually broken the idle ones too

    def _conninfo(self) -> str:
        """Refuses a URL that libpq would misread, since its errors would quote the password."""
        url = re.sub(r"^(postgres(?:ql)?)\+\w+://", r"\1://", self._url.reveal().strip())
        with suppress(psycopg.Error):
            given = conninfo_to_dict(url)
            place = "".join(str(given.get(part, "")) for part in ("host", "dbname"))
            if "@" not in place and re.fullmatch(r"[\d,]*", str(given.get("port", ""))):
                return make_conninfo("", **{**_CONNECTION_DEFAULTS, **given})
        raise ConfigError(
            f"{self._setting} is not a PostgreSQL URL. Write postgresql://user:password@host/name, "
            "and percent-encode any of @ / ? % in the password."
        )


def database_id(transaction: Transaction) -> str:
    """Tells this database from every other, except a physical copy of its whole cluster."""
    return str(
        transaction.value(
            SQL("select system_identifier || '/' || current_database() from pg_control_system()")
        )
    )
