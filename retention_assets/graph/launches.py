"""Groups runs into launches: a backfill, a night's schedule, or a run with its automatic retries.

An edit keeps its day online for the whole launch, so that a person can look before it is purged.
"""

from datetime import date

from dagster import AssetCheckKey, DagsterInstance, DagsterRun, OpExecutionContext

from retention_assets.alerts.alert import EDITED_ROWS
from retention_assets.graph import internals
from retention_assets.graph.events import THROUGH
from retention_assets.graph.names import Names

_BACKFILL = "dagster/backfill"
_AUTOMATIC_RETRY = "dagster/retry_number"
_FAILURES_READ = 50


def found_edited(
    instance: DagsterInstance, run: DagsterRun, names: Names, source: str, day: date
) -> bool:
    """Whether another run of the same launch has failed a check on the day's changed rows."""
    launch = _launch_of(instance, run)
    if launch == run.run_id:
        return False
    keys = (
        AssetCheckKey(names.asset(source, "archive"), n) for n in (EDITED_ROWS, "online_sha256")
    )
    run_ids = {
        failure.run_id
        for key in keys
        for failure in internals.check_failures(instance, key, _FAILURES_READ, day)
        if "found" in failure.evaluation.metadata  # otherwise the rows were not compared
    }
    others = filter(None, map(instance.get_run_by_id, run_ids - {run.run_id}))
    return any(_launch_of(instance, other) == launch for other in others)


def launch_archives(step: OpExecutionContext, names: Names, source: str) -> bool:
    """Whether the source's archive was launched with this step, in its run or in its backfill."""
    assets = internals.assets_of_run(step)
    if backfill := step.run.tags.get(_BACKFILL):
        assets |= internals.assets_of_backfill(step.instance, backfill)
    return names.asset(source, "archive") in assets


def in_backfill_of_assets(step: OpExecutionContext) -> bool:
    return step.has_assets_def and _BACKFILL in step.run.tags


def _launch_of(instance: DagsterInstance, run: DagsterRun) -> str:
    """The same text for all runs of a backfill, of a night's schedule, or of a chain of retries."""
    while _AUTOMATIC_RETRY in run.tags and run.parent_run_id:
        if not (parent := instance.get_run_by_id(run.parent_run_id)):
            break
        run = parent
    if run.parent_run_id:  # a person has re-executed it, which copies the tags
        return run.run_id
    return run.tags.get(_BACKFILL) or run.tags.get(THROUGH) or run.run_id
