"""`retention hold add | list | release`."""

from typing import Annotated

import typer

from retention_assets.cli.options import (
    ConfigFile,
    FirstDay,
    MaybeLastDay,
    Sources,
    read_config,
)

app = typer.Typer(no_args_is_help=True, help="Keep days online. They are still archived.")


@app.command()
def add(
    invocation: typer.Context,
    first: FirstDay,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why, for whoever comes across it.")],
    last: MaybeLastDay = None,
    source: Sources = None,
    config: ConfigFile = None,
) -> None:
    """Hold one day, or with --to several. A purge that is under way stops."""
    from retention_assets.admin.holds import add_hold
    from retention_assets.run.services import Services

    with Services(read_config(invocation, config)) as services:
        for name in source or services.config.sources:
            gone = add_hold(services, name, first, last or first, reason)
            print(f"{name}: {first} to {last or first} is on hold.")
            if gone:
                print(f"{name}: {gone} of these days had rows purged; see `retention restore`.")


@app.command("list")
def list_(invocation: typer.Context, source: Sources = None, config: ConfigFile = None) -> None:
    """Show the holds in force."""
    from retention_assets.admin.holds import list_holds
    from retention_assets.run.services import Services

    with Services(read_config(invocation, config)) as services:
        holds = [
            h for name in source or services.config.sources for h in list_holds(services, name)
        ]
    for hold in holds:
        by = f"{hold.created_by}, {hold.created_at:%Y-%m-%d}"
        print(f"{hold.source}  {hold.first} to {hold.last}  {hold.reason}  ({by})")
    if not holds:
        print("No holds.")


@app.command()
def release(
    invocation: typer.Context,
    first: FirstDay,
    last: MaybeLastDay = None,
    reason: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Only the holds with this reason.")
    ] = None,
    source: Sources = None,
    config: ConfigFile = None,
) -> None:
    """Let the next run purge these days."""
    from retention_assets.admin.holds import release_hold
    from retention_assets.run.services import Services

    with Services(read_config(invocation, config)) as services:
        for name in source or services.config.sources:
            days = release_hold(services, name, first, last or first, reason)
            print(f"{name}: released {days} days.")
