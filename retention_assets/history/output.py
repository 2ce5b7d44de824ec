"""Writes a query's answer as CSV, JSON Lines or Parquet, or fetches it, with exact values.

DuckDB's own writers round: its JSON turns decimals into floats, and its Parquet does that to the
sum of a bigint and drops an interval's microseconds. So each column gets an expression of ours.
"""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from duckdb import DuckDBPyConnection
from duckdb.sqltypes import DuckDBPyType

from retention_assets.errors import ConfigError, RetentionError
from retention_assets.format.json_text import parse
from retention_assets.history.column_types import NESTED
from retention_assets.history.engine import ANSWER, literal, quoted

if TYPE_CHECKING:
    import pandas as pd

Column = tuple[str, DuckDBPyType]

_INTEGERS = ("tinyint", "smallint", "integer", "bigint", "utinyint", "usmallint", "uinteger")
_LONG_INTEGERS = ("ubigint", "hugeint", "uhugeint", "bignum")
NUMBERS = {*_INTEGERS, *_LONG_INTEGERS, "decimal", "float", "double"}
_CONTAINERS = ("list", "array", "struct", "tuple", "map")
_FOR_FRAMES = {
    **dict.fromkeys(_INTEGERS, "bigint"),
    **dict.fromkeys(_LONG_INTEGERS, "decimal"),
    **dict.fromkeys(_CONTAINERS, "json"),
}
_WITH_ZONE = "timestamp with time zone"
_FOR_PARQUET = {
    "hugeint": "decimal(38, 0)",
    **dict.fromkeys(("uhugeint", "bignum", "interval", "time with time zone", "bit"), "varchar"),
}
_FORMULA = r"^(?:[\t\r\n]|\s*[=+\-@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}])"
_NEGATIVE_NUMBER = r"-(?:\d+(?:\.\d+)?(?:[eE][+-]?\d+)?|Infinity)"
_ROW_GROUP_BYTES = 16 << 20
"""Of lines. The blocks that are read ahead fill the next group while DuckDB compresses this one."""


def columns_of(connection: DuckDBPyConnection) -> list[Column]:
    answer = connection.sql(f"from {ANSWER}")
    return list(zip(answer.columns, answer.types, strict=True))


def kind_of(column_type: DuckDBPyType) -> str:
    return "json" if str(column_type) == "JSON" else str(column_type.id)


def fetch(
    connection: DuckDBPyConnection,
    render: Callable[[str, DuckDBPyType], str],
    limit: int | None = None,
) -> list[tuple[str | None, ...]]:
    """The rows, with each value rendered by `as_text` or `as_json`."""
    values = ", ".join(render(quoted(name), each) for name, each in columns_of(connection))
    ending = "" if limit is None else f"limit {limit}"
    return connection.execute(f"select {values} from {ANSWER} {ending}").fetchall()


def write_csv(connection: DuckDBPyConnection, path: Path) -> int:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    values = []
    for name, each in columns_of(connection):
        text = as_text(quoted(name), each)
        if kind_of(each) not in (*NUMBERS, "interval", "date", "timestamp", _WITH_ZONE):
            text = _no_formula(text)
        (heading,) = connection.sql(f"select {_no_formula(literal(name))}").fetchall()[0]
        values.append(f"{text} as {quoted(heading)}")
    return _copy(connection, ", ".join(values), path, "format csv, header true")


def write_jsonl(connection: DuckDBPyConnection, path: Path) -> int:
    line = _json_object([(name, quoted(name), each) for name, each in columns_of(connection)], 0)
    # JSON holds no raw control character, so nothing needs quoting.
    plain = r"format csv, header false, quote '', escape '', delimiter e'\x01'"
    return _copy(connection, line, path, plain)


def write_parquet(
    connection: DuckDBPyConnection,
    path: Path,
    row_bytes: int = 0,
    metadata: Mapping[str, str] | None = None,
) -> int:
    """`row_bytes` is an estimate, which keeps a row group of wide rows from filling memory."""
    values = ", ".join(
        f"cast({quoted(name)} as {_parquet_type(each)}) as {quoted(name)}"
        for name, each in columns_of(connection)
    )
    rows = max(1, min(122_880, _ROW_GROUP_BYTES // max(1, row_bytes)))
    options = f"format parquet, compression zstd, compression_level 1, row_group_size {rows}"
    if metadata:
        pairs = ", ".join(f"{literal(key)}: {literal(text)}" for key, text in metadata.items())
        options += f", kv_metadata {{{pairs}}}"
    return _copy(connection, values, path, options)


def _copy(connection: DuckDBPyConnection, values: str, path: Path, options: str) -> int:
    target = f"{literal(path)} ({options}, use_tmp_file false)"
    statement = f"copy (select {values} from {ANSWER}) to {target}"
    # To keep the rows in order, several threads would hold more and more of them in memory.
    connection.execute("set threads = 1")
    return int(connection.execute(statement).fetchall()[0][0])


def fetch_frame(connection: DuckDBPyConnection) -> pd.DataFrame:
    """With the dtypes that `read_archive` gives."""
    # The command line needs no frames.
    import pandas as pd

    from retention_assets.history.frame_values import to_series

    rows, series = fetch(connection, as_json), {}
    for position, (name, each) in enumerate(columns_of(connection)):
        kind = _FOR_FRAMES.get(kind_of(each), kind_of(each))
        null = pd.NA if kind in NESTED else None
        values = [null if (text := row[position]) is None else parse(text) for row in rows]
        series[name] = to_series(values, kind)
    return pd.DataFrame(series)


@contextmanager
def whole_or_nothing(path: Path) -> Iterator[Path]:
    """A draft in a private folder, which takes the place of `path` if the block succeeds."""
    path = path.resolve()
    if path.exists() and not path.is_file():
        raise ConfigError(f"Cannot write {path}: it is not a regular file. Name another.")
    try:
        folder = TemporaryDirectory(prefix=".unfinished-", dir=path.parent)
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}. Name another.") from None
    with folder:
        draft = Path(folder.name, "answer")
        yield draft
        try:
            with draft.open("rb") as file:
                os.fsync(file.fileno())
            if path.exists():  # it may have been made private
                draft.chmod(path.stat().st_mode)
            draft.replace(path)
        except OSError as error:
            raise RetentionError(f"Cannot write {path}: {error.strerror}.") from None


def _no_formula(text: str) -> str:
    return (
        f"case when regexp_matches({text}, {literal(_FORMULA)}) "
        f"and not regexp_full_match({text}, {literal(_NEGATIVE_NUMBER)}) "
        f"then '''' || {text} else {text} end"
    )


def as_text(value: str, of: DuckDBPyType) -> str:
    """SQL for a value's text, which PostgreSQL can read. A nested value becomes JSON."""
    kind, text = kind_of(of), f"cast({value} as varchar)"
    if kind in _CONTAINERS:
        return as_json(value, of)
    if kind in ("float", "double"):
        return (
            f"case when isnan({value}) then 'NaN' "
            f"when isinf({value}) then replace({text}, 'inf', 'Infinity') else {text} end"
        )
    if kind == "decimal" and _children(of)["precision"] == _children(of)["scale"]:
        return f"replace({text}, '.', '0.')"
    if kind in ("date", "timestamp", _WITH_ZONE):
        return rf"regexp_replace({text}, ' \(BC\)(.*)', '\1 BC')"
    return text


def as_json(value: str, of: DuckDBPyType, depth: int = 0) -> str:
    """SQL for a value's JSON, written as in an archive's lines. SQL NULL stays NULL."""
    kind, item = kind_of(of), quoted(f"item {depth}")
    if kind == "json":
        return rf"replace(replace(cast({value} as varchar), e'\n', ' '), e'\r', ' ')"
    if kind in ("list", "array"):
        each = f"coalesce({as_json(item, _children(of)['child'], depth + 1)}, 'null')"
        return _joined("[", value, item, each, "]")
    if kind == "map":
        key = f"to_json({as_text(f'{item}.key', _children(of)['key'])})"
        each = f"coalesce({as_json(f'{item}.value', _children(of)['value'], depth + 1)}, 'null')"
        return _joined("{", f"map_entries({value})", item, f"{key} || ':' || {each}", "}")
    if kind in ("struct", "tuple"):
        fields = [
            (name or str(n), f"struct_extract_at({value}, {n})", each)
            for n, (name, each) in enumerate(_pairs(of), 1)
        ]
        return f"case when {value} is not null then {_json_object(fields, depth)} end"
    if kind in ("float", "double"):
        text = as_text(value, of)
        return f"""case when isfinite({value}) then {text} else '"' || {text} || '"' end"""
    if kind in (*NUMBERS, "boolean"):
        return as_text(value, of)
    if kind in ("timestamp", _WITH_ZONE):
        utc = f"cast(make_timestamp(epoch_us({value})) as varchar)"
        zone = "+00:00" if kind == _WITH_ZONE else ""
        iso = rf"replace(regexp_replace({utc}, ' (?:\((BC)\) )?(.*)', 'T\2{zone}\1'), 'BC', ' BC')"
        text = f"case when isfinite({value}) then {iso} else cast({value} as varchar) end"
        return f"""'"' || {text} || '"'"""
    return f"cast(to_json({as_text(value, of)}) as varchar)"


def _joined(opening: str, items: str, item: str, each: str, closing: str) -> str:
    texts = f"list_transform({items}, lambda {item}: {each})"
    return f"'{opening}' || array_to_string({texts}, ',') || '{closing}'"


def _json_object(fields: list[tuple[str, str, DuckDBPyType]], depth: int) -> str:
    members = (
        f"{literal((',' if n else '{') + json.dumps(name, ensure_ascii=False) + ':')}, "
        f"coalesce({as_json(value, each, depth)}, 'null')"
        for n, (name, value, each) in enumerate(fields)
    )
    return f"concat({', '.join(members)}, '}}')"


def _parquet_type(of: DuckDBPyType) -> str:
    kind = kind_of(of)
    if kind in ("list", "array"):
        return f"{_parquet_type(_children(of)['child'])}[]"
    if kind == "map":
        return f"map({', '.join(_parquet_type(each) for _, each in _pairs(of))})"
    if kind in ("struct", "tuple"):
        fields = (
            f"{quoted(name or str(n))} {_parquet_type(each)}"
            for n, (name, each) in enumerate(_pairs(of), 1)
        )
        return f"struct({', '.join(fields)})"
    return _FOR_PARQUET.get(kind, str(of))


def _pairs(of: DuckDBPyType) -> list[tuple[str, Any]]:
    return list(of.children)


def _children(of: DuckDBPyType) -> dict[str, Any]:
    return dict(_pairs(of))
