"""What a purge leaves in the ledger: a checkpoint with each delete, and at its end an event."""

import json
from collections import Counter
from dataclasses import dataclass
from datetime import date
from typing import Any

from psycopg.sql import SQL, Composable, Composed, Literal

from retention_assets.config.model import AUDIT_PLACEHOLDER
from retention_assets.errors import ConfigError, DatabaseError, Unavailable
from retention_assets.format.keys import RevisionKey
from retention_assets.format.lines import LineSet
from retention_assets.format.manifest import Revision, extents_of
from retention_assets.ledger.days import Ledger, lines_from, lines_literal
from retention_assets.ledger.restores import put_back_lines
from retention_assets.postgres.compose import compose

ACTOR = "retention_worker"

# Each worker adds to a row of its own, so that their transactions never conflict.
_CHECKPOINT = """
insert into {ledger}.tb_log_archive_checkpoint as old
    (source, instance_id, archive_date, manifest_key, worker, blocks, lines, tables, deleted,
     freed_bytes)
values ({source}, {instance}, {day}, {manifest}, {worker}, '{{}}', {lines}, {tables}, {deleted},
        {freed})
on conflict (source, instance_id, archive_date, manifest_key, worker) do update
set lines = old.lines + excluded.lines, tables = excluded.tables, reported = false,
    freed_bytes = old.freed_bytes + excluded.freed_bytes,
    deleted = array(select coalesce(a, 0) + b
                    from unnest(old.deleted, excluded.deleted) u (a, b))"""

_CHECKPOINTS = """
select manifest_key, blocks, lines, tables, deleted, reported, reported_deleted
from {ledger}.tb_log_archive_checkpoint where {mine} and archive_date = {day}"""

_CLOSE = """
update {ledger}.tb_log_archive_checkpoint set reported = true, reported_deleted = deleted
where {mine} and archive_date = {day} and not reported"""

_EVENT = """
insert into {ledger}.tb_log_archive_event (actor, source, instance_id, archive_date, details)
values ({actor}, {source}, {instance}, {day}, {details})"""


def checkpoint(
    ledger: Ledger,
    day: date,
    manifest_key: str,
    worker: int,
    lines: LineSet,
    rows: dict[str, int],
    freed_bytes: int = 0,
) -> Composable:
    """These lines are purged. `rows` has the count for each table, the source's own first."""
    return ledger.sql(
        _CHECKPOINT,
        day=day,
        manifest=manifest_key,
        worker=worker,
        lines=lines_literal(lines),
        tables=list(rows),
        deleted=list(rows.values()),
        freed=freed_bytes,
    )


def purged_lines(ledger: Ledger, revision: Revision) -> LineSet:
    """The lines that were purged under this revision."""
    rows = ledger.read(_CHECKPOINTS, day=revision.key.day)
    own = [row for row in rows if revision.key.name in row.manifest_key]
    extents = extents_of(revision.manifest.blocks)
    blocks = LineSet(extents[number].final for row in own for number in row.blocks)
    lines = LineSet.union(lines_from(row.lines) for row in own)
    # What a restore has put back was purged, even if this ledger never saw that purge.
    lines |= put_back_lines(ledger, revision.key)
    return blocks | (lines & revision.manifest.final_lines)


def revisions_purged(ledger: Ledger, days: list[date]) -> list[RevisionKey]:
    """Those under which any row of these days was purged."""
    rows = ledger.read(
        "select distinct manifest_key from {ledger}.tb_log_archive_checkpoint "
        "where {mine} and archive_date = any({days}::date[])",
        days=days,
    )
    return [key for row in rows if (key := RevisionKey.parse(row.manifest_key))]


@dataclass(frozen=True)
class Unreported:
    """What has been deleted since the day's last audit event."""

    rows: dict[str, int]
    manifest_keys: list[str]


def unreported(ledger: Ledger, day: date) -> Unreported:
    rows = [row for row in ledger.read(_CHECKPOINTS, day=day) if not row.reported]
    counts: Counter[str] = Counter()
    for row in rows:
        counts.update(dict(zip(row.tables, row.deleted, strict=True)))
        counts.subtract(dict(zip(row.tables, row.reported_deleted, strict=False)))
    return Unreported(dict(counts), sorted({row.manifest_key for row in rows}))


def checkpoints_reported(ledger: Ledger, day: date) -> Composable:
    return ledger.sql(_CLOSE, day=day)


def audit_event(
    ledger: Ledger, day: date, details: dict[str, Any], audit_sql: str | None
) -> list[Composable]:
    text = json.dumps(details)
    event = ledger.sql(_EVENT, actor=ACTOR, day=day, details=text)
    return [event, users_statement(audit_sql, ledger.source, day, text)] if audit_sql else [event]


def check_audit_sql(ledger: Ledger, day: date, audit_sql: str) -> None:
    """Have PostgreSQL plan the statement, so that a mistake shows before any row is deleted."""
    statement = users_statement(audit_sql, ledger.source, day, "{}")
    try:
        with ledger.database.transaction() as transaction:
            transaction.alone(compose("explain {it}", it=statement))
    except Unavailable:
        raise
    except DatabaseError as error:
        raise ConfigError(f"purge.audit_sql cannot run. {error}") from None


def users_statement(audit_sql: str, source: str, day: date, details: str) -> Composable:
    """Untyped literals fit a text, json or date column alike, and a stray % needs no escape."""
    values = {"actor": ACTOR, "details": details, "source": source, "period": day.isoformat()}
    pieces = AUDIT_PLACEHOLDER.split(audit_sql + "\n")
    return Composed(
        [Literal(values[piece]) if n % 2 else SQL(piece) for n, piece in enumerate(pieces)]
    )
