"""What the steps of one run share: connections, the store, the clock and the proofs."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import cached_property
from typing import Self

from psycopg.sql import Composable

from retention_assets.config import Config
from retention_assets.days import day_of, last_complete_day
from retention_assets.ledger.entries import Ledger, Step
from retention_assets.ledger.installation import require_installed
from retention_assets.ledger.registry import Identity, is_registered, register
from retention_assets.postgres.catalog.hazards import refers_to_itself
from retention_assets.postgres.catalog.inspect import inspect_source
from retention_assets.postgres.catalog.overlap import find_neighbours
from retention_assets.postgres.compose import compose
from retention_assets.postgres.database import Database, database_id
from retention_assets.postgres.records.render import Renderer
from retention_assets.postgres.records.snapshot import signature_of
from retention_assets.postgres.source import Source
from retention_assets.proof.evidence import Proof
from retention_assets.purge.pace import Pace
from retention_assets.store.archive import SourceArchive
from retention_assets.store.base import Store
from retention_assets.store.location import open_store

Progress = Callable[[str, date, Step, int, int | None], None]
"""Told the source, the day, the step, the records done so far and, if known, their total."""


@dataclass
class Inspection:
    """A source as it stood when its tables had this signature."""

    source: Source
    signature: str
    renderer: Renderer
    neighbours: dict[str, str | None]
    """The `where` of each other source on the same table."""
    identity: Identity
    refers_to_itself: bool
    cleared_to_purge: bool = False


class Services:
    """Connects to nothing until it is used."""

    def __init__(
        self,
        config: Config,
        *,
        store: Store | None = None,
        clock: Callable[[], datetime] = lambda: datetime.now(UTC),
        progress: Progress = lambda *_: None,
        register: bool = True,
    ) -> None:
        """Without `register`, inspecting a source neither needs the ledger nor writes to it."""
        self.config = config
        self.clock = clock
        self.progress = progress
        self.database = Database(config.database.url, config.limits)
        purge_url = config.database.purge_url
        self.purger = (
            Database(purge_url, config.limits, "database.purge_url") if purge_url else self.database
        )
        self.paces = {source: Pace(self.database) for source in config.sources}
        self.proofs: dict[tuple[str, date], Proof] = {}
        self._given_store = store
        self._registers = register
        self._inspections: dict[str, Inspection] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.database.close()
        self.purger.close()

    @cached_property
    def store(self) -> Store:
        return self._given_store or open_store(self.config.store)

    def today(self) -> date:
        return day_of(self.clock(), self.config.timezone)

    def yesterday(self) -> date:
        return last_complete_day(self.clock(), self.config.timezone)

    def ledger(self, source: str) -> Ledger:
        return Ledger(self.database, self.config, source)

    def archive(self, source: str) -> SourceArchive:
        return SourceArchive(self.store, source, self.config.instance_id)

    def require_ledger(self) -> None:
        with self.database.transaction("read") as transaction:
            require_installed(transaction, self.config.database.ledger_schema)

    def inspect(self, name: str) -> Inspection:
        """The source as it is now. It is inspected again only after its tables have changed."""
        known = self._inspections.get(name)
        if known and self.database.read(_signature(known.source))[0][0] == known.signature:
            return known
        with self.database.transaction("snapshot") as transaction:
            if self._registers:
                require_installed(transaction, self.config.database.ledger_schema)
            neighbours = find_neighbours(transaction, self.config, name)
            source = inspect_source(transaction, self.config, name)
            scopes = {other: self.config.source(other).where for other in neighbours}
            fresh = Inspection(
                source,
                transaction.value(_signature(source)),
                Renderer(source),
                scopes,
                Identity.of(source, database_id(transaction)),
                refers_to_itself(transaction, source),
            )
        if self._registers and not is_registered(self.ledger(name), fresh.identity):
            register(self.ledger(name), fresh.identity)
        self._inspections[name] = fresh
        return fresh


def _signature(source: Source) -> Composable:
    return compose("select {it}", it=signature_of(source))
