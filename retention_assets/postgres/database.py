"""Connections and transactions.

No state outlives a transaction, so a pooler in transaction mode can stand in between.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import lru_cache, partial
from typing import Any, Literal, cast

import psycopg
from psycopg.adapt import Transformer
from psycopg.pq import TransactionStatus
from psycopg.pq.abc import PGresult
from psycopg.rows import namedtuple_row
from psycopg.sql import SQL, Composable, Identifier

from retention_assets.config import Limits
from retention_assets.config.values import Secret
from retention_assets.errors import ConfigError, DatabaseError, GaveWay
from retention_assets.postgres.compose import compose, joined
from retention_assets.postgres.failures import diagnose, translate
from retention_assets.postgres.give_way import Watched, Watcher
from retention_assets.postgres.heartbeat import Heartbeats
from retention_assets.postgres.url import conninfo

Mode = Literal["write", "read", "snapshot", "delete"]

_BEGIN = {
    "write": "begin isolation level read committed",
    "read": "begin isolation level read committed, read only",
    "snapshot": "begin isolation level repeatable read, read only",
    "delete": "begin isolation level repeatable read",
}
_HEARTBEAT = SQL("show transaction_isolation")


def settings(**values: Hashable) -> list[Composable]:
    """SET takes no snapshot, so these may come before a lock or an imported snapshot."""
    return [_setting(name, value) for name, value in values.items()]


@lru_cache(typed=True)
def _setting(name: str, value: Hashable) -> Composable:
    return compose("set local {name} = {value}", name=SQL(name), value=value)


def use_search_path(namespaces: Iterable[str]) -> Composable:
    path = joined(map(Identifier, ("pg_catalog", *namespaces)))
    return compose("set local search_path = {path}", path=path)


def milliseconds(seconds: float) -> int:
    return round(seconds * 1000)


class Transaction:
    """Sends its opening statements along with the first real one, to save a round trip."""

    def __init__(
        self,
        connection: psycopg.Connection[Any],
        opening: list[Composable],
        own_settings: Sequence[Composable] = (),
    ) -> None:
        self.connection = connection
        self._own_settings = own_settings
        self._unsent = opening
        self._closing: list[Composable] = []
        self._ended = False
        self.last_sent: Sequence[Composable] = ()

    def commit_with_next(self) -> None:
        """The next statement is the last, so the commit need not cost a round trip."""
        self._closing = [SQL("commit")]

    def chain(self, mode: Mode) -> None:
        """Commit and begin again in one message, so that a pooler keeps us in the same session."""
        # In a transaction that has failed, COMMIT would roll back without a word. SHOW raises.
        self.prepend(_HEARTBEAT, SQL("commit"), SQL(_BEGIN[mode]), *self._own_settings)

    def prepend(self, *statements: Composable) -> None:
        """Run these just before the next statement."""
        self._unsent.extend(statements)

    def flush(self) -> None:
        """Send what is waiting, before something else uses `connection`."""
        if self._unsent:
            self.raw()

    def alone(self, statement: Composable) -> psycopg.Cursor[Any]:
        """For a user's SQL, which is refused if it holds a second statement."""
        self.flush()
        # Binary results use the extended protocol, which allows just one statement.
        return self.connection.execute(statement.as_bytes(self.connection), binary=True)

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
        self.last_sent = statements
        message = joined([*earlier, *statements, *self._closing], ";\n")
        cursor = self.connection.execute(message.as_bytes(Transformer(self.connection)))
        for _ in earlier:
            cursor.nextset()
        return cursor


class Database:
    """One role's connections, opened when first needed and then reused."""

    def __init__(
        self, url: Secret, limits: Limits, setting: str = "database.url", *, give_way: bool = True
    ) -> None:
        """With `give_way`, a thread ends any of our transactions that blocks another session."""
        self.limits = limits
        self._url = url
        self._setting = setting
        self._idle: list[psycopg.Connection[Any]] = []
        self._heartbeats = Heartbeats(limits.lease / 4)
        unwatched = partial(Database, url, limits, setting, give_way=False)
        self._watcher = Watcher(unwatched, limits.lock_timeout) if give_way else None

    @contextmanager
    def transaction(
        self, mode: Mode = "write", opening: Sequence[Composable] = ()
    ) -> Iterator[Transaction]:
        """Commits at the end, and rolls back on any exception."""
        watching = self._watcher.watching(mode == "snapshot") if self._watcher else nullcontext()
        with watching as watched:
            connection = self._take()
            own = self._settings(connection, watched)
            transaction = Transaction(connection, [SQL(_BEGIN[mode]), *own, *opening], own)
            try:
                yield transaction
                connection.commit()
                if watched and watched.gave_way and watched.reads_snapshot:
                    raise GaveWay  # what it read may be incomplete
            except (psycopg.Error, DatabaseError) as error:
                if watched and watched.gave_way:
                    raise GaveWay from None
                if isinstance(error, DatabaseError):
                    raise
                advice = diagnose(error, connection, transaction.last_sent)
                raise translate(error, self._setting, advice) from None
            finally:
                if watched and watched.gave_way:
                    connection.close()
                else:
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
        with (
            self.transaction(mode, opening) as transaction,
            self._heartbeats.beating(partial(transaction.connection.execute, _HEARTBEAT)),
        ):
            yield transaction

    def close(self) -> None:
        if self._watcher:
            self._watcher.close()
        self._close_idle()

    def _close_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _settings(
        self, connection: psycopg.Connection[Any], watched: Watched | None
    ) -> list[Composable]:
        """Our timeouts replace the role's, which are meant for an application's short queries."""
        own = settings(
            datestyle="ISO, YMD",
            statement_timeout=milliseconds(self.limits.statement_timeout),
            lock_timeout=milliseconds(self.limits.lock_timeout),
            idle_in_transaction_session_timeout=milliseconds(self.limits.lease),
            jit="off",
        )
        if watched:
            name = connection.info.parameter_status("application_name") or ""
            own += settings(application_name=f"{name[:40]} {watched.tag}")
        version = connection.info.server_version
        # Sorting for one aggregate would reorder the lines that another one joins.
        own += settings(enable_presorted_aggregate="off") if version >= 160000 else []
        return own + (settings(transaction_timeout=0) if version >= 170000 else [])

    def _take(self) -> psycopg.Connection[Any]:
        with suppress(IndexError):
            return self._idle.pop()
        target = conninfo(self._url.reveal(), self._setting)
        try:
            return psycopg.connect(
                target, autocommit=True, prepare_threshold=None, client_encoding="UTF8"
            )
        except psycopg.Error as error:
            raise translate(error, self._setting) from None
        except UnicodeError:
            raise ConfigError(f"{self._setting} has an invalid host name. Correct it.") from None

    def _put_back(self, connection: psycopg.Connection[Any]) -> None:
        with suppress(psycopg.Error):
            connection.rollback()
        if connection.info.transaction_status == TransactionStatus.IDLE:
            self._idle.append(connection)
        else:
            connection.close()
            self._close_idle()  # what broke one connection has usually broken the idle ones too


DATABASE_ID = SQL(
    "(select system_identifier || '/' || current_database() from pg_control_system())"
)
"""Tells this database from every other, except a physical copy of its whole cluster."""


def database_id(transaction: Transaction) -> str:
    return str(transaction.value(compose("select {it}", it=DATABASE_ID)))
