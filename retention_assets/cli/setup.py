"""`retention setup`."""

import sys
from typing import Annotated

import typer

from retention_assets.cli.options import ConfigFile, read_config

Grants = Annotated[
    bool, typer.Option("--grants", help="Change nothing, and print the SQL for the three roles.")
]
Moved = Annotated[
    bool,
    typer.Option(
        "--moved", help="This database replaces the archived one, after an upgrade or a recovery."
    ),
]
Role = Annotated[str, typer.Option(metavar="NAME", help="With --grants: this role's name.")]


def setup(
    invocation: typer.Context,
    moved: Moved = False,
    grants: Grants = False,
    application_role: Role = "retention_application",
    archiver_role: Role = "retention_archiver",
    purger_role: Role = "retention_purger",
    config: ConfigFile = None,
) -> None:
    """Create or migrate the ledger and the SQL guard. Safe to run again."""
    from retention_assets.admin.grants import Roles, grants_script
    from retention_assets.admin.setup import set_up
    from retention_assets.run.services import Services

    if grants and moved:
        raise typer.BadParameter("--grants changes nothing, so give --moved by itself.")
    roles = Roles(application_role, archiver_role, purger_role)
    with Services(read_config(invocation, config)) as services:
        if grants:
            script = grants_script(services.database, services.config, roles)
            sys.stdout.buffer.write(f"{script}\n".encode())  # as the script declares: UTF-8
            return
        set_up(services, moved=moved)
    print(f"The ledger is ready in schema {services.config.database.ledger_schema}.")
