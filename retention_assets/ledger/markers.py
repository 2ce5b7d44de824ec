"""Markers: random values that we write on the primary, and then look for on a standby."""

from dataclasses import dataclass, field
from uuid import UUID, uuid4

from psycopg.sql import Composable

from retention_assets.ledger.days import Ledger
from retention_assets.postgres.compose import compose
from retention_assets.postgres.database import Transaction, settings

# Writing a marker also locks it, which sets xmax. Logical replication copies no row locks.
_FIND = "select xmax = xmin from {ledger}.tb_log_archive_marker where token = {token}"


@dataclass(frozen=True)
class Marker:
    ledger: Ledger
    token: UUID = field(default_factory=uuid4)

    @property
    def writing(self) -> list[Composable]:
        """The commit flushes the WAL at once, and does not wait for synchronous standbys."""
        mark = self.ledger.sql("select {ledger}.retention_mark({token})", token=self.token)
        return [*settings(synchronous_commit="local"), mark]

    def has_table(self, transaction: Transaction) -> bool:
        """Not on a standby that has yet to replay `retention setup`."""
        name = self.ledger.sql("{ledger}.tb_log_archive_marker").as_string()
        return bool(transaction.value(compose("select to_regclass({name})", name=name)))

    def is_replayed(self, transaction: Transaction) -> bool | None:
        """None if the marker is not there. False if it came by logical replication."""
        found = transaction.rows(self.ledger.sql(_FIND, token=self.token))
        return found[0][0] if found else None
