"""Every use of Dagster that its public API does not cover, each with its reason.

pyproject.toml keeps Dagster's range narrow for these. Check each when you widen it.
"""

import logging
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import date
from functools import cache
from types import SimpleNamespace
from typing import Any, cast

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
    EventLogEntry,
    OpExecutionContext,
    PreviewWarning,
)
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData,
)
from dagster._core.event_api import PartitionKeyFilter
from dagster._core.events import AssetObservationData, StepMaterializationData
from dagster._core.instance.types import _EventListenerLogHandler
from dagster._core.storage.asset_check_execution_record import AssetCheckExecutionRecordStatus
from dagster._core.storage.event_log import SqlEventLogStorage
from dagster._core.storage.event_log.schema import SqlEventLogStorageTable
from dagster._record import copy
from dagster_postgres import PostgresEventLogStorage
from sqlalchemy.exc import IntegrityError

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


def stores_in_bulk(instance: DagsterInstance) -> bool:
    """Whether `storing_for` works on it."""
    storage = instance.event_log_storage
    return instance.is_persistent and isinstance(storage, PostgresEventLogStorage)


def diverted_log(step: OpExecutionContext, keep: Callable[[EventLogEntry], None]) -> logging.Logger:
    """Like the step's log, but `keep` gets each line instead of Dagster's storage."""
    sink: Any = SimpleNamespace(handle_new_event=lambda line, **_: keep(line))
    log = step.log.with_tags()
    log._dagster_handler._handlers = [
        _EventListenerLogHandler(sink) if isinstance(handler, _EventListenerLogHandler) else handler
        for handler in log._dagster_handler._handlers
    ]
    return log


def address_of(step: OpExecutionContext) -> dict[str, Any]:
    """What `storing_for` needs."""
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
def storing_for(address: dict[str, Any]) -> Iterator[Callable[[Iterable[Any]], None]]:
    """No public call lets another process store events as a step's."""
    with DagsterInstance.from_ref(address["instance"]) as instance:
        keep_connection(instance)
        yield _Bulk(instance, address["run_id"], address["fields"]).store


class _Bulk:
    """Takes the steps of Dagster's `store_event`, each for many events at once.

    Its own `store_event_batch` takes no checks, and a check would cost four statements.
    """

    def __init__(self, instance: DagsterInstance, run_id: str, fields: dict[str, Any]) -> None:
        self._instance, self._run_id, self._fields = instance, run_id, fields
        self._storage = cast(PostgresEventLogStorage, instance.event_log_storage)
        self._targets: dict[tuple[AssetKey, str | None], Target | None] = {}
        self._unlogged: list[EventLogEntry] = []
        self._unindexed: list[tuple[EventLogEntry, int]] = []

    def store(self, events: Iterable[Event | EventLogEntry]) -> None:
        """In order. Each check gets its day's latest materialization as its target."""
        for event in events:
            if isinstance(event, AssetMaterialization):
                self._targets.pop((event.asset_key, event.partition), None)
            elif isinstance(event, AssetCheckEvaluation):
                event = copy(event, target_materialization_data=self._target(event))
            self._unlogged.append(event if isinstance(event, EventLogEntry) else self._entry(event))
        self._log()
        try:
            # This one inserts a result without first looking for the run's earlier one.
            self._index(self._storage._store_runless_asset_check_evaluation)
        except IntegrityError:  # the run has checked one of the days before
            self._index(self._storage.store_asset_check_event)
        self._unindexed.clear()
        self._targets.clear()

    def _target(self, check: AssetCheckEvaluation) -> Target | None:
        which = check.asset_key, check.partition
        if which not in self._targets:
            self._log()
        if which not in self._targets:
            day = date.fromisoformat(str(check.partition))
            self._targets[which] = latest_materialization(self._instance, check.asset_key, day)
        return self._targets[which]

    def _entry(self, event: Event) -> EventLogEntry:
        data: Any = event
        kind = DagsterEventType.ASSET_CHECK_EVALUATION
        if isinstance(event, AssetMaterialization):
            kind, data = DagsterEventType.ASSET_MATERIALIZATION, StepMaterializationData(event)
        elif isinstance(event, AssetObservation):
            kind, data = DagsterEventType.ASSET_OBSERVATION, AssetObservationData(event)
        stored = DagsterEvent(
            kind.value, event_specific_data=data, message=event.description, **self._fields
        )
        return EventLogEntry(  # type: ignore[no-untyped-call]
            error_info=None,
            level=logging.DEBUG,
            user_message="",
            run_id=self._run_id,
            timestamp=time.time(),
            step_key=stored.step_key,
            job_name=stored.job_name,
            dagster_event=stored,
        )

    def _log(self) -> None:
        """It commits at once. Sensors follow the log by id, and would miss one that came late."""
        entries, self._unlogged = self._unlogged, []
        if not entries:
            return
        table = SqlEventLogStorageTable
        insert = table.insert().returning(table.c.id, sort_by_parameter_order=True)
        with self._storage.index_connection() as connection:
            ids = connection.scalars(insert, [*map(self._storage._event_to_row, entries)]).all()
        for entry, number in zip(entries, ids, strict=True):
            if entry.is_dagster_event:
                self._unindexed.append((entry, number))
            if done := entry.asset_materialization:
                target = Target(storage_id=number, run_id=entry.run_id, timestamp=entry.timestamp)
                self._targets[done.asset_key, done.partition] = target

    def _index(self, store_check: Callable[[EventLogEntry, int], None]) -> None:
        """Our events have no tags, and an asset's row keeps only its last event of each kind."""
        storage, last = self._storage, {}
        with storage.index_transaction() as connection:
            storage.index_connection = lambda: nullcontext(connection)  # type: ignore[method-assign]
            try:
                for entry, number in self._unindexed:
                    event = entry.get_dagster_event()
                    if event.asset_key:
                        asset = event.asset_key.to_string()
                        last[asset, event.event_type_value] = asset, number, entry
                    else:
                        store_check(entry, number)
                # By asset, so that two writers lock the rows in the same order.
                for _, number, entry in sorted(last.values()):
                    storage.store_asset_event(entry, number)
            finally:
                del storage.index_connection


def spare_cursor(instance: DagsterInstance, key: str) -> str | None:
    """Dagster drops the cursor of a failed tick, so a sensor that fails needs another place."""
    return instance.daemon_cursor_storage.get_cursor_values({key}).get(key)


def set_spare_cursor(instance: DagsterInstance, key: str, cursor: str) -> None:
    instance.daemon_cursor_storage.set_cursor_values({key: cursor})
