"""The ledger's end of the journal: its head. day_records.py has what an entry says of each day.

An entry is committed here before it is stored. So the ledger hands out each number once, and any
worker can store an entry that a crashed one left behind: the bytes are the same.
"""

from dataclasses import dataclass
from datetime import datetime

from psycopg.sql import SQL, Composable

from retention_assets.format.journal import (
    EntryKey,
    Head,
    JournalEntry,
    Server,
)
from retention_assets.format.manifest import sha256
from retention_assets.ledger.day_records import Changes
from retention_assets.ledger.days import Ledger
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

    def is_as(self, other: JournalState) -> bool:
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
