"""The options that several commands share."""

from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from retention_assets.config import Config


def _day(text: str) -> date:
    from retention_assets.config.values import parse_day

    try:
        day: date = parse_day(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    return day


ConfigFile = Annotated[
    Path | None,
    typer.Option(
        "--config", metavar="PATH", help="Default: $RETENTION_CONFIG, else ./retention.yaml."
    ),
]
Sources = Annotated[
    list[str] | None,
    typer.Option("--source", metavar="NAME", help="Only this source. May be repeated."),
]
OneSource = Annotated[str, typer.Option("--source", metavar="NAME", help="The source.")]
_FIRST = typer.Option("--from", parser=_day, metavar="DAY", help="The first day, YYYY-MM-DD.")
_LAST = typer.Option("--to", parser=_day, metavar="DAY", help="The last day, included.")
FirstDay = Annotated[date, _FIRST]
LastDay = Annotated[date, _LAST]
MaybeFirstDay = Annotated[date | None, _FIRST]
MaybeLastDay = Annotated[date | None, _LAST]


def config_file(invocation: typer.Context, given: Path | None) -> Path | None:
    """--config may stand before the command's name or after it."""
    path: Path | None = given or invocation.find_root().params.get("config")
    return path and Path(path)


def read_config(invocation: typer.Context, given: Path | None) -> Config:
    from retention_assets.config import load_config

    return load_config(config_file(invocation, given))
