"""Deletes a batch of blocks, and commits only what is proven to be in the stored object.

The gate showed that the rows of a snapshot render to the bytes of the object that it read back.
A row version never changes, so one that was written before that snapshot's horizon, and is still
there to be deleted, is one of that snapshot's rows. It remains to show that it was rendered:

- If every row in a block's span was, and has no children, the DELETE is confined to old rows.
- Otherwise the DELETE says who wrote the rows that it removed, and where they lay.

If it did not remove the proven rows, and only those, nothing is committed.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from psycopg.pq.abc import PGresult
from psycopg.sql import Composable

from retention_assets.errors import DatabaseError, Mismatch
from retention_assets.ledger import checkpoints, holds
from retention_assets.ledger.lease import require_lease
from retention_assets.postgres.compose import compose
from retention_assets.postgres.database import Transaction
from retention_assets.postgres.failures import CONFLICTS
from retention_assets.postgres.records.rows import Tally
from retention_assets.postgres.records.snapshot import (
    BLOCK_SETTINGS,
    reading,
    require_signature,
    signature_of,
)
from retention_assets.postgres.source import Source
from retention_assets.proof.delete import deleting, deleting_older
from retention_assets.proof.evidence import Proof, ProvenBlock
from retention_assets.proof.online import prove_block
from retention_assets.run.step import Work

Batch = tuple[int, ...]
"""The blocks of one transaction, by their places in the manifest."""

_CONFLICT_RETRIES = 3


class Held(Exception):
    """A hold was put on the day while it was being purged."""


class _OtherRows(Mismatch):
    """The DELETE removed rows other than the proven ones, and was rolled back."""


class _Removal(NamedTuple):
    statement: Composable
    is_proven: Callable[[PGresult], bool]
    """Whether the statement's result shows that it removed just the proven rows."""


def remove_batch(work: Work, proof: Proof, manifest_key: str, batch: Batch, lane: int) -> None:
    # A long transaction elsewhere can hold the horizon back behind rows that we have rendered.
    afresh = any(proof.blocks[number].tally.newest >= proof.horizon for number in batch)
    for retries_left in range(_CONFLICT_RETRIES, -1, -1):
        try:
            attempt = work.sparing(proof.spared) if afresh else work
            return _remove(attempt, proof, manifest_key, batch, lane, afresh)
        except (_OtherRows, DatabaseError) as error:
            rewritten = not isinstance(error, DatabaseError) or error.sqlstate in CONFLICTS
            if not rewritten or not retries_left:
                raise
            afresh = True  # a row was written again: with the same content, or a pending one?
    return None


def _remove(
    work: Work, proof: Proof, manifest_key: str, batch: Batch, lane: int, afresh: bool
) -> None:
    source, ledger = work.source, work.ledger
    # Locks come before the snapshot, so that the guard sees every hold and DDL that came first.
    # REPEATABLE READ makes a concurrent change an error, even one that a cascade would reach.
    opening = [
        *reading(source),
        *BLOCK_SETTINGS,
        holds.freezing(ledger),
        source.lock("row exclusive"),
    ]
    guard = compose(
        "select {ours}, {held}, {signature}",
        ours=work.lease.fence,
        held=holds.is_held(ledger, work.day),
        signature=signature_of(source),
    )
    with work.services.purger.transaction("delete", opening) as transaction:
        proven = [_prove(work, transaction, proof, n) if afresh else proof.blocks[n] for n in batch]
        removals = [_removal(source, block, None if afresh else proof.horizon) for block in proven]
        counts = {
            table.label: sum(block.tally.final[table.position] for block in proven)
            for table in source.tables
        }
        state, *results, _ = transaction.raw(
            guard,
            *(removal.statement for removal in removals),
            checkpoints.adding(ledger, work.day, manifest_key, lane, batch, counts),
        )
        ours, held, signature = (state.get_value(0, column) or b"" for column in range(3))
        require_lease(ours == b"t")
        if held == b"t":
            raise Held
        require_signature(source, proof.signature, signature.decode())
        if not all(r.is_proven(result) for r, result in zip(removals, results, strict=True)):
            expected = f"the {sum(counts.values())} that are proven"
            raise _OtherRows("rows that the DELETE removed", expected, "others")


def _prove(work: Work, transaction: Transaction, proof: Proof, number: int) -> ProvenBlock:
    span = replace(proof.blocks[number].span, places=None)  # the rows may have moved
    block = proof.revision.manifest.blocks[number]
    return ProvenBlock(span, prove_block(work, transaction, span, block))


def _removal(source: Source, block: ProvenBlock, horizon: int | None) -> _Removal:
    """No `horizon` is needed for what was rendered in the very snapshot that we delete in."""
    condition, proven = block.span.condition(source), block.tally
    # Returning the rows adds half to the cost. But a `where` may take in other rows over time.
    if horizon and block.whole and source.config.where is None and len(source.tables) == 1:
        confined = deleting_older(source, condition, horizon)
        return _Removal(confined, lambda result: result.command_tuples == proven.final[0])

    def is_proven(result: PGresult) -> bool:
        deleted = Tally.read(result)
        same_places = (deleted.final, deleted.places) == (proven.final, proven.places)
        return same_places and (horizon is None or deleted.newest < horizon)

    return _Removal(deleting(source, condition), is_proven)
