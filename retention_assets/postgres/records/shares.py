"""Splits one scan of a day's rows into shares, which several connections can read at once."""

from datetime import date

from psycopg.sql import SQL, Composable

from retention_assets.days import day_end, day_start
from retention_assets.postgres.compose import all_of, compose
from retention_assets.postgres.source import Source

EVERY_ROW = SQL("true")
MAX_SHARES = 8
"""So that the cuts are hours apart, and stay in order where a local clock is set back."""
_PAGE_BYTES = 8192


def shares(source: Source, day: date, count: int) -> list[Composable]:
    """Conditions of which each row meets exactly one: by time if that is indexed, else by page."""
    if source.time_is_indexed:
        start, end = day_start(day, source.timezone), day_end(day, source.timezone)
        column = source.time.sql
        cuts = [source.time.at(start + (end - start) * n / count) for n in range(1, count)]
    else:
        column, pages = (
            SQL("ctid"),
            source.root.bytes // _PAGE_BYTES // len(source.root.partition_oids),
        )
        cuts = [compose("{at}::tid", at=f"({pages * n // count},0)") for n in range(1, count)]
    lows = [compose("{column} >= {cut}", column=column, cut=cut) for cut in cuts]
    highs = [compose("{column} < {cut}", column=column, cut=cut) for cut in cuts]
    return list(map(all_of, zip([EVERY_ROW, *lows], [*highs, EVERY_ROW], strict=True)))
