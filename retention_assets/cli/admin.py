"""`retention setup`, `status` and `hold`."""

import sys
from typing import Annotated, cast, get_args

import typer

from retention_assets.cli.options import (
    ConfigFile,
    FirstDay,
    MaybeFirstDay,
    MaybeLastDay,
    Sources,
    read_config,
)
from retention_assets.errors import ConfigError
from retention_assets.words import count, printable

Grants = Annotated[
    bool, typer.Option("--grants", help="Change nothing, and print the SQL for the three roles.")
]
Moved = Annotated[
    bool,
    typer.Option(
        "--moved",
        help="This database and this store are the real ones, after an upgrade or a recovery.",
    ),
]
OtherWas = Annotated[
    str | None,
    typer.Option(
        metavar="copy|real",
        help="With --moved: leave another database's revisions out of the history, or keep them.",
    ),
]
Role = Annotated[str, typer.Option(metavar="NAME", help="With --grants: this role's name.")]


def setup(
    invocation: typer.Context,
    moved: Moved = False,
    other_was: OtherWas = None,
    grants: Grants = False,
    application_role: Role = "retention_application",
    archiver_role: Role = "retention_archiver",
    purger_role: Role = "retention_purger",
    config: ConfigFile = None,
) -> None:
    """Create or migrate the ledger and the SQL guard. Safe to run again."""
    from retention_assets.admin.grants import Roles, grants_script
    from retention_assets.admin.setup import set_up
    from retention_assets.journal.refusals import Other
    from retention_assets.run.services import Services

    if grants and moved:
        raise typer.BadParameter("--grants changes nothing, so give --moved by itself.")
    if other_was is not None and (not moved or other_was not in get_args(Other)):
        raise typer.BadParameter("Give --moved with --other-was copy, or with --other-was real.")
    roles = Roles(application_role, archiver_role, purger_role)
    with Services(read_config(invocation, config)) as services:
        if grants:
            script = grants_script(services.database, services.config, roles)
            sys.stdout.buffer.write(f"{script}\n".encode())  # as the script declares: UTF-8
            return
        for said in set_up(services, moved=moved, other=cast("Other | None", other_was)):
            print(said)
    print(f"The ledger is ready in schema {services.config.database.ledger_schema}.")


def status(
    invocation: typer.Context,
    source: Sources = None,
    first: MaybeFirstDay = None,
    last: MaybeLastDay = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    prometheus: Annotated[bool, typer.Option("--prometheus", help="Print metrics.")] = False,
    pending: Annotated[
        bool, typer.Option("--pending", help="List the pending rows that purges left behind.")
    ] = False,
    limit: Annotated[
        int, typer.Option(min=1, max=1000, metavar="N", help="The most rows --pending lists.")
    ] = 100,
    config: ConfigFile = None,
) -> None:
    """Show each source's days, its online window and what is blocking."""
    from retention_assets.admin.status import read_status
    from retention_assets.cli import status as output
    from retention_assets.run.services import Services

    if prometheus and (as_json or pending):
        raise ConfigError("--prometheus prints metrics alone. Leave out --json and --pending.")
    if pending and (first or last):
        raise ConfigError("--pending lists the oldest rows of any day. Leave out --from and --to.")
    with Services(read_config(invocation, config)) as services:
        statuses = read_status(services, source or (), first, last)
        if pending:
            output.print_pending(services, [each.source for each in statuses], limit, as_json)
        elif prometheus:
            output.print_metrics(services, statuses)
        elif as_json:
            output.print_json(services, statuses)
        else:
            output.print_calendars(services.config, statuses)


hold = typer.Typer(no_args_is_help=True, help="Keep days online. They are still archived.")


@hold.command()
def add(
    invocation: typer.Context,
    first: FirstDay,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why these days must stay online.")],
    last: MaybeLastDay = None,
    source: Sources = None,
    config: ConfigFile = None,
) -> None:
    """Hold one day, or with --to several. A purge that is under way stops."""
    from retention_assets.admin.holds import add_hold
    from retention_assets.run.services import Services

    with Services(read_config(invocation, config)) as services:
        for name in services.config.chosen_sources(source):
            gone = add_hold(services, name, first, last or first, reason)
            print(f"{name}: {first} to {last or first} is on hold.")
            if gone:
                print(f"{name}: {gone} of these days had rows purged; see `retention restore`.")


@hold.command("list")
def list_(invocation: typer.Context, source: Sources = None, config: ConfigFile = None) -> None:
    """Show the holds in force."""
    from retention_assets.admin.holds import list_holds
    from retention_assets.run.services import Services

    with Services(read_config(invocation, config)) as services:
        names = services.config.chosen_sources(source)
        holds = [each for name in names for each in list_holds(services, name)]
    for each in holds:
        by = f"{each.created_by}, {each.created_at:%Y-%m-%d}"
        print(printable(f"{each.source}  {each.first} to {each.last}  {each.reason}  ({by})"))
    if not holds:
        print("No holds.")


@hold.command()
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
        for name in services.config.chosen_sources(source):
            days = release_hold(services, name, first, last or first, reason)
            print(f"{name}: released {count(days, 'day')}.")
