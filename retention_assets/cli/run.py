"""`retention run`, `archive` and `purge`: the catch-up job of the asset graph, in this process."""

from collections.abc import Callable

import typer

from retention_assets.cli.options import (
    ConfigFile,
    MaybeFirstDay,
    MaybeLastDay,
    Sources,
    read_config,
)


def _command(name: str, summary: str) -> Callable[..., None]:
    def catch_up(
        invocation: typer.Context,
        source: Sources = None,
        first: MaybeFirstDay = None,
        last: MaybeLastDay = None,
        config: ConfigFile = None,
    ) -> None:
        from retention_assets.cli.report import Report
        from retention_assets.graph.in_process import run_in_process
        from retention_assets.run.catch_up import Request

        settings = read_config(invocation, config)
        request = Request(
            tuple(source or ()),
            first,
            last,
            archive=name != "purge",
            purge=name != "archive",
            reverify=bool(first or last),
        )
        with Report() as report:
            run_in_process(settings, request, on_outcome=report.outcome, progress=report.progress)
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
