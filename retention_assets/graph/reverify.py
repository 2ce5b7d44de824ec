"""The job that reads stored days back, those checked longest ago first, and its schedule."""

from collections.abc import Iterator

import dagster
from dagster import JobDefinition, Nothing, OpDefinition, OpExecutionContext, Out, Output, op
from pydantic import Field

from retention_assets.config import Config
from retention_assets.errors import RetentionError
from retention_assets.graph.events import Fault
from retention_assets.graph.names import Names
from retention_assets.graph.recorder import Event
from retention_assets.graph.schedule import default_status
from retention_assets.graph.steps import recording
from retention_assets.history.verify import reverify_oldest


class Reverify(dagster.Config):
    days: int = Field(default=30, ge=1, description="How many days of each source.")


def reverify_op(names: Names) -> OpDefinition:
    @op(
        name=names.reverify,
        description="Reads stored days back against their manifests, oldest check first.",
        out=Out(Nothing),
        required_resource_keys={names.engine},
    )
    def reverify(context: OpExecutionContext, config: Reverify) -> Iterator[Event | Output[None]]:
        with recording(context, names) as recorder:
            services = recorder.services
            for source in services.config.sources:
                try:
                    archive, ledger = services.archive(source), services.ledger(source)
                    for verified in reverify_oldest(archive, ledger, services.clock(), config.days):
                        yield from recorder.record(verified)
                except RetentionError as error:
                    where = {"source": source, "step": "verify"}
                    recorder.faults.append(Fault.of(error).model_copy(update=where))
        yield Output(None)

    return reverify


def reverify_schedule(config: Config, job: JobDefinition) -> dagster.ScheduleDefinition:
    return dagster.ScheduleDefinition(
        name=f"{job.name}_schedule",
        description="Reads some of the archive back every day.",
        job=job,
        # Far from the nightly run, and an hour that no change of clocks skips.
        cron_schedule="0 12 * * *",
        execution_timezone=config.timezone,
        run_config=dagster.RunConfig({job.name: Reverify(days=config.schedule.reverify_days)}),
        default_status=default_status(config),
    )
