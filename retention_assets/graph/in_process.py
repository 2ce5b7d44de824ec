"""Runs the catch-up job in this process, for the command line. It builds nothing else."""

import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from dagster import (
    DagsterExecutionInterruptedError,
    DagsterInstance,
    LoggerDefinition,
    RunConfig,
    mem_io_manager,
)

from retention_assets.config import Config
from retention_assets.errors import ConfigError, RetentionError, Unavailable
from retention_assets.graph.catch_up import CatchUp, catch_up_op
from retention_assets.graph.events import LAUNCHED_BY, StepFailed
from retention_assets.graph.internals import NO_LOG_CAPTURE
from retention_assets.graph.names import Names
from retention_assets.graph.steps import Engine, job_of
from retention_assets.proof.day import Progress
from retention_assets.run.catch_up import Request
from retention_assets.run.outcomes import Outcome
from retention_assets.run.services import Services

_WITHOUT = "Unset DAGSTER_HOME to run without recording."


def run_in_process(
    home: str,
    config: Config,
    request: Request,
    *,
    on_outcome: Callable[[Outcome], None],
    progress: Progress,
) -> None:
    """A `Failed` goes to `on_outcome` like any outcome. What stops the whole run is raised."""
    names = Names.of(os.environ.get("RETENTION_KEY_PREFIX", ""))

    def watch(outcomes: Iterable[Outcome]) -> Iterator[Outcome]:
        for outcome in outcomes:
            on_outcome(outcome)
            yield outcome

    # No pool: a killed command would hold it until run monitoring ended its run.
    step = catch_up_op(names, watch=watch)
    catch_up = job_of(step, logger_defs={"console": LoggerDefinition(lambda _: _silent())})
    engine = Engine(lambda: Services(config, progress=progress))
    try:
        with _instance(home) as instance, engine:
            catch_up.execute_in_process(
                RunConfig({names.catch_up: CatchUp.of(request)}, loggers={"console": {}}),
                instance,
                resources={names.engine: engine, "io_manager": mem_io_manager},
                tags={LAUNCHED_BY: "cli"},
            )
    except StepFailed as failed:
        if failed.raised:
            raise failed.raised from None
    except DagsterExecutionInterruptedError:
        raise KeyboardInterrupt from None


def _silent() -> logging.Logger:
    return logging.Logger("dagster", logging.CRITICAL + 1)


@contextmanager
def _instance(home: str) -> Iterator[DagsterInstance]:
    folder = Path(home).expanduser().absolute()
    if not folder.is_dir():
        raise ConfigError(f"DAGSTER_HOME names {folder}, which is no directory. {_WITHOUT}")
    # Dagster logs each failed connection on the root logger, with a traceback's worth of text.
    logging.getLogger().addHandler(logging.NullHandler())
    opened = False
    try:
        # Capturing would take the terminal away from the progress display.
        with DagsterInstance.local_temp(str(folder), {"compute_logs": NO_LOG_CAPTURE}) as instance:
            instance.has_run("")
            opened = True
            yield instance
    except Exception as error:
        if opened and not _from_storage(error):
            raise
        raise _storage_error(error, folder / "dagster.yaml") from None


def _from_storage(error: Exception) -> bool:
    return type(error).__module__.startswith(("sqlalchemy", "dagster_postgres", "psycopg2"))


def _storage_error(error: Exception, file: Path) -> RetentionError:
    """Dagster's own text is left out, since it can quote the URL with its password."""
    if unset := re.search(r'environment variable "(\w+)" which is not set', str(error)):
        return ConfigError(f"{file} needs the environment variable {unset[1]}. {_WITHOUT}")
    if type(error).__name__ in ("DagsterPostgresException", "OperationalError"):
        return Unavailable(
            f"Cannot reach Dagster's run storage. Check that it is running, and its URL and "
            f"password in {file}. {_WITHOUT}"
        )
    return ConfigError(
        f"Cannot use Dagster's run storage ({type(error).__name__}). Check {file}; "
        f"`dagster instance info` tells more. {_WITHOUT}"
    )
