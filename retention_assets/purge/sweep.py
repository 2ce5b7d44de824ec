"""The order and pace in which a day's blocks are deleted."""

import queue
from collections.abc import Iterable, Iterator
from contextlib import closing

from retention_assets.errors import DatabaseError, ReferredToByItself
from retention_assets.ledger.entries import Entry
from retention_assets.parallel import in_order
from retention_assets.postgres.failures import LOCK_TIMEOUT, STILL_REFERENCED
from retention_assets.proof.evidence import Proof
from retention_assets.proof.gate import unpurged_blocks
from retention_assets.proof.removal import Batch, remove_batch
from retention_assets.run.step import Work

_MAX_LOCKED_BATCHES = 8
# Blocks are bounded in bytes, so this bounds a batch's WAL. Fewer cost round trips, and many more
# overflow the server's WAL buffers, which it then writes out a page at a time.
_MAX_BLOCKS_A_BATCH = 4


class Sweep:
    """Goes on past a batch that is locked or still referred to, and comes back to it."""

    def __init__(self, work: Work, entry: Entry, proof: Proof) -> None:
        self._work = work
        self._proof = proof
        self._manifest_key = entry.manifest_key or ""
        self._blocks = unpurged_blocks(work, entry, proof.revision)
        self._total = self._records(*self._blocks)
        self._done = 0
        self._out_of_time = False
        self._lanes: queue.SimpleQueue[int] = queue.SimpleQueue()
        for lane in range(work.services.config.limits.workers):
            self._lanes.put(lane)

    def run(self) -> bool:
        """False if the time budget ran out first."""
        # A block with no final row has nothing to delete, and needs no checkpoint.
        numbers = [n for n, block in self._blocks.items() if block.final_counts[0]]
        if self._work.inspection.refers_to_itself:
            # One by one and newest first, since a row mostly refers to older ones.
            stuck = self._pass(((number,) for number in reversed(numbers)), 1)
        else:
            stuck = self._pass(self._batches(numbers), self._work.services.config.limits.workers)
        # Block by block, so that one row in the way keeps as few others as it can.
        stuck = self._pass(((n,) for batch in reversed(stuck) for n in batch), 1)
        if stuck:
            raise self._explained(list(stuck.values()))
        return not self._out_of_time

    def _batches(self, numbers: list[int]) -> Iterator[Batch]:
        """Blocks that their bytes kept small share a transaction, which saves round trips."""
        most = self._work.services.config.limits.batch_rows
        batch: Batch = ()
        for number in numbers:
            if batch and (
                len(batch) == _MAX_BLOCKS_A_BATCH or self._records(*batch, number) > most
            ):
                yield batch
                batch = ()
            batch += (number,)
        if batch:
            yield batch

    def _records(self, *numbers: int) -> int:
        return sum(self._blocks[number].final_counts[0] for number in numbers)

    def _explained(self, errors: list[DatabaseError]) -> DatabaseError:
        if others := [error for error in errors if error.sqlstate not in STILL_REFERENCED]:
            return others[0]
        if not self._work.inspection.refers_to_itself:
            return errors[0]
        advice = "If a later or a pending row refers to it, a run after that row's purge goes on."
        return ReferredToByItself(f"{errors[0]} {advice}", errors[0].sqlstate)

    def _pass(self, batches: Iterable[Batch], workers: int) -> dict[Batch, DatabaseError]:
        stuck: dict[Batch, DatabaseError] = {}
        locked = 0
        with closing(in_order(self._remove, self._paced(batches), workers, ahead=0)) as results:
            for batch, error in results:
                if error is None:
                    self._done += self._records(*batch)
                    self._work.report("purge", self._done, self._total)
                    continue
                stuck[batch] = error
                locked += error.sqlstate == LOCK_TIMEOUT
                if locked > _MAX_LOCKED_BATCHES:  # it is more likely the whole table
                    raise error
        return stuck

    def _paced(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        pace = self._work.services.paces[self._work.source.name]
        for batch in batches:
            if not pace.admit(sum(sum(self._blocks[number].final_counts) for number in batch)):
                self._out_of_time = True
                return
            yield batch

    def _remove(self, batch: Batch) -> tuple[Batch, DatabaseError | None]:
        lane = self._lanes.get()
        try:
            remove_batch(self._work, self._proof, self._manifest_key, batch, lane)
        except DatabaseError as error:
            if error.sqlstate not in (LOCK_TIMEOUT, *STILL_REFERENCED):
                raise
            return batch, error
        finally:
            self._lanes.put(lane)
        return batch, None
