"""`retention restore`."""

import time
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from retention_assets.cli.options import ConfigFile, FirstDay, LastDay, OneSource, read_config
from retention_assets.errors import ConfigError
from retention_assets.words import count, printable

if TYPE_CHECKING:
    from retention_assets.restore.restore import RestoreResult


class ReusedKeys(StrEnum):
    REFUSE = "refuse"
    ALL = "all"
    NEWEST = "newest"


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
    include_vanished: Annotated[
        bool,
        typer.Option(
            "--include-vanished", help="With --live: also rows that were deleted without a purge."
        ),
    ] = False,
    skip_damaged: Annotated[
        bool, typer.Option("--skip-damaged", help="Rescue what is sound, and exit with 1.")
    ] = False,
    revision: Annotated[
        int | None, typer.Option(metavar="N", help="With --into and one day: just this revision.")
    ] = None,
    reused_keys: Annotated[
        ReusedKeys,
        typer.Option(
            help="With --live, `newest` accepts that a record stays out because its key is taken. "
            "--into always keeps all."
        ),
    ] = ReusedKeys.REFUSE,
    config: ConfigFile = None,
) -> None:
    """Bring archived rows back from the store. It is safe to run again."""
    from retention_assets.run import restore as engine
    from retention_assets.run.services import Services

    if live == (into is not None):
        raise ConfigError("Say where the rows go: give either --into SCHEMA or --live.")
    if live and reused_keys == ReusedKeys.ALL:
        raise ConfigError("The live tables take each key once. Give --reused-keys all an --into.")
    if not live and reused_keys == ReusedKeys.NEWEST:
        raise ConfigError(
            "--into keeps every record, also two with one key. Leave out --reused-keys newest, "
            "and pick the newest with SELECT DISTINCT ON, or load one revision with --revision."
        )
    began = time.monotonic()
    with Services(read_config(invocation, config)) as services:
        done = engine.restore(
            services,
            source,
            first,
            last,
            into=into,
            skip_damaged=skip_damaged,
            only_revision=revision,
            include_vanished=include_vanished,
        )
    rows = ", ".join(f"{count(n, 'row')} into {printable(t)}" for t, n in done.inserted.items())
    print(f"{source} {first} to {last}  restored {rows} ({time.monotonic() - began:.1f} s)")
    if done.already_there:
        print(f"{count(done.already_there, 'record was', 'records were')} there already.")
    if done.vanished:
        vanished = f"{count(done.vanished, 'record')} that vanished without a purge"
        if live and not include_vanished:
            print(f"Left out: {vanished}. --include-vanished brings such records back too.")
        else:
            print(f"Included: {vanished}. `retention diff` lists such records.")
    _print_left_out(done)
    if live:
        print("These days are on hold. `retention hold release` lets them be purged again.")
    if done.losses:
        print(f"Incomplete: {count(len(done.losses), 'day is', 'days are')} damaged or missing.")
    if done.losses or (done.left_out and reused_keys != ReusedKeys.NEWEST):
        raise typer.Exit(1)


def _print_left_out(done: RestoreResult) -> None:
    for key, each in sorted(done.left_out.items()):
        more = ", ..." * (len(each.lines) > len(each.keys))
        print(
            f"Left out: {count(len(each.lines), 'record')} of {key.day}, revision {key.revision}, "
            f"{'lines' if len(each.lines) > 1 else 'line'} {each.lines}. Another row has the key: "
            f"{printable(', '.join(each.keys.values()))}{more}."
        )
    if done.left_out:
        print(
            "Nothing was overwritten, and the archive keeps them. --into SCHEMA restores every "
            "record. --reused-keys newest accepts this outcome, and exits with 0."
        )
