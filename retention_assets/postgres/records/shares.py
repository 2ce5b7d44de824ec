"""Splits one scan of a day's rows into shares, which several connections can read at once."""

from datetime import date
from itertools import pairwise

from psycopg.sql import SQL, Composable

from retention_assets.days import day_end, day_start
from retention_assets.postgres.compose import all_of, compose
from retention_assets.postgres.source import Source

EVERY_ROW = SQL("true")
_PAGE_BYTES = 8192


def shares(source: Source, day: date, count: int) -> list[Composable]:
    """Conditions of which each row meets exactly one: by time if that is indexed, else by page."""
    cuts: list[Composable]
    if source.time_is_indexed:
        start, end = day_start(day, source.timezone), day_end(day, source.timezone)
        column = source.time.sql
        cuts = [source.time.at(start + (end - start) * n / count) for n in range(1, count)]
    else:
        column, pages = SQL("ctid"), source.root.bytes // _PAGE_BYTES // len(source.root.family)
        cuts = [compose("{at}::tid", at=f"({pages * n // count},0)") for n in range(1, count)]

    def bound(operator: str, cut: Composable | None) -> Composable:
        return (
            compose(f"{{column}} {operator} {{cut}}", column=column, cut=cut) if cut else EVERY_ROW
        )

    return [
        all_of([bound(">=", low), bound("<", high)]) for low, high in pairwise([None, *cuts, None])
    ]
