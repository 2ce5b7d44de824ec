"""The job that works through everything that is due, in one run."""

from collections.abc import Callable, Iterable, Iterator
from datetime import date
from typing import Any

from dagster import Config, Nothing, OpDefinition, OpExecutionContext, Out, Output, op
from pydantic import Field

from retention_assets.graph.internals import keep_connection
from retention_assets.graph.names import Names
from retention_assets.graph.recorder import Event
from retention_assets.graph.refresh import PLANNED, refresh
from retention_assets.graph.steps import day_in_config, recording
from retention_assets.run.catch_up import Request, run
from retention_assets.run.outcomes import NotPurged, Outcome
from retention_assets.run.summary import Summary


class CatchUp(Config):
    sources: list[str] = Field(default=[], description="All, if empty.")
    first: str | None = Field(default=None, description="YYYY-MM-DD. Default: start_date.")
    last: str | None = Field(default=None, description="YYYY-MM-DD, included. Default: yesterday.")
    archive: bool = Field(default=True, description="If false, no revision is written.")
    purge: bool = Field(default=True, description="If false, nothing is deleted.")
    reverify: bool = Field(
        default=False, description="Prove archived days that are still online again."
    )

    @classmethod
    def of(cls, request: Request) -> "CatchUp":
        first, last = (str(day) if day else None for day in (request.first, request.last))
        as_text = {"sources": list(request.sources), "first": first, "last": last}
        fields: dict[str, Any] = vars(request) | as_text
        return cls(**fields)

    def request(self) -> Request:
        first, last = (day_in_config(day) if day else None for day in (self.first, self.last))
        return Request(tuple(self.sources), first, last, self.archive, self.purge, self.reverify)


def catch_up_op(
    names: Names,
    *,
    description: str | None = None,
    pool: str | None = None,
    watch: Callable[[Iterable[Outcome]], Iterable[Outcome]] = iter,
) -> OpDefinition:
    """The outcomes pass through `watch` on their way to being recorded."""

    @op(
        name=names.catch_up,
        description=description,
        out=Out(Nothing),
        required_resource_keys={names.engine},
        pool=pool,
    )
    def catch_up(context: OpExecutionContext, config: CatchUp) -> Iterator[Event | Output[None]]:
        keep_connection(context.instance)
        with recording(context, names) as recorder:
            services = recorder.services
            summary = Summary(services.config)
            worked_on: set[tuple[str, date | None]] = set()
            for outcome in watch(run(services, config.request())):
                summary.add(outcome)
                which = outcome.source, outcome.day
                # Years of days may only go on waiting. `refresh` records them if that is news.
                waits = isinstance(outcome, NotPurged) and outcome.reason in PLANNED
                if not waits or which in worked_on:
                    worked_on.add(which)
                    yield from recorder.record(outcome)
            for source in services.config.chosen_sources(config.sources):
                yield from refresh(recorder, source)
            context.log.info(str(summary))
        yield Output(None)

    return catch_up
