"""The asset `<source>/parquet` and its check. The purge does not depend on either."""

from collections.abc import Iterator
from datetime import date
from typing import Any

from dagster import (
    AssetCheckResult,
    AssetsDefinition,
    AssetSpec,
    OpExecutionContext,
    multi_asset,
)

from retention_assets.config import Config
from retention_assets.config.values import Secret
from retention_assets.errors import RetentionError
from retention_assets.graph.descriptions import of_parquet
from retention_assets.graph.events import ROW_COUNT
from retention_assets.graph.internals import partitioned_check
from retention_assets.graph.names import Names
from retention_assets.graph.one_day import on_partition
from retention_assets.graph.specs import labels, specs_of
from retention_assets.graph.steps import recording
from retention_assets.run.outcomes import Failed, Outcome
from retention_assets.run.parquet import copy_to_parquet
from retention_assets.run.services import Services


def parquet_asset(config: Config, url: Secret, names: Names, source: str) -> AssetsDefinition:
    archive = specs_of(config, names, source).archive
    spec = AssetSpec(
        names.asset(source, "parquet"),
        deps=[archive],
        description=of_parquet(config, url),
        partitions_def=archive.partitions_def,
        kinds={"parquet"},
        skippable=True,
        **labels(config, names, source),
    )
    check = partitioned_check(
        ROW_COUNT,
        asset=spec.key,
        description="The file, read back, has as many rows as the day's history has records.",
        partitions_def=archive.partitions_def,
    )

    def write(services: Services, source: str, day: date) -> Iterator[Outcome]:
        archived = False
        for outcome in copy_to_parquet(services, source, day, day, again=True):
            archived = True
            yield outcome
        if not archived:
            error = RetentionError(f"It has no archive. Materialize {source}/archive first.")
            yield Failed(source, day, "parquet", error)

    @multi_asset(
        name=names.op(source, "parquet"),
        specs=[spec],
        check_specs=[check],
        required_resource_keys={names.engine},
        pool=names.op(source, "parquet"),
        can_subset=True,
    )
    def parquet(context: OpExecutionContext) -> Iterator[Any]:
        if context.selected_asset_keys:
            yield from on_partition(context, names, source, write)
        else:
            yield from _check_alone(context, names, source)

    return parquet


def _check_alone(step: OpExecutionContext, names: Names, source: str) -> Iterator[AssetCheckResult]:
    """Writes nothing. With no day chosen, it checks them all."""
    from retention_assets.history.parquet import check_parquet  # DuckDB is slow to import

    day = date.fromisoformat(step.partition_key) if step.has_partition_key else None
    with recording(step, names) as recorder:
        services = recorder.services
        problems = check_parquet(services.archive(source), services.lake(source), day, day)
        said = problems[0] if problems else "Each archived day that was checked has its file."
        yield AssetCheckResult(
            passed=not problems,
            check_name=ROW_COUNT,
            description=said,
            metadata={"days_that_differ": len(problems)},
        )
