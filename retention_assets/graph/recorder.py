"""The one place where the engine's outcomes become Dagster events, each on its own partition."""

from collections.abc import Iterable, Iterator
from datetime import date
from typing import Any

from dagster import (
    AssetCheckEvaluation,
    AssetCheckSeverity,
    AssetKey,
    AssetMaterialization,
    AssetObservation,
    AssetRecordsFilter,
    OpExecutionContext,
)
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData as Target,
)

from retention_assets.alerts.alert import EDITED_ROWS
from retention_assets.days import day_end, day_start, period
from retention_assets.graph import metadata
from retention_assets.graph.events import PENDING_AGE, ROW_COUNT, VANISHED_ROWS, Fault
from retention_assets.graph.names import Names
from retention_assets.history.chain import DayVerified
from retention_assets.proof.gate import Check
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

Event = AssetMaterialization | AssetObservation | AssetCheckEvaluation


class Recorder:
    """Each event must be stored before the next is asked for: checks point at earlier ones."""

    def __init__(self, step: OpExecutionContext, services: Services, names: Names) -> None:
        self.services = services
        self.faults: list[Fault] = []
        self._step = step
        self._names = names
        self._targets: dict[tuple[str, date], Target | None] = {}

    def record(self, outcome: Outcome | DayVerified) -> Iterator[Event]:
        match outcome:
            case Archived():
                yield from self._archived(outcome)
            case Gated():
                yield from self._checks(outcome.source, outcome.day, outcome.checks)
                yield self._pending_age(outcome)
            case Purged():
                yield AssetMaterialization(
                    self._names.asset(outcome.source, "purge"),
                    partition=str(outcome.day),
                    metadata=metadata.of_purge(outcome),
                )
            case Copied():
                yield from self._copied(outcome)
            case NotPurged():
                yield self._not_purged(outcome)
            case Failed():
                yield from self._failed(outcome)
            case DayVerified():
                yield from self._verified(outcome)

    def _checks(self, source: str, day: date, checks: Iterable[Check]) -> Iterator[Event]:
        for check in checks:
            facts = {"expected": check.expected, "found": check.found, "period": check.period}
            yield self._evaluation(source, day, check.name, check.passed, check.subject, facts)

    def _archived(self, archived: Archived) -> Iterator[Event]:
        source, day, vanished = archived.source, archived.day, archived.vanished
        yield AssetMaterialization(
            self._names.asset(source, "archive"),
            partition=str(day),
            metadata=metadata.of_archive(archived, self.services.store),
        )
        self._targets.pop((source, day), None)
        said = f"{count(vanished, 'archived record')} vanished without a purge."
        yield self._evaluation(
            source, day, VANISHED_ROWS, not vanished, said, {"vanished": vanished}
        )
        if not archived.edited:  # otherwise the failure that follows has this check
            yield self._evaluation(source, day, EDITED_ROWS, True, "No edit to report.", {})

    def _copied(self, copied: Copied) -> Iterator[Event]:
        yield AssetMaterialization(
            self._names.asset(copied.source, "parquet"),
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

    def _pending_age(self, gated: Gated) -> Event:
        facts: dict[str, Any] = {"pending": gated.pending}
        said, passed = "No row is pending.", True
        if gated.oldest_pending:
            age = (self.services.clock() - gated.oldest_pending).total_seconds()
            passed = age <= self.services.config.alerts.pending_age
            facts["oldest"] = gated.oldest_pending.isoformat()
            facts["oldest_age_hours"] = round(age / 3600, 1)
            rows = count(gated.pending, "row is", "rows are")
            said = f"{rows} pending, the oldest for {age / 3600:.1f} hours."
        if not passed:
            self._step.log.warning(f"{gated.source} {gated.day}: {said}")
        return self._evaluation(gated.source, gated.day, PENDING_AGE, passed, said, facts)

    def _not_purged(self, waiting: NotPurged) -> Event:
        said = f"not purged: {waiting.message}"
        self._step.log.log(
            "WARNING" if waiting.blocked else "INFO",
            f"{waiting.source} {waiting.day} {said}; would delete {waiting.would_delete} records",
        )
        return AssetObservation(
            self._names.asset(waiting.source, "purge"),
            description=said,
            partition=str(waiting.day),
            metadata={
                "not_purged": waiting.reason,
                "why": waiting.message,
                "would_delete": waiting.would_delete,
            },
        )

    def _failed(self, failed: Failed) -> Iterator[Event]:
        self.faults.append(Fault.of(failed))
        source, day = failed.source, failed.day
        if day is None:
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
            self._names.asset(source, "purge" if failed.step == "purge" else "archive"),
            description=f"{failed.step} failed",
            partition=str(day),
            metadata={"failed": failed.step, "why": str(failed.error)},
        )

    def _verified(self, verified: DayVerified) -> Iterator[Event]:
        """Damage to a revision that was replaced in time needs nobody, so it only gets logged."""
        source, day, zone = verified.source, verified.day, self.services.config.timezone
        when = period(day_start(day, zone), day_end(day, zone), zone)
        for finding in verified.findings:
            level = "WARNING" if finding.superseded else "CRITICAL"
            self._step.log.log(level, f"{source} {day}: {finding}")
        sound = str(len(verified.revisions))
        check = Check(
            "stored_object", True, "Every revision was read back whole.", sound, sound, when
        )
        if findings := [finding for finding in verified.findings if not finding.superseded]:
            first, message = findings[0], "; ".join(map(str, findings))
            check = Check("stored_object", False, first.subject, first.expected, first.found, when)
            self.faults.append(
                Fault(source=source, day=day, step="verify", message=message, checks=(check,))
            )
        yield from self._checks(source, day, [check])

    def _evaluation(
        self, source: str, day: date, name: str, passed: bool, said: str, facts: dict[str, Any]
    ) -> AssetCheckEvaluation:
        warning = name in (PENDING_AGE, VANISHED_ROWS)
        of_copy = name == ROW_COUNT
        asset = self._names.asset(source, "parquet" if of_copy else "archive")
        return AssetCheckEvaluation(
            asset,
            name,
            passed,
            facts,
            self._latest(asset, day) if of_copy else self._target(source, day),
            AssetCheckSeverity.WARN if warning else AssetCheckSeverity.ERROR,
            said,
            blocking=not warning and not of_copy,
            partition=str(day),
        )

    def _target(self, source: str, day: date) -> Target | None:
        """The UI shows a day's result only if it names that day's latest materialization."""
        if (source, day) not in self._targets:
            self._targets[source, day] = self._latest(self._names.asset(source, "archive"), day)
        return self._targets[source, day]

    def _latest(self, asset: AssetKey, day: date) -> Target | None:
        which = AssetRecordsFilter(asset, [str(day)])
        for r in self._step.instance.fetch_materializations(which, limit=1).records:
            return Target(storage_id=r.storage_id, run_id=r.run_id, timestamp=r.timestamp)
        return None
