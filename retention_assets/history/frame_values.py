"""Turns lines into a frame by the manifest's column types. Nothing is inferred from values."""

from datetime import datetime
from decimal import Decimal
from io import BytesIO
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from retention_assets.format.json_text import parse
from retention_assets.format.schema import EXACT_FIELD, Definition
from retention_assets.history.column_types import FLOATS, NESTED, TIMESTAMPS, record_type

Record = dict[str, Any]

_BYTES_AT_ONCE = 64 << 10
_DTYPES = {
    "smallint": "Int64",
    "integer": "Int64",
    "bigint": "Int64",
    "boolean": "boolean",
    "timestamp with time zone": "datetime64[us, UTC]",
    "timestamp": "datetime64[us]",
}


def to_frame(lines: bytes, definition: Definition, names: list[str]) -> pd.DataFrame:
    """A name that this definition lacks becomes a column of `pandas.NA`."""
    kinds = {name: each.kind for name, each in record_type(definition).fields}
    columns, file = {name: list[Any]() for name in names}, BytesIO(lines)
    # A few records at a time stay in the processor's cache while each column is taken from them.
    while some := file.readlines(_BYTES_AT_ONCE):
        records = parse(f"[{b','.join(some).decode()}]")
        _apply_exact(records, definition, "")
        for name, values in columns.items():
            values += map(itemgetter(name), records) if name in kinds else [pd.NA] * len(records)
    return pd.DataFrame({name: to_series(columns[name], kinds.get(name)) for name in names})


def _apply_exact(rows: list[Record], definition: Definition, path: str) -> None:
    """Applies `$exact`, and tells SQL NULL from JSON null, in these rows and in their children."""
    table = next(table for table in definition.tables if table.path == path)
    for column in table.columns:
        if column.form not in ("json", "jsonb", "array"):
            continue
        for row in rows:
            if (text := row.get(EXACT_FIELD, {}).get(column.name)) is not None:
                row[column.name] = text if column.form == "array" else parse(text)
            elif row[column.name] is None:
                row[column.name] = pd.NA
    for row in rows:
        row.pop(EXACT_FIELD, None)
    for child in definition.tables:
        if child.parent_path == path:
            _apply_exact(
                [each for row in rows for each in row[child.field]], definition, child.path
            )


def to_series(values: list[Any], kind: str | None) -> pd.Series[Any]:
    """From values as JSON gives them, and the `Type.kind` of their column."""
    if kind in (None, *NESTED):
        return pd.Series(values, dtype=object)
    if kind in FLOATS:  # built by hand, or pandas would turn NaN into NA
        numbers = np.array([0 if value is None else float(value) for value in values], float)
        absent = np.array([value is None for value in values], bool)
        return pd.Series(pd.arrays.FloatingArray(numbers, absent))
    if kind == "decimal":
        return pd.Series([pd.NA if v is None else Decimal(v) for v in values], dtype=object)
    if kind in TIMESTAMPS:
        values = [_instant(value) for value in values]
        if any(isinstance(value, str) for value in values):
            return pd.Series([pd.NA if value is None else value for value in values], dtype=object)
    return pd.Series(values, dtype=_DTYPES.get(kind or "", "string"))


def _instant(text: str | None) -> datetime | str | None:
    """Infinity, and a year before 1 or after 9999, stay text."""
    try:
        return None if text is None else datetime.fromisoformat(text)
    except ValueError:
        return text
