"""Runs one SELECT in DuckDB over verified blocks. DuckDB reaches no network and no other file."""

import json
import re
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import Any

import duckdb
import pyarrow as pa
from duckdb import DuckDBPyConnection, StatementType

from retention_assets.errors import ConfigError, RetentionError
from retention_assets.history.batches import DoesNotFit, arrow_type, to_arrow
from retention_assets.history.column_types import (
    MAX_DIGITS,
    Type,
    common_type,
    distinct_names,
    struct_of,
)
from retention_assets.parallel import in_order
from retention_assets.store.archive import Unpack

Blocks = Generator[tuple[Type, Unpack]]
"""Each with the type that its lines were written as."""

_ANSWER_NAME = "the answer"
ANSWER = f'"{_ANSWER_NAME}"'
"""The view that holds the query. No source can have this name."""
DEFAULT_MEMORY = "2GB"

_NO_TABLE = re.compile(r"Table with name (.*) does not exist!")
_LISTS_TABLES = re.compile(r"^\s*show\b|information_schema|duckdb_(views|columns)", re.IGNORECASE)
_SHOW_TABLES = re.compile(r"\s*show\s+(all\s+)?tables\s*", re.IGNORECASE)


class QueryFailed(RetentionError):
    """DuckDB could not finish. The message may quote a value, so it is for the operator only."""


class NothingArchived(ConfigError):
    """A source has no history in the range."""


@dataclass
class Table:
    type: Type
    """Widened by the engine, if a value turns out not to fit."""
    blocks: Callable[[], Blocks]
    """Called for each scan."""
    row_bytes: int = 0
    """About how large its widest records are."""
    reserved: tuple[str, ...] = ()
    """Names that no column may have."""

    @property
    def columns(self) -> list[tuple[str, Type]]:
        return _named(self.type, self.reserved)


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def execute[Result](
    sql: str,
    names: Collection[str],
    load: Callable[[str], Table],
    consume: Callable[[DuckDBPyConnection], Result],
    *,
    zone: str,
    folder: Path | None = None,
    memory: str = DEFAULT_MEMORY,
) -> Result:
    """Calls `consume` with a connection that has the view `ANSWER`, and may write in `folder`.

    `load` is called once for each of `names` that the query uses. `consume` is called again
    whenever a column had to be widened, so it must be able to start over.
    """
    tables: dict[str, Table] = {}
    while True:
        with connect(zone, folder, memory) as connection, suppress(DoesNotFit):
            select = _bind(connection, sql, names, load, tables)
            needed = _needed_columns(connection, select, tables)
            for name in tables:
                connection.execute(f"drop table {quoted(name)}")
            feeds = {name: _Feed(table, needed[name]) for name, table in tables.items()}
            return _consume(connection, select, consume, feeds)


def read_whole[Result](
    connection: DuckDBPyConnection, table: Table, consume: Callable[[DuckDBPyConnection], Result]
) -> Result:
    """As `execute` with all of one table, but many tables can share the cost of connecting."""
    while True:
        with suppress(DoesNotFit):
            feed = _Feed(table, set(range(len(table.type.fields))))
            return _consume(connection, "from whole", consume, {"whole": feed})


@contextmanager
def connect(
    zone: str, folder: Path | None, memory: str = DEFAULT_MEMORY
) -> Iterator[DuckDBPyConnection]:
    """It can reach no file outside `folder` and a temporary directory of its own."""
    with TemporaryDirectory(prefix="retention-query-") as spill:
        settings: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "allow_persistent_secrets": False,
            "python_enable_replacements": False,
            "temp_directory": spill,
        }
        with duckdb.connect(config=settings) as connection:
            try:
                connection.execute(f"set memory_limit = {literal(memory)}")
            except duckdb.Error:
                raise ConfigError(
                    f"{memory!r} is not an amount of memory. Write it like 4GB."
                ) from None
            connection.execute(f"""
                set timezone = {literal(zone)};
                set calendar = 'gregorian';
                set enable_progress_bar = false;
                set allowed_directories = [{literal(folder) if folder else ""}];
                set enable_external_access = false""")
            yield connection


def _bind(
    connection: DuckDBPyConnection,
    sql: str,
    names: Collection[str],
    load: Callable[[str], Table],
    tables: dict[str, Table],
) -> str:
    """Checks the query against empty tables, and loads each source when DuckDB misses it."""
    select = _only_select(connection, sql)
    if _LISTS_TABLES.search(select):
        for name in (name for name in names if name not in tables):
            with suppress(NothingArchived):  # raised again below, if the query names that source
                tables[name] = load(name)
    if _SHOW_TABLES.fullmatch(select):
        select = f"from ({select}) where name <> {literal(_ANSWER_NAME)}"
    while True:
        for name, table in tables.items():
            columns = ", ".join(f"{quoted(c)} {_sql_type(each)}" for c, each in table.columns)
            connection.execute(f"create table if not exists {quoted(name)} ({columns})")
        try:
            connection.sql(select)
        except duckdb.PermissionException:
            raise ConfigError(
                f"A query reads no file or URL, only these sources: {', '.join(names)}."
            ) from None
        except duckdb.Error as error:
            if not (missing := _NO_TABLE.search(str(error))):
                raise ConfigError(str(error)) from None
            name = _source_named(missing[1], names, tables)
            tables[name] = load(name)
        else:
            return select


def _only_select(connection: DuckDBPyConnection, sql: str) -> str:
    try:
        statements = connection.extract_statements(sql)
    except duckdb.Error as error:
        raise ConfigError(str(error)) from None
    if [statement.type for statement in statements] != [StatementType.SELECT]:
        raise ConfigError(
            "A query must be one SELECT, DESCRIBE, SUMMARIZE or SHOW statement, and a PIVOT "
            "must list its values with IN (...). To write a file, give --output."
        )
    # A view's definition cannot hold the semicolons at the end.
    text = statements[0].query.encode()
    for start, kind in reversed(duckdb.tokenize(text.decode())):
        if kind != duckdb.token_type.comment and not text.startswith(b";", start):
            break
        text = text[:start]
    return text.decode() + "\n"


def _source_named(missing: str, names: Collection[str], loaded: Collection[str]) -> str:
    found = [name for name in names if name.lower() == missing.lower()]
    if len(found) > 1:
        raise ConfigError(
            f"DuckDB ignores case, so it cannot tell the sources {' and '.join(found)} apart. "
            "Query with a copy of the configuration that has only one of them."
        )
    if not found or found[0] in loaded:
        raise ConfigError(f"There is no source {missing!r}. Use one of: {', '.join(names)}.")
    return found[0]


def _needed_columns(
    connection: DuckDBPyConnection, select: str, tables: dict[str, Table]
) -> dict[str, set[int]]:
    """The positions that the query's plan reads, or all if DuckDB cannot show the plan."""
    # The other optimizers would notice that these tables are empty.
    others = connection.sql("""select string_agg(name, ',') from duckdb_optimizers()
                               where name not in ('unused_columns', 'cte_inlining')""").fetchall()
    connection.execute(f"set disabled_optimizers = {literal(others[0][0])}")
    plan = connection.sql(f"select json_serialize_plan({literal(select)}, optimize := true)")
    text = plan.fetchall()[0][0]
    connection.execute("reset disabled_optimizers")
    needed: dict[str, set[int]] = {name: set() for name in tables}

    def note(node: dict[str, Any]) -> dict[str, Any]:
        if node.get("type") == "LOGICAL_GET":
            name = (node.get("function_data") or {}).get("table")
            needed.get(name or "", set()).update(each["index"] for each in node["column_indexes"])
        return node

    try:
        if not json.loads(text, object_hook=note)["error"]:
            return needed
    except RecursionError, KeyError:
        pass
    return {name: set(range(len(table.type.fields))) for name, table in tables.items()}


def _consume[Result](
    connection: DuckDBPyConnection,
    select: str,
    consume: Callable[[DuckDBPyConnection], Result],
    feeds: dict[str, _Feed],
) -> Result:
    try:
        for name, feed in feeds.items():
            connection.from_arrow(feed).project(feed.casts()).create_view(name)
        connection.sql(select).create_view(_ANSWER_NAME)
        # DuckDB is slow to notice Ctrl-C, so this thread only waits.
        with ThreadPoolExecutor(1, thread_name_prefix="retention") as pool:
            try:
                return pool.submit(consume, connection).result()
            finally:
                connection.interrupt()
    except duckdb.OutOfMemoryException:
        raise QueryFailed(
            "DuckDB ran out of memory, or of space in the temporary directory. "
            "Narrow the range, or allow more with --memory."
        ) from None
    except duckdb.Error as error:
        # Any "LINE 1" would quote our statement around the query.
        raise QueryFailed(str(error).partition("\n\nLINE ")[0]) from None
    finally:
        for feed in feeds.values():
            feed.close()
        for feed in feeds.values():
            if feed.error:
                raise feed.error from None


class _Feed:
    """An Arrow stream that starts again for each scan, so that a table can be joined to itself."""

    def __init__(self, table: Table, needed: set[int]) -> None:
        self._table = table
        self._columns = table.columns
        # A batch needs a column, even for count(*).
        self._positions = [n for n in range(len(self._columns)) if n in needed] or [0]
        self._wanted = struct_of(table.type.fields[n] for n in self._positions)
        self._schema = pa.schema(arrow_type(self._wanted))
        self._scans: list[Generator[pa.RecordBatch]] = []
        self.error: Exception | None = None
        """What stopped a scan. Arrow passes on only its text."""

    def casts(self) -> str:
        """The select list that makes the table. A column that is not fed fails if it is read."""
        fed = dict(zip(self._positions, map(quoted, self._schema.names), strict=True))
        absent = "error('This column was not read from the archive. Please report this.')"
        return ", ".join(
            f"cast({fed.get(n, absent)} as {_sql_type(each)}) as {quoted(name)}"
            for n, (name, each) in enumerate(self._columns)
        )

    def __arrow_c_schema__(self) -> object:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        self._scans.append(scan := self._batches())
        return pa.RecordBatchReader.from_batches(self._schema, scan).__arrow_c_stream__()

    def close(self) -> None:
        for scan in self._scans:
            scan.close()

    def _batches(self) -> Generator[pa.RecordBatch]:
        # Parsing holds the GIL and inflating does not, so two threads take turns. Without the
        # lock they fall into step, and then neither is parsing while both inflate.
        turn = Lock()

        def convert(block: tuple[Type, Unpack]) -> pa.RecordBatch:
            stored, unpack = block
            lines = unpack()
            with turn:
                return pa.RecordBatch.from_struct_array(to_arrow(lines, stored, self._wanted))

        try:
            with closing(self._table.blocks()) as blocks:
                yield from in_order(convert, blocks, workers=2)
        except Exception as error:
            if isinstance(error, DoesNotFit):
                self._table.type = common_type([self._table.type, error.needed])
            self.error = self.error or error
            raise


def _named(struct: Type, reserved: Iterable[str] = ()) -> list[tuple[str, Type]]:
    names = distinct_names((name for name, _ in struct.fields), reserved)
    return [(name, each) for name, (_, each) in zip(names, struct.fields, strict=True)]


def _sql_type(of: Type) -> str:
    if of.element:
        return f"{_sql_type(of.element)}[]"
    if of.kind == "struct":
        return f"struct({', '.join(f'{quoted(name)} {_sql_type(t)}' for name, t in _named(of))})"
    if of.kind == "decimal":
        return f"decimal({of.whole + of.scale if of.whole else MAX_DIGITS}, {of.scale})"
    return of.kind
