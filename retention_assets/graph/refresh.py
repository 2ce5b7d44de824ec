"""Updates what Dagster shows for days that no run has worked on, as when one is put on hold."""

import hashlib
from collections.abc import Iterator, Sequence
from datetime import date

from dagster import (
    AssetCheckKey,
    AssetKey,
    AssetRecordsFilter,
    DagsterInstance,
    DefaultSensorStatus,
    SensorDefinition,
    SensorEvaluationContext,
    SensorResult,
    sensor,
)

from retention_assets.alerts.ledger import count_pending, impatient
from retention_assets.config import Config
from retention_assets.errors import RetentionError
from retention_assets.graph import metadata
from retention_assets.graph.descriptions import listing
from retention_assets.graph.events import PENDING_AGE
from retention_assets.graph.internals import Event, check_results
from retention_assets.graph.names import Names
from retention_assets.graph.recorder import Recorder
from retention_assets.ledger.days import Entry
from retention_assets.run.outcomes import NotPurged
from retention_assets.run.services import Services
from retention_assets.run.waiting import planned_wait

PLANNED = ("young", "held", "off")
"""The reasons to wait that the ledger and the configuration alone decide."""

_PAGE = 1000
_MOST_EVENTS_A_TICK = 400


def refresh(recorder: Recorder, source: str) -> Iterator[Event]:
    """Every day of the source. An error only leaves the UI out of date, so it fails no run."""
    try:
        entries = [e for e in recorder.services.ledger(source).entries().values() if e.revision]
        yield from _unrecorded_days(recorder, source, entries)
        yield from changed_reasons(recorder, source)
        yield from _changed_purged_days(recorder, source, entries)
        yield from _changed_pending_ages(recorder, source, entries)
    except RetentionError as error:
        recorder.log.warning(f"{source}: its other partitions are not brought up to date. {error}")


def changed_reasons(recorder: Recorder, source: str) -> Iterator[Event]:
    """An observation for each online day that no longer waits for the reason last shown."""
    waits = _waits(recorder.services, source)
    shown = _last_observed(recorder.instance, recorder.names.asset(source, "purge"), list(waits))
    for day, (entry, waiting) in waits.items():
        last = shown.get(day, {})
        if waiting and last.get("why") != waiting.message:
            yield from recorder.waits(waiting)
        elif not waiting and last.get("not_purged") in PLANNED:
            yield from recorder.is_due(entry)


def reasons_sensor(config: Config, names: Names) -> SensorDefinition:
    @sensor(
        name=f"{names.prefix}waiting_days",
        description=f"Shows on each online day of {listing(config.sources)} why it is not purged, "
        "such as a hold made with `retention hold`. It reads only the ledger, and starts no run.",
        minimum_interval_seconds=round(config.alerts.interval),
        default_status=DefaultSensorStatus.RUNNING,
    )
    def evaluate(context: SensorEvaluationContext) -> SensorResult:
        try:
            with Services(impatient(config)) as services:
                services.require_ledger()
                state = _digest(services)
                if state == context.cursor:
                    return SensorResult(skip_reason="No day's reason has changed.")
                recorder = Recorder(context.instance, context.log, services, names)
                events = [e for name in config.sources for e in changed_reasons(recorder, name)]
        except RetentionError as error:  # the sensor of ledger alerts tells somebody
            return SensorResult(skip_reason=f"The ledger cannot be read. {error}")
        done = len(events) <= _MOST_EVENTS_A_TICK
        return SensorResult(asset_events=events[:_MOST_EVENTS_A_TICK], cursor=state if done else "")

    return evaluate


def _waits(services: Services, source: str) -> dict[date, tuple[Entry, NotPurged | None]]:
    entries = services.ledger(source).entries().values()
    online = (entry for entry in entries if entry.revision and entry.state != "purged")
    return {entry.archive_date: (entry, planned_wait(services, entry)) for entry in online}


def _digest(services: Services) -> str:
    """While it stays the same, the event log need not be read."""
    reasons = [
        (source, day, waiting and waiting.message)
        for source in services.config.sources
        for day, (_, waiting) in _waits(services, source).items()
    ]
    return hashlib.sha256(repr(reasons).encode()).hexdigest()


def _last_observed(
    instance: DagsterInstance, asset: AssetKey, days: Sequence[date]
) -> dict[date, dict[str, object]]:
    which = AssetRecordsFilter(asset, [str(day) for day in days])
    found: dict[date, dict[str, object]] = {}
    cursor, more = None, True
    while more and len(found) < len(days):
        records, cursor, more = instance.fetch_observations(which, _PAGE, cursor)
        for event in filter(None, (record.asset_observation for record in records)):
            facts: dict[str, object] = {name: each.value for name, each in event.metadata.items()}
            found.setdefault(date.fromisoformat(str(event.partition)), facts)
    return found


def _unrecorded_days(recorder: Recorder, source: str, entries: list[Entry]) -> Iterator[Event]:
    """Days that were done where Dagster did not see it, as by the command line, are not missing."""
    known = recorder.instance.get_materialized_partitions
    archived, purged = (known(recorder.names.asset(source, name)) for name in ("archive", "purge"))
    for entry in entries:
        if str(entry.archive_date) not in archived:
            yield recorder.archived_elsewhere(entry)
        if entry.state == "purged" and str(entry.archive_date) not in purged:
            yield from recorder.is_purged(entry)


def _changed_purged_days(recorder: Recorder, source: str, entries: list[Entry]) -> Iterator[Event]:
    """Such as those whose archive has expired, or that were purged again without Dagster."""
    purged = {entry.archive_date: entry for entry in entries if entry.state == "purged"}
    shown = _last_observed(recorder.instance, recorder.names.asset(source, "archive"), [*purged])
    for day, entry in purged.items():
        if shown.get(day, {}).get(metadata.PURGE) != metadata.is_purged(entry):
            yield from recorder.note_purged(entry)


def _changed_pending_ages(recorder: Recorder, source: str, entries: list[Entry]) -> Iterator[Event]:
    """A day with only pending rows left gets no more gates, and those rows grow old."""
    days = [entry.archive_date for entry in entries if entry.pending_count]
    if not days:
        return
    key = AssetCheckKey(recorder.names.asset(source, "archive"), PENDING_AGE)
    shown = check_results(recorder.instance, key, days)
    for day, (rows, oldest) in count_pending(recorder.services, source, days).items():
        if recorder.is_recent(oldest) != shown.get(day):
            yield recorder.pending_age(source, day, rows, oldest)
