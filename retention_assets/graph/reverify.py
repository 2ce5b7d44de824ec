"""The jobs that read stored days back: a few each day, and a range that an operator chooses."""

from collections.abc import Iterable, Iterator
from datetime import date
from typing import Any

import dagster
from dagster import AssetCheckKey, JobDefinition, Nothing, OpExecutionContext, Out, Output, op
from pydantic import Field

from retention_assets.config import Config
from retention_assets.days import require_range
from retention_assets.errors import RetentionError
from retention_assets.graph.descriptions import code, listing, store_name
from retention_assets.graph.events import Fault
from retention_assets.graph.internals import Event, check_results
from retention_assets.graph.names import Names
from retention_assets.graph.recorder import Recorder
from retention_assets.graph.schedule import default_status
from retention_assets.graph.steps import day_in_config, job_of, recording
from retention_assets.history.chain import DayVerified
from retention_assets.history.verify import reverify_oldest, verify, verify_journal
from retention_assets.run.day import Steps, work_on_day
from retention_assets.words import count


class Reverify(dagster.Config):
    days: int = Field(default=30, ge=1, description="How many days of each source.")


class Verify(dagster.Config):
    sources: list[str] = Field(default=[], description="All, if empty.")
    first: str | None = Field(default=None, description="YYYY-MM-DD. Default: the oldest.")
    last: str | None = Field(default=None, description="YYYY-MM-DD, included. Default: the newest.")


def verify_jobs(config: Config, names: Names) -> tuple[JobDefinition, JobDefinition]:
    what = f"days of {listing(config.sources)} back from {store_name(config, config.store.url)}"
    shared: dict[str, Any] = {"out": Out(Nothing), "required_resource_keys": {names.engine}}

    @op(
        name=names.reverify,
        description=f"Reads {what}: those checked longest ago, and those that show as damaged.",
        **shared,
    )
    def reverify(context: OpExecutionContext, config: Reverify) -> Iterator[Any]:
        with recording(context, names) as recorder:
            for source in recorder.services.config.sources:
                days = _oldest_and_damaged(recorder, source, config.days)
                yield from _record(recorder, source, days)
        yield Output(None)

    @op(
        name=names.verify,
        description=f"Reads the chosen {what}, and the journal. Fails on damage.",
        **shared,
    )
    def verify_range(context: OpExecutionContext, config: Verify) -> Iterator[Any]:
        with recording(context, names) as recorder:
            first, last = (day_in_config(d) if d else None for d in (config.first, config.last))
            require_range(first, last)
            for source in recorder.services.config.chosen_sources(config.sources):
                yield from _record(recorder, source, _in_range(recorder, source, first, last))
                _check_journal(recorder, source)
        yield Output(None)

    return job_of(reverify), job_of(verify_range)


def reverify_schedule(config: Config, job: JobDefinition) -> dagster.ScheduleDefinition:
    days = config.schedule.reverify_days
    return dagster.ScheduleDefinition(
        name=f"{job.name}_schedule",
        description=f"Reads {count(days, 'stored day')} back at noon in {code(config.timezone)}, "
        f"for each of {listing(config.sources)}, so that damage is found while it can be mended.",
        job=job,
        # Far from the nightly run, and an hour that no change of clocks skips.
        cron_schedule="0 12 * * *",
        execution_timezone=config.timezone,
        run_config=dagster.RunConfig({job.name: Reverify(days=days)}),
        default_status=default_status(config),
    )


def _in_range(
    recorder: Recorder, source: str, first: date | None, last: date | None
) -> Iterator[DayVerified]:
    services = recorder.services
    archive, ledger = services.archive(source), services.ledger(source)
    yield from verify(archive, ledger, first, last)


def _oldest_and_damaged(recorder: Recorder, source: str, days: int) -> Iterator[DayVerified]:
    """A day that shows as damaged does not wait for its turn, unless held or known to be lost."""
    services = recorder.services
    damaged = {day for day, passed in _last_checked(recorder, source).items() if passed is False}
    archive, ledger = services.archive(source), services.ledger(source)
    for verified in reverify_oldest(archive, ledger, days):
        damaged.discard(verified.day)
        yield verified
    for day in sorted(damaged):
        entry = ledger.entry(day)
        if entry.hold is None and not entry.loss_acknowledged:
            yield from _in_range(recorder, source, day, day)


def _record(recorder: Recorder, source: str, read: Iterable[DayVerified]) -> Iterator[Event]:
    try:
        recorder.services.require_ledger()
        shown, faults, days = _last_checked(recorder, source), len(recorder.faults), 0
        for verified in read:
            days += 1
            before = len(recorder.faults)
            yield from recorder.record(verified)
            sound = len(recorder.faults) == before and not (verified.cold or verified.expired)
            if sound and not shown.get(verified.day, True):
                yield from _repeat_checks(recorder, source, verified.day)
        unsound = len(recorder.faults) - faults
        recorder.log.info(f"{source}: read {count(days, 'day')} back; {unsound or 'none'} failed.")
    except RetentionError as error:
        _note_fault(recorder, source, error)


def _check_journal(recorder: Recorder, source: str) -> None:
    try:
        journal = verify_journal(
            recorder.services.archive(source), recorder.services.ledger(source)
        )
    except RetentionError as error:
        _note_fault(recorder, source, error)
        return
    for finding in journal.findings:
        _note_fault(recorder, source, RetentionError(str(finding)))
    if journal.head and not journal.findings:
        entries = count(journal.entries, "entry", "entries")
        recorder.log.info(f"{source}: the journal has {entries}, and its head is {journal.head}.")


def _note_fault(recorder: Recorder, source: str, error: RetentionError) -> None:
    recorder.faults.append(Fault.of(error).model_copy(update={"source": source, "step": "verify"}))


def _repeat_checks(recorder: Recorder, source: str, day: date) -> Iterator[Event]:
    """The run that found the damage also failed the day's partition and its other checks."""
    recorder.log.info(f"{source} {day}: its files are sound. Repeating its other checks.")
    for outcome in work_on_day(recorder.services, source, day, Steps(archive=True)):
        yield from recorder.record(outcome)


def _last_checked(recorder: Recorder, source: str) -> dict[date, bool | None]:
    key = AssetCheckKey(recorder.names.asset(source, "archive"), "stored_object")
    return check_results(recorder.instance, key, recorder.services.ledger(source).entries())
