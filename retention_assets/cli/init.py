"""`retention init`."""

from typing import Annotated

import typer

from retention_assets.cli.options import ConfigFile, config_file
from retention_assets.words import printable


def _zone(name: str) -> str:
    from retention_assets.config.values import parse_zone

    try:
        return parse_zone(name)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def init(
    invocation: typer.Context,
    tables: Annotated[
        list[str] | None, typer.Argument(metavar="TABLE", help="Each becomes a source.")
    ] = None,
    more: Annotated[
        list[str] | None, typer.Option("--table", metavar="TABLE", help="The same as a TABLE.")
    ] = None,
    database_url: Annotated[
        str | None, typer.Option(metavar="URL", help="Default: $DATABASE_URL.")
    ] = None,
    timezone: Annotated[
        str | None,
        typer.Option(
            parser=_zone, metavar="ZONE", help="Where days begin. Default: the database's."
        ),
    ] = None,
    config: ConfigFile = None,
) -> None:
    """Write a starter configuration for these tables, with purging off.

    With no table, list the likely ones. Changes nothing in the database, and overwrites no file.
    """
    from retention_assets.admin.starter import write_starter
    from retention_assets.config.file import config_path

    named = [*(tables or ()), *(more or ())]
    if not named:
        _list_likely(database_url)
        return
    file = config_path(config_file(invocation, config))
    zone, to_do = write_starter(file, database_url, named, timezone)
    origin = "" if timezone else ", the database's time zone"
    print(f"Wrote {file}, with purging off and days in {zone}{origin}.")
    print("The time zone cannot change once a day is archived.", *to_do, sep="\n")
    print("Read it through, then run `retention setup` and `retention doctor`.")


def _list_likely(url: str | None) -> None:
    from retention_assets.admin.starter import list_likely

    found = list_likely(url)
    print("Tables with a time column, largest first:" if found else "No table has a time column.")
    width = max((len(each.table) for each in found), default=0)
    for each in found:
        print(printable(f"  {each.table:<{width}}  {each.size:>10}  {each.time.name}"))
    print("Nothing was written. Name the tables to archive: retention init TABLE...")
