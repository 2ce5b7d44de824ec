"""Finds in the ledger what fails no run: late archives, old pending rows and vanished rows."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta

from pydantic import BaseModel

from retention_assets.admin.status import SourceStatus, read_status
from retention_assets.alerts.alert import Alert, spanning
from retention_assets.alerts.muting import Muting
from retention_assets.days import day_end, day_start, last_complete_day
from retention_assets.errors import RetentionError
from retention_assets.ledger.entries import Entry
from retention_assets.postgres.records.snapshot import reading
from retention_assets.postgres.records.survey import count_days
from retention_assets.run.services import Services
from retention_assets.run.step import with_retries
from retention_assets.words import count

_RECOUNT_SECONDS = 3600
_RECENT_DAYS = 50


class Vanished(BaseModel):
    """The vanished records of one source that were already reported."""

    total: int = 0
    recent: dict[date, int] = {}


@dataclass
class LedgerWatch:
    services: Services
    muting: Muting
    vanished: dict[str, Vanished]
    deadline: float

    def alerts(self) -> Iterator[Alert]:
        try:
            statuses = with_retries(self.services, "ledger", lambda: read_status(self.services))
        except RetentionError as error:
            if self._admit("ledger"):
                yield Alert(
                    kind="ledger_unreadable",
                    summary="the ledger cannot be read",
                    detail=str(error),
                    action="Run `retention doctor`. Until the ledger is back, no day is archived.",
                )
            return
        for status in statuses:
            for look in (self._silence, self._vanished, self._pending):
                yield from look(status)

    def _admit(self, topic: str, seconds: float | None = None) -> bool:
        repeat_after = self.services.config.alerts.repeat_after
        return self.muting.admit(topic, self.services.clock(), seconds or repeat_after)

    def _silence(self, status: SourceStatus) -> Iterator[Alert]:
        config = self.services.config
        allowed = timedelta(seconds=config.schedule.settle + config.alerts.grace)
        last = last_complete_day(self.services.clock() - allowed, config.timezone)
        first = config.first_day(status.source)
        late = [e for e in status.entries if not e.revision and first <= e.archive_date <= last]
        if late and self._admit(f"{status.source} silence"):
            yield Alert(
                kind="silence",
                summary="not archived in time",
                source=status.source,
                **spanning(entry.archive_date for entry in late),
                expected=f"an archive within {_age(allowed)} of the day's end",
                found="none",
                detail=late[0].error,
                action="Check that the schedule is on and that no run is stuck in the queue. "
                f"`retention run --source {status.source}` catches up.",
            )

    def _vanished(self, status: SourceStatus) -> Iterator[Alert]:
        reported = self.vanished.get(status.source, Vanished())
        counts = {e.archive_date: e.vanished_count for e in status.entries if e.vanished_count}
        recent, total = dict(list(counts.items())[-_RECENT_DAYS:]), sum(counts.values())
        if total > reported.total:
            if not self._admit(f"{status.source} vanished"):
                return  # reported later, once the topic is no longer muted
            yield Alert(
                kind="rows_vanished",
                summary="archived rows were deleted, and not by a purge",
                source=status.source,
                **spanning(day for day, n in recent.items() if n > reported.recent.get(day, 0)),
                expected="archived records stay online until they are purged",
                found=f"at least {count(total - reported.total, 'record is', 'records are')} gone",
                action=f"Find out what else deletes from {status.table}. The day's older "
                "revision still has the records, and `retention restore` brings them back.",
            )
        self.vanished[status.source] = Vanished(total=total, recent=recent)

    def _pending(self, status: SourceStatus) -> Iterator[Alert]:
        """Reads the source table rarely, and only the days that the ledger lists as pending."""
        config, now = self.services.config, self.services.clock()
        allowed, topic = timedelta(seconds=config.alerts.pending_age), f"{status.source} pending"
        suspects = [
            entry
            for entry in status.entries
            if entry.pending_count
            and now - day_start(entry.archive_date, config.timezone) > allowed
        ]
        if not suspects or self.muting.is_muted(topic) or time.monotonic() > self.deadline:
            return
        if not self._admit(f"{topic} count", min(_RECOUNT_SECONDS, config.alerts.repeat_after)):
            return
        try:
            found, caveat = self._count_pending(status.source, suspects), None
        except RetentionError as error:
            found = {
                e.archive_date: (e.pending_count, now - day_end(e.archive_date, config.timezone))
                for e in suspects
            }
            caveat = f"These are the last run's figures, because a new count failed. {error}"
        old = {day: (rows, age) for day, (rows, age) in found.items() if age > allowed}
        if old and self._admit(topic):
            counts, ages = zip(*old.values(), strict=True)
            blocks = "its month" if config.purge.policy == "monthly" else "nothing"
            yield Alert(
                kind="pending_rows",
                summary="old rows are still pending",
                source=status.source,
                **spanning(old),
                expected=f"no row pending for more than {_age(allowed)}",
                found=f"{count(sum(counts), 'pending row')}, the oldest for {_age(max(ages))}",
                detail=caveat,
                action=f"Find out why the application left these rows of {status.table} open, and "
                f"give them a final state. A pending row stays online, and blocks {blocks}.",
            )

    def _count_pending(self, name: str, entries: list[Entry]) -> dict[date, tuple[int, timedelta]]:
        """Each day's pending rows, and the age of its oldest. Some have finished since the run."""
        source, days = self.services.inspect(name).source, [e.archive_date for e in entries]
        with self.services.database.transaction("snapshot", reading(source)) as transaction:
            counts = count_days(transaction, source, days, children=False)
        return {
            day: (count.pending[0], self.services.clock() - count.oldest_pending)
            for day, count in counts.items()
            if count.oldest_pending
        }


def _age(age: timedelta) -> str:
    hours, minutes = divmod(age.seconds // 60, 60)
    parts = ((age.days, "d"), (hours, "h"), (minutes, "min"))
    return " ".join(f"{count} {unit}" for count, unit in parts if count) or f"{age.seconds} s"
