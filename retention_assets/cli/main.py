"""The `retention` command. Each command imports what it needs itself, so that --help is quick."""

import atexit
import gc
import io
import logging
import os
import sys
import threading
from contextlib import suppress
from typing import Annotated

import typer

from retention_assets.cli import admin, diff, doctor, init, query, restore, run, verify
from retention_assets.cli.options import ConfigFile
from retention_assets.errors import RetentionError
from retention_assets.words import printable_lines

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    # A traceback that shows local variables would show passwords and rows.
    pretty_exceptions_enable=False,
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"retention-assets {version('retention-assets')}")
        raise typer.Exit


Version = Annotated[
    bool,
    typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version."),
]


@app.callback()
def retention(config: ConfigFile = None, version: Version = False) -> None:
    """Archive PostgreSQL tables day by day, prove each copy, and only then purge the rows.

    Exit status: 0 all well, 1 something failed or was blocked, 2 bad usage or configuration.
    """


@app.command()
def demo(
    ui: Annotated[
        bool, typer.Option("--ui", help="Serve the Dagster UI on an example installation instead.")
    ] = False,
) -> None:
    """Play the whole story on a throwaway PostgreSQL, and clean up."""
    from retention_assets.demo.story import play, throwaway_installation
    from retention_assets.demo.visit import tour, visited_installation

    print("Starting a throwaway PostgreSQL and generating rows...", flush=True)
    if not ui:
        with throwaway_installation() as installation:
            play(installation, lambda text: print(text, flush=True))
        return
    with suppress(KeyboardInterrupt), visited_installation() as (installation, served):
        print(tour(installation, served, sys.argv[0]), flush=True)
        threading.Event().wait()


app.command()(init.init)
app.command()(admin.setup)
app.command()(doctor.doctor)
app.command()(run.run)
app.command()(run.archive)
app.command()(run.purge)
app.command()(admin.status)
app.command()(verify.verify)
app.command()(restore.restore)
app.command()(query.query)
app.command()(diff.diff)
app.add_typer(admin.hold, name="hold")


def _complain(message: str) -> None:
    """A message can quote a name, or in a query a value, and that must not drive the terminal."""
    print(printable_lines(message), file=sys.stderr, flush=True)


class _ToStandardError(logging.Handler):
    """Looks up sys.stderr for each record, because the progress display replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        _complain(f"{record.levelname}: {record.getMessage()}")


_UNUSED_MODULES = {"query": ("numpy", "pandas"), "run": ("pandas",), "archive": ("pandas",)}
"""By command. pyarrow imports these if it can, which costs time and memory."""


class _WithoutUnusedModules:
    def __init__(self, names: tuple[str, ...]) -> None:
        self._names = names

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name in self._names:
            raise ModuleNotFoundError(name=name)


def main() -> None:
    # Imports make up to a million objects that live to the end, and collecting would only
    # walk them over and over.
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
    # Importing NumPy would start a spinning thread for each core, for algebra that we never do.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if unused := _UNUSED_MODULES.get("".join(sys.argv[1:2])):
        sys.meta_path.insert(0, _WithoutUnusedModules(unused))
    if isinstance(sys.stdout, io.TextIOWrapper):  # a table's name may not fit the terminal
        sys.stdout.reconfigure(errors="backslashreplace")
    log = logging.getLogger("retention_assets")
    log.addHandler(_ToStandardError())
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        app()
    except RetentionError as error:
        _complain(f"error: {error}")
        sys.exit(error.exit_status)
