"""`retention doctor`."""

from typing import Annotated

import typer

from retention_assets.cli.options import ConfigFile, read_config
from retention_assets.words import count, printable_lines


def doctor(
    invocation: typer.Context,
    show_all: Annotated[
        bool, typer.Option("--all", help="Also list the checks that pass.")
    ] = False,
    config: ConfigFile = None,
) -> None:
    """Check the configuration, tables, privileges and store, and say what to fix.

    Changes nothing in the database, and leaves one small object in the store.
    """
    from retention_assets.admin.doctor import examine

    settings = read_config(invocation, config)
    findings = list(examine(settings))
    problems, advice, notes, passed = (
        [finding for finding in findings if finding.level == level]
        for level in ("problem", "advice", "note", "ok")
    )
    groups = {
        "PROBLEM": problems,
        "advice": advice,
        "note": notes,
        "ok": passed if show_all else [],
    }
    for label, group in groups.items():
        for finding in group:
            print(printable_lines(f"{label:<8}{finding.subject}: {finding.text}"))
    if not show_all:
        print(f"{'ok':<8}{count(len(passed), 'check')} passed; --all lists them")
    purging = "on" if settings.purge.enabled else "off"
    print(f"\nProblems: {len(problems)}. Advice: {len(advice)}. Purging is {purging}.")
    raise typer.Exit(max((finding.exit_status for finding in problems), default=0))
