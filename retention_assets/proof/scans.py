"""The scans of a whole day, each shared out among the workers."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import TypeVar

from psycopg.sql import Composable

from retention_assets.parallel import in_order
from retention_assets.postgres.database import Transaction
from retention_assets.postgres.records.places import Places
from retention_assets.postgres.records.shares import EVERY_ROW, MAX_SHARES, shares
from retention_assets.postgres.records.snapshot import Snapshot
from retention_assets.postgres.records.spans import Span, find_places
from retention_assets.postgres.records.survey import DayCount, count_days
from retention_assets.run.step import Work

Result = TypeVar("Result")


def count_day(work: Work, snapshot: Snapshot, blocks: int) -> DayCount:
    """`blocks` only says how much work to expect."""

    def count(transaction: Transaction, share: Composable) -> DayCount:
        return count_days(transaction, work.source, [work.day], among=share)[work.day]

    return reduce(add, _shared(work, snapshot, blocks, count))


def locate(work: Work, snapshot: Snapshot, tiling: Iterable[Span]) -> Iterable[Span]:
    """Give adjoining spans their rows' places, in one scan, if no index can find those rows."""
    if work.source.time_is_indexed:
        return tiling
    spans = list(tiling)
    if len(spans) == 1:
        return spans
    places = Places()
    _shared(work, snapshot, len(spans), partial(find_places, work.source, spans, places))
    return [replace(span, places=places, bucket=n) for n, span in enumerate(spans)]


def _shared(
    work: Work, snapshot: Snapshot, blocks: int, scan: Callable[[Transaction, Composable], Result]
) -> list[Result]:
    workers = min(work.services.config.limits.workers, blocks, MAX_SHARES)
    if workers <= 1:
        return [scan(snapshot.transaction, EVERY_ROW)]

    def scan_share(share: Composable) -> Result:
        with snapshot.reader() as transaction:
            return scan(transaction, share)

    return list(in_order(scan_share, shares(work.source, work.day, workers), workers))
