"""Turns this installation's failed runs into alerts, and closes each when its fault is over."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta

from dagster import (
    AssetCheckKey,
    AssetRecordsFilter,
    DagsterEventType,
    DagsterInstance,
    DagsterRun,
    DagsterRunStatus,
    RunsFilter,
    RunStatusChangeRecordsFilter,
)
from pydantic import BaseModel

from retention_assets import errors
from retention_assets.alerts.alert import EDITED_ROWS, Alert, spanning
from retention_assets.alerts.muting import Muting
from retention_assets.config import Config
from retention_assets.config.values import parse_day
from retention_assets.graph.events import FAULTS, Fault, failures_of, is_ours
from retention_assets.graph.internals import check_results, steps_of
from retention_assets.graph.names import Names

_RUNS_PER_TICK = 200
FIRST_LOOK_BACK = timedelta(days=1)

_OBJECT_DAMAGED = (
    "Nothing more is deleted from this day. Run `retention verify{which}`. If the rows are still "
    "online, the next run writes a new revision; if they are purged, recover the object from the "
    "bucket's versions or from a copy."
)
_ROWS_CHANGED = (
    "Nothing more is deleted from this day. Find out what changed its rows. "
    "`retention run{which}` then archives them as they are now, and tries again."
)


class Failing(BaseModel):
    """What has to work again before a topic's fault is over."""

    days: set[date] = set()
    job: str = ""
    step: str | None = None
    failed_at: float = 0


@dataclass(frozen=True)
class _Problem:
    topic: str
    alert: Alert
    cause: str | None
    """What tells one case of the topic from another. If None, the day does."""
    step: str | None = None


@dataclass
class RunWatch:
    instance: DagsterInstance
    config: Config
    names: Names
    muting: Muting
    failing: dict[str, Failing]
    after: int | None
    """The storage id of the last failure that was read."""

    def alerts(self, now: datetime, deadline: float) -> Iterator[Alert]:
        """One alert for each topic and cause, however many days failed."""
        grouped: dict[tuple[str, str | None], tuple[_Problem, set[date]]] = {}
        for run, failed_at in self._failed_runs(now, deadline):
            for problem in self._problems(run):
                _, days = grouped.setdefault((problem.topic, problem.cause), (problem, set()))
                days.update(filter(None, [problem.alert.day]))
                failing = self.failing.setdefault(problem.topic, Failing())
                failing.days.update(filter(None, [problem.alert.day]))
                failing.job, failing.step = run.job_name, problem.step
                failing.failed_at = failed_at
        for problem, days in grouped.values():
            alert = problem.alert.model_copy(update=spanning(days))
            cases = [*map(str, days)] if problem.cause is None else [problem.cause]
            if self.muting.admit(problem.topic, now, self.config.alerts.repeat_after, cases):
                yield self.muting.opened(problem.topic, alert)

    def closings(self, days_are_sound: Callable[[str, set[date]], bool]) -> Iterator[Alert]:
        for topic, failing in list(self.failing.items()):
            alert = self.muting.unresolved.get(topic)
            if not alert or alert.source not in (None, *self.config.sources):
                self.muting.unresolved.pop(topic, None)
            elif self._is_over(alert, failing, days_are_sound):
                self.muting.opened(topic, alert.model_copy(update=spanning(failing.days)))
                yield from self.muting.close(topic)
            if topic not in self.muting.unresolved:
                del self.failing[topic]

    def _is_over(
        self, alert: Alert, failing: Failing, days_are_sound: Callable[[str, set[date]], bool]
    ) -> bool:
        if alert.source and alert.check and failing.days:
            return self._check_passes(alert.source, alert.check, failing.days)
        if not alert.source or failing.step == "verify":
            return self._job_succeeded(failing)
        reran = self._step_succeeded(alert.source, failing)
        if failing.step == "parquet":  # the ledger knows nothing of it
            return reran
        return reran and days_are_sound(alert.source, failing.days)

    def _check_passes(self, source: str, check: str, days: set[date]) -> bool:
        key = AssetCheckKey(self.names.asset(source, "archive"), check)
        return check_results(self.instance, key, days) == dict.fromkeys(days, True)

    def _job_succeeded(self, failing: Failing) -> bool:
        """After a run that failed as a whole, the nightly job counts as well as the same job."""
        jobs = {failing.job} if failing.step == "verify" else {failing.job, self.names.catch_up}
        return any(
            (record.start_time or 0) > failing.failed_at and self._is_ours(record.dagster_run)
            for job in jobs
            for record in self.instance.get_run_records(
                RunsFilter(job_name=job, statuses=[DagsterRunStatus.SUCCESS]), limit=10
            )
        )

    def _step_succeeded(self, source: str, failing: Failing) -> bool:
        """Whether a later run worked on the asset, and ended with no fault of this source."""
        asset = self.names.asset(source, "purge" if failing.step == "purge" else "archive")
        if failing.step == "parquet":
            asset = self.names.asset(source, "parquet")
        later = AssetRecordsFilter(asset, after_timestamp=failing.failed_at)
        for fetch in (self.instance.fetch_materializations, self.instance.fetch_observations):
            for record in fetch(later, limit=10).records:
                run = self.instance.get_run_by_id(record.run_id)
                if run and run.is_finished:
                    failed = {fault.source for fault in failures_of(self.instance, run.run_id)}
                    if run.is_success or (failed and not failed & {source, None}):
                        return True
        return False

    def _is_ours(self, run: DagsterRun) -> bool:
        return is_ours(self.instance, run, self.names, self.config.sources)

    def _failed_runs(self, now: datetime, deadline: float) -> Iterator[tuple[DagsterRun, float]]:
        since = (now - FIRST_LOOK_BACK).timestamp() if self.after is None else None
        which = RunStatusChangeRecordsFilter(
            DagsterEventType.RUN_FAILURE, after_timestamp=since, after_storage_id=self.after
        )
        failures = self.instance.fetch_run_status_changes(which, _RUNS_PER_TICK, ascending=True)
        for record in failures.records:
            run = self.instance.get_run_by_id(record.run_id)
            if run and self._is_ours(run):
                yield run, record.timestamp
            self.after = record.storage_id
            if time.monotonic() > deadline:
                return

    def _problems(self, run: DagsterRun) -> Iterator[_Problem]:
        """A team's job may hold other steps beside ours. Their failures raise no alert."""
        ours = self.names.ops(self.config.sources)
        for fault in failures_of(self.instance, run.run_id, ours):
            if not fault.checks:
                yield _of_error(run, fault)
            elif fault.checks[0].name != EDITED_ROWS:  # edits.py has told of that
                yield _of_check(run, fault)
        failed = self.instance.all_logs(run.run_id, of_type=DagsterEventType.STEP_FAILURE)
        for entry in failed:
            data = entry.get_dagster_event().step_failure_data
            explained = data.user_failure_data and FAULTS in data.user_failure_data.metadata
            if entry.step_key in ours and not explained:
                # Only the error's type: its text is not ours, and could hold a secret.
                error = data.error and (data.error.cause or data.error).cls_name
                detail = f"The step {entry.step_key} ended with {error}."
                yield self._of_crash(run, [entry.step_key], detail)
        if not failed:
            steps = steps_of(self.instance, run)
            yield self._of_crash(run, steps, "It could not start, was killed, or ran out of time.")

    def _of_crash(self, run: DagsterRun, steps: Sequence[str], detail: str) -> _Problem:
        sources = [name for name in self.config.sources if self.names.ops_of(name) & set(steps)]
        summary = "a run died without saying why"
        action = (
            "Read the run's log, and look for a restart or a lack of memory. No row is lost: "
            "run it again, and it goes on from its checkpoint."
        )
        if mistake := self._configuration_error(run):
            summary, detail = "a run could not load the configuration", mistake
            action = "Correct the configuration, check it with `retention doctor`, and run again."
        alert = Alert(
            kind="run_failed",
            summary=summary,
            source=sources[0] if len(sources) == 1 else None,
            day=_day_of(run),
            detail=detail,
            action=action,
            run_id=run.run_id,
        )
        return _Problem(f"{alert.source} died", alert, cause=mistake or "")

    def _configuration_error(self, run: DagsterRun) -> str | None:
        """Each run's process reads retention.yaml again, and Dagster logs it if that fails."""
        ours = f"{errors.__name__}.{errors.ConfigError.__name__}: "
        kinds = DagsterEventType
        wanted = {kinds.ENGINE_EVENT, kinds.STEP_FAILURE, kinds.RUN_FAILURE}
        for entry in self.instance.all_logs(run.run_id, of_type=wanted):
            error = getattr(entry.get_dagster_event().event_specific_data, "error", None)
            while error:
                if error.message.startswith(ours):
                    return str(error.message.removeprefix(ours))
                error = error.cause or error.context
        return None


def _day_of(run: DagsterRun) -> date | None:
    """Anyone can tag a run, so its partition need not be a day."""
    try:
        day: date = parse_day(run.tags.get("dagster/partition"))
    except ValueError:
        return None
    return day


def _of_check(run: DagsterRun, fault: Fault) -> _Problem:
    check, *others = fault.checks
    also = (f" Also {c.name}: {c.subject}" for c in others)
    which = f" --source {fault.source} --from {fault.day} --to {fault.day}"
    action = _OBJECT_DAMAGED if check.name == "stored_object" else _ROWS_CHANGED
    alert = Alert(
        kind="check_failed",
        summary=f"the check {check.name} failed",
        source=fault.source,
        day=fault.day,
        check=check.name,
        expected=check.expected,
        found=check.found,
        detail=f"{check.subject}{''.join(also)}",
        action=action.format(which=which),
        run_id=run.run_id,
    )
    return _Problem(f"{fault.source} {check.name}", alert, None, fault.step)


def _of_error(run: DagsterRun, fault: Fault) -> _Problem:
    alert = Alert(
        kind="step_failed",
        summary=f"the {fault.step or 'run'} failed",
        source=fault.source,
        day=fault.day,
        detail=fault.message,
        action="Bring the database or the store back. The next run catches up by itself."
        if fault.outage
        else "Remove the cause above; `retention doctor` may say how. Then run again.",
        run_id=run.run_id,
    )
    if fault.outage:
        return _Problem(f"{fault.source} outage", alert, "", fault.step)
    return _Problem(f"{fault.source} error", alert, f"{fault.step} {fault.error_type}", fault.step)
