"""Proves records one by one, so that any set of them can be deleted together."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import date

from psycopg.sql import Composable

from retention_assets.postgres.records.snapshot import BLOCK_SETTINGS, Snapshot
from retention_assets.proof.blocks import ProvenRows, StoredBlock, at_ctids, find_lines, prove_found
from retention_assets.proof.gate import Verified
from retention_assets.proof.rows import RowReader
from retention_assets.proof.versions import Ctid, Versions

_SEAL = object()


@dataclass(frozen=True)
class ProvenRecords:
    """The records that meet `condition` had these versions, and gave lines of these days."""

    condition: Composable
    versions: Versions
    days: tuple[Verified, ...]
    rows: tuple[ProvenRows, ...]
    """Each day's share."""
    seal: object = field(repr=False)

    def __post_init__(self) -> None:
        if self.seal is not _SEAL:
            raise TypeError("Only a Matcher makes ProvenRecords.")


class Matcher:
    """Knows which stored line each record gives, in one snapshot of one source.

    Delete what it has proven only after that snapshot's `with` block has ended: see standby.py.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._days: dict[date, Verified] = {}
        self._lines: dict[Ctid, tuple[date, int]] = {}

    def match(self, verified: Verified, block: StoredBlock) -> dict[int, Ctid]:
        """Renders one of `verified.blocks`, and gives the record of each line that is online."""
        day = verified.day
        with self._snapshot.reader() as transaction:
            transaction.prepend(*BLOCK_SETTINGS)
            found = find_lines(day, transaction, block)
        self._days[day.date] = verified
        self._lines.update((record, (day.date, line)) for line, record in found.items())
        return found

    def prove(self, records: list[Ctid]) -> ProvenRecords:
        """Of records that were matched. Each is proven once, and then forgotten."""
        shares: defaultdict[date, dict[int, Ctid]] = defaultdict(dict)
        for record in records:
            day, line = self._lines.pop(record)
            shares[day][line] = record
        days = tuple(self._days[day] for day in shares)
        with self._snapshot.reader() as transaction:
            transaction.prepend(*BLOCK_SETTINGS)
            rows = tuple(prove_found(v.day, transaction, shares[v.day.date]) for v in days)
            condition, versions = rows[0].condition, rows[0].versions
            if len(days) > 1:
                condition = at_ctids(self._snapshot.source, shares, records)
                versions = RowReader(days[0].day.inspection, shares).versions(
                    transaction, condition
                )
        return ProvenRecords(condition, versions, days, rows, _SEAL)
