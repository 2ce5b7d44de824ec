"""Carries out a purge's plan: how many blocks share a transaction, and what is tried again."""

import queue
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import date
from functools import partial

from retention_assets.errors import DatabaseError, RetentionError
from retention_assets.parallel import in_order
from retention_assets.postgres.database import Database
from retention_assets.postgres.failures import CONFLICTS, LOCK_TIMEOUT, STILL_REFERENCED
from retention_assets.proof.delete import (
    OtherVersions,
    ReachedOtherRows,
    delete_blocks,
    delete_records,
)
from retention_assets.proof.gate import Verified
from retention_assets.proof.records import ProvenRecords
from retention_assets.purge.pace import Pace
from retention_assets.purge.plan import (
    MAX_BLOCKS_A_BATCH,
    Plan,
    Referred,
    looks_for_referrals,
    plan_purge,
)

_MAX_LOCKED_BATCHES = 8
_PLANS = 3


@dataclass(frozen=True)
class _Batch:
    """One transaction."""

    delete: Callable[[int], None]
    """Takes the worker's number."""
    rows: int
    records: dict[date, int]
    parts: Sequence[_Batch] = ()
    """Its blocks, each as a batch of its own."""


class Batches:
    """Goes on past a batch that is stuck, and comes back to it."""

    def __init__(self, days: Sequence[Verified], purger: Database, pace: Pace) -> None:
        self._days = {verified.day.date: verified for verified in days}
        self._purger, self._pace, self._limits = purger, pace, days[0].day.config.limits
        self._replans = looks_for_referrals(days[0])
        self._totals = {
            day: sum(len(proof.block.unpurged) for proof in verified.blocks)
            for day, verified in self._days.items()
        }
        self._done: Counter[date] = Counter()
        self._out_of_time = False
        self._free_workers: queue.SimpleQueue[int] = queue.SimpleQueue()
        for worker in range(self._limits.workers):
            self._free_workers.put(worker)

    def delete_all(self) -> Referred | None:
        """Gives what stays because it is referred to, or None if the time budget ran out first."""
        # A row that is written after the plan was made can make it wrong. The next plan sees it.
        for _ in range(_PLANS if self._replans else 1):
            plan = plan_purge(list(self._days.values()))
            if not (errors := self._carry_out(plan)):
                return None if self._out_of_time else plan.referred
        # A batch that is locked leaves behind rows that refer to those of later batches.
        raise next((e for e in errors if _sqlstate(e) not in STILL_REFERENCED), errors[0])

    def _carry_out(self, plan: Plan) -> list[RetentionError]:
        whole = (b for day, numbers in plan.blocks.items() for b in self._batches(day, numbers))
        stuck = self._try(whole, self._limits.workers)
        # Block by block, so that one row in the way keeps as few others as it can.
        stuck = self._try((part for batch, _ in reversed(stuck) for part in batch.parts), 1)
        stuck += self._try(map(self._of_records, plan.sets), 1)
        return [error for _, error in stuck]

    def _batches(self, day: date, numbers: list[int]) -> Iterator[_Batch]:
        """Blocks with few records share a transaction, which saves round trips."""
        blocks, batch = self._days[day].blocks, list[int]()
        for number in numbers:
            records = sum(len(blocks[n].block.unpurged) for n in (*batch, number))
            if batch and (records > self._limits.batch_rows or len(batch) == MAX_BLOCKS_A_BATCH):
                yield self._of_blocks(day, batch)
                batch = []
            batch.append(number)
        if batch:
            yield self._of_blocks(day, batch)

    def _of_blocks(self, day: date, numbers: list[int], *, is_part: bool = False) -> _Batch:
        verified = self._days[day]
        return _Batch(
            partial(delete_blocks, verified, self._purger, numbers),
            rows=sum(sum(verified.blocks[n].versions.final_counts) for n in numbers),
            records={day: sum(len(verified.blocks[n].block.unpurged) for n in numbers)},
            parts=() if is_part else [self._of_blocks(day, [n], is_part=True) for n in numbers],
        )

    def _of_records(self, proven: ProvenRecords) -> _Batch:
        shares = zip(proven.days, proven.rows, strict=True)
        return _Batch(
            partial(delete_records, proven, self._purger),
            rows=sum(proven.versions.final_counts),
            records={verified.day.date: len(rows.lines) for verified, rows in shares},
        )

    def _try(self, batches: Iterable[_Batch], workers: int) -> list[tuple[_Batch, RetentionError]]:
        """Gives the batches that were stuck."""
        stuck, locked = [], 0
        results = in_order(self._delete, self._paced(batches), workers, ahead=0, paced=True)
        with closing(results):
            for batch, error in results:
                if error is None:
                    self._done.update(batch.records)
                    for day in batch.records:
                        self._days[day].day.report("purge", self._done[day], self._totals[day])
                    continue
                stuck.append((batch, error))
                locked += _sqlstate(error) == LOCK_TIMEOUT
                if locked > _MAX_LOCKED_BATCHES:  # it is more likely the whole table
                    raise error
        return stuck

    def _paced(self, batches: Iterable[_Batch]) -> Iterator[_Batch]:
        for number, batch in enumerate(batches):
            if number:
                self._pace.let_others_commit()
            if not self._pace.admit(batch.rows):
                self._out_of_time = True
                return
            yield batch

    def _delete(self, batch: _Batch) -> tuple[_Batch, RetentionError | None]:
        worker = self._free_workers.get()
        try:
            batch.delete(worker)
        except (OtherVersions, ReachedOtherRows) as error:
            if not self._replans:
                raise
            return batch, error
        except DatabaseError as error:
            if error.sqlstate not in (LOCK_TIMEOUT, *STILL_REFERENCED, *CONFLICTS):
                raise
            return batch, error
        finally:
            self._free_workers.put(worker)
        return batch, None


def _sqlstate(error: RetentionError) -> str | None:
    return error.sqlstate if isinstance(error, DatabaseError) else None
