"""The ledger: each day's state, counts and errors. It never holds a row's content."""

from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Any, Literal

from psycopg.sql import SQL, Composable, Identifier

from retention_assets.config import Config
from retention_assets.days import ONE_DAY
from retention_assets.format.schema import SCHEMA_VERSION
from retention_assets.postgres.compose import compose, joined, literal
from retention_assets.postgres.database import Database

State = Literal["missing", "archived", "purging", "purged"]
Step = Literal["archive", "gate", "purge"]

RETURNS = """
select archive_date, split_part(reason, ' ', 2)::int8 as records,
       split_part(reason, ' ', 6)::int as after_revision
from {ledger}.tb_log_archive_hold
where {mine} and released_at = created_at and reason ~ '^restored [0-9]+ records after revision '"""
"""Reads what returns.py writes."""

_ENTRIES = f"""
with back as materialized (
    select archive_date, after_revision, sum(records) as records from ({RETURNS}) r
    where {{which}} group by 1, 2)
select r.*, coalesce(c.current, 0) as purged_of_revision,
       coalesce(c.purged, 0) - (
           select coalesce(sum(records), 0)::int8 from back
           where archive_date = r.archive_date and after_revision < r.revision) as purged_count,
       (select string_agg(reason, '; ' order by id) from {{ledger}}.tb_log_archive_hold
        where {{mine}} and archive_date = r.archive_date and released_at is null) as hold
from {{ledger}}.tb_log_archive_run r, lateral (
    select sum(deleted[1])::int8 as purged,
           sum(deleted[1]) filter (where manifest_key = r.manifest_key)::int8 as current
    from {{ledger}}.tb_log_archive_checkpoint where {{mine}} and archive_date = r.archive_date) c
where {{mine}} and schema_version = {{version}} and {{which}} order by archive_date"""

_SAVE = """
insert into {ledger}.tb_log_archive_run (source, instance_id, schema_version, archive_date, {names})
values ({source}, {instance}, {version}, {day}, {values})
on conflict (source, instance_id, schema_version, archive_date) do update set {updates}"""

_FIRST_BLOCKER = """
select day::date, r.error is not null as failed
from generate_series({first}::timestamp, {last}::timestamp, '1 day') day
left join (select * from {ledger}.tb_log_archive_run where {mine} and schema_version = {version}) r
    on r.archive_date = day::date
where (r.state is null or r.state = 'missing' or r.state <> 'purged' and r.error is not null
       and r.blocking)
  and day::date not in (
    select archive_date from {ledger}.tb_log_archive_hold where {mine} and released_at is null)
order by failed desc, day limit 1"""


@dataclass(frozen=True)
class Entry:
    """One day of one source. schema.sql explains the columns."""

    source: str
    archive_date: date
    instance_id: str = ""
    schema_version: int = SCHEMA_VERSION
    state: State = "missing"
    revision: int = 0
    manifest_key: str | None = None
    manifest_sha256: str | None = None
    record_count: int = 0
    final_count: int = 0
    pending_count: int = 0
    child_counts: dict[str, int] = field(default_factory=dict)
    stored_bytes: int = 0
    vanished_count: int = 0
    horizon: int = 0
    adopted: bool = False
    announced_key: str | None = None
    waiting: bool = False
    failed_step: Step | None = None
    error: str | None = None
    blocking: bool = True
    failures: int = 0
    archived_at: datetime | None = None
    purged_at: datetime | None = None
    verified_at: datetime | None = None
    purged_count: int = 0
    """Less those that were restored, once a revision has found them online again."""
    purged_of_revision: int = 0
    hold: str | None = None
    """The reasons of the holds on this day."""

    @property
    def day_count(self) -> int:
        """The newest revision is not the whole day: add what was purged before it."""
        return self.record_count + self.purged_count - self.purged_of_revision

    @property
    def revision_purged(self) -> bool:
        """Whether a row may have been purged on the strength of the newest revision."""
        return self.adopted or self.purged_of_revision > 0

    @property
    def deletable_count(self) -> int:
        """The final records of the newest revision that are still online."""
        if self.state == "purged":
            return 0
        return self.final_count - self.purged_of_revision


class Ledger:
    """One source's part of the ledger."""

    def __init__(self, database: Database, config: Config, source: str) -> None:
        self.database = database
        self.source = source
        self._config = config

    def sql(self, template: str, /, **parts: Any) -> Composable:
        """A statement in which `{ledger}` is our schema, and `{mine}` picks this source's rows."""
        own = {"source": self.source, "instance": self._config.instance_id}
        return compose(
            template,
            ledger=Identifier(self._config.database.ledger_schema),
            mine=compose("source = {source} and instance_id = {instance}", **own),
            version=SCHEMA_VERSION,
            **own,
            **parts,
        )

    def read(self, template: str, /, **parts: Any) -> list[Any]:
        return self.database.read(self.sql(template, **parts))

    def write(self, *statements: Composable) -> None:
        with self.database.transaction() as transaction:
            transaction.commit_with_next()
            transaction.raw(*statements)

    def entries(self) -> dict[date, Entry]:
        rows = self.read(_ENTRIES, which=SQL("true"))
        return {row.archive_date: Entry(**row._asdict()) for row in rows}

    def entry(self, day: date) -> Entry:
        rows = self.read(_ENTRIES, which=compose("archive_date = {day}", day=day))
        return Entry(**rows[0]._asdict()) if rows else Entry(self.source, day)

    def saving(self, day: date, **changes: Any) -> Composable:
        """The statement that sets these columns of a day's entry."""
        names = [Identifier(name) for name in changes]
        return self.sql(
            _SAVE,
            day=day,
            names=joined(names),
            values=joined(map(literal, changes.values())),
            updates=joined(compose("{name} = excluded.{name}", name=name) for name in names),
        )

    def first_blocker(self, before: date) -> tuple[date, bool] | None:
        """An earlier day, not on hold, that failed (True) or else is missing (False)."""
        first, last = self._config.first_day(self.source), before - ONE_DAY
        rows = self.read(_FIRST_BLOCKER, first=first, last=last)
        return (rows[0].day, rows[0].failed) if rows else None

    def online_from(self) -> datetime | None:
        rows = self.read("select online_from from {ledger}.tb_log_archive_source where {mine}")
        return rows[0].online_from if rows else None

    def moving_boundary(self, to: datetime) -> Composable:
        """The statement that moves the online boundary, forwards only."""
        return self.sql(
            "update {ledger}.tb_log_archive_source set online_from = {to} "
            "where {mine} and coalesce(online_from < {to}, true)",
            to=to,
        )

    def has_revisions(self) -> bool:
        return bool(
            self.read(
                "select 1 as one from {ledger}.tb_log_archive_run "
                "where {mine} and revision > 0 limit 1"
            )
        )
