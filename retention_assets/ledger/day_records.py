"""Turns the ledger's days into the journal's records, and records back into days."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from psycopg.sql import SQL, Composable

from retention_assets.format.journal import (
    DayRecord,
    Purge,
    Restore,
)
from retention_assets.format.keys import RevisionKey
from retention_assets.format.lines import NO_LINES, LineSet
from retention_assets.format.manifest import FORMAT_VERSION
from retention_assets.ledger.days import Entry, Ledger, lines_from, lines_literal
from retention_assets.ledger.lease import is_leased

_CHANGED = """
select * from (
    select archive_date, journaled, busy, hashtextextended(concat_ws(' ',
        manifest_sha256, state, doubtful, busy, announced_key, disowned, files, expired,
        (select sum(deleted[1]) from {ledger}.tb_log_archive_checkpoint
         where {mine} and archive_date = r.archive_date),
        (select count(*) from {ledger}.tb_log_archive_restore
         where {mine} and archive_date = r.archive_date)), 0) as digest
    from (select *, case when state = 'purging' then {leased} else false end as busy
          from {ledger}.tb_log_archive_run
          where {mine} and (revision > 0 or announced_key is not null or disowned <> '{{}}')
          offset 0) r) days
where {every_day} or journaled is distinct from digest"""

_PURGES = """
select archive_date, manifest_key, blocks, lines, tables, deleted
from {ledger}.tb_log_archive_checkpoint where {mine} and archive_date = any({days}::date[])
order by manifest_key, worker"""

_RESTORES = """
select archive_date, revision_name, lines, records, after_revision
from {ledger}.tb_log_archive_restore where {mine} and archive_date = any({days}::date[])
order by id"""

_DISOWN = """
insert into {ledger}.tb_log_archive_run as old
    (source, instance_id, archive_date, schema_version, disowned)
values ({source}, {instance}, {day}, {version}, {names})
on conflict (source, instance_id, archive_date) do update
set disowned = old.disowned || excluded.disowned"""

_PURGED_AGAIN = """
insert into {ledger}.tb_log_archive_checkpoint
    (source, instance_id, archive_date, manifest_key, worker, blocks, lines, tables, deleted,
     reported_deleted, reported)
select {source}, {instance}, {day}, {manifest}, 0, {blocks}::int[], {lines}, {tables}::text[],
       {rows}::int8[], {rows}::int8[], true
where not exists (select from {ledger}.tb_log_archive_checkpoint
                  where {mine} and archive_date = {day} and strpos(manifest_key, {name}) > 0)"""

_RESTORED_AGAIN = """
insert into {ledger}.tb_log_archive_restore
    (source, instance_id, archive_date, records, after_revision, revision_name, lines)
select {source}, {instance}, {day}, {records}, {after}, {name}, {lines}
where (select count(*) from {ledger}.tb_log_archive_restore
       where {mine} and archive_date = {day}) <= {position}"""


@dataclass(frozen=True)
class Changes:
    records: tuple[DayRecord, ...]
    digests: dict[date, int]


def changed_days(ledger: Ledger, *, every_day: bool) -> Changes:
    """The digests are read first, so a day that changes meanwhile still counts as changed."""
    leased = is_leased(ledger, SQL("archive_date"))
    rows = ledger.read(_CHANGED, every_day=every_day, leased=leased)
    if not rows:
        return Changes((), {})
    days = sorted(row.archive_date for row in rows)
    entries, busy = ledger.entries(days), {row.archive_date for row in rows if row.busy}
    purges: defaultdict[date, defaultdict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for row in ledger.read(_PURGES, days=days):
        if key := RevisionKey.parse(row.manifest_key):
            purges[row.archive_date][key.name].append(row)
    restores = defaultdict(list)
    for row in ledger.read(_RESTORES, days=days):
        restores[row.archive_date].append(
            Restore(
                revision=row.revision_name,
                lines=lines_from(row.lines) if row.lines else NO_LINES,
                records=row.records,
                after_revision=row.after_revision,
            )
        )
    records = (_record(entries[day], purges[day], restores[day], day in busy) for day in days)
    return Changes(tuple(records), {row.archive_date: row.digest for row in rows})


_SHARED = (
    "state",
    "manifest_sha256",
    "schema_version",
    "files",
    "record_count",
    "final_count",
    "pending_count",
    "child_counts",
    "referred",
    "stored_bytes",
    "vanished_count",
    "archived_at",
    "purged_at",
)
"""The columns that a day's record has under the same name."""


def _record(
    entry: Entry, checkpoints: Mapping[str, list[Any]], restores: Sequence[Restore], busy: bool
) -> DayRecord:
    announced = RevisionKey.parse(entry.announced_key)
    return DayRecord(
        day=entry.archive_date,
        revision=entry.key.name if entry.key else None,
        purges=tuple(_purge(name, rows) for name, rows in checkpoints.items()),
        restores=tuple(restores),
        doubtful=entry.doubtful or busy,  # a purge that is under way deletes more than we list
        announced=announced.name if announced else None,
        disowned=tuple(entry.disowned),
        **{name: getattr(entry, name) for name in _SHARED},
    )


def _purge(name: str, checkpoints: list[Any]) -> Purge:
    rows: Counter[str] = Counter()
    for each in checkpoints:
        rows.update(dict(zip(each.tables, each.deleted, strict=True)))
    return Purge(
        revision=name,
        lines=LineSet.union(lines_from(each.lines) for each in checkpoints),
        blocks=tuple(number for each in checkpoints for number in each.blocks),
        tables=tuple(rows),
        rows=tuple(rows.values()),
    )


def moved(ledger: Ledger) -> Composable:
    """Another database may have used the same transaction ids, or journaled these days."""
    return ledger.sql(
        "update {ledger}.tb_log_archive_run set exported_xid = null, journaled = null where {mine}"
    )


def disowned(ledger: Ledger, day: date, names: list[str]) -> Composable:
    """A copy of the database wrote these revisions, and they are no part of the history."""
    return ledger.sql(_DISOWN, day=day, version=FORMAT_VERSION, names=names)


def doubted(ledger: Ledger, day: date) -> Composable:
    return ledger.taken_up(day, doubtful=True, adopted=True)


def day_forgotten(ledger: Ledger, day: date) -> Composable:
    """The day is to be archived anew. Nothing of it may have been purged."""
    return day_taken_up(ledger, DayRecord(day=day), "")[0]


def day_taken_up(ledger: Ledger, record: DayRecord, folder: str) -> list[Composable]:
    """Makes the ledger's day what the record says. `folder` is the day's, in the store."""

    def key_of(name: str) -> RevisionKey:
        return RevisionKey.named(folder, name)

    key = key_of(record.revision) if record.revision else None
    day = ledger.taken_up(
        record.day,
        revision=key.revision if key else 0,
        manifest_key=key and key.manifest,
        adopted=record.doubtful,
        doubtful=record.doubtful,
        announced_key=record.announced and key_of(record.announced).manifest,
        disowned=list(record.disowned),
        **{name: getattr(record, name) for name in _SHARED},
    )
    purges = (
        ledger.sql(
            _PURGED_AGAIN,
            day=record.day,
            name=purge.revision,
            manifest=key_of(purge.revision).manifest,
            blocks=list(purge.blocks),
            lines=lines_literal(purge.lines),
            tables=list(purge.tables),
            rows=list(purge.rows),
        )
        for purge in record.purges
    )
    restores = (
        ledger.sql(
            _RESTORED_AGAIN,
            day=record.day,
            records=restore.records,
            after=restore.after_revision,
            name=restore.revision,
            lines=lines_literal(restore.lines),
            position=position,
        )
        for position, restore in enumerate(record.restores)
    )
    return [day, *purges, *restores]
