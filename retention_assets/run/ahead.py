"""In a backlog of small days, archives the next day while this one is gated and purged.

A small day's time goes into waiting for some forty replies, one after another. So a thread takes
the next day as far as its first outcome, and the run takes it from there when its turn comes. The
outcomes keep their order, and only the run's own thread begins a purge.
"""

import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, wait
from contextlib import closing, suppress
from datetime import date
from itertools import pairwise

from retention_assets.errors import RetentionError
from retention_assets.postgres.compose import compose, joined
from retention_assets.postgres.database import settings
from retention_assets.run.due import Due
from retention_assets.run.outcomes import Archived, Outcome
from retention_assets.run.services import Services

Outcomes = Generator[Outcome, None, None]

_DAYS_OF_A_BACKLOG = 8
_ROWS_OF_A_SMALL_DAY = 5000
_DAYS_COUNTED_AT_ONCE = 32
_SECONDS_TO_STOP = 2

_IS_SMALL = "not exists (select from {table} where {day} offset {rows})"


class Ahead:
    """For one source. Ask for the `outcomes` of its days in order, and close it."""

    def __init__(self, services: Services, days: Sequence[Due], work: Callable[[Due], Outcomes]):
        self._services, self._work = services, work
        # Only a first revision, since a later one is compared with what the purges have left.
        self._following = {
            due.entry.archive_date: following
            for due, following in pairwise(days)
            if following.entry.state == "missing"
        }
        if len(self._following) < _DAYS_OF_A_BACKLOG or services.config.limits.workers == 1:
            self._following = {}
        self._small: dict[date, bool] = {}
        self._begun: _Begun | None = None

    def outcomes(self, due: Due) -> Outcomes:
        following = self._following.get(due.entry.archive_date)
        with closing(self._begun.outcomes() if self._begun else self._work(due)) as outcomes:
            self._begun = None
            for outcome in outcomes:
                if following and _wrote_one_block(outcome) and self._is_small(following):
                    self._begun = _Begun(self._work(following))
                yield outcome

    def close(self) -> None:
        if self._begun:
            self._begun.give_up()

    def _is_small(self, due: Due) -> bool:
        day = due.entry.archive_date
        if day not in self._small:
            later = (each.entry.archive_date for each in self._following.values())
            days = [each for each in later if each >= day][:_DAYS_COUNTED_AT_ONCE]
            self._small = dict.fromkeys(days, False)
            with suppress(RetentionError):  # each day meets the same fault in its turn
                self._small |= _small_days(self._services, due.entry.source, days)
        return self._small[day]


def _wrote_one_block(outcome: Outcome) -> bool:
    written = isinstance(outcome, Archived) and not outcome.reused and outcome.manifest
    return bool(written and len(written.blocks) <= 1)


def _small_days(services: Services, name: str, days: list[date]) -> dict[date, bool]:
    """Nothing, if the days of this source must not overlap."""
    inspection = services.inspect(name)
    source = inspection.source
    refers_to_itself = any(each.own and not each.followed for each in inspection.references)
    if (
        not source.time_is_indexed  # one scan finds the rows of all its days
        or source.config.truncate_partitions  # the next day's reader would be in the lock's way
        or refers_to_itself  # ON DELETE SET NULL could edit the next day's rows
    ):
        return {}
    rows = min(_ROWS_OF_A_SMALL_DAY, services.config.limits.batch_rows)
    within = (source.within_days([day], source.time.sql) for day in days)
    tests = (compose(_IS_SMALL, table=source.root.sql, day=each, rows=rows) for each in within)
    with services.database.transaction("read", settings(enable_seqscan="off")) as transaction:
        found = transaction.value(compose("select array[{tests}]", tests=joined(tests)))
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
