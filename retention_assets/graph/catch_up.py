"""The job that works through everything that is due, in one run."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from datetime import date
from typing import Any

from dagster import Config, Nothing, OpDefinition, OpExecutionContext, Out, Output, op
from pydantic import Field

from retention_assets.config.values import parse_day
from retention_assets.errors import ConfigError
from retention_assets.graph.names import Names
from retention_assets.graph.recorder import Event
from retention_assets.graph.steps import keep_connection, recording
from retention_assets.run.catch_up import Request, run
from retention_assets.run.outcomes import NotPurged, Outcome

DESCRIPTION = "Archives and purges every day that is due, oldest first, each source on its own."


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
        try:
            first, last = (parse_day(day) if day else None for day in (self.first, self.last))
        except ValueError as error:
            raise ConfigError(f"Correct `first` or `last`: {error}.") from None
        return Request(tuple(self.sources), first, last, self.archive, self.purge, self.reverify)


def catch_up_op(
    names: Names,
    *,
    pool: str | None = None,
    watch: Callable[[Iterable[Outcome]], Iterable[Outcome]] = iter,
) -> OpDefinition:
    """The outcomes pass through `watch` on their way to being recorded."""

    @op(
        name=names.catch_up,
        description=DESCRIPTION,
        out=Out(Nothing),
        required_resource_keys={names.engine},
        pool=pool,
    )
    def catch_up(context: OpExecutionContext, config: CatchUp) -> Iterator[Event | Output[None]]:
        keep_connection(context)
        with recording(context, names) as recorder:
            outcomes = watch(run(recorder.services, config.request()))
            for outcome in _worth_recording(context, outcomes):
                yield from recorder.record(outcome)
        yield Output(None)

    return catch_up


def _worth_recording(step: OpExecutionContext, outcomes: Iterable[Outcome]) -> Iterator[Outcome]:
    """Years of days that only go on waiting get one line in the log, and no event each."""
    worked_on: set[tuple[str, date | None]] = set()
    days: Counter[tuple[str, str]] = Counter()
    records: Counter[tuple[str, str]] = Counter()
    for outcome in outcomes:
        which = outcome.source, outcome.day
        if not isinstance(outcome, NotPurged):
            worked_on.add(which)
        elif which not in worked_on and not outcome.blocked and outcome.reason != "month":
            days[outcome.source, outcome.reason] += 1
            records[outcome.source, outcome.reason] += outcome.would_delete
            continue
        yield outcome
    for (source, reason), count in days.items():
        step.log.info(
            f"{source}: {count} more days are not purged ({reason}); "
            f"would delete {records[source, reason]} records"
        )
