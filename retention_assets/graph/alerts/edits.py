"""Alerts on edited records as soon as their check fails.

An edit is reported only once. So its alert cannot wait for the run to fail, which may be hours
later, or never if the run is cancelled. It is never muted, and never closed.
"""

import time
from datetime import date

from dagster import AssetCheckKey, AssetCheckSeverity, DagsterInstance
from pydantic import BaseModel

from retention_assets.alerts.alert import EDITED_ROWS, Alert, spanning
from retention_assets.config import Config
from retention_assets.graph.alerts.runs import FIRST_LOOK_BACK
from retention_assets.graph.internals import CheckFailure, check_failures
from retention_assets.graph.names import Names

_FAILURES_READ = 200
# Events are not stored in the order of their times, and the workers' clocks differ.
_OVERLAP_SECONDS = 3600


class ToldEdits(BaseModel):
    since: float | None = None
    """Failures before this time are no longer looked at."""
    ids: set[int] = set()
    """The later ones that have had their alert."""


def edit_alerts(
    instance: DagsterInstance, config: Config, names: Names, told: ToldEdits
) -> list[Alert]:
    """One for each source and run, however many days were edited."""
    now = time.time()
    since = told.since or now - FIRST_LOOK_BACK.total_seconds()
    new: dict[tuple[str, str], list[CheckFailure]] = {}
    seen = []
    for source in config.sources:
        key = AssetCheckKey(names.asset(source, "archive"), EDITED_ROWS)
        for failure in reversed(check_failures(instance, key, _FAILURES_READ)):
            evaluation = failure.evaluation
            an_edit = evaluation.severity == AssetCheckSeverity.ERROR and evaluation.partition
            if an_edit and failure.timestamp >= since:
                seen.append(failure)
                if failure.id not in told.ids:
                    new.setdefault((source, failure.run_id), []).append(failure)
    told.since = max(since, now - _OVERLAP_SECONDS)
    told.ids = {failure.id for failure in seen if failure.timestamp >= told.since}
    return [_alert(source, failures) for (source, _), failures in new.items()]


def _alert(source: str, failures: list[CheckFailure]) -> Alert:
    days = [date.fromisoformat(str(each.evaluation.partition)) for each in failures]
    first = failures[0].evaluation
    facts = {name: str(each.value) for name, each in first.metadata.items()}
    return Alert(
        kind="check_failed",
        summary=f"the check {EDITED_ROWS} failed",
        source=source,
        **spanning(days),
        check=EDITED_ROWS,
        expected=facts.get("expected"),
        found=facts.get("found"),
        detail=first.description,
        action=f"`retention diff --source {source} --from {min(days)} --to {max(days)}` shows what "
        "was edited. The next run purges the day if it is due, so hold it if the rows must stay "
        "online while you find out who edited them.",
        run_id=failures[0].run_id,
    )
