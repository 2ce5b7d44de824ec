"""The one place where the engine's outcomes become Dagster events, each on its own partition."""

import logging
from collections.abc import Iterable, Iterator
from datetime import date, datetime
from typing import Any

from dagster import (
    AssetCheckEvaluation,
    AssetCheckKey,
    AssetCheckSeverity,
    AssetKey,
    AssetMaterialization,
    AssetObservation,
    DagsterInstance,
)
from tenacity import Retrying

from retention_assets.alerts.alert import EDITED_ROWS
from retention_assets.days import day_end, day_start, period
from retention_assets.graph import metadata
from retention_assets.graph.events import PENDING_AGE, ROW_COUNT, VANISHED_ROWS, Fault
from retention_assets.graph.internals import Event, Target, check_results, latest_materialization
from retention_assets.graph.names import Names
from retention_assets.history.chain import DayVerified
from retention_assets.ledger.days import Entry
from retention_assets.proof.checks import Check
from retention_assets.retries import retrying
from retention_assets.run.outcomes import (
    Archived,
    Failed,
    Gated,
    NotPurged,
    Outcome,
    Purged,
)
from retention_assets.run.services import Services
from retention_assets.store.lake import Copied
from retention_assets.words import count

_NO_EDIT = "No edit to report."


class Recorder:
    """Each event must be stored before the next is asked for: checks point at earlier ones."""

    def __init__(
        self, instance: DagsterInstance, log: logging.Logger, services: Services, names: Names
    ) -> None:
        self.instance, self.log, self.services, self.names = instance, log, services, names
        self.faults: list[Fault] = []
        self.finds_targets = True
        """False while an `EventWriter` stores the events, and does that instead."""
        self._targets: dict[tuple[AssetKey, date], Target | None] = {}
        self._purge_notes: dict[tuple[str, date], str] = {}

    def record(self, outcome: Outcome | DayVerified) -> Iterator[Event]:
        match outcome:
            case Archived():
                yield from self._archived(outcome)
            case Gated():
                yield from self._gated(outcome)
            case Purged():
                yield from self._purged(outcome)
            case Copied():
                yield from self._copied(outcome)
            case NotPurged(reason="expired"):
                self.log.info(f"{outcome.source} {outcome.day}: {outcome.message}.")
                yield from self.note_purged(self._entry(outcome.source, outcome.day))
            case NotPurged():
                self.log.log(
                    logging.WARNING if outcome.blocked else logging.INFO,
                    f"{outcome.source} {outcome.day} not purged: {outcome.message}; would delete "
                    f"{count(outcome.would_delete, 'record')}",
                )
                yield from self.waits(outcome)
            case Failed():
                yield from self._failed(outcome)
            case DayVerified():
                yield from self._verified(outcome)

    def waits(self, waiting: NotPurged) -> Iterator[Event]:
        source, day = waiting.source, waiting.day
        yield self._not_purged(source, day, waiting.reason, waiting.message, waiting.would_delete)
        yield from self._note_purge(source, day, metadata.not_purged(waiting))

    def is_due(self, entry: Entry) -> Iterator[Event]:
        source, day, why = entry.source, entry.archive_date, "it is due, and waits for a run"
        yield self._not_purged(source, day, "due", why, entry.deletable_count)
        yield from self._note_purge(source, day, metadata.DUE)

    def is_purged(self, entry: Entry, **more: Any) -> Iterator[Event]:
        source, day = entry.source, entry.archive_date
        facts = self._retrying(metadata.of_purged_day, self.services, entry) | more
        yield AssetMaterialization(self.names.asset(source, "purge"), None, facts, str(day))
        yield from self.note_purged(entry)

    def note_purged(self, entry: Entry) -> Iterator[Event]:
        return self._note_purge(entry.source, entry.archive_date, metadata.is_purged(entry))

    def archived_elsewhere(self, entry: Entry) -> Event:
        facts = metadata.of_archived_day(self.services, entry)
        return self._materialized_archive(entry, facts, "Found in the ledger.")

    def changes_on_record(self, entry: Entry) -> Iterator[Event]:
        """The archive step's checks, for a run that does not archive."""
        source, day, edits = entry.source, entry.archive_date, entry.edits_to_report
        yield self._vanished(source, day, entry.vanished_count)
        said = f"{count(edits, 'edited record')} still to be reported by the next run."
        yield self._evaluation(
            source, day, EDITED_ROWS, not edits, said if edits else _NO_EDIT, {}, warning=True
        )

    def pending_age(
        self, source: str, day: date, pending: int, oldest: datetime | None
    ) -> AssetCheckEvaluation:
        facts: dict[str, Any] = {"pending": pending}
        said, passed = "No row is pending.", self.is_recent(oldest)
        if oldest:
            age = (self.services.clock() - oldest).total_seconds()
            facts |= {"oldest": oldest.isoformat(), "oldest_age_hours": round(age / 3600, 1)}
            rows = count(pending, "row is", "rows are")
            said = f"{rows} pending, the oldest for {age / 3600:.1f} hours."
        return self._evaluation(source, day, PENDING_AGE, passed, said, facts, warning=True)

    def is_recent(self, oldest_pending: datetime | None) -> bool:
        """Whether `pending_age` passes."""
        now = self.services.clock()
        age = now - (oldest_pending or now)
        return age.total_seconds() <= self.services.config.alerts.pending_age

    @property
    def _retrying(self) -> Retrying:
        return retrying(self.services.config.limits, "ledger")

    def _entry(self, source: str, day: date) -> Entry:
        return self._retrying(self.services.ledger(source).entry, day)

    def _checks(self, source: str, day: date, checks: Iterable[Check]) -> Iterator[Event]:
        for check in checks:
            facts = {"expected": check.expected, "found": check.found, "period": check.period}
            yield self._evaluation(source, day, check.name, check.passed, check.subject, facts)

    def _archived(self, archived: Archived) -> Iterator[Event]:
        source, day, entry = archived.source, archived.day, archived.entry
        facts = self._retrying(metadata.of_archive, self.services, self.names, entry, archived)
        yield self._materialized_archive(entry, facts)
        yield self._vanished(source, day, archived.vanished)
        if archived.edited:
            return  # the failure that follows has the check of edits
        if self.services.found_edited(source, day):
            said = "An earlier try, or another run of this backfill, has reported changed rows."
            yield self._evaluation(source, day, EDITED_ROWS, False, said, {}, warning=True)
        else:
            yield self._evaluation(source, day, EDITED_ROWS, True, _NO_EDIT, {})

    def _materialized_archive(
        self, entry: Entry, facts: dict[str, Any], description: str | None = None
    ) -> Event:
        source, day = entry.source, entry.archive_date
        self._purge_notes[source, day] = facts[metadata.PURGE]
        asset = self.names.asset(source, "archive")
        self._targets.pop((asset, day), None)
        return AssetMaterialization(asset, description, facts, str(day))

    def _vanished(self, source: str, day: date, records: int) -> Event:
        said = f"{count(records, 'archived record')} vanished without a purge."
        facts = {"vanished": records}
        return self._evaluation(source, day, VANISHED_ROWS, not records, said, facts, warning=True)

    def _gated(self, gated: Gated) -> Iterator[Event]:
        yield from self._checks(gated.source, gated.day, gated.checks)
        age = self.pending_age(gated.source, gated.day, gated.pending, gated.oldest_pending)
        if not age.passed:
            self.log.warning(f"{gated.source} {gated.day}: {age.description}")
        yield age

    def _purged(self, purged: Purged) -> Iterator[Event]:
        rows = [f"{count(n, 'row')} of {table}" for table, n in purged.deleted.items()]
        said = f"deleted {', '.join(rows)}" if rows else "nothing was left to delete"
        self.log.info(f"{purged.source} {purged.day} is purged: {said}.")
        yield from self.is_purged(purged.entry, **metadata.of_purge(purged))

    def _not_purged(self, source: str, day: date, reason: str, why: str, records: int) -> Event:
        return AssetObservation(
            self.names.asset(source, "purge"),
            description=f"Not purged ({reason}).",
            partition=str(day),
            metadata={"not_purged": reason, "why": why, "would_delete": records},
        )

    def _note_purge(self, source: str, day: date, note: str) -> Iterator[Event]:
        if self._purge_notes.get((source, day)) != note:
            self._purge_notes[source, day] = note
            asset = self.names.asset(source, "archive")
            yield AssetObservation(asset, metadata={metadata.PURGE: note}, partition=str(day))

    def _copied(self, copied: Copied) -> Iterator[Event]:
        asset = self.names.asset(copied.source, "parquet")
        self._targets.pop((asset, copied.day), None)
        yield AssetMaterialization(
            asset,
            partition=str(copied.day),
            metadata={
                "dagster/partition_row_count": copied.rows,
                "dagster/uri": copied.url,
                "duration_seconds": round(copied.seconds, 3),
            },
        )
        said = f"The file has {count(copied.rows, 'row')}, as the history has."
        facts = {"expected": copied.records, "found": copied.rows}
        yield self._evaluation(copied.source, copied.day, ROW_COUNT, True, said, facts)

    def _failed(self, failed: Failed) -> Iterator[Event]:
        self.faults.append(Fault.of(failed))
        source, day = failed.source, failed.day
        if day is None:
            if failed.error is self.services.losses.get(source):
                yield from self._lost_files(source)
            return
        if failed.step == "parquet":
            yield self._evaluation(source, day, ROW_COUNT, False, str(failed.error), {})
            return
        yield from self._checks(source, day, failed.checks)
        if [check.name for check in failed.checks] == ["stored_object"]:
            # Left alone, they would go on showing an earlier run's pass.
            said = "Not compared, because the stored revision is unusable. See stored_object."
            for name in ("online_counts", "online_sha256"):
                yield self._evaluation(source, day, name, False, said, {})
        yield AssetObservation(
            self.names.asset(source, "purge" if failed.step == "purge" else "archive"),
            description=f"{failed.step} failed",
            partition=str(day),
            metadata={"failed": failed.step, "why": str(failed.error)},
        )

    def _lost_files(self, source: str) -> Iterator[Event]:
        """The loss fails the whole source. Each day that has lost a file shows it too, once."""
        entries = self._retrying(self.services.ledger(source).entries)
        lost = {day: e.lost for day, e in entries.items() if e.lost and not e.loss_acknowledged}
        key = AssetCheckKey(self.names.asset(source, "archive"), "stored_object")
        shown = check_results(self.instance, key, lost)
        for day, said in lost.items():
            if shown.get(day) is not False:
                yield self._evaluation(source, day, key.name, False, said, {})

    def _verified(self, verified: DayVerified) -> Iterator[Event]:
        """Damage to a revision that was replaced in time needs nobody, so it only gets logged."""
        source, day, zone = verified.source, verified.day, self.services.config.timezone
        when = period(day_start(day, zone), day_end(day, zone), zone)
        for finding in verified.findings:
            level = logging.WARNING if finding.superseded else logging.CRITICAL
            self.log.log(level, f"{source} {day}: {finding}")
        sound = str(len(verified.revisions))
        said = "Expired, by store.expire_after." if verified.expired else "Read back whole."
        check = Check("stored_object", True, said, sound, sound, when)
        if findings := [finding for finding in verified.findings if not finding.superseded]:
            first, message = findings[0], "; ".join(map(str, findings))
            check = Check("stored_object", False, first.subject, first.expected, first.found, when)
            self.faults.append(
                Fault(source=source, day=day, step="verify", message=message, checks=(check,))
            )
        elif verified.cold:
            self.log.info(f"{source} {day} is in cold storage, and was not read.")
            return
        yield from self._checks(source, day, [check])

    def _evaluation(
        self,
        source: str,
        day: date,
        name: str,
        passed: bool,
        said: str,
        facts: dict[str, Any],
        *,
        warning: bool = False,
    ) -> AssetCheckEvaluation:
        asset = self.names.asset(source, "parquet" if name == ROW_COUNT else "archive")
        return AssetCheckEvaluation(
            asset,
            name,
            passed,
            facts,
            self._target(asset, day) if self.finds_targets else None,
            AssetCheckSeverity.WARN if warning else AssetCheckSeverity.ERROR,
            said,
            blocking=name not in (PENDING_AGE, VANISHED_ROWS, ROW_COUNT),
            partition=str(day),
        )

    def _target(self, asset: AssetKey, day: date) -> Target | None:
        if (asset, day) not in self._targets:
            self._targets[asset, day] = latest_materialization(self.instance, asset, day)
        return self._targets[asset, day]
