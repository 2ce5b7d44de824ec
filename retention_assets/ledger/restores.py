"""The purged records that live restores have put back, which the next revision holds again."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import date, datetime

from psycopg.sql import Composable

from retention_assets.format.keys import RevisionKey
from retention_assets.format.lines import LineSet
from retention_assets.ledger.days import Ledger, lines_from, lines_literal
from retention_assets.postgres.database import Transaction

_PUT_BACK = """
insert into {ledger}.tb_log_archive_restore
    (source, instance_id, archive_date, records, after_revision, revision_name, lines)
select {source}, {instance}, {day}, {records}, coalesce(max(revision), 0), {name}, {lines}
from {ledger}.tb_log_archive_run where {mine} and archive_date = {day}"""

_RESTORED = """
select revision_name, lines, after_revision, created_at
from {ledger}.tb_log_archive_restore where {mine} and archive_date = {day}"""


def put_back(ledger: Ledger, key: RevisionKey, lines: LineSet) -> Composable:
    """These purged lines are online again. It belongs in the transaction that inserts them."""
    return ledger.sql(
        _PUT_BACK, day=key.day, records=len(lines), name=key.name, lines=lines_literal(lines)
    )


def put_back_lines(ledger: Ledger, key: RevisionKey) -> LineSet:
    rows = ledger.read(_RESTORED + " and revision_name = {name}", day=key.day, name=key.name)
    return LineSet.union(lines_from(row.lines) for row in rows)


@dataclass(frozen=True)
class Restored:
    lines: dict[str, LineSet]
    """By the name of their revision."""
    unlisted_after: int
    """The last revision after which release 0.2.0 restored records, without saying which."""
    latest: datetime | None


def restored(ledger: Ledger, transaction: Transaction, day: date) -> Restored:
    """As of the transaction's snapshot, so that it agrees with the rows that the snapshot sees."""
    lines: defaultdict[str, list[LineSet]] = defaultdict(list)
    unlisted_after = 0
    rows = transaction.rows(ledger.sql(_RESTORED, day=day))
    for row in rows:
        if row.revision_name:
            lines[row.revision_name].append(lines_from(row.lines))
        else:
            unlisted_after = max(unlisted_after, row.after_revision)
    by_name = {name: LineSet.union(sets) for name, sets in lines.items()}
    return Restored(by_name, unlisted_after, max((row.created_at for row in rows), default=None))
