"""The day that is being worked on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property
from typing import Literal

from psycopg.sql import Composable

from retention_assets.config import Config
from retention_assets.days import day_end, day_start, period
from retention_assets.format.manifest import Block
from retention_assets.journal.writer import Journal
from retention_assets.ledger.days import Entry, Ledger, Step
from retention_assets.ledger.lease import Lease
from retention_assets.postgres.catalog.overlap import require_apart
from retention_assets.postgres.database import Database, Transaction, settings
from retention_assets.postgres.inspection import Inspection
from retention_assets.postgres.partitions import lock_partitions
from retention_assets.postgres.records.snapshot import Snapshot
from retention_assets.postgres.records.spans import Span
from retention_assets.postgres.records.survey import DayCount, count_days
from retention_assets.postgres.source import Source
from retention_assets.proof.finder import RowFinder
from retention_assets.proof.rows import RowReader
from retention_assets.proof.standby import snapshot_for_reading
from retention_assets.store.archive import SourceArchive

Progress = Callable[[str, date, Step | Literal["days", "parquet"], int, int | None], None]
"""Is told the source, the day, the step, the records done so far and, if known, their total.

"days" and "parquet" count days instead: those of the whole run, and of a source's Parquet copy.
"""


@dataclass(frozen=True)
class LeasedDay:
    """A day of a source, while this worker holds its lease and so no other works on it."""

    config: Config
    inspection: Inspection
    date: date
    lease: Lease
    archive: SourceArchive
    journal: Journal
    clock: Callable[[], datetime]
    progress: Progress
    standby: Database | None
    finder: RowFinder

    def __str__(self) -> str:
        return f"{self.source.name} {self.date}"

    @cached_property
    def source(self) -> Source:
        return self.inspection.source.during([self.date])

    @property
    def ledger(self) -> Ledger:
        return self.lease.ledger

    @cached_property
    def rows(self) -> RowReader:
        return RowReader(self.inspection, [self.date])

    @property
    def start(self) -> datetime:
        return day_start(self.date, self.source.timezone)

    @property
    def end(self) -> datetime:
        return day_end(self.date, self.source.timezone)

    @property
    def period(self) -> str:
        return period(self.start, self.end, self.source.timezone)

    def span(self, first: Block, last: Block | None = None) -> Span:
        return Span(self.date, first.start, (last or first).end)

    def entry(self) -> Entry:
        return self.ledger.entry(self.date)

    @contextmanager
    def snapshot(self) -> Iterator[Snapshot]:
        inspection, write, days = self.inspection, self.lease.write, [self.date]
        with snapshot_for_reading(self.ledger, inspection, self.standby, write, days) as snapshot:
            lock_partitions(snapshot.transaction, self.source, days)
            inspection.require_partitions_current(snapshot.transaction, snapshot.database)
            yield snapshot

    def whole(self, snapshot: Snapshot) -> Span:
        return self.finder.whole_day(snapshot, self.date)

    def count_online(self, snapshot: Snapshot, *, children: bool = True) -> DayCount:
        with self._reading_whole(snapshot) as (transaction, condition):
            return count_days(transaction, self.source, [self.date], children, condition)[self.date]

    def require_apart(self, snapshot: Snapshot) -> None:
        """No row of the day belongs to two sources, or to two records."""
        if self.inspection.neighbours or len(self.source.tables) > 1:
            with self._reading_whole(snapshot) as (transaction, condition):
                require_apart(transaction, self.source, condition, self.inspection.neighbours)

    @contextmanager
    def _reading_whole(self, snapshot: Snapshot) -> Iterator[tuple[Transaction, Composable]]:
        whole = self.whole(snapshot)
        if whole.ctids is None:
            yield snapshot.transaction, whole.condition(self.source)
            return
        with snapshot.reader() as transaction:
            # The planner overrates the cost of fetching by ctid, and expects too few rows from it.
            loops = "on" if self.source.joins_are_indexed else "off"
            transaction.prepend(*settings(enable_seqscan="off", enable_nestloop=loops))
            yield transaction, whole.condition(self.source)

    def report(self, step: Step, done: int, total: int | None = None) -> None:
        self.progress(self.source.name, self.date, step, done, total)
