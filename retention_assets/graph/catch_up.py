"""The job that works through everything that is due, in one run."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from datetime import date
from typing import Any

from dagster import Config, Nothing, OpDefinition, OpExecutionContext, Out, Output, op
from pydantic import Field

from retention_assets.graph.event_writer import EventWriter
from retention_assets.graph.internals import Event, keep_connection, stores_in_bulk
from retention_assets.graph.names import Names
from retention_assets.graph.recorder import Recorder
from retention_assets.graph.refresh import PLANNED, refresh
from retention_assets.graph.steps import day_in_config, recording
from retention_assets.run.catch_up import Request, run
from retention_assets.run.outcomes import Failed, NotPurged, Outcome
from retention_assets.run.summary import summed_up

_OUTCOMES_OF_A_SHORT_RUN = 30
"""They take about as long to store as an `EventWriter` takes to start."""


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
    def of(cls, request: Request) -> CatchUp:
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
            # If recording fails, closing gives up the day's lease.
            with closing(run(services, config.request())) as working:
                outcomes = summed_up(services.config, watch(working), context.log.info)
                yield from _record(context, recorder, _worth_recording(outcomes))
            for source in services.config.chosen_sources(config.sources):
                yield from refresh(recorder, source)
        yield Output(None)

    return catch_up


def _worth_recording(outcomes: Iterable[Outcome]) -> Iterator[Outcome]:
    """Years of days may only go on waiting. `refresh` records them if that is news."""
    worked_on: set[tuple[str, date | None]] = set()
    for outcome in outcomes:
        waits = isinstance(outcome, NotPurged) and outcome.reason in PLANNED
        if not waits or (outcome.source, outcome.day) in worked_on:
            worked_on.add((outcome.source, outcome.day))
            yield outcome


def _record(
    step: OpExecutionContext, recorder: Recorder, outcomes: Iterable[Outcome]
) -> Iterator[Event]:
    """After a stretch with no failure, a writer takes over until the next one.

    A failure is stored before the engine goes on, since it then notes an edit as reported.
    """
    writer, in_a_row = None, 0
    try:
        for outcome in outcomes:
            in_a_row = 0 if isinstance(outcome, Failed) else in_a_row + 1
            if in_a_row > _OUTCOMES_OF_A_SHORT_RUN and stores_in_bulk(step.instance):
                writer = writer or EventWriter(step)
                recorder.log, recorder.finds_targets = writer.log, False
                writer.send(recorder.record(outcome))
                continue
            if writer:
                writer.finish()
            writer, recorder.log, recorder.finds_targets = None, step.log, True
            yield from recorder.record(outcome)
        if writer:
            writer.finish()
    finally:
        recorder.log, recorder.finds_targets = step.log, True
        if writer:
            writer.end()
