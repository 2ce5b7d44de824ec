"""The order in which a day's blocks are deleted, and how many share a transaction."""

import queue
from collections.abc import Iterable, Iterator
from contextlib import closing

from retention_assets.errors import DatabaseError, ReferredToByItself
from retention_assets.parallel import in_order
from retention_assets.postgres.database import Database
from retention_assets.postgres.failures import CONFLICTS, LOCK_TIMEOUT, STILL_REFERENCED
from retention_assets.proof.delete import delete_blocks
from retention_assets.proof.gate import Verified
from retention_assets.purge.pace import Pace

Batch = tuple[int, ...]
"""The blocks of one transaction, by their positions in `Verified.blocks`."""

_MAX_LOCKED_BATCHES = 8
# Blocks are bounded in bytes, so this bounds a batch's WAL. Fewer cost round trips, and many more
# overflow the server's WAL buffers, which it then writes out a page at a time.
_MAX_BLOCKS_A_BATCH = 4


class Batches:
    """Goes on past a batch that is locked or still referred to, and comes back to it."""

    def __init__(self, verified: Verified, purger: Database, pace: Pace) -> None:
        self._verified, self._purger, self._pace = verified, purger, pace
        self._day, self._limits = verified.day, verified.day.config.limits
        self._numbers = range(len(verified.blocks))
        self._total, self._done = self._records(*self._numbers), 0
        self._out_of_time = False
        self._free_workers: queue.SimpleQueue[int] = queue.SimpleQueue()
        for worker in range(self._limits.workers):
            self._free_workers.put(worker)

    def delete_all(self) -> bool:
        """False if the time budget ran out first."""
        if self._day.inspection.refers_to_itself:
            # One by one and newest first, since a row mostly refers to older ones.
            stuck = self._try(((number,) for number in reversed(self._numbers)), 1)
        else:
            stuck = self._try(self._batches(), self._limits.workers)
        # Block by block, so that one row in the way keeps as few others as it can.
        stuck = self._try(((n,) for batch in reversed(stuck) for n in batch), 1)
        if stuck:
            raise self._explained(list(stuck.values()))
        return not self._out_of_time

    def _batches(self) -> Iterator[Batch]:
        """Blocks with few records share a transaction, which saves round trips."""
        batch: Batch = ()
        for number in self._numbers:
            too_many = self._records(*batch, number) > self._limits.batch_rows
            if batch and (too_many or len(batch) == _MAX_BLOCKS_A_BATCH):
                yield batch
                batch = ()
            batch += (number,)
        if batch:
            yield batch

    def _records(self, *numbers: int) -> int:
        return sum(len(self._verified.blocks[number].block.unpurged) for number in numbers)

    def _explained(self, errors: list[DatabaseError]) -> DatabaseError:
        if others := [error for error in errors if error.sqlstate not in STILL_REFERENCED]:
            return others[0]
        if not self._day.inspection.refers_to_itself:
            return errors[0]
        advice = "If a later or a pending row refers to it, a run after that row's purge goes on."
        return ReferredToByItself(f"{errors[0]} {advice}", errors[0].sqlstate)

    def _try(self, batches: Iterable[Batch], workers: int) -> dict[Batch, DatabaseError]:
        """Gives the batches that were stuck."""
        stuck: dict[Batch, DatabaseError] = {}
        locked = 0
        with closing(in_order(self._delete, self._paced(batches), workers, ahead=0)) as results:
            for batch, error in results:
                if error is None:
                    self._done += self._records(*batch)
                    self._day.report("purge", self._done, self._total)
                    continue
                stuck[batch] = error
                locked += error.sqlstate == LOCK_TIMEOUT
                if locked > _MAX_LOCKED_BATCHES:  # it is more likely the whole table
                    raise error
        return stuck

    def _paced(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in batches:
            rows = sum(sum(self._verified.blocks[n].versions.final_counts) for n in batch)
            if not self._pace.admit(rows):
                self._out_of_time = True
                return
            yield batch

    def _delete(self, batch: Batch) -> tuple[Batch, DatabaseError | None]:
        worker = self._free_workers.get()
        try:
            delete_blocks(self._verified, self._purger, batch, worker)
        except DatabaseError as error:
            if error.sqlstate not in (LOCK_TIMEOUT, *STILL_REFERENCED, *CONFLICTS):
                raise
            return batch, error
        finally:
            self._free_workers.put(worker)
        return batch, None
