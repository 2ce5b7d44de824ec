"""What a run leaves in Dagster's event log for others to read, and how to read it.

A step of ours that fails on purpose raises `StepFailed`, whose metadata lists each `Fault` under
`FAULTS`. Warnings are failed evaluations of the checks `PENDING_AGE` and `VANISHED_ROWS`.
"""

from collections.abc import Iterable, Sequence
from datetime import date

from dagster import (
    DagsterEventType,
    DagsterInstance,
    DagsterRun,
    Failure,
    JsonMetadataValue,
    MetadataValue,
)
from pydantic import TypeAdapter

from retention_assets.errors import RetentionError, Unavailable
from retention_assets.format.schema import Frozen
from retention_assets.graph.internals import steps_of
from retention_assets.graph.names import Names
from retention_assets.proof.checks import Check
from retention_assets.run.outcomes import Failed

FAULTS = "retention/faults"

PENDING_AGE = "pending_age"
"""Metadata: `pending`, and if there are any, `oldest` and `oldest_age_hours`."""
VANISHED_ROWS = "vanished_rows"
"""Metadata: `vanished`."""
ROW_COUNT = "row_count"
"""The check of a Parquet copy."""

LAUNCHED_BY = "retention/launched_by"
"""A run tag: `cli` on the runs of the `retention` command."""
THROUGH = "retention/through"
"""A run tag: the last day that a scheduled run was asked to catch up."""

_SHOWN = 10


class Fault(Frozen):
    """One thing that failed. Without a source, the run could not start at all."""

    source: str | None = None
    day: date | None = None
    step: str | None = None
    """archive, gate, purge, parquet or verify."""
    message: str
    checks: tuple[Check, ...] = ()
    """Only those that failed."""
    outage: bool = False
    """The database or the store was out of reach, so trying later may be all it takes."""
    error_type: str = ""

    @classmethod
    def of(cls, failed: Failed | RetentionError) -> Fault:
        if isinstance(failed, RetentionError):
            outage = isinstance(failed, Unavailable)
            return cls(message=str(failed), outage=outage, error_type=type(failed).__name__)
        checks = tuple(check for check in failed.checks if not check.passed)
        where = {"source": failed.source, "day": failed.day, "step": failed.step, "checks": checks}
        return cls.of(failed.error).model_copy(update=where)

    def __str__(self) -> str:
        where = " ".join(str(part) for part in (self.source, self.day, self.step) if part)
        return f"{where}: {self.message}" if where else self.message


_FAULT_LIST = TypeAdapter(list[Fault])


class StepFailed(Failure):
    """Not to be retried by Dagster: the engine has done so where it could help."""

    def __init__(self, faults: Sequence[Fault], raised: RetentionError | None) -> None:
        lines = [str(fault) for fault in faults[:_SHOWN]]
        if len(faults) > _SHOWN:
            lines.append(f"And {len(faults) - _SHOWN} more.")
        listed = MetadataValue.json(_FAULT_LIST.dump_python(list(faults), mode="json"))
        super().__init__("\n".join(lines), {FAULTS: listed}, allow_retries=False)
        self.raised = raised
        """The error that ended the step early, if one did."""


def failures_of(instance: DagsterInstance, run_id: str, steps: Iterable[str] = ()) -> list[Fault]:
    """The faults of a run, or of these `steps` of it. Empty if it crashed or was killed."""
    wanted, faults = set(steps), []
    for entry in instance.all_logs(run_id, of_type=DagsterEventType.STEP_FAILURE):
        data = entry.get_dagster_event().step_failure_data.user_failure_data
        listed = data.metadata.get(FAULTS) if data else None
        if isinstance(listed, JsonMetadataValue) and (not wanted or entry.step_key in wanted):
            faults += _FAULT_LIST.validate_python(listed.data)
    return faults


def is_ours(
    instance: DagsterInstance, run: DagsterRun, names: Names, sources: Iterable[str]
) -> bool:
    """Whether the run had a step of this installation, in one of our jobs or in a team's own."""
    ours = names.ops(sources)
    return run.job_name in ours or not ours.isdisjoint(steps_of(instance, run))
