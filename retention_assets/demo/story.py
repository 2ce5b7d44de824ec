"""Plays the incident that this product makes impossible. Every figure is read from the result."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

from retention_assets.days import day_end
from retention_assets.demo.stage import DAYS, STUCK_ROWS, ZONE, Stage
from retention_assets.errors import RetentionError
from retention_assets.graph.in_process import run_in_process
from retention_assets.restore.restore import restore
from retention_assets.run.catch_up import Request
from retention_assets.run.outcomes import Archived, Failed, NotPurged, Outcome, Purged
from retention_assets.run.services import Services

Kind = TypeVar("Kind")

_DIGEST = "select md5(string_agg(t::text, '' order by id)) from {rows}"


def play(stage: Stage, say: Callable[[str], None]) -> None:
    logging.getLogger("retention_assets").setLevel(logging.CRITICAL + 1)  # the story tells it
    story = _Story(stage)
    scenes = (story.archive, story.tamper, story.mend, story.finish_one, story.restore)
    say(story.opening())
    for number, scene in enumerate(scenes, 1):
        say(f"\n{number}. " + scene().replace("\n", "\n   "))


class _Story:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._before_today = f"created_at < '{day_end(stage.days[-1], ZONE)}'"
        self._events = f"tb_audit_event where {self._before_today}"
        self._logs = f"tb_integration_log t where {self._before_today}"
        later = f"{self._logs} and created_at >= '{day_end(stage.days[0], ZONE)}'"
        self._original = self._digest(later)

    def opening(self) -> str:
        count = self._stage.count
        return (
            f"{DAYS} past days hold {count(self._events):,} audit events with "
            f"{count('tb_audit_event_resource'):,} resources, and {count(self._logs):,} "
            f"integration rows.\n{self._pending():,} rows of {self._stage.days[0]} are stuck in "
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
        events = self._stage.count(self._events)
        self._stage.connection.execute(
            "update tb_audit_event set actor_id = 'nobody' where id = 42"
        )
        outcomes = self._run(archive=False)
        failures = _only(Failed, outcomes)
        _expect("failed days", len(failures), 1)
        _expect("audit events", self._stage.count(self._events), events)
        _expect("integration rows", self._stage.count(self._logs), STUCK_ROWS)
        check = next(check for check in failures[0].checks if not check.passed)
        return (
            f"Someone edits an archived audit event. The gate stops audit {failures[0].day}:\n"
            f"{check.name} expected {check.expected[:12]}, found {check.found[:12]}.\n"
            f"All {events:,} events stay, and {len(_only(NotPurged, outcomes))} later days wait.\n"
            f"The other source goes on: {_deleted(outcomes):,} integration rows are purged, and "
            f"the {self._pending()} pending rows stay."
        )

    def mend(self) -> str:
        outcomes = self._run()
        _expect("audit events", self._stage.count(self._events), 0)
        return (
            f"The next run archives the edited day as revision {_revision(outcomes)}, keeps the "
            f"first beside it,\nand purges {_deleted(outcomes):,} events and resources."
        )

    def finish_one(self) -> str:
        self._stage.connection.execute(
            "update tb_integration_log set result = 'success' "
            f"where id = (select min(id) from {self._logs})"
        )
        outcomes = self._run()
        _expect("integration rows", self._stage.count(self._logs), STUCK_ROWS - 1)
        return (
            f"One pending row finishes. Revision {_revision(outcomes)} takes it, "
            f"{_deleted(outcomes)} row is purged, and {self._pending()} stay."
        )

    def restore(self) -> str:
        days = self._stage.days
        with Services(self._stage.config) as services:
            restored = restore(services, "integration", days[1], days[-1], into="restored")
        _expect("digest", self._digest("restored.tb_integration_log t"), self._original)
        return (
            f"Restored {days[1]} to {days[-1]} from the store: "
            f"{sum(restored.inserted.values()):,} rows, each the same as before."
        )

    def _run(self, *, archive: bool = True, purge: bool = True) -> list[Outcome]:
        outcomes: list[Outcome] = []
        request = Request(archive=archive, purge=purge)
        run_in_process(
            self._stage.config, request, on_outcome=outcomes.append, progress=lambda *_: None
        )
        return outcomes

    def _pending(self) -> int:
        return self._stage.count("tb_integration_log where result = 'pending'")

    def _digest(self, rows: str) -> str:
        return str(self._stage.connection.execute(_DIGEST.format(rows=rows)).fetchall()[0][0])


def _only(kind: type[Kind], outcomes: list[Outcome]) -> list[Kind]:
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
