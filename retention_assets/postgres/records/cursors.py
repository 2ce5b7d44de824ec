"""Reads a long result row by row, several rows to a round trip."""

import itertools
from collections.abc import Iterator

from psycopg.pq.abc import PGresult
from psycopg.sql import SQL, Composable, Identifier

from retention_assets.postgres.compose import compose
from retention_assets.postgres.database import Transaction, settings

_numbers = itertools.count()


def each_row(
    transaction: Transaction, query: Composable, *, per_trip: int, start: int = 0, step: int = 1
) -> Iterator[PGresult]:
    """The rows `[start::step]` of a query's result. The others stay on the server.

    The query must be one that an index or ctids can serve. It is then never planned as a scan of
    the whole table, whatever the statistics say.
    """
    cursor = Identifier(f"retention {next(_numbers)}")

    def skip(rows: int) -> list[Composable]:
        return [compose("move {rows} in {cursor}", rows=rows, cursor=cursor)] if rows else []

    transaction.prepend(
        *settings(cursor_tuple_fraction=1, enable_seqscan="off"),
        compose("declare {cursor} no scroll cursor for {query}", cursor=cursor, query=query),
        SQL("set local enable_seqscan to default"),
        *skip(start),
    )
    fetch = [compose("fetch 1 from {cursor}", cursor=cursor), *skip(step - 1)]
    # The first trip asks for one row, since a small day has none.
    for rows in itertools.chain([1], itertools.repeat(per_trip)):
        for result in transaction.raw(*fetch * rows)[:: len(fetch)]:
            if not result.ntuples:
                transaction.prepend(compose("close {cursor}", cursor=cursor))
                return
            yield result
