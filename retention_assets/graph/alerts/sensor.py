"""The two sensors. They are apart so that a database that hangs delays no alert about a run."""

import time
from collections.abc import Callable, Iterable
from datetime import UTC, datetime

from dagster import (
    DefaultSensorStatus,
    SensorDefinition,
    SensorEvaluationContext,
    SkipReason,
    sensor,
)
from pydantic import BaseModel, ValidationError

from retention_assets.alerts.alert import Alert
from retention_assets.alerts.channels import channels_of
from retention_assets.alerts.ledger import LedgerWatch, Vanished
from retention_assets.alerts.muting import Muting
from retention_assets.alerts.outbox import Outbox
from retention_assets.config import Config
from retention_assets.graph.alerts.runs import RunWatch
from retention_assets.graph.names import Names
from retention_assets.run.services import Services

# Dagster gives a tick 60 seconds. Each half may overrun by the one request that it has begun.
_LOOK_SECONDS = 10
_SEND_SECONDS = 10
_IMPATIENT = {"attempts": 2, "statement_timeout": 10}


class Cursor(BaseModel):
    after: int | None = None
    vanished: dict[str, Vanished] = {}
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

    def failed_runs(tick: SensorEvaluationContext, cursor: Cursor, until: float) -> list[Alert]:
        watch = RunWatch(tick.instance, config, names, cursor.after)
        alerts = list(watch.alerts(cursor.muting, clock(), until))
        cursor.after = watch.after
        return alerts

    def ledger(_: SensorEvaluationContext, cursor: Cursor, until: float) -> list[Alert]:
        limits = config.limits.model_copy(update=_IMPATIENT)
        with Services(config.model_copy(update={"limits": limits}), clock=clock) as services:
            return list(LedgerWatch(services, cursor.muting, cursor.vanished, until).alerts())

    def build(name: str, look: Look, description: str) -> SensorDefinition:
        @sensor(
            name=names.prefix + name,
            description=description,
            minimum_interval_seconds=round(settings.interval),
            default_status=DefaultSensorStatus.RUNNING if channels else DefaultSensorStatus.STOPPED,
        )
        def evaluate(context: SensorEvaluationContext) -> SkipReason:
            if not channels:
                return SkipReason("Set alerts.webhook_url, alerts.slack_url or alerts.email.")
            cursor = _cursor_of(context)
            cursor.muting.expire(clock())
            for found in look(context, cursor, time.monotonic() + _LOOK_SECONDS):
                alert = _addressed(found, config, names)
                context.log.warning(alert.title)
                cursor.outbox.add(alert, channels)
            until = time.monotonic() + _SEND_SECONDS
            sent, problems = cursor.outbox.deliver(channels, clock(), settings.interval, until)
            context.update_cursor(cursor.model_dump_json(exclude_none=True))
            failures = [f"{channel} failed: {cause}." for channel, cause in problems.items()]
            for failure in failures:
                context.log.error(failure)
            waiting = len(cursor.outbox.parcels)
            return SkipReason(" ".join([f"Delivered: {sent}. Waiting: {waiting}.", *failures]))

        return evaluate

    return [
        build("run_alerts", failed_runs, "Alerts on failed checks and failed runs."),
        build("ledger_alerts", ledger, "Alerts on silence, old pending rows and vanished rows."),
    ]


def _cursor_of(tick: SensorEvaluationContext) -> Cursor:
    try:
        return Cursor.model_validate_json(tick.cursor or "{}")
    except ValidationError:
        tick.log.warning("The cursor cannot be read, so recent alerts may be sent again.")
        return Cursor()


def _addressed(alert: Alert, config: Config, names: Names) -> Alert:
    page = f"runs/{alert.run_id}" if alert.run_id else "assets"
    if alert.source and not alert.run_id:
        page = f"assets/{names.asset(alert.source, 'archive').to_user_string()}"
    whose = {"instance_id": config.instance_id, "key_prefix": list(names.key_prefix)}
    return alert.model_copy(update={**whose, "url": f"{config.alerts.dagster_url}/{page}"})
