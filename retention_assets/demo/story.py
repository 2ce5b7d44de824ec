"""`retention demo`: a throwaway installation, and an incident played on it.

Every figure that it prints is read from the result.
"""

import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any

import psycopg
import yaml

from retention_assets.admin.setup import set_up
from retention_assets.config import Config, load_config
from retention_assets.days import ONE_DAY, day_end, day_of
from retention_assets.demo import data
from retention_assets.demo.postgres import ThrowawayPostgres, throwaway_postgres
from retention_assets.demo.processes import scratch_directory
from retention_assets.errors import RetentionError
from retention_assets.history.query import query
from retention_assets.online import AttemptLog
from retention_assets.run.catch_up import Request, run
from retention_assets.run.outcomes import Archived, Failed, NotPurged, Outcome, Purged
from retention_assets.run.restore import restore
from retention_assets.run.services import Services

ZONE = "Asia/Shanghai"
DAYS = 4
STUCK_ROWS = 458
_ROWS_A_DAY = 25_000


_QUESTION = "select result, count(*) from integration group by all order by all"
_SIZE = "select sum(pg_total_relation_size(relid)) from pg_partition_tree('tb_integration_log')"
_DIGEST = "select md5(string_agg(t::text, '' order by id)) from {rows}"


@dataclass(frozen=True)
class Installation:
    postgres: ThrowawayPostgres
    connection: psycopg.Connection[Any]
    file: Path
    config: Config
    days: list[date]

    def count(self, rows: str) -> int:
        (found,) = self.connection.execute(f"select count(*) from {rows}").fetchall()
        return int(found[0])


@contextmanager
def throwaway_installation(
    past_days: int = DAYS, rows_a_day: int = _ROWS_A_DAY, keep_days: int = 0
) -> Iterator[Installation]:
    """The first day has the stuck rows. The user's own Dagster instance is not touched."""
    os.environ.pop("DAGSTER_HOME", None)
    os.environ["DAGSTER_DISABLE_TELEMETRY"] = "true"
    today = day_of(datetime.now(UTC), ZONE)
    days = [today - ONE_DAY * back for back in range(past_days, 0, -1)]
    with (
        throwaway_postgres() as postgres,
        scratch_directory("demo") as folder,
        psycopg.connect(postgres.url, autocommit=True) as connection,
    ):
        data.create_tables(connection)
        data.partition_integration_log(connection, days, ZONE)
        for day in days:
            stuck = STUCK_ROWS if day == days[0] else 0
            data.add_integration_rows(connection, day, ZONE, rows_a_day, stuck)
            data.add_audit_events(connection, day, ZONE, rows_a_day // 5)
        _todays_traffic(postgres.url)
        file = folder / "retention.yaml"
        truncating = data.SOURCES["integration"] | {"truncate_partitions": True}
        settings = {
            "timezone": ZONE,
            "start_date": days[0],
            "database": {"url": postgres.url},
            "purge": {"enabled": True, "keep_days": keep_days, "audit_sql": data.AUDIT_SQL},
            # The days are for the visitor to materialize.
            "schedule": {"enabled": False},
            "sources": data.SOURCES | {"integration": truncating},
        }
        file.write_text(yaml.safe_dump(settings, sort_keys=False))
        config = load_config(file)
        with Services(config) as services:
            set_up(services)
        yield Installation(postgres, connection, file, config, days)


def _todays_traffic(url: str) -> None:
    """Today's calls are logged with AttemptLog, so even those that fail are not left pending."""
    attempts = AttemptLog(
        url, "tb_integration_log", finished_column="finished_at", error_column="error_message"
    )
    for number in range(20):
        call = {"tenant_id": number, "provider": "billing", "operation": "orders.sync"}
        with suppress(TimeoutError), attempts.attempt(**call) as attempt:
            if number % 5 == 0:
                raise TimeoutError("upstream timed out")
            attempt.set(status_code=200)
    attempts.close()


def play(demo: Installation, say: Callable[[str], None]) -> None:
    # The scenes report the failures themselves.
    logging.getLogger("retention_assets").setLevel(logging.CRITICAL + 1)
    story = _Story(demo)
    scenes = (story.archive, story.tamper, story.rerun, story.finish_one, story.restore, story.ask)
    say(story.opening())
    for number, scene in enumerate(scenes, 1):
        say(f"\n{number}. " + scene().replace("\n", "\n   "))


class _Story:
    def __init__(self, demo: Installation) -> None:
        self._demo = demo
        self._before_today = f"created_at < '{day_end(demo.days[-1], ZONE)}'"
        self._events = f"tb_audit_event where {self._before_today}"
        self._logs = f"tb_integration_log t where {self._before_today}"
        later = f"{self._logs} and created_at >= '{day_end(demo.days[0], ZONE)}'"
        self._original = self._digest(later)

    def opening(self) -> str:
        count = self._demo.count
        return (
            f"{DAYS} past days hold {count(self._events):,} audit events with "
            f"{count('tb_audit_event_resource'):,} resources, and {count(self._logs):,} "
            f"integration rows.\n{self._pending():,} rows of {self._demo.days[0]} are stuck in "
            "pending."
        )

    def archive(self) -> str:
        began = time.monotonic()
        manifests = [each.manifest for each in _only(Archived, self._run(purge=False))]
        _expect("archived days", len(manifests), 2 * DAYS)
        return (
            f"Archived and proved {sum(m.record_count for m in manifests):,} records in "
            f"{time.monotonic() - began:.1f} s: "
            f"{sum(m.uncompressed_bytes for m in manifests) / 1e6:.1f} MB of JSON, stored as "
            f"{sum(m.compressed_bytes for m in manifests) / 1e6:.1f} MB."
        )

    def tamper(self) -> str:
        events, size = self._demo.count(self._events), self._megabytes()
        self._demo.connection.execute("update tb_audit_event set actor_id = 'nobody' where id = 42")
        outcomes = self._run(archive=False)
        failures = _only(Failed, outcomes)
        _expect("failed days", len(failures), 1)
        _expect("audit events", self._demo.count(self._events), events)
        _expect("integration rows", self._demo.count(self._logs), STUCK_ROWS)
        check = next(check for check in failures[0].checks if not check.passed)
        return (
            f"Someone edits an archived audit event. The gate stops audit {failures[0].day}:\n"
            f"{check.name} expected {check.expected[:12]}, found {check.found[:12]}.\n"
            f"All {events:,} events stay, and {len(_only(NotPurged, outcomes))} later days wait.\n"
            f"The other source goes on: {_deleted(outcomes):,} integration rows are purged, and "
            f"the {self._pending()} pending rows stay.\nIts partitions are truncated, so the disk "
            f"comes back: the table shrinks from {size:.1f} MB to {self._megabytes():.1f} MB."
        )

    def rerun(self) -> str:
        outcomes = self._run()
        _expect("audit events", self._demo.count(self._events), 0)
        return (
            f"The next run archives the edited day as revision {_revision(outcomes)}, keeps the "
            f"first beside it,\nand purges {_deleted(outcomes):,} events and resources."
        )

    def finish_one(self) -> str:
        self._demo.connection.execute(
            "update tb_integration_log set result = 'success' "
            f"where id = (select min(id) from {self._logs})"
        )
        outcomes = self._run()
        _expect("integration rows", self._demo.count(self._logs), STUCK_ROWS - 1)
        return (
            f"One pending row finishes. Revision {_revision(outcomes)} takes it, "
            f"{_deleted(outcomes)} row is purged, and {self._pending()} stay."
        )

    def restore(self) -> str:
        days = self._demo.days
        with Services(self._demo.config) as services:
            restored = restore(services, "integration", days[1], days[-1], into="restored")
        _expect("digest", self._digest("restored.tb_integration_log t"), self._original)
        return (
            f"Restored {days[1]} to {days[-1]} from the store: "
            f"{sum(restored.inserted.values()):,} rows, each the same as before."
        )

    def ask(self) -> str:
        answer = query(_QUESTION, config=self._demo.config)
        assert answer.frame is not None
        rows = list(answer.frame.itertuples(index=False))
        _expect("archived records", sum(calls for _, calls in rows), DAYS * _ROWS_A_DAY)
        found = ", ".join(f"{calls:,} {result}" for result, calls in rows)
        return (
            f'The archive answers questions, with no database:\nretention query "{_QUESTION}"\n'
            f"{found}\n{answer.coverage['integration']}"
        )

    def _run(self, *, archive: bool = True, purge: bool = True) -> list[Outcome]:
        with Services(self._demo.config) as services:
            return list(run(services, Request(archive=archive, purge=purge)))

    def _megabytes(self) -> float:
        return float(self._demo.connection.execute(_SIZE).fetchall()[0][0]) / 1e6

    def _pending(self) -> int:
        return self._demo.count("tb_integration_log where result = 'pending'")

    def _digest(self, rows: str) -> str:
        return str(self._demo.connection.execute(_DIGEST.format(rows=rows)).fetchall()[0][0])


def _only[Kind](kind: type[Kind], outcomes: list[Outcome]) -> list[Kind]:
    return [outcome for outcome in outcomes if isinstance(outcome, kind)]


def _deleted(outcomes: list[Outcome]) -> int:
    return sum(sum(purged.deleted.values()) for purged in _only(Purged, outcomes))


def _revision(outcomes: list[Outcome]) -> int:
    return max(archived.manifest.revision for archived in _only(Archived, outcomes))


def _expect(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise RetentionError(
            f"The demo went wrong. Its {what}: expected {expected}, found {found}."
        )
