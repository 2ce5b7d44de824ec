"""Starts the catch-up job once a day has settled, and again after an outage."""

import math
from datetime import UTC, date, datetime, timedelta

from dagster import (
    DagsterInstance,
    DagsterRunStatus,
    DefaultScheduleStatus,
    JobDefinition,
    RunConfig,
    RunRequest,
    RunsFilter,
    ScheduleDefinition,
    ScheduleEvaluationContext,
    SkipReason,
)

from retention_assets.config import Config
from retention_assets.days import days_between, last_complete_day
from retention_assets.errors import RetentionError
from retention_assets.graph.catch_up import CatchUp
from retention_assets.graph.descriptions import of_schedule
from retention_assets.graph.events import THROUGH, failures_of
from retention_assets.run.due import due_by_ledger
from retention_assets.run.services import Services
from retention_assets.run.waiting import planned_wait

_HOUR = timedelta(hours=1)
_LONGEST_BACKOFF = 4 * _HOUR
_ABOUT_TO_START = [DagsterRunStatus.QUEUED, DagsterRunStatus.STARTING]


def default_status(config: Config) -> DefaultScheduleStatus:
    status = DefaultScheduleStatus
    return status.RUNNING if config.schedule.enabled else status.STOPPED


def catch_up_schedule(config: Config, job: JobDefinition) -> ScheduleDefinition:
    """It ticks hourly, so a tick lost to downtime or to a change of clocks costs only an hour."""
    settle = timedelta(seconds=config.schedule.settle)

    def tick(context: ScheduleEvaluationContext) -> RunRequest | SkipReason:
        now = context.scheduled_execution_time.astimezone(UTC)
        last = last_complete_day(now - settle, config.timezone)
        reason = (
            _already_tried(context.instance, job.name, last, now)
            or _under_way(context.instance, job.name, now)
            or _nothing_due(config, last, now)
        )
        if reason:
            return SkipReason(reason)
        return RunRequest(
            run_config=RunConfig({job.name: CatchUp(last=str(last))}), tags={THROUGH: str(last)}
        )

    return ScheduleDefinition(
        name=f"{job.name}_schedule",
        description=of_schedule(config),
        job=job,
        cron_schedule=f"{math.ceil(config.schedule.settle / 60) % 60} * * * *",
        execution_timezone=config.timezone,
        execution_fn=tick,
        default_status=default_status(config),
    )


def _already_tried(instance: DagsterInstance, job: str, last: date, now: datetime) -> str | None:
    ended = [DagsterRunStatus.SUCCESS, DagsterRunStatus.FAILURE, DagsterRunStatus.CANCELED]
    tries = instance.get_run_records(
        RunsFilter(job_name=job, statuses=ended, tags={THROUGH: str(last)})
    )
    if not tries:
        return None
    run = tries[0].dagster_run
    if run.status != DagsterRunStatus.FAILURE:
        return f"The days up to {last} have had their run."
    # A run that names no fault was killed, which is as likely to pass as an outage is.
    faults = failures_of(instance, run.run_id)
    if faults and not any(fault.outage for fault in faults):
        return f"Run {run.run_id} failed, and not on an outage. The next is when a day has settled."
    # Half a tick less, since that run began a little after its own tick.
    backoff = min(_HOUR * 2 ** min(len(tries) - 1, 8), _LONGEST_BACKOFF) - _HOUR / 2
    again = tries[0].create_timestamp + backoff
    return f"Run {run.run_id} failed. The next is after {again:%H:%M} UTC." if now < again else None


def _under_way(instance: DagsterInstance, job: str, now: datetime) -> str | None:
    """A killed command leaves its run started, so one that has long been silent does not count."""
    for run in instance.get_runs(RunsFilter(job_name=job, statuses=_ABOUT_TO_START), limit=1):
        return f"Run {run.run_id} is about to start."
    for run in instance.get_runs(RunsFilter(job_name=job, statuses=[DagsterRunStatus.STARTED])):
        newest = instance.get_records_for_run(run.run_id, limit=1, ascending=False).records
        if any(now.timestamp() - each.timestamp < 2 * _HOUR.total_seconds() for each in newest):
            return f"Run {run.run_id} is still catching up."
    return None


def _nothing_due(config: Config, last: date, now: datetime) -> str | None:
    """It asks the ledger alone: a count of a large table could outlast the tick."""
    if config.parquet:  # the ledger does not know whether the copy is up to date
        return None
    try:
        with Services(config, clock=lambda: now) as services:
            for source in config.sources:
                days = days_between(config.first_day(source), last)
                due = due_by_ledger(services, source, days)
                if any(each.stale or not planned_wait(services, each.entry) for each in due):
                    return None
                # Only a run can tell whether these have finished, or grown old.
                if any(entry.pending_count for entry in services.ledger(source).entries().values()):
                    return None
    except RetentionError:
        return None  # the run meets it too, and a failed run alerts where a failed tick does not
    return f"Nothing is due up to {last}."
