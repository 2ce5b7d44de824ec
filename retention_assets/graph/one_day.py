"""Runs the engine on a step's one day, and hands Dagster the results that the step owes it."""

from collections.abc import Callable, Iterable, Iterator
from datetime import date
from typing import Any

from dagster import (
    AssetCheckEvaluation,
    AssetCheckResult,
    AssetMaterialization,
    MaterializeResult,
    OpExecutionContext,
)

from retention_assets.errors import ConfigError
from retention_assets.graph.internals import Event, keep_in_view
from retention_assets.graph.launches import in_backfill_of_assets
from retention_assets.graph.names import Names
from retention_assets.graph.steps import recording
from retention_assets.retries import retrying
from retention_assets.run.outcomes import Gated, NotPurged, Outcome
from retention_assets.run.services import Services
from retention_assets.run.summary import summed_up

DayStep = Callable[[Services, str, date], Iterable[Outcome]]
Result = Event | MaterializeResult[Any] | AssetCheckResult


def on_partition(
    step: OpExecutionContext,
    names: Names,
    source: str,
    work: DayStep,
    *,
    already_checked: bool = False,
) -> Iterator[Result]:
    """With `already_checked`, another step of this run has recorded that the day's gate passed."""
    with recording(step, names) as recorder:
        services = recorder.services
        if not step.has_partition_key:
            raise ConfigError(f"Choose one day, or give a range to the job {names.catch_up}.")
        day = date.fromisoformat(step.partition_key)
        retrying(services.config.limits, "ledger")(services.require_ledger)
        outcomes = work(services, source, day)
        if not step.has_assets_def or step.selected_asset_keys:  # checks have nothing to sum up
            outcomes = summed_up(services.config, outcomes, step.log.info)
        for outcome in outcomes:
            ours = (outcome.source, outcome.day) == (source, day)
            if not (already_checked and ours and isinstance(outcome, Gated)):
                yield from _results(step, recorder.record(outcome))
            if ours and isinstance(outcome, NotPurged) and outcome.reason == "held":
                _warn_of_backfill(step, names, source)


def _warn_of_backfill(step: OpExecutionContext, names: Names, source: str) -> None:
    """Dagster has no way for a run to take its partition out of a backfill."""
    if in_backfill_of_assets(step) and names.asset(source, "purge") in step.selected_asset_keys:
        step.log.warning(
            "A held day is not purged, so Dagster will mark this backfill as failed. Its other "
            f"days go on. To backfill past a hold, use the job {names.days(source)}."
        )


def checks_alone(
    step: OpExecutionContext, names: Names, source: str, work: DayStep | None
) -> Iterator[Result]:
    """Checks the chosen day or, as "Execute all" chooses none, the newest that is archived.

    Without `work`, it gives the archive step's own checks, from what the ledger has on record.
    """
    with recording(step, names) as recorder:
        services = recorder.services
        retrying(services.config.limits, "ledger")(services.require_ledger)
        entries = services.ledger(source).entries()
        archived = [day for day, entry in entries.items() if entry.revision]
        chosen = date.fromisoformat(step.partition_key) if step.has_partition_key else None
        day = chosen or max(archived, default=None)
        if day is None or day not in archived:
            step.log.info(
                f"There is nothing to check: {source} {chosen or 'so far'} has no archive."
            )
        elif work:
            step.log.info(f"Checking {source} {day}.")
            for outcome in work(services, source, day):
                yield from _results(step, recorder.record(outcome))
        else:
            yield from _results(step, recorder.changes_on_record(entries[day]))


def _results(step: OpExecutionContext, events: Iterable[Event]) -> Iterator[Result]:
    """What the step was launched for is its result. Anything else is reported as it is."""
    assets = step.selected_asset_keys if step.has_assets_def else set()
    checks = step.selected_asset_check_keys if step.has_assets_def else set()
    for event in events:
        ours = step.has_partition_key and event.partition == step.partition_key
        if isinstance(event, AssetMaterialization) and ours and event.asset_key in assets:
            yield MaterializeResult(asset_key=event.asset_key, metadata=event.metadata)
        elif isinstance(event, AssetCheckEvaluation):
            owed = event.asset_check_key in checks
            if owed and not step.has_partition_key:
                # The run planned it for no day. Dagster takes no AssetCheckResult for that.
                yield _for_no_day(event)
            yield _check_result(event) if owed and ours else event
            keep_in_view(step, event)
        else:
            yield event


def _check_result(evaluation: AssetCheckEvaluation) -> AssetCheckResult:
    return AssetCheckResult(
        passed=evaluation.passed,
        asset_key=evaluation.asset_key,
        check_name=evaluation.check_name,
        metadata=evaluation.metadata,
        severity=evaluation.severity,
        description=evaluation.description,
    )


def _for_no_day(evaluation: AssetCheckEvaluation) -> AssetCheckEvaluation:
    return AssetCheckEvaluation(
        evaluation.asset_key,
        evaluation.check_name,
        evaluation.passed,
        evaluation.metadata,
        evaluation.target_materialization_data,
        evaluation.severity,
        evaluation.description,
    )
