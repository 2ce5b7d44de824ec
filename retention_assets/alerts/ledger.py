"""Finds in the ledger what fails no run: late archives, old pending rows and vanished rows."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, timedelta

from pydantic import BaseModel

from retention_assets.admin.status import SourceStatus, mark_of, read_status
from retention_assets.alerts.alert import Alert, spanning
from retention_assets.alerts.muting import Muting
from retention_assets.config import Config
from retention_assets.days import day_end, day_start, last_complete_day
from retention_assets.errors import RetentionError
from retention_assets.journal.refill import count_online
from retention_assets.retries import retrying
from retention_assets.run.services import Services
from retention_assets.words import count, length_of

_RECOUNT_SECONDS = 3600
_RECENT_DAYS = 50
_IMPATIENT = {"attempts": 2, "statement_timeout": 10}


class Vanished(BaseModel):
    """The vanished records of one source that were already reported."""

    total: int = 0
    recent: dict[date, int] = {}


class Backlog(BaseModel):
    """The days that a source had to catch up when it was first watched, or its start moved."""

    first_day: date
    found_at: datetime | None = None
    """None if there were none."""


def impatient(config: Config) -> Config:
    """For a sensor, whose tick has only 60 seconds."""
    return config.model_copy(update={"limits": config.limits.model_copy(update=_IMPATIENT)})


def count_pending(
    services: Services, name: str, days: list[date]
) -> dict[date, tuple[int, datetime | None]]:
    """Each day's pending rows, and the time of its oldest. Some have finished since the run."""
    counts = count_online(services.ledger(name), services.inspect(name).source, days)
    return {day: (each.pending[0], each.oldest_pending) for day, each in counts.items()}


def days_are_sound(services: Services, source: str, days: set[date]) -> bool:
    """Whether the ledger shows these days archived, with no error and no purge left half done."""
    try:
        (status,) = read_status(services, [source])
    except RetentionError:
        return False
    marks = {mark_of(entry) for entry in status.entries if entry.archive_date in days}
    month_refused = status.blocker and status.blocker.reason == "pending"
    return not (marks & {"failed", "missing", "purging"} or month_refused)


@dataclass
class LedgerWatch:
    services: Services
    muting: Muting
    vanished: dict[str, Vanished]
    backlogs: dict[str, Backlog]
    deadline: float

    def alerts(self) -> Iterator[Alert]:
        try:
            statuses = retrying(self.services.config.limits, "ledger")(
                lambda: read_status(self.services)
            )
        except RetentionError as error:
            if self._admit("ledger"):
                alert = Alert(
                    kind="ledger_unreadable",
                    summary="the ledger cannot be read",
                    detail=str(error),
                    action="Run `retention doctor`. Until the ledger is back, no day is archived.",
                )
                yield self.muting.opened("ledger", alert)
            return
        yield from self.muting.close("ledger")
        for status in statuses:
            for look in (self._silence, self._vanished, self._pending):
                yield from look(status)

    def _admit(self, topic: str, seconds: float | None = None) -> bool:
        repeat_after = self.services.config.alerts.repeat_after
        return self.muting.admit(topic, self.services.clock(), seconds or repeat_after)

    def _silence(self, status: SourceStatus) -> Iterator[Alert]:
        config, now = self.services.config, self.services.clock()
        allowed = timedelta(seconds=config.schedule.settle + config.alerts.grace)
        last = last_complete_day(now - allowed, config.timezone)
        first = config.first_day(status.source)
        late = [e for e in status.entries if not e.revision and first <= e.archive_date <= last]
        backlog = self.backlogs.get(status.source)
        if not backlog or first < backlog.first_day:
            behind = late or not status.newest_day
            backlog = Backlog(first_day=first, found_at=now if behind else None)
            self.backlogs[status.source] = backlog
        topic = f"{status.source} silence"
        if not late:
            yield from self.muting.close(topic)
        elif backlog.found_at and now < backlog.found_at + allowed:
            return  # a backlog gets as much time as a day that has just ended
        elif self._admit(topic):
            alert = Alert(
                kind="silence",
                summary="not archived in time",
                source=status.source,
                **spanning(entry.archive_date for entry in late),
                expected=f"an archive within {length_of(allowed)} of the day's end",
                found="none",
                detail=late[0].error,
                action="Check that the schedule is on and that no run is stuck in the queue. "
                f"`retention run --source {status.source}` catches up.",
            )
            yield self.muting.opened(topic, alert)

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
                action=f"Find out what else deletes from {status.table}. The archive still has "
                "the records. `retention diff` lists them, and `retention restore` brings them "
                "back, with --into or with --live --include-vanished.",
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
        if not suspects:
            yield from self.muting.close(topic)
        if not suspects or time.monotonic() > self.deadline:
            return
        if not self._admit(f"{topic} count", min(_RECOUNT_SECONDS, config.alerts.repeat_after)):
            return
        try:
            days = [entry.archive_date for entry in suspects]
            counted, caveat = count_pending(self.services, status.source, days), None
            found = {day: (rows, now - oldest) for day, (rows, oldest) in counted.items() if oldest}
        except RetentionError as error:
            found = {
                e.archive_date: (e.pending_count, now - day_end(e.archive_date, config.timezone))
                for e in suspects
            }
            caveat = f"These are the last run's figures, because a new count failed. {error}"
        old = {day: (rows, age) for day, (rows, age) in found.items() if age > allowed}
        if not old and not caveat:
            yield from self.muting.close(topic)
        if old and self._admit(topic):
            counts, ages = zip(*old.values(), strict=True)
            blocks = "its month" if config.purge.policy == "monthly" else "nothing"
            alert = Alert(
                kind="pending_rows",
                summary="old rows are still pending",
                source=status.source,
                **spanning(old),
                expected=f"no row pending for more than {length_of(allowed)}",
                found=f"{count(sum(counts), 'pending row')}, the oldest for {length_of(max(ages))}",
                detail=caveat,
                action=f"Find out why the application left these rows of {status.table} open, and "
                f"give them a final state. A pending row stays online, and blocks {blocks}.",
            )
            yield self.muting.opened(topic, alert)
