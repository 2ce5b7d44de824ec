"""`retention doctor`."""

from collections import Counter

import typer

from retention_assets.cli.options import ConfigFile, read_config


def doctor(invocation: typer.Context, config: ConfigFile = None) -> None:
    """Check the configuration, tables, privileges and store, and say what to fix.

    Changes nothing in the database, and leaves one small object in the store.
    """
    from retention_assets.admin.doctor import examine

    levels: Counter[str] = Counter()
    status = 0
    for finding in examine(read_config(invocation, config)):
        label = finding.level.upper() if finding.exit_status else finding.level
        print(f"{label:<8}{finding.subject}: {finding.text}", flush=True)
        levels[finding.level] += 1
        status = max(status, finding.exit_status)
    print(f"\nProblems: {levels['problem']}. Advice: {levels['advice']}.")
    raise typer.Exit(status)
