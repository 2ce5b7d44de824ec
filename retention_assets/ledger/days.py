"""Each day's entry in the ledger, and every change that an entry can go through.

missing --archived--> archived --purge_began--> purging --purge_completed--> purged
                         ^------------------- archived (a new revision) -------'
"""

from dataclasses import dataclass, field, fields
from datetime import date, datetime
from decimal import Decimal
from typing import Any, Literal

from psycopg.sql import SQL, Composable, Identifier
from psycopg.types.multirange import Multirange

from retention_assets.config import Config
from retention_assets.days import ONE_DAY
from retention_assets.format.comparison import Edits
from retention_assets.format.keys import RevisionKey
from retention_assets.format.lines import LineSet
from retention_assets.format.manifest import FORMAT_VERSION, Revision, files_of, sha256
from retention_assets.postgres.compose import compose, joined, literal
from retention_assets.postgres.database import Database

State = Literal["missing", "archived", "purging", "purged"]
Step = Literal["archive", "gate", "purge"]

ACKNOWLEDGED = """exists (
    select from {ledger}.tb_log_archive_hold
    where {mine} and archive_date = r.archive_date and released_at is null
      and created_at > r.lost_since)"""
"""A hold acknowledges a loss only if it was added after the files were last seen whole."""

_HOLD = """(
    select string_agg(reason, '; ' order by id) from {ledger}.tb_log_archive_hold
    where {mine} and archive_date = r.archive_date and released_at is null)"""

_HOLDS = "select archive_date, {hold} as hold from unnest({days}::date[]) r (archive_date)"

_ENTRIES = """
select {columns}, coalesce(c.current, 0) as purged_of_revision,
       {acknowledged} as loss_acknowledged,
       coalesce(c.freed, 0) as freed_bytes,
       coalesce(c.purged, 0) - (
           select coalesce(sum(records), 0)::int8 from {ledger}.tb_log_archive_restore
           where {mine} and archive_date = r.archive_date and after_revision < r.revision
       ) as purged_count, {hold} as hold
from {ledger}.tb_log_archive_run r, lateral (
    select sum(deleted[1])::int8 as purged, sum(freed_bytes)::int8 as freed,
           sum(deleted[1]) filter (where manifest_key = r.manifest_key)::int8 as current
    from {ledger}.tb_log_archive_checkpoint where {mine} and archive_date = r.archive_date) c
where {mine} and {which} order by archive_date"""

_SET = """
insert into {ledger}.tb_log_archive_run (source, instance_id, archive_date, {names})
values ({source}, {instance}, {day}, {values})
on conflict (source, instance_id, archive_date) do update set {updates}"""

_FIRST_BLOCKER = """
select day::date, r.error is not null as failed
from generate_series({first}::timestamp, {last}::timestamp, '1 day') day
left join (select * from {ledger}.tb_log_archive_run where {mine}) r on r.archive_date = day::date
where (r.state is null or r.state = 'missing' or r.state <> 'purged' and r.error is not null)
  and day::date not in (
    select archive_date from {ledger}.tb_log_archive_hold where {mine} and released_at is null)
order by failed desc, day limit 1"""


@dataclass(frozen=True)
class Entry:
    """One day of one source. The migrations explain the columns."""

    source: str
    archive_date: date
    instance_id: str = ""
    schema_version: int = FORMAT_VERSION
    state: State = "missing"
    revision: int = 0
    manifest_key: str | None = None
    manifest_sha256: str | None = None
    record_count: int = 0
    final_count: int = 0
    pending_count: int = 0
    child_counts: dict[str, int] = field(default_factory=dict)
    referred: dict[str, int] = field(default_factory=dict)
    stored_bytes: int = 0
    vanished_count: int = 0
    exported_xid: int | None = None
    fingerprint: Decimal | None = None
    adopted: bool = False
    doubtful: bool = False
    edits_to_report: int = 0
    edits_period: str | None = None
    edits_digest: str | None = None
    announced_key: str | None = None
    waiting: bool = False
    failed_step: Step | None = None
    error: str | None = None
    failures: int = 0
    archived_at: datetime | None = None
    purged_at: datetime | None = None
    verified_at: datetime | None = None
    files: dict[str, int | None] = field(default_factory=dict)
    lost: str | None = None
    expired: bool = False
    disowned: list[str] = field(default_factory=list)

    purged_count: int = 0
    """Less those that were restored, once a revision has found them online again."""
    purged_of_revision: int = 0
    freed_bytes: int = 0
    loss_acknowledged: bool = False
    hold: str | None = None
    """The reasons of the holds on this day."""

    @property
    def key(self) -> RevisionKey | None:
        """Of the newest revision, under the prefix that the store had when it was written."""
        return RevisionKey.parse(self.manifest_key)

    @property
    def next_revision(self) -> int:
        """Past those of a copy too, so that the last name in the day's folder is ours."""
        return max([self.revision, *(int(name[1:7]) for name in self.disowned)]) + 1

    @property
    def day_count(self) -> int:
        """The newest revision is not the whole day: add what was purged before it."""
        return self.record_count + self.purged_count - self.purged_of_revision

    @property
    def referred_count(self) -> int:
        """The final records that the purge has left online, because other rows refer to them."""
        return sum(self.referred.values())

    @property
    def revision_purged(self) -> bool:
        """Whether a row may have been purged under the newest revision."""
        return self.adopted or self.purged_of_revision > 0

    @property
    def deletable_count(self) -> int:
        """The final records of the newest revision that are still to be purged."""
        return 0 if self.state == "purged" else self.final_count - self.purged_of_revision


_COMPUTED = ("loss_acknowledged", "purged_count", "purged_of_revision", "freed_bytes", "hold")
_COLUMNS = joined(Identifier("r", f.name) for f in fields(Entry) if f.name not in _COMPUTED)
_NO_ERROR: dict[str, Any] = {"failed_step": None, "error": None}


def lines_literal(lines: LineSet) -> Composable:
    ranges = ",".join(f"[{each.start},{each.stop})" for each in lines.ranges)
    return compose("{text}::int8multirange", text=f"{{{ranges}}}")


def lines_from(column: Multirange[int]) -> LineSet:
    return LineSet(range(each.lower or 0, each.upper or 0) for each in column)


@dataclass(frozen=True)
class Export:
    """What only the worker that wrote a revision knows of the rows that it read."""

    next_xid: int
    fingerprint: int


class Ledger:
    """One source's part of the ledger. It never holds a row's content.

    The methods below `Transitions` only build statements. A worker commits them with `Lease.write`,
    so that it changes nothing once it has lost the day.
    """

    def __init__(self, database: Database, config: Config, source: str) -> None:
        self.database = database
        self.source = source
        self.config = config
        own = {"source": literal(source), "instance": literal(config.instance_id)}
        self._own = own | {
            "ledger": Identifier(config.database.ledger_schema),
            "mine": compose("source = {source} and instance_id = {instance}", **own),
        }

    def sql(self, template: str, /, **parts: Any) -> Composable:
        """A statement in which `{ledger}` is our schema, and `{mine}` picks this source's rows."""
        return compose(template, **self._own, **parts)

    def read(self, template: str, /, **parts: Any) -> list[Any]:
        return self.database.read(self.sql(template, **parts))

    def write(self, *statements: Composable) -> None:
        with self.database.transaction() as transaction:
            transaction.commit_with_next()
            transaction.raw(*statements)

    def entries(self, days: list[date] | None = None) -> dict[date, Entry]:
        """Of those of the days that the ledger has a row for, oldest first."""
        some = compose("archive_date = any({days}::date[])", days=days)
        rows = self.read(
            _ENTRIES,
            columns=_COLUMNS,
            which=SQL("true") if days is None else some,
            acknowledged=self.sql(ACKNOWLEDGED),
            hold=self.sql(_HOLD),
        )
        return {row.archive_date: Entry(**row._asdict()) for row in rows}

    def entry_of_each(self, days: list[date]) -> list[Entry]:
        """A day that has no row is `missing`, and may be on hold all the same."""
        found = self.entries(days)
        if missing := [day for day in days if day not in found]:
            for day, hold in self.read(_HOLDS, days=missing, hold=self.sql(_HOLD)):
                found[day] = Entry(self.source, day, hold=hold)
        return [found[day] for day in days]

    def entry(self, day: date) -> Entry:
        return self.entry_of_each([day])[0]

    def first_blocker(self, before: date) -> tuple[date, bool] | None:
        """An earlier day, not on hold, that failed (True) or else is missing (False)."""
        first, last = self.config.first_day(self.source), before - ONE_DAY
        rows = self.read(_FIRST_BLOCKER, first=first, last=last)
        return (rows[0].day, rows[0].failed) if rows else None

    def online_from(self) -> datetime | None:
        rows = self.read("select online_from from {ledger}.tb_log_archive_source where {mine}")
        return rows[0].online_from if rows else None

    def has_revisions(self) -> bool:
        query = "select revision from {ledger}.tb_log_archive_run where {mine} and revision > 0"
        return bool(self.read(query + " limit 1"))

    # Transitions

    def announced(self, key: RevisionKey) -> Composable:
        """This manifest is about to be written, and may appear at any later time."""
        return self._set(key.day, announced_key=key.manifest)

    def archived(
        self, before: Entry, revision: Revision, *, export: Export | None, vanished: int
    ) -> Composable:
        """The day has a new revision, which this worker wrote or a crashed one had announced."""
        return self._new_revision(
            before,
            revision,
            exported_xid=export and export.next_xid,
            fingerprint=export and export.fingerprint,
            vanished_count=before.vanished_count + vanished,
            adopted=False,
            doubtful=False,
            announced_key=None,
        )

    def taken_up(self, day: date, **columns: object) -> Composable:
        """These columns come from the store, so what we knew of the day's online rows is void."""
        void = dict.fromkeys(("exported_xid", "fingerprint", "journaled", "lost", "lost_since"))
        return self._set(day, **void, expired=False, **_NO_ERROR, **columns)

    def adopted_unreadable(self, key: RevisionKey, manifest_sha256: str) -> Composable:
        """The next revision is numbered past this damaged one, and no gate will accept it."""
        return self._set(
            key.day,
            state="archived",
            revision=key.revision,
            manifest_key=key.manifest,
            manifest_sha256=manifest_sha256,
            exported_xid=None,
            adopted=True,
            doubtful=True,
        )

    def edits_found(self, before: Entry, edits: Edits, period: str) -> list[Composable]:
        """By a gate or by the next revision. The very edits that were found last are no news."""
        digest = sha256(f"{before.manifest_sha256} {edits}".encode())
        if not edits.records or digest == before.edits_digest:
            return []
        day, records = before.archive_date, before.edits_to_report + edits.records
        return [self._set(day, edits_to_report=records, edits_period=period, edits_digest=digest)]

    def edits_reported(self, told: Entry) -> Composable:
        """Unless another worker has found others in the meantime."""
        return self.sql(
            "update {ledger}.tb_log_archive_run set edits_to_report = 0, edits_period = null "
            "where {mine} and archive_date = {day} and edits_digest is not distinct from {digest}",
            day=told.archive_date,
            digest=told.edits_digest,
        )

    def edits_settled(self, day: date) -> Composable:
        """A gate has passed, so they are archived or undone. Making them again would be news."""
        return self._set(day, edits_digest=None)

    def found_unchanged(self, day: date, fingerprint: int) -> Composable:
        """The online rows are exactly the newest revision's unpurged lines."""
        return self._set(day, fingerprint=fingerprint)

    def purge_requested(self, day: date) -> Composable:
        """The purge waits for an earlier day, whose run will take this day along."""
        return self._set(day, waiting=True)

    def purge_began(self, day: date, end: datetime) -> list[Composable]:
        return [self.boundary_moved(end), self._set(day, state="purging")]

    def boundary_moved(self, end: datetime) -> Composable:
        """The online boundary only ever moves forwards."""
        return self.sql(
            "update {ledger}.tb_log_archive_source set online_from = {end} "
            "where {mine} and coalesce(online_from < {end}, true)",
            end=end,
        )

    def purge_completed(self, day: date, now: datetime, referred: dict[str, int]) -> Composable:
        return self._set(
            day, state="purged", purged_at=now, referred=referred, waiting=False, **_NO_ERROR
        )

    def failed(self, before: Entry, step: Step, error: str) -> Composable:
        return self._set(
            before.archive_date,
            # A purged day has no purge left that could clear the error, but a gate can.
            failed_step="gate" if (before.state, step) == ("purged", "purge") else step,
            error=error,
            failures=before.failures + 1,
        )

    def recovered(self, day: date) -> Composable:
        """The step that had failed has now succeeded."""
        return self._set(day, **_NO_ERROR)

    def verified(self, day: date, now: datetime) -> Composable:
        """The day's stored files were read back, whatever was found."""
        return self._set(day, verified_at=now)

    def _new_revision(self, before: Entry, revision: Revision, **columns: object) -> Composable:
        manifest = revision.manifest
        # Files that are gone stay listed, or the new revision would make the day look whole.
        gone = before.files if before.expired or before.lost else {}
        return self._set(
            before.archive_date,
            state="archived",
            schema_version=manifest.schema_version,
            revision=manifest.revision,
            manifest_key=revision.key.manifest,
            manifest_sha256=revision.manifest_sha256,
            record_count=manifest.record_count,
            final_count=manifest.record_count - manifest.pending_count,
            pending_count=manifest.pending_count,
            child_counts=manifest.child_counts,
            files=gone | files_of(revision, before.files),
            stored_bytes=before.stored_bytes + manifest.compressed_bytes,
            archived_at=manifest.generated_at,
            referred={},
            **_NO_ERROR,
            **columns,
        )

    def _set(self, day: date, **columns: object) -> Composable:
        inserted = {"schema_version": FORMAT_VERSION} | columns
        updates = (compose("{c} = excluded.{c}", c=Identifier(name)) for name in columns)
        return self.sql(
            _SET,
            day=day,
            names=joined(map(Identifier, inserted)),
            values=joined(map(literal, inserted.values())),
            updates=joined(updates),
        )
