"""`retention restore`."""

from typing import Annotated

import typer

from retention_assets.cli.options import ConfigFile, FirstDay, LastDay, OneSource, read_config
from retention_assets.errors import ConfigError
from retention_assets.history.reused_keys import ReusedKeys


def restore(
    invocation: typer.Context,
    source: OneSource,
    first: FirstDay,
    last: LastDay,
    into: Annotated[
        str | None, typer.Option(metavar="SCHEMA", help="Create tables of the same names there.")
    ] = None,
    live: Annotated[
        bool, typer.Option("--live", help="Insert into the source's tables, and hold the days.")
    ] = False,
    skip_damaged: Annotated[
        bool, typer.Option("--skip-damaged", help="Rescue what is sound, and exit with 1.")
    ] = False,
    revision: Annotated[
        int | None, typer.Option(metavar="N", help="With --into and one day: just this revision.")
    ] = None,
    reused_keys: Annotated[
        ReusedKeys, typer.Option(help="What to keep if a purged record's key was used again.")
    ] = ReusedKeys.REFUSE,
    config: ConfigFile = None,
) -> None:
    """Bring archived rows back from the store. It is safe to run again."""
    from retention_assets.restore import restore as engine
    from retention_assets.run.services import Services

    if live == (into is not None):
        raise ConfigError("Say where the rows go: give either --into SCHEMA or --live.")
    with Services(read_config(invocation, config)) as services:
        done = engine.restore(
            services,
            source,
            first,
            last,
            into=into,
            skip_damaged=skip_damaged,
            only_revision=revision,
            reused_keys=reused_keys,
        )
    rows = ", ".join(f"{count:,} rows into {table}" for table, count in done.inserted.items())
    print(f"{source} {first} to {last}  restored {rows} ({done.seconds:.1f} s)")
    if done.passed_over:
        rows = ", ".join(f"{count:,} rows of {table}" for table, count in done.passed_over.items())
        print(f"Already there, or superseded by a newer revision: {rows}.")
    if live:
        print("These days are on hold. `retention hold release` lets them be purged again.")
    if done.losses:
        print(f"Incomplete: {len(done.losses)} damaged or missing parts were skipped.")
        raise typer.Exit(1)
