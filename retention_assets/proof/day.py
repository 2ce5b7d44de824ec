"""The day that is being worked on."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property
from typing import Literal

from retention_assets.config import Config
from retention_assets.days import day_end, day_start, period
from retention_assets.format.manifest import Block
from retention_assets.ledger.days import Entry, Ledger, Step
from retention_assets.ledger.lease import Lease
from retention_assets.postgres.database import Database
from retention_assets.postgres.inspection import Inspection
from retention_assets.postgres.records.snapshot import Snapshot
from retention_assets.postgres.records.spans import Span
from retention_assets.postgres.source import Source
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
    clock: Callable[[], datetime]
    progress: Progress
    standby: Database | None

    def __str__(self) -> str:
        return f"{self.source.name} {self.date}"

    @property
    def source(self) -> Source:
        return self.inspection.source

    @property
    def ledger(self) -> Ledger:
        return self.lease.ledger

    @cached_property
    def rows(self) -> RowReader:
        return RowReader(self.inspection)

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

    def snapshot(self) -> AbstractContextManager[Snapshot]:
        return snapshot_for_reading(self.ledger, self.inspection, self.standby, self.lease.write)

    def report(self, step: Step, done: int, total: int | None = None) -> None:
        self.progress(self.source.name, self.date, step, done, total)
