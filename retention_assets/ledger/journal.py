"""The ledger's end of the journal: its head, the days that it lacks, and days taken back from it.

An entry is committed here before it is stored. So the ledger hands out each number once, and any
worker can store an entry that a crashed one left behind: the bytes are the same.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

from psycopg.sql import SQL, Composable

from retention_assets.format.journal import (
    DayRecord,
    EntryKey,
    Head,
    JournalEntry,
    Purge,
    Restore,
    Server,
)
from retention_assets.format.keys import RevisionKey
from retention_assets.format.lines import NO_LINES, LineSet
from retention_assets.format.manifest import FORMAT_VERSION, sha256
from retention_assets.ledger.days import Entry, Ledger, lines_from, lines_literal
from retention_assets.ledger.lease import is_leased
from retention_assets.postgres.compose import compose, literal

_STATE = """
select ledger_id::text, timezone, table_name, online_from, journal_head, journal_sha256,
       journal_unstored, journal_left, journal_steps, clock_timestamp() as now,
       (select system_identifier from pg_control_system()) as cluster, current_database() as name,
       made_in, made_by,
       exists (select from {ledger}.tb_log_archive_run where {mine} and revision > 0) as archived,
       pg_postmaster_start_time() as started_at,
       coalesce(host(inet_server_addr()), 'localhost') || ':' || current_setting('port') as address
from {ledger}.tb_log_archive_source where {mine}"""

_STEP = """
update {ledger}.tb_log_archive_source set journal_steps = journal_steps + 1
where {mine} and {condition} returning case when journal_unstored is null then journal_head end"""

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

DURABLE = SQL("""
select set_config('synchronous_commit', 'local', true)
where current_setting('synchronous_commit') = 'off'""")
"""For a commit that a write to the store follows. A crash must not leave the store ahead."""

_SEAL = """
with sealed as (
    update {ledger}.tb_log_archive_source
    set journal_head = {head}, journal_sha256 = {sha256}, journal_unstored = {content}
    where {mine} and journal_sha256 is not distinct from {previous} and journal_unstored is null
      and ({open} or journal_steps = {steps})
    returning 1),
marked as (
    update {ledger}.tb_log_archive_run set journaled = digest
    from sealed, unnest({days}::date[], {digests}::int8[]) days (day, digest)
    where {mine} and archive_date = day and journaled is distinct from digest)
select count(*) from sealed"""

_STORED = """
update {ledger}.tb_log_archive_source set journal_unstored = null
where {mine} and journal_sha256 = {sha256}"""

_FOLLOW = """
update {ledger}.tb_log_archive_source
set journal_head = {head}, journal_sha256 = {sha256}, journal_unstored = null,
    journal_left = journal_left || {left}::text[]
where {mine}"""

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
class JournalState:
    """The source's row in the ledger, and the server that has it. The migration explains both."""

    ledger_id: str
    timezone: str
    table: str
    online_from: datetime | None
    head: Head | None
    key: EntryKey | None
    unstored: bytes | None
    left: list[str]
    steps: int
    now: datetime
    server: Server
    made_by: Server
    """The one that entered the source in the ledger. Its address is not known."""
    has_revisions: bool

    @property
    def stored_sha256(self) -> str | None:
        """Of the newest entry that is known to be in the store."""
        if self.head and self.unstored:
            return self.head.previous_sha256
        return self.key.sha256 if self.key else None

    def is_as(self, other: "JournalState") -> bool:
        return (self.key, self.unstored) == (other.key, other.unstored)


def read_state(ledger: Ledger) -> JournalState:
    (row,) = ledger.read(_STATE)
    head = Head.model_validate(row.journal_head) if row.journal_head else None
    return JournalState(
        row.ledger_id,
        row.timezone,
        row.table_name,
        row.online_from,
        head,
        EntryKey(head.number, row.journal_sha256) if head else None,
        row.journal_unstored,
        row.journal_left,
        row.journal_steps,
        row.now,
        Server(
            database_id=f"{row.cluster}/{row.name}", started_at=row.started_at, address=row.address
        ),
        Server(database_id=f"{row.cluster}/{row.made_in}", started_at=row.made_by, address=""),
        row.archived,
    )


def has_head(ledger: Ledger) -> bool:
    query = "select journal_sha256 from {ledger}.tb_log_archive_source where {mine}"
    return any(row.journal_sha256 for row in ledger.read(query))


def step_begun(ledger: Ledger) -> Composable:
    """Gives the head, if it is stored. An entry that closes the journal must know of this step."""
    return ledger.sql(_STEP, condition=SQL("true"))


def write_if_unchanged(ledger: Ledger, state: JournalState, statements: list[Composable]) -> bool:
    """False, with nothing written, if another worker has got there first."""
    same = compose(
        "journal_steps = {steps} and journal_sha256 is not distinct from {sha256}",
        steps=state.steps,
        sha256=state.key and state.key.sha256,
    )
    with ledger.database.transaction() as transaction:
        if not transaction.rows(ledger.sql(_STEP, condition=same)):
            return False
        transaction.commit_with_next()
        transaction.raw(*statements)
    return True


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


def seal(ledger: Ledger, state: JournalState, entry: JournalEntry, changes: Changes) -> bool:
    """Makes the entry the head. False if there is another by now, or work that it misses."""
    content = entry.to_bytes()
    statement = ledger.sql(
        _SEAL,
        head=literal(entry.head.model_dump(mode="json")),
        sha256=sha256(content),
        content=content,
        previous=entry.previous_sha256,
        open=entry.open,
        steps=state.steps,
        days=list(changes.digests),
        digests=list(changes.digests.values()),
    )
    with ledger.database.transaction(opening=[DURABLE]) as transaction:
        transaction.commit_with_next()
        return bool(transaction.value(statement))


def entry_stored(ledger: Ledger, key: EntryKey) -> Composable:
    return ledger.sql(_STORED, sha256=key.sha256)


def head_taken_up(
    ledger: Ledger, state: JournalState, key: EntryKey | None, head: Head | None
) -> Composable:
    """The journal goes on from this entry of the store's, or begins anew."""
    left = [state.key.sha256] if state.key else []
    if state.unstored and state.head and state.head.previous_sha256:
        left.append(state.head.previous_sha256)
    return ledger.sql(
        _FOLLOW,
        head=literal(head.model_dump(mode="json") if head else None),
        sha256=key and key.sha256,
        left=left,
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
