"""Lists, timelines and counts. Each answer is complete, or is refused with `Archived`."""

import base64
import json
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import psycopg
from psycopg.sql import Composable

from retention_assets.config import Config
from retention_assets.config.file import as_config
from retention_assets.errors import ConfigError
from retention_assets.online import borrow
from retention_assets.online.answers import (
    Archived,
    Group,
    InvalidCursor,
    InvalidQuery,
    Overview,
    Page,
    PendingPage,
    PendingRow,
    Window,
)
from retention_assets.online.borrow import Connection
from retention_assets.online.statements import CURSOR_PURGED, POSITION, WINDOW, Statements
from retention_assets.postgres.compose import compose

MAX_PAGE_SIZE = 1000

Where = Mapping[str, Any]


class Online:
    """Make one for the process. It holds no connection, and inspects each source once."""

    def __init__(self, config: Config | str | Path | None = None) -> None:
        self._config = as_config(config)
        self._statements: dict[str, Statements] = {}
        self._last_seen: dict[str, datetime | None] = {}

    def window(self, connection: Connection, source: str) -> Window:
        query = self._statements_of(connection, source)
        return self._read(connection, query, lambda _: f"select {query.window}, false")[0]

    def page(
        self,
        connection: Connection,
        source: str,
        *,
        start: datetime | None = None,
        end: datetime | None = None,
        where: Where | None = None,
        cursor: str | None = None,
        limit: int = 100,
        newest_first: bool = True,
    ) -> Page:
        """The records in [start, end). With no start, it is `online_from`."""
        _check_range(start, end)
        _check_limit(limit)
        query = self._statements_of(connection, source)
        order = query.order
        listing = f"{source} {order} {newest_first}"
        position = None if cursor is None else _decode_cursor(listing, cursor, len(order))
        fixed = _matching(connection, query, where)
        if position:
            fixed.append(_rendered(connection, query.beyond(position, newest_first)))

        def statement(boundary: datetime | None) -> str:
            cursor_purged = (
                query.cursor_purged(position, boundary) if position and boundary else "false"
            )
            conditions = [*fixed, *_between(query, start or boundary, end)]
            return query.page(
                conditions, limit + 1, descending=newest_first, cursor_purged=cursor_purged
            )

        window, names, rows = self._read(connection, query, statement, start, end)
        rows, following = _page_and_cursor(rows, limit, listing)
        items = [query.record(names, row) for row in rows]
        return Page.model_construct(items=items, next_cursor=following, retention=window)

    def timeline(
        self,
        connection: Connection,
        source: str,
        resource: Where,
        *,
        start: datetime | None = None,
        end: datetime | None = None,
        cursor: str | None = None,
        limit: int = 100,
    ) -> Page:
        """One resource's records, oldest first. A child's column is written `child.column`."""
        if not resource:
            raise InvalidQuery("A timeline is of one resource. Name it as {column: value}.")
        return self.page(
            connection,
            source,
            start=start,
            end=end,
            where=resource,
            cursor=cursor,
            limit=limit,
            newest_first=False,
        )

    def overview(
        self,
        connection: Connection,
        source: str,
        *,
        start: datetime | None = None,
        end: datetime | None = None,
        where: Where | None = None,
        by: str | None = None,
    ) -> Overview:
        """Counts the records in [start, end), in all and for the commonest values of `by`."""
        _check_range(start, end)
        query = self._statements_of(connection, source)
        fixed = _matching(connection, query, where)

        def statement(boundary: datetime | None) -> str:
            conditions = [*fixed, *_between(query, start or boundary, end)]
            return query.counts(conditions, by, MAX_PAGE_SIZE)

        window, _, rows = self._read(connection, query, statement, start, end)
        groups = [
            Group(value=value, total=total, pending=pending)
            for _, _, value, total, pending, _, _ in rows
            if by and total
        ]
        *_, total, pending = rows[0]
        return Overview(total=total or 0, pending=pending or 0, groups=groups, retention=window)

    def pending(
        self,
        connection: Connection,
        source: str,
        *,
        cursor: str | None = None,
        limit: int = 100,
        keys_only: bool = False,
    ) -> PendingPage:
        """The pending rows before `online_from`, oldest first. `keys_only` fetches no content."""
        _check_limit(limit)
        query = self._statements_of(connection, source)
        order = query.order
        listing = f"{source} {order} pending"
        fixed = [f"not {query.source.final.as_string()}"]
        if cursor is not None:
            position = _decode_cursor(listing, cursor, len(order))
            fixed.append(_rendered(connection, query.beyond(position, descending=False)))

        def statement(boundary: datetime | None) -> str:
            before = _between(query, None, boundary) if boundary else ["false"]
            return query.page([*fixed, *before], limit + 1, whole=not keys_only)

        def item(row: tuple[Any, ...]) -> PendingRow:
            texts, instant = json.loads(row[POSITION]), None
            with suppress(ValueError, ArithmeticError):
                instant = query.source.time.instant(texts[0])
            key = {name: texts[order.index(name)] for name in query.source.root.schema.key}
            content = None if keys_only else query.record(names, row)
            return PendingRow(time=instant, key=key, row=content)

        window, names, rows = self._read(connection, query, statement)
        rows, following = _page_and_cursor(rows, limit, listing)
        return PendingPage(items=list(map(item, rows)), next_cursor=following, retention=window)

    def _statements_of(self, connection: Connection, source: str) -> Statements:
        if not isinstance(connection, psycopg.Connection):
            raise TypeError(f"Pass a psycopg.Connection, not {type(connection).__name__}.")
        if source not in self._statements:
            inspected = borrow.inspect(connection, self._config, source)
            self._statements[source] = Statements(inspected, self._config.database.ledger_schema)
        return self._statements[source]

    def _read(
        self,
        connection: Connection,
        query: Statements,
        statement: Callable[[datetime | None], str],
        start: datetime | None = None,
        end: datetime | None = None,
    ) -> tuple[Window, list[str], list[Any]]:
        """Runs the query with the last known `online_from`, and again if that has moved.

        The planner needs the boundary as a constant, to prune partitions and choose an index.
        """
        name = query.source.name
        assumed = self._last_seen.get(name)
        while True:
            result = _select(connection, query, statement(assumed))
            rows = result.fetchall()
            if rows[0][WINDOW] is None:
                raise ConfigError(f"The ledger does not know {name}. Run `retention setup`.")
            window = Window.model_validate_json(rows[0][WINDOW])
            # In UTC: Python compares two times of one zone by the wall clock.
            boundary = window.online_from and window.online_from.astimezone(UTC)
            self._last_seen[name] = boundary
            if boundary and (start < boundary if start else end and end <= boundary):
                raise Archived(name, window)
            if boundary == assumed:
                break
            assumed = boundary
        if rows[0][CURSOR_PURGED]:
            raise Archived(name, window)
        return window, [column.name for column in result.description or ()], rows


def _select(connection: Connection, query: Statements, statement: str) -> psycopg.Cursor[Any]:
    try:
        return borrow.select(connection, query.settings, statement)
    except psycopg.DataError, psycopg.errors.UndefinedFunction, UnicodeEncodeError:
        raise _wrong_type() from None
    except psycopg.errors.UndefinedTable as error:
        raise ConfigError(f"{error.diag.message_primary}. Run `retention setup`.") from None


def _page_and_cursor(rows: list[Any], limit: int, listing: str) -> tuple[list[Any], str | None]:
    """The page, and a cursor if the one extra row that we asked for came."""
    if len(rows) > limit:
        return rows[:limit], _encode_cursor(listing, json.loads(rows[limit - 1][POSITION]))
    return (rows if json.loads(rows[0][POSITION])[0] is not None else []), None


def _check_range(start: datetime | None, end: datetime | None) -> None:
    for name, bound in (("start", start), ("end", end)):
        if bound is not None and (not isinstance(bound, datetime) or bound.utcoffset() is None):
            raise InvalidQuery(
                f"{name} must be a datetime with a time zone, such as datetime.now(UTC)."
            )
    if start and end and start.timestamp() > end.timestamp():
        raise InvalidQuery(f"The range is empty: {start} is after {end}.")


def _check_limit(limit: int) -> None:
    if type(limit) is not int or not 1 <= limit <= MAX_PAGE_SIZE:
        raise InvalidQuery(f"limit must be a whole number from 1 to {MAX_PAGE_SIZE}.")


def _rendered(connection: Connection, part: Composable) -> str:
    try:
        return part.as_string(connection)
    except psycopg.DataError, psycopg.ProgrammingError, UnicodeEncodeError:
        raise _wrong_type() from None


def _wrong_type() -> InvalidQuery:
    return InvalidQuery("A value does not fit its column's type. Check the filter and the range.")


def _matching(connection: Connection, query: Statements, where: Where | None) -> list[str]:
    return [_rendered(connection, query.matching(where))] if where else []


def _between(query: Statements, start: datetime | None, end: datetime | None) -> list[str]:
    time = query.source.time
    try:
        return [
            compose(template, time=time.sql, bound=time.at(bound.astimezone(UTC))).as_string()
            for template, bound in (("{time} >= {bound}", start), ("{time} < {bound}", end))
            if bound
        ]
    except OverflowError:
        raise _wrong_type() from None


def _encode_cursor(listing: str, position: list[str]) -> str:
    """The last row's time and key as text, and a checksum that catches damage and mix-ups.

    It needs no signature: a made-up cursor only picks another starting point among the rows that
    the query may see anyway.
    """
    payload = json.dumps(position).encode()
    checksum = zlib.crc32(listing.encode() + payload).to_bytes(4)
    return base64.urlsafe_b64encode(checksum + payload).decode().rstrip("=")


def _decode_cursor(listing: str, cursor: str, length: int) -> list[str]:
    with suppress(ValueError, TypeError, RecursionError):
        position = [str(text) for text in json.loads(base64.urlsafe_b64decode(cursor + "==")[4:])]
        if len(position) == length and _encode_cursor(listing, position) == cursor:
            return position
    raise InvalidCursor(
        "The cursor is damaged, or belongs to another listing or order. "
        "Pass next_cursor back unchanged, or start again without one."
    )
