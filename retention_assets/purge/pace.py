"""Keeps a purge within its rate and time budget, and lets standbys and other writers keep up."""

import logging
import time

from retention_assets.errors import Refused
from retention_assets.postgres.database import Database
from retention_assets.postgres.replicas import Replica, replicas
from retention_assets.postgres.wal import others_wait_for_wal

log = logging.getLogger(__name__)

_LOOK_EVERY = 1.0
_LONGEST_PAUSE = 15 * 60
_LONGEST_YIELD = 1.0
_YIELD_PER_SECOND_OF_WORK = 3


class Pace:
    """One per source and run. The budget starts with the first batch, so each makes progress."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._limits = database.limits
        self._deadline: float | None = None
        self._free_at = 0.0
        self._looked_at = -_LOOK_EVERY
        self._blind = False
        self._resumed_at = time.monotonic()
        self._yielded = False

    @property
    def spent(self) -> bool:
        return self._deadline is not None and time.monotonic() >= self._deadline

    def admit(self, rows: int) -> bool:
        """Wait until a batch of `rows` may be deleted. False if the time budget runs out first."""
        first = self._deadline is None
        if first:
            self._deadline = time.monotonic() + (self._limits.time_budget or float("inf"))
        self._sleep(self._free_at - time.monotonic())
        if not self._wait_for_replicas() or (self.spent and not first):
            return False
        if self._limits.rows_per_second:
            self._free_at = time.monotonic() + rows / self._limits.rows_per_second
        return True

    def let_others_commit(self) -> None:
        """Between two batches. The pause is bounded, since their wait may not be our doing."""
        now = time.monotonic()
        until = now + min(_LONGEST_YIELD, _YIELD_PER_SECOND_OF_WORK * (now - self._resumed_at))
        while time.monotonic() < until and others_wait_for_wal(self._database):
            if not self._yielded:
                self._yielded = True
                log.info("Slowing the purge while other sessions wait to write their WAL.")
            time.sleep(min(0.05, until - now))
        self._resumed_at = time.monotonic()

    def _sleep(self, seconds: float) -> None:
        time.sleep(max(0.0, min(seconds, (self._deadline or 0) - time.monotonic())))

    def _wait_for_replicas(self) -> bool:
        began = time.monotonic()
        if began - self._looked_at < _LOOK_EVERY:
            return True
        if behind := self._behind():
            log.warning("Pausing the purge: standby %s is %.0f s behind.", behind.name, behind.lag)
        while behind:
            if self.spent:
                return False
            if time.monotonic() - began > _LONGEST_PAUSE:
                raise Refused(
                    f"The standby {behind.name} stayed over limits.max_replica_lag "
                    "for 15 minutes. Mend it, or list it in limits.ignore_replicas."
                )
            self._sleep(_LOOK_EVERY)
            behind = self._behind()
        self._looked_at = time.monotonic()
        return True

    def _behind(self) -> Replica | None:
        watched = [
            r for r in replicas(self._database) if r.name not in self._limits.ignore_replicas
        ]
        if not self._blind and any(replica.lag is None for replica in watched):
            self._blind = True
            log.warning(
                "The role of database.url cannot see replica lag, so the purge cannot pause for "
                "it. Grant it pg_read_all_stats."
            )
        return next((r for r in watched if (r.lag or 0) > self._limits.max_replica_lag), None)
