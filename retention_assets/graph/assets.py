"""A source's three steps on one partition: archive, gate and purge."""

from collections.abc import Callable, Iterable, Iterator
from datetime import date
from typing import Any

from dagster import (
    AssetCheckEvaluation,
    AssetCheckResult,
    AssetMaterialization,
    AssetsDefinition,
    AssetSelection,
    AssetSpec,
    MaterializeResult,
    OpExecutionContext,
    define_asset_job,
    multi_asset,
    multi_asset_check,
)
from dagster._core.definitions.unresolved_asset_job_definition import UnresolvedAssetJobDefinition

from retention_assets.config import Config
from retention_assets.errors import ConfigError
from retention_assets.graph.names import Names
from retention_assets.graph.recorder import Event
from retention_assets.graph.specs import specs_of
from retention_assets.graph.steps import recording
from retention_assets.retries import retrying
from retention_assets.run.day import Steps, work_on_day
from retention_assets.run.outcomes import Outcome
from retention_assets.run.partition import purge_partition
from retention_assets.run.services import Services


def build_assets(config: Config, names: Names, source: str) -> list[AssetsDefinition | AssetSpec]:
    specs = specs_of(config, names, source)
    # The pool only orders a backfill. The day's lease is what keeps two runs apart.
    shared: dict[str, Any] = {
        "required_resource_keys": {names.engine},
        "pool": names.prefix + source,
        "can_subset": True,
    }

    def archives(context: OpExecutionContext) -> bool:
        return specs.archive.key in context.job_def.asset_layer.selected_asset_keys

    @multi_asset(
        name=names.op(source, "archive"),
        specs=[specs.archive],
        check_specs=specs.of_archive_step,
        **shared,
    )
    def archive(context: OpExecutionContext) -> Iterator[Any]:
        if not context.selected_asset_keys:
            context.log.info("These checks are evaluated only when the archive is materialized.")
            return
        steps = Steps(archive=True, gate=False)
        yield from on_partition(
            context, names, lambda engine, day: work_on_day(engine, source, day, steps)
        )

    @multi_asset_check(name=names.op(source, "gate"), specs=specs.gate, **shared)
    def gate(context: OpExecutionContext) -> Iterator[Any]:
        steps = Steps(allow_late=archives(context))
        yield from on_partition(
            context, names, lambda engine, day: work_on_day(engine, source, day, steps)
        )

    @multi_asset(name=names.op(source, "purge"), specs=[specs.purge], **shared)
    def purge(context: OpExecutionContext) -> Iterator[Any]:
        may_archive = archives(context)
        yield from on_partition(
            context,
            names,
            lambda engine, day: purge_partition(engine, source, day, may_archive=may_archive),
        )

    return [*specs.tables, archive, gate, purge]


def days_job(names: Names, source: str) -> UnresolvedAssetJobDefinition:
    """Dagster judges a job's backfill by its runs, and one of bare assets by what it materialized.

    So only here can a day wait, as it was told to, without failing the backfill.
    """
    return define_asset_job(
        names.days(source),
        AssetSelection.assets(names.asset(source, "archive"), names.asset(source, "purge")),
        description=f"Archives and purges the chosen days of {source}, in a run for each.",
    )


def on_partition(
    step: OpExecutionContext, names: Names, work: Callable[[Services, date], Iterable[Outcome]]
) -> Iterator[Event | MaterializeResult[Any] | AssetCheckResult]:
    with recording(step, names) as recorder:
        if not step.has_partition_key:
            raise ConfigError(f"Choose one day, or give a range to the job {names.catch_up}.")
        retrying(recorder.services.config.limits, "ledger")(recorder.services.require_ledger)
        for outcome in work(recorder.services, date.fromisoformat(step.partition_key)):
            for event in recorder.record(outcome):
                yield _as_result(step, event)
                if isinstance(event, AssetCheckEvaluation):
                    _keep_in_view(step, event)


def _keep_in_view(step: OpExecutionContext, evaluation: AssetCheckEvaluation) -> None:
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


def _as_result(
    step: OpExecutionContext, event: Event
) -> Event | MaterializeResult[Any] | AssetCheckResult:
    """What the step was launched for is its result. Anything else is reported as it is."""
    if event.partition != step.partition_key:
        return event
    if isinstance(event, AssetMaterialization) and event.asset_key in step.selected_asset_keys:
        return MaterializeResult(asset_key=event.asset_key, metadata=event.metadata)
    if (
        isinstance(event, AssetCheckEvaluation)
        and event.asset_check_key in step.selected_asset_check_keys
    ):
        return AssetCheckResult(
            passed=event.passed,
            asset_key=event.asset_key,
            check_name=event.check_name,
            metadata=event.metadata,
            severity=event.severity,
            description=event.description,
        )
    return event
