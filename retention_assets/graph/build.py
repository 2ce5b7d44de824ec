"""Everything of one installation, as Definitions."""

from collections.abc import Sequence
from pathlib import Path

from dagster import Definitions

from retention_assets.config import Config
from retention_assets.config.file import as_config
from retention_assets.graph import descriptions
from retention_assets.graph.alerts import alert_sensors
from retention_assets.graph.assets import build_assets, days_job
from retention_assets.graph.catch_up import catch_up_op
from retention_assets.graph.names import Names
from retention_assets.graph.operations import operator_jobs
from retention_assets.graph.parquet import parquet_asset
from retention_assets.graph.refresh import reasons_sensor
from retention_assets.graph.resources import build_resources
from retention_assets.graph.reverify import reverify_schedule, verify_jobs
from retention_assets.graph.s3 import ArchiveS3Resource
from retention_assets.graph.schedule import catch_up_schedule
from retention_assets.graph.steps import job_of


def build_definitions(
    config: Config | str | Path | None = None,
    key_prefix: str | Sequence[str] = (),
    *,
    s3: ArchiveS3Resource | None = None,
) -> Definitions:
    """The assets, checks, jobs, schedules and alerts of a configuration, or of its file.

    It touches neither the database nor the store, and sets no executor. `key_prefix` goes before
    every asset key and name, so that several installations fit in one code location.
    """
    config = as_config(config)
    names = Names.of(key_prefix)
    about = descriptions.of_catch_up(config)
    catch_up = job_of(catch_up_op(names, description=about, pool=names.catch_up))
    reverify, verify = verify_jobs(config, names)
    days = [days_job(config, names, source) for source in config.sources]
    schedules = [catch_up_schedule(config, catch_up)]
    if config.schedule.reverify_days:
        schedules.append(reverify_schedule(config, reverify))
    assets = [each for source in config.sources for each in build_assets(config, names, source)]
    if config.parquet:
        assets += [
            parquet_asset(config, config.parquet.url, names, source) for source in config.sources
        ]
    return Definitions(
        assets=assets,
        jobs=[catch_up, reverify, verify, *days, *operator_jobs(config, names)],
        schedules=schedules,
        sensors=[*alert_sensors(config, names), reasons_sensor(config, names)],
        resources=build_resources(config, names, s3),
    )
