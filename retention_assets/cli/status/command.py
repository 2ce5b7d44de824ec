"""`retention status`."""

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

from retention_assets.cli.options import (
    ConfigFile,
    MaybeFirstDay,
    MaybeLastDay,
    Sources,
    read_config,
)
from retention_assets.errors import ConfigError

if TYPE_CHECKING:
    from retention_assets.admin.status import SourceStatus
    from retention_assets.run.services import Services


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
    from retention_assets.run.services import Services

    if prometheus and (as_json or pending):
        raise ConfigError("--prometheus prints metrics alone. Leave out --json and --pending.")
    if pending and (first or last):
        raise ConfigError("--pending lists the oldest rows of any day. Leave out --from and --to.")
    with Services(read_config(invocation, config)) as services:
        statuses = read_status(services, source or (), first, last)
        if pending:
            _show_pending(services, [each.source for each in statuses], limit, as_json)
        else:
            _show(services, statuses, as_json, prometheus)


def _show(
    services: "Services", statuses: list["SourceStatus"], as_json: bool, prometheus: bool
) -> None:
    if prometheus:
        from retention_assets.cli.status.metrics import metrics

        print(metrics(services, statuses), end="")
    elif as_json:
        from retention_assets.cli.status.as_json import document

        _print_json(document(services, statuses))
    else:
        from rich.console import Console

        from retention_assets.cli.status.calendar import report

        lines = (line for each in statuses for line in report(services.config, each))
        Console(soft_wrap=True).print(*lines, sep="\n")


def _show_pending(services: "Services", sources: list[str], limit: int, as_json: bool) -> None:
    from retention_assets.cli.status.pending import describe_pending, pending_rows
    from retention_assets.words import printable

    listings = {source: pending_rows(services, source, limit) for source in sources}
    if as_json:
        _print_json({"sources": listings})
        return
    for source, listing in listings.items():
        print(*map(printable, describe_pending(source, listing)), sep="\n")


def _print_json(document: dict[str, Any]) -> None:
    print(json.dumps(document, default=lambda time: time.isoformat()))
