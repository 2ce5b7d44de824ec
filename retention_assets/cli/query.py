"""`retention query`."""

import shutil
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import typer

from retention_assets.cli.options import ConfigFile, MaybeFirstDay, MaybeLastDay, read_config
from retention_assets.words import count, printable

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_ROWS_SHOWN = 100
_CHARACTERS_SHOWN = 400


def query(
    invocation: typer.Context,
    sql: Annotated[str, typer.Argument(metavar="SQL", help="One SELECT, in DuckDB's dialect.")],
    first: MaybeFirstDay = None,
    last: MaybeLastDay = None,
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a .csv, .jsonl or .parquet file.")
    ] = None,
    memory: Annotated[
        str, typer.Option(metavar="SIZE", help="A larger sort or join uses temporary files.")
    ] = "2GB",
    config: ConfigFile = None,
) -> None:
    """Ask the archive a question. Each source is a table of its name. Needs only the store.

    Prints a table on a terminal, and CSV into a pipe.
    """
    from retention_assets.history.query import Question

    # Stop as on Ctrl-C, so that no temporary file with rows in it stays behind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    question = Question(sql, read_config(invocation, config), first, last, memory)
    with TemporaryDirectory(prefix="retention-query-") as folder:
        # Nothing is printed before the last block has been verified.
        table, file = "", output or Path(folder, "answer.csv")
        on_a_terminal = sys.stdout.isatty()  # now, before the progress display replaces it
        with _progress() as question.progress:
            if on_a_terminal and not output:
                table = question.ask(_as_table)
            else:
                rows = question.write(file)
        if output:
            print(f"Wrote {count(rows, 'row')} to {output}.")
        elif table:
            print(table)
        else:
            with file.open("rb") as answer:
                shutil.copyfileobj(answer, sys.stdout.buffer)
    sys.stdout.flush()
    for coverage in question.coverage.values():
        print(coverage, file=sys.stderr)


@contextmanager
def _progress() -> Iterator[Callable[[str, int, int], None]]:
    if not sys.stderr.isatty():
        yield lambda *_: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, refresh_per_second=4) as display:
        task = display.add_task("reading manifests", total=None)
        yield lambda what, done, total: display.update(
            task, description=what, completed=done, total=total
        )


def _as_table(connection: DuckDBPyConnection) -> str:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from retention_assets.history.output import NUMBERS, as_text, columns_of, fetch, kind_of

    def cell(value: str | None) -> Text:
        if value is None:
            return Text("NULL", style="dim")
        return Text(printable(value[:_CHARACTERS_SHOWN]) + "..." * (len(value) > _CHARACTERS_SHOWN))

    columns, rows = columns_of(connection), fetch(connection, as_text, _ROWS_SHOWN + 1)
    headings = [cell(name) for name, _ in columns]
    cells = [list(map(cell, row)) for row in rows[:_ROWS_SHOWN]]
    console = Console()
    widths = (
        max(each.cell_len for each in column) for column in zip(headings, *cells, strict=True)
    )
    with console.capture() as captured:
        if sum(width + 3 for width in widths) <= console.width:
            table = Table(box=box.SIMPLE_HEAD, show_edge=False)
            for heading, (_, each) in zip(headings, columns, strict=True):
                table.add_column(heading, justify="right" if kind_of(each) in NUMBERS else "left")
            for row in cells:
                table.add_row(*row)
        else:  # a line for each value, as psql's \x prints it
            table = Table(box=box.HORIZONTALS, show_edge=False, show_header=False)
            table.add_column(style="bold", overflow="fold")
            table.add_column(overflow="fold")
            for row in cells:
                for heading, value in zip(headings, row, strict=True):
                    table.add_row(heading, value)
                table.add_section()
        console.print(table)
    if len(rows) > _ROWS_SHOWN:
        return f"{captured.get()}Only the first {_ROWS_SHOWN} rows are shown. --output writes all."
    return f"{captured.get()}({count(len(rows), 'row')})"
