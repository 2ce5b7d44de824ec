"""Opens what a command needs: the connections, the store and the clock."""

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, date, datetime, timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Self

from psycopg.sql import SQL

from retention_assets.config import Config
from retention_assets.days import day_of, last_complete_day
from retention_assets.errors import Mismatch
from retention_assets.journal.inventory import check_files
from retention_assets.journal.writer import Journal
from retention_assets.ledger.days import Ledger
from retention_assets.ledger.installation import require_installed
from retention_assets.ledger.lease import lease_days
from retention_assets.ledger.sources import Identity, register
from retention_assets.postgres.database import Database
from retention_assets.postgres.failures import READ_URL
from retention_assets.postgres.inspection import Inspection, inspect
from retention_assets.postgres.records.snapshot import Snapshot
from retention_assets.proof.day import LeasedDay, Progress
from retention_assets.proof.finder import RowFinder
from retention_assets.proof.standby import snapshot_for_reading
from retention_assets.purge.policy import policy_of
from retention_assets.purge.purger import Purger
from retention_assets.store.archive import SourceArchive
from retention_assets.store.base import Store
from retention_assets.store.lake import Lake
from retention_assets.store.location import open_store

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client


class Services:
    """Connects to nothing until it is used. The layers below run/ get only the parts they need."""

    def __init__(
        self,
        config: Config,
        *,
        store: Store | None = None,
        found_edited: Callable[[str, date], bool] = lambda *_: False,
        s3_client: Callable[[], S3Client] | None = None,
        clock: Callable[[], datetime] = lambda: datetime.now(UTC),
        progress: Progress = lambda *_: None,
    ) -> None:
        self.config = config
        self.clock = clock
        self.found_edited = found_edited
        """Whether an earlier run of the same backfill, or an earlier try, found the day edited."""
        self.policy = policy_of(config)
        self.database = Database(config.database.url, config.limits)
        purge_url = config.database.purge_url
        self.purge_database = (
            Database(purge_url, config.limits, "database.purge_url") if purge_url else self.database
        )
        read_url = config.database.read_url
        self.standby = Database(read_url, config.limits, READ_URL) if read_url else None
        self.purgers = {
            name: Purger(config, self.ledger(name), self.purge_database) for name in config.sources
        }
        self.progress = progress
        self.losses: dict[str, Mismatch] = {}
        """The sources that have lost stored files, as far as this run has looked."""
        self._losses_told: set[str] = set()
        self._journals: dict[str, Journal] = {}
        self._given_store = store
        self._s3_client = s3_client
        self.finders = {name: RowFinder(self.ledger(name)) for name in config.sources}
        """Planning a run replaces each with one that knows the run's days."""
        self._inspections: dict[str, Inspection] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for journal in self._journals.values():
            journal.close_or_warn()
        self.database.close()
        self.purge_database.close()
        if self.standby:
            self.standby.close()

    @cached_property
    def store(self) -> Store:
        return self._given_store or open_store(self.config.store)

    def ledger(self, source: str) -> Ledger:
        return Ledger(self.database, self.config, source)

    def archive(self, source: str) -> SourceArchive:
        config = self.config
        return SourceArchive(
            self.store, source, config.instance_id, config.store.expire_after, self.clock
        )

    def journal(self, source: str, *, list_again: bool = False) -> Journal:
        """On first use it refuses a store that is not this database's, and looks for lost files."""
        journal = self._journals.get(source)
        if journal is None or list_again:
            journal = journal or Journal(self.ledger(source), self.archive(source))
            loss = check_files(journal, self.register(source), always_list=list_again)
            self._journals[source] = journal
            self._losses_told.discard(source)
            self.losses.pop(source, None)
            self.losses.update({source: loss} if loss else {})
        return journal

    def loss_to_report(self, source: str) -> Mismatch | None:
        """Once for each run, however many days it has."""
        told = source in self._losses_told
        self._losses_told.add(source)
        return None if told else self.losses.get(source)

    def lake(self, source: str) -> Lake:
        return Lake(self.config, source, self._s3_client)

    def require_ledger(self) -> None:
        with self.database.transaction("read") as transaction:
            require_installed(transaction, self.config.database.ledger_schema)

    def inspect(self, source: str, days: Collection[date] = ()) -> Inspection:
        """The source as it is now. It is inspected again only after its tables have changed."""
        known = self._inspections.get(source)
        self._inspections[source] = inspect(self.database, self.config, source, known, days)
        return self._inspections[source]

    def register(self, source: str, days: Collection[date] = ()) -> Inspection:
        """Inspects it, and enters it in the ledger. Refuses a name that stood for another table."""
        inspection = self.inspect(source, days)
        register(self.ledger(source), Identity.of(inspection))
        return inspection

    @contextmanager
    def lease(
        self, source: str, day: date, *, writes: bool = True, inspected: bool = False
    ) -> Iterator[LeasedDay]:
        """Waits until no other worker has the day."""
        with self.leases(source, [day], writes=writes, inspected=inspected) as (leased,):
            yield leased

    @contextmanager
    def leases(
        self, source: str, days: Collection[date], *, writes: bool = True, inspected: bool = False
    ) -> Iterator[list[LeasedDay]]:
        """Unless it `writes` to the archive, the caller decides whether that may be another's.

        If it was `inspected` a moment ago, we do not ask again. Snapshots and deletes still do.
        """
        inspection = self._inspections[source] if inspected else self.register(source, days)
        archive = self.archive(source)
        finder = self.finders[source]
        journal = self.journal(source) if writes else Journal(self.ledger(source), archive)
        with lease_days(self.ledger(source), days) as leases:
            yield [
                LeasedDay(
                    self.config,
                    inspection,
                    day,
                    lease,
                    archive,
                    journal,
                    self.clock,
                    self.progress,
                    self.standby,
                    finder if finder.expects(day) else RowFinder(self.ledger(source)),
                )
                for day, lease in leases.items()
            ]

    def snapshot(self, source: str) -> AbstractContextManager[Snapshot]:
        """For reading many rows with no lease. With a standby, it writes markers to the ledger."""
        ledger = self.ledger(source)
        return snapshot_for_reading(ledger, self.inspect(source), self.standby, ledger.write)

    def today(self) -> date:
        return day_of(self.clock(), self.config.timezone)

    def yesterday(self) -> date:
        return last_complete_day(self.clock(), self.config.timezone)

    def today_by_both_clocks(self) -> date:
        """The earlier of ours and the database's, so that one wrong clock makes no day due."""
        then, since = self._database_clock
        database_now = then + timedelta(seconds=time.monotonic() - since)
        return day_of(min(self.clock(), database_now), self.config.timezone)

    @cached_property
    def _database_clock(self) -> tuple[datetime, float]:
        return self.database.read(SQL("select clock_timestamp() as now"))[0].now, time.monotonic()
