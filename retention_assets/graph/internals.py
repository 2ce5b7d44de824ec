"""Every use of Dagster that its public API does not cover, each with its reason.

pyproject.toml keeps Dagster's range narrow for these. Check each when you widen it.
"""

import logging
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from functools import cache
from typing import Any

from dagster import (
    AssetCheckEvaluation,
    AssetCheckKey,
    AssetCheckSpec,
    AssetKey,
    AssetMaterialization,
    AssetObservation,
    AssetRecordsFilter,
    DagsterEvent,
    DagsterEventType,
    DagsterInstance,
    DagsterRun,
    OpExecutionContext,
    PreviewWarning,
)
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData,
)
from dagster._core.event_api import PartitionKeyFilter
from dagster._core.events import AssetObservationData, StepMaterializationData
from dagster._core.storage.asset_check_execution_record import AssetCheckExecutionRecordStatus
from dagster._core.storage.event_log import SqlEventLogStorage
from dagster._record import copy

Event = AssetMaterialization | AssetObservation | AssetCheckEvaluation
Target = AssetCheckEvaluationTargetMaterializationData

NO_LOG_CAPTURE = {
    "module": "dagster._core.storage.noop_compute_log_manager",
    "class": "NoOpComputeLogManager",
}
"""Dagster's manual gives this class for dagster.yaml, under its private path."""


def partitioned_check(name: str, **options: Any) -> AssetCheckSpec:
    """A check with a result for each day is a preview feature, and warns on every load."""
    with warnings.catch_warnings(action="ignore", category=PreviewWarning):
        return AssetCheckSpec(name, **options)


def latest_materialization(instance: DagsterInstance, asset: AssetKey, day: date) -> Target | None:
    """The UI shows a day's check only if it names this, which Dagster does for one day a run."""
    found = instance.fetch_materializations(AssetRecordsFilter(asset, [str(day)]), limit=1).records
    return next(
        (Target(storage_id=r.storage_id, run_id=r.run_id, timestamp=r.timestamp) for r in found),
        None,
    )


def with_target(evaluation: AssetCheckEvaluation, target: Target | None) -> AssetCheckEvaluation:
    return copy(evaluation, target_materialization_data=target)


def check_results(
    instance: DagsterInstance, key: AssetCheckKey, days: Iterable[date]
) -> dict[date, bool | None]:
    """Whether the check last passed on each day, or None if a run was to evaluate it and has not.

    No public call gives a check's result by partition.
    """
    found = instance.event_log_storage.get_asset_check_partition_info(
        [key], partition_keys=[str(day) for day in days]
    )
    passed = {"SUCCEEDED": True, "FAILED": False}
    return {
        date.fromisoformat(each.partition_key): passed.get(each.latest_execution_status.value)
        for each in found
        if each.partition_key
    }


@dataclass(frozen=True)
class CheckFailure:
    id: int
    run_id: str
    timestamp: float
    evaluation: AssetCheckEvaluation


def check_failures(
    instance: DagsterInstance, key: AssetCheckKey, limit: int, day: date | None = None
) -> list[CheckFailure]:
    """The newest failures that runs have recorded. No public call gives a check's history."""
    records = instance.event_log_storage.get_asset_check_execution_history(
        key,
        limit,
        status={AssetCheckExecutionRecordStatus.FAILED},
        partition_filter=PartitionKeyFilter(key=str(day)) if day else None,
    )
    return [
        CheckFailure(record.id, record.run_id, record.event.timestamp, evaluation)
        for record in records
        if record.run_id and record.event and (evaluation := record.event.asset_check_evaluation)
    ]


def keep_in_view(step: OpExecutionContext, evaluation: AssetCheckEvaluation) -> None:
    """Dagster files a run's results under the time when the run was queued.

    So if another run has checked the day since then, the UI would go on showing that older result.
    """
    shown = step.instance.event_log_storage.get_asset_check_partition_info(
        [evaluation.asset_check_key], partition_keys=[str(evaluation.partition)]
    )
    if any(
        each.latest_planned_run_id != step.run.run_id
        and each.latest_execution_status.value != "PLANNED"
        for each in shown
    ):
        step.instance.report_runless_asset_event(evaluation)


def assets_of_run(step: OpExecutionContext) -> set[AssetKey]:
    """The context tells only which assets its own step has."""
    return set(step.job_def.asset_layer.selected_asset_keys)


def checks_of_run(step: OpExecutionContext) -> set[AssetCheckKey]:
    """The context tells only which checks its own step has."""
    return set(step.job_def.asset_layer.asset_graph.asset_check_keys)


def assets_of_backfill(instance: DagsterInstance, backfill_id: str) -> set[AssetKey]:
    """No public call reads a backfill."""
    backfill = instance.get_backfill(backfill_id)
    return set(backfill.asset_selection or ()) if backfill else set()


def steps_of(instance: DagsterInstance, run: DagsterRun) -> list[str]:
    """The steps that a run was to take. One that was killed has no event that names them."""
    plan_id = run.execution_plan_snapshot_id
    return [*instance.get_execution_plan_snapshot(plan_id).step_keys_to_execute] if plan_id else []


def keep_connection(instance: DagsterInstance) -> None:
    """Otherwise dagster-postgres connects anew for each statement, three times for a check.

    It would also ask the catalog, for each check, whether it has the table for checks.
    """
    storage = instance.event_log_storage
    storage.optimize_for_webserver(statement_timeout=600_000, pool_recycle=30, max_overflow=8)
    if isinstance(storage, SqlEventLogStorage):
        storage.has_table = cache(storage.has_table)  # type: ignore[method-assign]


def address_of(step: OpExecutionContext) -> dict[str, Any]:
    """What `reporting_to` needs. The instance must be persistent."""
    context = step.get_step_execution_context()
    return {
        "instance": step.instance.get_ref(),
        "run_id": step.run.run_id,
        "fields": {
            "job_name": context.job_name,
            "step_handle": context.step.handle,
            "node_handle": context.step.node_handle,
            "step_kind_value": context.step.kind.value,
            "logging_tags": context.event_tags,
        },
    }


@contextmanager
def reporting_to(
    address: dict[str, Any],
) -> Iterator[tuple[DagsterInstance, Callable[[Event], None]]]:
    """No public call lets another process store an event as one of a step's."""

    def report(event: Event) -> None:
        data: Any = event
        kind = DagsterEventType.ASSET_CHECK_EVALUATION
        if isinstance(event, AssetMaterialization):
            kind, data = DagsterEventType.ASSET_MATERIALIZATION, StepMaterializationData(event)
        elif isinstance(event, AssetObservation):
            kind, data = DagsterEventType.ASSET_OBSERVATION, AssetObservationData(event)
        stored = DagsterEvent(
            kind.value, event_specific_data=data, message=event.description, **address["fields"]
        )
        instance.report_dagster_event(stored, address["run_id"], logging.DEBUG)

    with DagsterInstance.from_ref(address["instance"]) as instance:
        keep_connection(instance)
        yield instance, report


def spare_cursor(instance: DagsterInstance, key: str) -> str | None:
    """Dagster drops the cursor of a failed tick, so a sensor that fails needs another place."""
    return instance.daemon_cursor_storage.get_cursor_values({key}).get(key)


def set_spare_cursor(instance: DagsterInstance, key: str, cursor: str) -> None:
    instance.daemon_cursor_storage.set_cursor_values({key: cursor})
