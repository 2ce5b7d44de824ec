"""Purges a day that has passed the gate: the boundary, the batches, and then the audit event."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Literal

from retention_assets.config import Config
from retention_assets.errors import ConfigError, Damage, Mismatch, Refused
from retention_assets.format.comparison import NO_EDITS
from retention_assets.format.keys import RevisionKey
from retention_assets.ledger import purges
from retention_assets.ledger.days import Ledger
from retention_assets.postgres.catalog.hazards import find_hazards
from retention_assets.postgres.catalog.refusals import require_operators
from retention_assets.postgres.database import Database, database_id
from retention_assets.postgres.inspection import Inspection
from retention_assets.postgres.records.snapshot import reading
from retention_assets.proof.blocks import LinesChanged
from retention_assets.proof.checks import CheckFailed
from retention_assets.proof.delete import Held, plan_delete
from retention_assets.proof.gate import Verified
from retention_assets.purge.batches import Batches
from retention_assets.purge.pace import Pace
from retention_assets.purge.partitions import Partitions
from retention_assets.store.base import Store
from retention_assets.store.expiry import expires_too_soon

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Removed:
    rows: dict[str, int]
    """Each table's, since the day's last completed purge."""
    freed_bytes: int = 0
    not_truncated: dict[str, str] = field(default_factory=dict)


class Purger:
    """One source's purges in one run. It alone has the connection that may delete."""

    def __init__(self, config: Config, ledger: Ledger, database: Database) -> None:
        self.pace = Pace(ledger.database)
        self._config, self._ledger, self._database = config, ledger, database
        self._cleared: Inspection | None = None

    def purge(self, verified: Verified) -> Removed | Literal["held", "paused"]:
        """What went, or why the purge stopped."""
        if verified.entry.state == "purged" and not verified.blocks:
            return Removed({})
        deleted = self.purge_together([verified])
        return deleted if isinstance(deleted, str) else deleted[0]

    def purge_together(self, days: Sequence[Verified]) -> list[Removed] | Literal["held", "paused"]:
        """For days whose records refer to each other."""
        for verified in days:
            day = verified.day
            self.require_clear(day.inspection, day.date)
            self.require_lasting(day.archive.store, verified.revision.key)
            # Applications must stop trusting this day before its first row goes.
            day.journal.begin(
                day.lease, *self._ledger.purge_began(day.date, day.end), purge_of=day.date
            )
        # Days go together only because of a foreign key, which rules out TRUNCATE.
        truncating = len(days) == 1 and days[0].day.source.config.truncate_partitions
        partitions = Partitions(days[0], self._database, self.pace) if truncating else None
        try:
            if partitions:
                referred = partitions.purge()
            else:
                referred = Batches(days, self._database, self.pace).delete_all()
        except Held:
            return "held"
        except Damage as damage:
            raise CheckFailed(day.period, {"stored_object": damage}) from None
        except Mismatch as mismatch:
            edits = NO_EDITS
            if isinstance(mismatch, LinesChanged) and len(days) == 1:
                edits = mismatch.edits
            raise CheckFailed(day.period, {"online_sha256": mismatch}, edits=edits) from None
        if referred is None:
            return "paused"
        return [self._complete(each, referred.get(each.day.date, {}), partitions) for each in days]

    def require_clear(self, inspection: Inspection, day: date) -> None:
        """Refuses what would go wrong in the middle of a purge, before the boundary has moved."""
        if inspection is self._cleared:
            return
        with self._ledger.database.transaction("read") as transaction:
            hazards = find_hazards(transaction, inspection)
        if blocking := [hazard for hazard in hazards if hazard.blocks_purge]:
            raise Refused(" ".join(["The purge is refused.", *map(str, blocking)]))
        for hazard in hazards:
            log.warning("%s: %s", inspection.source.name, hazard)
        self.require_may_delete(inspection)
        if audit_sql := self._config.purge.audit_sql:
            purges.check_audit_sql(self._ledger, day, audit_sql)
        self._cleared = inspection

    def require_may_delete(self, inspection: Inspection) -> None:
        with self._database.transaction("delete", reading(inspection.source)) as transaction:
            if database_id(transaction) != inspection.database:
                raise ConfigError(
                    "database.purge_url must lead to the same database as database.url."
                )
            require_operators(transaction, inspection.source)
            plan_delete(transaction, inspection)

    def require_lasting(self, store: Store, revision: RevisionKey) -> None:
        for key in (revision.object, revision.manifest):
            if problem := expires_too_soon(store, self._config.store, key, revision.taken_at):
                raise Refused(problem)

    def _complete(
        self, verified: Verified, referred: dict[str, int], partitions: Partitions | None
    ) -> Removed:
        """The event and the state commit together, so a purge has exactly one event."""
        day, ledger = verified.day, self._ledger
        deleted = purges.unreported(ledger, day.date)
        details = {
            "source": day.source.name,
            "instance_id": self._config.instance_id,
            "period": day.date.isoformat(),
            "range_start": day.start.isoformat(),
            "range_end": day.end.isoformat(),
            "counts": deleted.rows,
            "pending_count": verified.entry.pending_count,
            "referred_count": sum(referred.values()),
            "manifest_keys": deleted.manifest_keys,
            "result": "success",
        }
        event = purges.audit_event(ledger, day.date, details, self._config.purge.audit_sql)
        day.lease.write(
            *(event if deleted.rows else []),
            purges.checkpoints_reported(ledger, day.date),
            ledger.purge_completed(day.date, day.clock(), referred),
        )
        if partitions is None:
            return Removed(deleted.rows)
        return Removed(deleted.rows, partitions.freed_bytes, partitions.not_truncated)
