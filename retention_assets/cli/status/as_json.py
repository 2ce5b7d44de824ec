"""`retention status --json`."""

from dataclasses import asdict
from typing import Any

from retention_assets.admin.status import SourceStatus, mark_of, records_of
from retention_assets.ledger.entries import Entry
from retention_assets.run.services import Services


def document(services: Services, statuses: list[SourceStatus]) -> dict[str, Any]:
    config = services.config
    return {
        "generated_at": services.clock(),
        "instance_id": config.instance_id,
        "timezone": config.timezone,
        "purge": {"enabled": config.purge.enabled, "policy": config.purge.policy},
        "sources": {
            status.source: _source(status, config.keep_days(status.source)) for status in statuses
        },
    }


def _source(status: SourceStatus, keep_days: int | None) -> dict[str, Any]:
    return {
        "table": status.table,
        "keep_days": keep_days,
        "online_from": status.online_from,
        "newest_day": status.newest_day,
        "archived_at": status.archived_at,
        "stored_bytes": status.stored_bytes,
        "records": status.records,
        "days": status.days,
        "failures": status.failures,
        "blocker": status.blocker and asdict(status.blocker),
        "holds": [asdict(hold) for hold in status.holds],
        "calendar": [_day(entry) for entry in status.entries],
    }


def _day(entry: Entry) -> dict[str, Any]:
    return {
        "day": entry.archive_date,
        "state": mark_of(entry),
        "revision": entry.revision,
        "records": records_of([entry]),
        "stored_bytes": entry.stored_bytes,
        "failures": entry.failures,
        "failed_step": entry.failed_step,
        "error": entry.error,
    }
