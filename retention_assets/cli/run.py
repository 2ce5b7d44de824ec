"""`retention run`, `archive` and `purge`: the work of the catch-up job, in this process."""

import os
import signal
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from retention_assets.cli.options import (
    ConfigFile,
    MaybeFirstDay,
    MaybeLastDay,
    Sources,
    read_config,
)

if TYPE_CHECKING:
    from retention_assets.cli.report import Report
    from retention_assets.config import Config
    from retention_assets.run.catch_up import Request

DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Say what would be done. Write and delete nothing.")
]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Print each step of each day.")]


def _run(config: Config, request: Request, report: Report, *, dry_run: bool) -> None:
    """Dagster is slow to start, so it takes part only if it has somewhere to record the run."""
    from retention_assets.run import catch_up
    from retention_assets.run.dry_run import dry_run as rehearse
    from retention_assets.run.services import Services

    if (home := os.environ.get("DAGSTER_HOME")) and not dry_run:
        from retention_assets.graph.in_process import run_in_process

        run_in_process(home, config, request, on_outcome=report.outcome, progress=report.progress)
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # as Dagster does for its runs
    with Services(config, progress=report.progress) as services:
        for outcome in (rehearse if dry_run else catch_up.run)(services, request):
            report.outcome(outcome)


def _command(name: str, summary: str) -> Callable[..., None]:
    def catch_up(
        invocation: typer.Context,
        source: Sources = None,
        first: MaybeFirstDay = None,
        last: MaybeLastDay = None,
        dry_run: DryRun = False,
        verbose: Verbose = False,
        config: ConfigFile = None,
    ) -> None:
        from retention_assets.cli.report import Report
        from retention_assets.run.catch_up import Request
        from retention_assets.run.summary import Summary

        settings = read_config(invocation, config)
        request = Request(
            tuple(source or ()),
            first,
            last,
            archive=name != "purge",
            purge=name != "archive",
            reverify=bool(first or last),
        )
        with Report(Summary(settings, dry_run=dry_run), verbose=verbose) as report:
            _run(settings, request, report, dry_run=dry_run)
        raise typer.Exit(report.exit_status)

    catch_up.__name__, catch_up.__doc__ = name, summary  # where Typer looks for them
    return catch_up


run = _command("run", "Archive and purge everything that is due, oldest day first.")
archive = _command(
    "archive", "Archive and check the days that are missing or have changed. Deletes nothing."
)
purge = _command(
    "purge", "Prove and purge the archived days that are old enough. Writes no revision."
)
