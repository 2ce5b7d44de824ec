"""Turns this installation's failed runs into alerts: one for each topic, however many days."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta

from dagster import DagsterEventType, DagsterInstance, DagsterRun, RunStatusChangeRecordsFilter

from retention_assets.alerts.alert import Alert, spanning
from retention_assets.alerts.muting import Muting
from retention_assets.config import Config
from retention_assets.config.values import parse_day
from retention_assets.graph.events import FAULTS, Fault, failures_of, is_ours, steps_of
from retention_assets.graph.names import Names
from retention_assets.run.outcomes import CheckName

_RUNS_PER_TICK = 200
_FIRST_LOOK_BACK = timedelta(days=1)

_CHANGED = (
    "Nothing more is deleted from this day. Find out what changed its rows. "
    "`retention run{which}` then archives them as they are now, and tries again."
)
_CURES: dict[CheckName, str] = {
    "online_counts": _CHANGED,
    "online_sha256": _CHANGED,
    "stored_object": "Nothing more is deleted from this day. Run `retention verify{which}`. If the "
    "rows are still online, the next run writes a new revision; if they are purged, recover the "
    "object from the bucket's versions or from a copy.",
}


@dataclass
class _Trouble:
    """One topic, and every day on which this tick found it."""

    topic: str
    alert: Alert
    cause: str | None
    """What tells one case of the topic from another. If None, the day does."""
    days: set[date] = field(default_factory=set)


@dataclass
class RunWatch:
    instance: DagsterInstance
    config: Config
    names: Names
    after: int | None
    """The storage id of the last failure that was read."""

    def alerts(self, muting: Muting, now: datetime, deadline: float) -> Iterator[Alert]:
        found: dict[tuple[str, str | None], _Trouble] = {}
        for run in self._failed_runs(now, deadline):
            for trouble in self._troubles(run):
                first = found.setdefault((trouble.topic, trouble.cause), trouble)
                first.days.update(filter(None, [trouble.alert.day]))
        for trouble in found.values():
            cases = [*map(str, trouble.days)] if trouble.cause is None else [trouble.cause]
            if muting.admit(trouble.topic, now, self.config.alerts.repeat_after, cases):
                yield trouble.alert.model_copy(update=spanning(trouble.days))

    def _failed_runs(self, now: datetime, deadline: float) -> Iterator[DagsterRun]:
        since = (now - _FIRST_LOOK_BACK).timestamp() if self.after is None else None
        which = RunStatusChangeRecordsFilter(
            DagsterEventType.RUN_FAILURE, after_timestamp=since, after_storage_id=self.after
        )
        failures = self.instance.fetch_run_status_changes(which, _RUNS_PER_TICK, ascending=True)
        for record in failures.records:
            run = self.instance.get_run_by_id(record.run_id)
            if run and is_ours(self.instance, run, self.names, self.config.sources):
                yield run
            self.after = record.storage_id
            if time.monotonic() > deadline:
                return

    def _troubles(self, run: DagsterRun) -> Iterator[_Trouble]:
        """A team's job may hold other steps beside ours, and their failures are not our news."""
        ours = self.names.ops(self.config.sources)
        for fault in failures_of(self.instance, run.run_id, ours):
            yield _of_check(run, fault) if fault.checks else _of_error(run, fault)
        failed = self.instance.all_logs(run.run_id, of_type=DagsterEventType.STEP_FAILURE)
        for entry in failed:
            data = entry.get_dagster_event().step_failure_data
            explained = data.user_failure_data and FAULTS in data.user_failure_data.metadata
            if entry.step_key in ours and not explained:
                # The error's text is not ours, so it may hold anything.
                error = data.error and (data.error.cause or data.error).cls_name
                detail = f"The step {entry.step_key} ended with {error}."
                yield self._of_death(run, [entry.step_key], detail)
        if not failed:
            steps = steps_of(self.instance, run)
            yield self._of_death(run, steps, "It could not start, was killed, or ran out of time.")

    def _of_death(self, run: DagsterRun, steps: Sequence[str], detail: str) -> _Trouble:
        sources = [name for name in self.config.sources if self.names.ops_of(name) & set(steps)]
        alert = Alert(
            kind="run_failed",
            summary="a run died without saying why",
            source=sources[0] if len(sources) == 1 else None,
            day=_day_of(run),
            detail=detail,
            action="Read the run's log, and look for a restart or a lack of memory. No row is "
            "lost: run it again, and it goes on from its checkpoint.",
            run_id=run.run_id,
        )
        return _Trouble(f"{alert.source} died", alert, cause="")


def _day_of(run: DagsterRun) -> date | None:
    """Anyone can tag a run, so its partition need not be a day."""
    try:
        day: date = parse_day(run.tags.get("dagster/partition"))
    except ValueError:
        return None
    return day


def _of_check(run: DagsterRun, fault: Fault) -> _Trouble:
    check, *others = fault.checks
    also = (f" Also {c.name}: {c.subject}, expected {c.expected}, found {c.found}." for c in others)
    which = f" --source {fault.source} --from {fault.day} --to {fault.day}"
    alert = Alert(
        kind="check_failed",
        summary=f"the check {check.name} failed",
        source=fault.source,
        day=fault.day,
        check=check.name,
        expected=check.expected,
        found=check.found,
        detail=f"{check.subject} in {check.period}.{''.join(also)}",
        action=_CURES[check.name].format(which=which),
        run_id=run.run_id,
    )
    return _Trouble(f"{fault.source} {check.name}", alert, cause=None)


def _of_error(run: DagsterRun, fault: Fault) -> _Trouble:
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
        return _Trouble(f"{fault.source} outage", alert, cause="")
    return _Trouble(f"{fault.source} error", alert, cause=f"{fault.step} {fault.error_type}")
