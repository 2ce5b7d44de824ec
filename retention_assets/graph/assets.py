"""A source's steps on one day: as assets and checks, and as the job that takes them all."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from dagster import (
    AssetsDefinition,
    AssetSpec,
    JobDefinition,
    Nothing,
    OpExecutionContext,
    Out,
    Output,
    multi_asset,
    multi_asset_check,
    op,
)

from retention_assets.config import Config
from retention_assets.graph import descriptions
from retention_assets.graph.internals import assets_of_run, checks_of_run
from retention_assets.graph.launches import launch_archives
from retention_assets.graph.names import Names
from retention_assets.graph.one_day import checks_alone, on_partition
from retention_assets.graph.specs import archived_days, specs_of
from retention_assets.graph.steps import job_of
from retention_assets.run.partition import (
    archive_and_purge_partition,
    archive_partition,
    gate_partition,
    purge_partition,
)


def build_assets(config: Config, names: Names, source: str) -> list[AssetsDefinition | AssetSpec]:
    specs = specs_of(config, names, source)
    shared: dict[str, Any] = _step_options(names, source) | {"can_subset": True}

    @multi_asset(
        name=names.op(source, "archive"),
        specs=[specs.archive],
        check_specs=specs.of_archive_step,
        **shared,
    )
    def archive(context: OpExecutionContext) -> Iterator[Any]:
        if context.selected_asset_keys:
            alone = specs.purge.key not in assets_of_run(context)
            work = partial(archive_partition, say_why_it_waits=alone)
            yield from on_partition(context, names, source, work)
        else:
            yield from checks_alone(context, names, source, None)

    @multi_asset_check(name=names.op(source, "gate"), specs=specs.gate, **shared)
    def gate(context: OpExecutionContext) -> Iterator[Any]:
        with_asset = assets_of_run(context) & {specs.archive.key, specs.purge.key}
        take_step = on_partition if with_asset else checks_alone
        yield from take_step(context, names, source, gate_partition)

    @multi_asset(name=names.op(source, "purge"), specs=[specs.purge], **shared)
    def purge(context: OpExecutionContext) -> Iterator[Any]:
        work = partial(purge_partition, may_archive=launch_archives(context, names, source))
        checked = {check.key for check in specs.gate} <= checks_of_run(context)
        yield from on_partition(context, names, source, work, already_checked=checked)

    return [*specs.tables, archive, gate, purge]


def days_job(config: Config, names: Names, source: str) -> JobDefinition:
    """A job of an op, because Dagster allows no job of assets whose partitions differ.

    It judges this job's backfill by its runs, so here a day can wait without failing the backfill.
    """

    @op(
        name=names.days(source),
        description=descriptions.of_days_job(config, source),
        out=Out(Nothing),
        **_step_options(names, source),
    )
    def day(context: OpExecutionContext) -> Iterator[Any]:
        yield from on_partition(context, names, source, archive_and_purge_partition)
        yield Output(None)

    return job_of(day, partitions_def=archived_days(config, source))


def _step_options(names: Names, source: str) -> dict[str, Any]:
    # The pool only orders a backfill. The day's lease is what keeps two runs apart.
    return {"required_resource_keys": {names.engine}, "pool": names.prefix + source}
