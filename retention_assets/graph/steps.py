"""What all our ops share: the run's services, its log, and one way to fail."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import date
from functools import cached_property
from typing import Any

from dagster import (
    DagsterLogManager,
    GraphDefinition,
    JobDefinition,
    OpDefinition,
    OpExecutionContext,
)

from retention_assets.config.values import parse_day
from retention_assets.errors import ConfigError, RetentionError
from retention_assets.graph.events import Fault, StepFailed
from retention_assets.graph.names import Names
from retention_assets.graph.recorder import Recorder
from retention_assets.run.services import Services


class Engine(ExitStack):
    """The resource through which the steps in one process share their connections."""

    def __init__(self, open_services: Callable[[], Services]) -> None:
        super().__init__()
        self._open_services = open_services

    @cached_property
    def services(self) -> Services:
        """Opened by the first step, so that a bad setting fails it with a plain message."""
        return self.enter_context(self._open_services())


@contextmanager
def recording(step: OpExecutionContext, names: Names) -> Iterator[Recorder]:
    """Fails the step at its end if anything has failed, so one fault does not stop other days."""
    engine: Engine = getattr(step.resources, names.engine)
    faults, raised = [], None
    try:
        with _engine_log(step.log):
            recorder = Recorder(step.instance, step.log, engine.services, names)
            faults = recorder.faults
            yield recorder
    except RetentionError as error:
        faults.append(Fault.of(error))
        raised = error
    if faults:
        raise StepFailed(faults, raised) from None


def day_in_config(text: str) -> date:
    try:
        day: date = parse_day(text)
    except ValueError as error:
        raise ConfigError(f"Correct `first` or `last`: {error}.") from None
    return day


def job_of(step: OpDefinition, **options: Any) -> JobDefinition:
    """A job of one op, under that op's name."""
    graph = GraphDefinition(f"{step.name}_graph", node_defs=[step])
    return graph.to_job(step.name, step.description, **options)


class _ToRunLog(logging.Handler):
    def __init__(self, run_log: DagsterLogManager) -> None:
        super().__init__()
        self._run_log = run_log

    def emit(self, record: logging.LogRecord) -> None:
        self._run_log.log(record.levelno, record.getMessage())


@contextmanager
def _engine_log(run_log: DagsterLogManager) -> Iterator[None]:
    """Dagster captures other loggers only if dagster.yaml lists them, and that may not be ours."""
    log, handler = logging.getLogger("retention_assets"), _ToRunLog(run_log)
    level = log.level
    log.setLevel(level or logging.INFO)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
