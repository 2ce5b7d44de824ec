"""`retention status --prometheus`. No label holds a day or free text, so the series never grow."""

from datetime import datetime
from typing import get_args

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from retention_assets.admin.status import SourceStatus
from retention_assets.ledger.entries import Step
from retention_assets.run.services import Services


def metrics(services: Services, statuses: list[SourceStatus]) -> str:
    registry, now = CollectorRegistry(), services.clock()

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        names = ("instance_id", "source", *labels)
        return Gauge(f"retention_{name}", meaning, names, registry=registry)

    days = gauge("days", "Complete days in each state.", "state")
    records = gauge("records", "Records archived, purged, pending and vanished.", "state")
    stored = gauge("stored_bytes", "Compressed size of all revisions.")
    failures = gauge("failures", "Steps that ever failed, for the store or any other cause.")
    failed = gauge("failed_days", "Days whose last attempt failed at this step.", "step")
    blocked = gauge("blocked", "1 if a day keeps other days from being purged.")
    enabled = gauge("purge_enabled", "1 if purging is on.")
    online = gauge("online_from_timestamp_seconds", "Where the online window starts.")
    age = gauge("newest_archive_age_seconds", "Time since a revision was last written.")
    for status in statuses:
        own = services.config.instance_id, status.source
        for mark, count in status.days.items():
            days.labels(*own, mark).set(count)
        for state, count in status.records.items():
            records.labels(*own, state).set(count)
        for step in get_args(Step):
            failed.labels(*own, step).set(sum(e.failed_step == step for e in status.failed))
        stored.labels(*own).set(status.stored_bytes)
        failures.labels(*own).set(status.failures)
        blocked.labels(*own).set(status.blocker is not None)
        enabled.labels(*own).set(services.config.purge.enabled)
        age.labels(*own).set(_age(status.archived_at, now))
        if status.online_from:
            online.labels(*own).set(status.online_from.timestamp())
    return generate_latest(registry).decode()


def _age(archived_at: datetime | None, now: datetime) -> float:
    """Infinite if nothing was ever archived, so that a rule on the age fires then too."""
    return (now - archived_at).total_seconds() if archived_at else float("inf")
