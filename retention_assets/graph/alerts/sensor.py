"""The two sensors. They are separate so that a database that hangs delays no alert about a run."""

import time
from collections.abc import Callable, Iterable
from datetime import UTC, date, datetime, timedelta

from dagster import (
    DefaultSensorStatus,
    Failure,
    SensorDefinition,
    SensorEvaluationContext,
    SkipReason,
    sensor,
)
from pydantic import BaseModel, ValidationError

from retention_assets.alerts.alert import Alert
from retention_assets.alerts.channels import channels_of
from retention_assets.alerts.ledger import Backlog, LedgerWatch, Vanished, days_are_sound, impatient
from retention_assets.alerts.muting import Muting
from retention_assets.alerts.outbox import Outbox
from retention_assets.config import Config
from retention_assets.config.model import AlertsConfig
from retention_assets.graph.alerts.edits import ToldEdits, edit_alerts
from retention_assets.graph.alerts.runs import Failing, RunWatch
from retention_assets.graph.descriptions import listing
from retention_assets.graph.internals import set_spare_cursor, spare_cursor
from retention_assets.graph.names import Names
from retention_assets.run.services import Services
from retention_assets.words import length_of

# Dagster gives a tick 60 seconds. Looking and sending may each overrun by one request.
_LOOK_SECONDS = 10
_SEND_SECONDS = 10


class Cursor(BaseModel):
    after: int | None = None
    edits: ToldEdits = ToldEdits()
    vanished: dict[str, Vanished] = {}
    backlogs: dict[str, Backlog] = {}
    failing: dict[str, Failing] = {}
    muting: Muting = Muting()
    outbox: Outbox = Outbox()


Look = Callable[[SensorEvaluationContext, Cursor, float], Iterable[Alert]]
"""Given the tick, its cursor to update, and the monotonic time by which to stop."""


def alert_sensors(
    config: Config,
    names: Names,
    clock: Callable[[], datetime] = lambda: datetime.now(UTC),
) -> list[SensorDefinition]:
    """They run by default once a channel is configured. Building them connects to nothing."""
    settings, channels = config.alerts, channels_of(config.alerts)

    def impatient_services() -> Services:
        return Services(impatient(config), clock=clock)

    def are_sound(source: str, days: set[date]) -> bool:
        with impatient_services() as services:
            return days_are_sound(services, source, days)

    def failed_runs(tick: SensorEvaluationContext, cursor: Cursor, until: float) -> list[Alert]:
        watch = RunWatch(tick.instance, config, names, cursor.muting, cursor.failing, cursor.after)
        edits = edit_alerts(tick.instance, config, names, cursor.edits)
        alerts = [*edits, *watch.alerts(clock(), until)]
        cursor.after = watch.after
        # Closing may read the ledger, so it waits for a tick on which it delays no new alert.
        return alerts or list(watch.closings(are_sound))

    def ledger(_: SensorEvaluationContext, cursor: Cursor, until: float) -> list[Alert]:
        with impatient_services() as services:
            watch = LedgerWatch(services, cursor.muting, cursor.vanished, cursor.backlogs, until)
            return list(watch.alerts())

    def build(name: str, look: Look, watches: str) -> SensorDefinition:
        spare_key = f"{names.prefix}{name}/{config.instance_id}/cursor"

        @sensor(
            name=names.prefix + name,
            description=f"{watches} {_destinations(settings)}",
            minimum_interval_seconds=round(settings.interval),
            default_status=DefaultSensorStatus.RUNNING if channels else DefaultSensorStatus.STOPPED,
        )
        def evaluate(context: SensorEvaluationContext) -> SkipReason:
            if not channels:
                return SkipReason(_destinations(settings))
            spare = spare_cursor(context.instance, spare_key)
            cursor = _parse_cursor(context, spare or context.cursor)
            cursor.muting.expire(clock())
            for found in look(context, cursor, time.monotonic() + _LOOK_SECONDS):
                alert = _addressed(found, config, names)
                context.log.warning(alert.title)
                cursor.outbox.add(alert, channels)
            until = time.monotonic() + _SEND_SECONDS
            sent = cursor.outbox.deliver(channels, clock(), settings.interval, until)
            saved = cursor.model_dump_json(exclude_none=True)
            totals = f"Delivered: {sent}. Waiting: {len(cursor.outbox.parcels)}."
            if errors := cursor.outbox.errors:
                set_spare_cursor(context.instance, spare_key, saved)
                failures = " ".join(f"{name} failed: {why}." for name, why in errors.items())
                context.log.error(failures)
                raise Failure(f"{failures} {totals} What is waiting will be retried.")
            if spare:
                set_spare_cursor(context.instance, spare_key, "")
            context.update_cursor(saved)
            return SkipReason(totals)

        return evaluate

    sources = listing(config.sources)
    late = length_of(timedelta(seconds=config.schedule.settle + settings.grace))
    return [
        build("run_alerts", failed_runs, f"Alerts when a check or a run fails for {sources}."),
        build(
            "ledger_alerts",
            ledger,
            f"Alerts when a day of {sources} has no archive {late} after its end, when a row is "
            f"still pending after {length_of(timedelta(seconds=settings.pending_age))}, and when "
            "something else deletes archived rows.",
        ),
    ]


def _destinations(settings: AlertsConfig) -> str:
    given = {
        "the webhook": settings.webhook_url,
        "Slack": settings.slack_url,
        "e-mail": settings.email,
    }
    if not any(given.values()):
        return "Nothing is sent: set alerts.webhook_url, alerts.slack_url or alerts.email."
    repeat = length_of(timedelta(seconds=settings.repeat_after))
    return (
        f"Sends to {' and '.join(name for name, setting in given.items() if setting)}, repeats "
        f"after {repeat}, and says when a fault is over."
    )


def _parse_cursor(tick: SensorEvaluationContext, text: str | None) -> Cursor:
    try:
        return Cursor.model_validate_json(text or "{}")
    except ValidationError:
        tick.log.warning("The cursor cannot be read, so recent alerts may be sent again.")
        return Cursor()


def _addressed(alert: Alert, config: Config, names: Names) -> Alert:
    page = f"runs/{alert.run_id}" if alert.run_id else "assets"
    if alert.source and not alert.run_id:
        page = f"assets/{names.asset(alert.source, 'archive').to_user_string()}"
    whose = {"instance_id": config.instance_id, "key_prefix": list(names.key_prefix)}
    return alert.model_copy(update={**whose, "url": f"{config.alerts.dagster_url}/{page}"})
