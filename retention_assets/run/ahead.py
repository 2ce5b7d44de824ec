"""In a backlog of small days, archives the next day while this one is gated and purged.

A small day's time goes into waiting for some forty replies, one after another. So a thread takes
the next day as far as its first outcome, and the run takes it from there when its turn comes. The
outcomes keep their order, and only the run's own thread begins a purge.
"""

import math
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, wait
from contextlib import closing, suppress
from datetime import date
from itertools import pairwise

from retention_assets.archive.writer import BLOCK_BYTES
from retention_assets.errors import RetentionError
from retention_assets.postgres.compose import compose, joined
from retention_assets.postgres.database import settings
from retention_assets.run.due import Due
from retention_assets.run.outcomes import Archived, Outcome
from retention_assets.run.services import Services

Outcomes = Generator[Outcome]

_DAYS_OF_A_BACKLOG = 8
_ROWS_OF_A_SMALL_DAY = 5000
_DAYS_COUNTED_AT_ONCE = 32
_SECONDS_TO_STOP = 2

_ROWS = "(select count(*) from (select from {table} where {day} limit {most}) rows)"


class Ahead:
    """For one source. Ask for the `outcomes` of its days in order, and close it."""

    def __init__(
        self, services: Services, days: Sequence[Due], work: Callable[[Due, bool], Outcomes]
    ) -> None:
        """`work` is also told whether its day is begun ahead."""
        self._services, self._work = services, work
        # Only a first revision, since a later one is compared with what the purges have left.
        self._following = {
            due.entry.archive_date: following
            for due, following in pairwise(days)
            if following.entry.state == "missing"
        }
        if len(self._following) < _DAYS_OF_A_BACKLOG or services.config.limits.workers == 1:
            self._following = {}
        self._rows: dict[date, float] = {}
        self._begun: _Begun | None = None

    def outcomes(self, due: Due) -> Outcomes:
        following = self._following.get(due.entry.archive_date)
        with closing(self._begun.outcomes() if self._begun else self._work(due, False)) as outcomes:
            self._begun = None
            for outcome in outcomes:
                if following and self._may_overlap(outcome, following):
                    self._begun = _Begun(self._work(following, True))
                yield outcome

    def close(self) -> None:
        if self._begun:
            self._begun.give_up()

    def _may_overlap(self, outcome: Outcome, following: Due) -> bool:
        """Whether this day has just been written as one block, and the next is likely to be."""
        if not isinstance(outcome, Archived) or outcome.reused or len(outcome.manifest.blocks) > 1:
            return False
        width = outcome.manifest.uncompressed_bytes / max(outcome.manifest.record_count, 1)
        rows, limits = self._rows_of(following), self._services.config.limits
        return rows <= min(_ROWS_OF_A_SMALL_DAY, limits.batch_rows) and rows * width <= BLOCK_BYTES

    def _rows_of(self, due: Due) -> float:
        day = due.entry.archive_date
        if day not in self._rows:
            later = (each.entry.archive_date for each in self._following.values())
            days = [each for each in later if each >= day][:_DAYS_COUNTED_AT_ONCE]
            self._rows = dict.fromkeys(days, math.inf)
            with suppress(RetentionError):  # each day meets the same fault in its turn
                self._rows |= _count_rows(self._services, due.entry.source, days)
        return self._rows[day]


def _count_rows(services: Services, name: str, days: list[date]) -> dict[date, int]:
    """Up to just over a small day's. Nothing, if the days of this source must not overlap."""
    inspection = services.register(name)
    source = inspection.source
    refers_to_itself = any(each.own and not each.followed for each in inspection.references)
    if (
        not source.time_is_indexed  # one scan finds the rows of all its days
        or source.config.truncate_partitions  # the next day's reader would be in the lock's way
        or refers_to_itself  # ON DELETE SET NULL could edit the next day's rows
    ):
        return {}
    within = (source.within_days([day], source.time.sql) for day in days)
    most = _ROWS_OF_A_SMALL_DAY + 1
    counts = (compose(_ROWS, table=source.root.sql, day=each, most=most) for each in within)
    with services.database.transaction("read", settings(enable_seqscan="off")) as transaction:
        found = transaction.value(compose("select array[{counts}]", counts=joined(counts)))
    return dict(zip(days, found, strict=True))


class _Begun:
    """A day whose first outcome a thread is working out. It keeps its lease after that."""

    def __init__(self, outcomes: Outcomes) -> None:
        self._outcomes = outcomes
        self._first: Future[Outcome] = Future()
        threading.Thread(target=self._begin, name="ahead", daemon=True).start()

    def outcomes(self) -> Outcomes:
        try:
            yield self._first.result()
            yield from self._outcomes
        finally:
            self.give_up()

    def give_up(self) -> None:
        """Ctrl-C does not wait for a thread that is stuck. An archive is safe to cut short."""
        wait([self._first], _SECONDS_TO_STOP)
        self._first.add_done_callback(lambda _: self._outcomes.close())

    def _begin(self) -> None:
        try:
            self._first.set_result(next(self._outcomes))
        except BaseException as error:
            self._first.set_exception(error)
