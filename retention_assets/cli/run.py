"""`retention run`, `archive` and `purge`: the catch-up job of the asset graph, in this process."""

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


def _run(config: "Config", request: "Request", report: "Report") -> None:
    from retention_assets.graph.in_process import run_in_process

    run_in_process(config, request, on_outcome=report.outcome, progress=report.progress)


def _rehearse(config: "Config", request: "Request", report: "Report") -> None:
    """Outside Dagster, which would record the run."""
    from retention_assets.run.dry_run import dry_run
    from retention_assets.run.services import Services

    with Services(config) as services:
        for forecast in dry_run(services, request):
            report.outcome(forecast)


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
            (_rehearse if dry_run else _run)(settings, request, report)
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
