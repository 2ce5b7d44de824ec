"""The one DELETE of users' rows. It commits only if it removed proven rows, and nothing else."""

from collections import Counter
from collections.abc import Callable, Sequence
from datetime import date

from psycopg.pq.abc import PGresult
from psycopg.sql import SQL, Composable

from retention_assets.errors import DatabaseError, Mismatch, Refused
from retention_assets.format.lines import LineSet
from retention_assets.ledger import holds
from retention_assets.ledger.lease import require_lease
from retention_assets.ledger.purges import checkpoint
from retention_assets.postgres.compose import all_of, compose, joined
from retention_assets.postgres.database import Database, Transaction
from retention_assets.postgres.failures import CONFLICTS
from retention_assets.postgres.inspection import Inspection, signature_of
from retention_assets.postgres.records.rows import links, number, with_queries
from retention_assets.postgres.records.snapshot import BLOCK_SETTINGS, reading
from retention_assets.postgres.source import Source
from retention_assets.postgres.wal import compression
from retention_assets.proof.blocks import (
    ARCHIVE_AGAIN,
    BlockProof,
    ProvenRows,
    find_lines,
    prove_found,
)
from retention_assets.proof.day import LeasedDay
from retention_assets.proof.gate import Verified
from retention_assets.proof.records import ProvenRecords
from retention_assets.proof.rows import RowReader
from retention_assets.proof.versions import Ctid, Versions
from retention_assets.words import count

_RETRIES = 3

# The counters also hold what earlier transactions of the session deleted, so we read them twice.
_DELETED_SO_FAR = SQL("""
select oid::regclass, pg_stat_get_xact_tuples_deleted(oid) from pg_class
where relkind = 'r' and pg_stat_get_xact_tuples_deleted(oid) > 0""")
_UPDATED_SO_FAR = "select sum(pg_stat_get_xact_tuples_updated(oid)) from unnest({oids}::oid[]) oid"

_Proven = tuple[list[tuple[Composable, Versions]], list[list[ProvenRows]]]
"""The condition of each statement with the versions that it must return, and each day's share."""


class Held(Exception):
    """A hold was put on the day while it was being purged."""


class OtherVersions(Mismatch):
    """The DELETE removed other row versions than the proven ones, and was rolled back."""

    def __init__(self) -> None:
        problem = "Rows changed during the purge, so this batch was rolled back."
        super().__init__(problem, ARCHIVE_AGAIN, "the proven row versions", "others")


class ReachedOtherRows(Refused):
    """The DELETE removed or overwrote rows that are not proven, and was rolled back."""


def delete_blocks(verified: Verified, purger: Database, batch: Sequence[int], worker: int) -> None:
    """Delete the rows of these `verified.blocks` in one transaction, with their checkpoint."""
    proofs, line_by_line = [verified.blocks[n] for n in batch], False

    def prove(transaction: Transaction) -> _Proven:
        taken: set[Ctid] = set()
        rows = [_proven_rows(verified.day, transaction, p, line_by_line, taken) for p in proofs]
        return [(each.condition, each.versions) for each in rows], [rows]

    for retries_left in range(_RETRIES, -1, -1):
        try:
            return _delete([verified], purger, prove, worker)
        except (OtherVersions, DatabaseError) as error:
            rewritten = not isinstance(error, DatabaseError) or error.sqlstate in CONFLICTS
            if not rewritten or not retries_left:
                raise
            line_by_line = True  # a row was written since the gate, perhaps with the same content
    return None


def delete_records(records: ProvenRecords, purger: Database, worker: int) -> None:
    """Delete them in one statement, so that they may refer to each other, even across days."""
    proven = [(records.condition, records.versions)], [[rows] for rows in records.rows]
    _delete(records.days, purger, lambda _: proven, worker)


def plan_delete(transaction: Transaction, inspection: Inspection) -> None:
    """Has PostgreSQL check the privileges that the DELETE needs, without running it."""
    source = inspection.source.during([date(2000, 1, 1)])  # any day, so as to lock few partitions
    statement = _statement(RowReader(inspection), source, SQL("false"))
    transaction.raw(compose("explain {it}", it=statement))


def guard(days: Sequence[LeasedDay]) -> Composable:
    """The query that each transaction which removes rows has `require_guard` look at."""
    return compose(
        "select {ours}, {held}, {signature}",
        ours=all_of(day.lease.fence for day in days),
        held=joined((holds.is_held(day.ledger, day.date) for day in days), " or "),
        signature=signature_of(days[0].source),
    )


def require_guard(inspection: Inspection, state: PGresult) -> None:
    """The leases are still ours, no day is on hold, and the tables are as they were proven."""
    ours, held, signature = (state.get_value(0, column) or b"" for column in range(3))
    require_lease(ours == b"t")
    if held == b"t":
        raise Held
    inspection.require_current(signature.decode())


def _delete(
    days: Sequence[Verified], purger: Database, prove: Callable[[Transaction], _Proven], worker: int
) -> None:
    leased = [verified.day for verified in days]
    inspection, ledger, dates = leased[0].inspection, leased[0].ledger, [day.date for day in leased]
    source = inspection.source.during(dates)
    reader = leased[0].rows if len(leased) == 1 else RowReader(inspection, dates)
    # The locks come before the snapshot, so that the guard sees every hold and DDL that came first.
    opening = [
        *reading(source),
        *BLOCK_SETTINGS,
        *compression(purger),
        holds.freezing(ledger),
        source.lock("row exclusive"),
        SQL("set constraints all immediate"),  # so that no trigger runs after we have counted
    ]
    overwritable = [r for r in inspection.references if r.keeps and r.key.overwrites]
    oids = list({oid for each in overwritable for oid in each.referrer.partition_oids})
    updated = compose(_UPDATED_SO_FAR, oids=oids)
    with purger.transaction("delete", opening) as transaction:
        statements, shares = prove(transaction)
        state, updated_before, before, *returned, after, updated_after = transaction.raw(
            guard(leased),
            updated,
            _DELETED_SO_FAR,
            *(_statement(reader, source, condition) for condition, _ in statements),
            _DELETED_SO_FAR,
            updated,
        )
        require_guard(inspection, state)
        inspection.require_partitions_current(transaction, ledger.database)
        for (_, versions), result in zip(statements, returned, strict=True):
            if reader.parse(result).final != versions.final:
                raise OtherVersions
        expected = sum(sum(versions.final_counts) for _, versions in statements)
        _require_nothing_else_deleted(expected, _counters(after) - _counters(before))
        if number(updated_after, 0, 0) != number(updated_before, 0, 0):
            raise ReachedOtherRows(
                f"The purge would have changed rows that stay, through "
                f"{' or '.join(each.label for each in overwritable)}, so it was rolled back. "
                "Run `retention doctor`, and then run again."
            )
        checkpoints = [
            checkpoint_of(verified, share, worker)
            for verified, share in zip(days, shares, strict=True)
            if any(rows.lines for rows in share)
        ]
        if checkpoints:
            transaction.commit_with_next()
            transaction.raw(*checkpoints)


def checkpoint_of(
    verified: Verified, proven: list[ProvenRows], worker: int, freed_bytes: int = 0
) -> Composable:
    """The ledger's note of these rows. It belongs in the transaction that removes them."""
    day, key = verified.day, verified.entry.manifest_key or ""
    counts = {
        table.label: sum(rows.versions.final_counts[table.position] for rows in proven)
        for table in day.source.tables
    }
    lines = LineSet.union(rows.lines for rows in proven)
    return checkpoint(day.ledger, day.date, key, worker, lines, counts, freed_bytes)


def _proven_rows(
    day: LeasedDay,
    transaction: Transaction,
    proof: BlockProof,
    line_by_line: bool,
    taken: set[Ctid],
) -> ProvenRows:
    if not (line_by_line or proof.difference):
        return proof.rows(day.source)
    found = find_lines(day, transaction, proof.block, taken)
    taken.update(found.values())
    return prove_found(day, transaction, found)


def _statement(rows: RowReader, source: Source, condition: Composable) -> Composable:
    """Deletes the final records that meet `condition`, and lists their row versions.

    Parents and children go in one statement. Foreign keys are checked, and cascade, only at its
    end, when the children are gone already.
    """
    deletes = [
        (
            link.name,
            compose(
                "delete from {target} {using} where {condition} returning {outputs}",
                target=link.target,
                using=compose("using {parent}", parent=link.parent) if link.parent else SQL(""),
                condition=link.condition,
                outputs=link.outputs,
            ),
        )
        for link in links(source, condition, only_final=True)
    ]
    return joined([with_queries(deletes), rows.select_versions], "\n")


def _counters(result: PGresult) -> Counter[str]:
    rows = range(result.ntuples)
    return Counter({(result.get_value(n, 0) or b"").decode(): number(result, n, 1) for n in rows})


def _require_nothing_else_deleted(expected: int, deleted: Counter[str]) -> None:
    """The proven rows were all deleted, so if the totals are equal, no other row was."""
    found = deleted.total()
    if found < expected:
        raise Refused(
            "PostgreSQL did not count the deleted rows, so we cannot show that nothing else went, "
            "and rolled back. Set track_counts = on."
        )
    if found > expected:
        tables = ", ".join(f"{rows:,} of {table}" for table, rows in sorted(deleted.items()))
        raise ReachedOtherRows(
            f"Deleting {count(expected, 'archived row')} would have removed {found:,} ({tables}), "
            "so it was rolled back. A cascade or a trigger deletes rows that are in no archive. "
            "Make them part of the source with `children`, or stop that trigger from deleting."
        )
