"""Follows a user's tables, columns and values through a migration that renames or retypes them."""

import json
import re
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Any

from retention_assets.format.schema import Column, Definition, TableSchema

Reader = Callable[[Any], object]
"""Takes a value of a parsed line, and gives what two types can agree on."""

parse_numbers_as_text = json.JSONDecoder(parse_float=str, parse_int=str).decode
_NUMBER = re.compile(r"[-+]?\$?[\d,]{0,200}\.?\d{1,200}([eE][-+]?\d{1,3})?")
_TRUTH = {"t": "1", "true": "1", "f": "0", "false": "0"}
_ZONED, _NAIVE = "timestamp with time zone", {"timestamp without time zone", "date"}
INTEGERS = {"smallint", "integer", "bigint"}
_JSON = {"json", "jsonb"}
_WITH_NUMBERS = {*INTEGERS, "numeric", "real", "double precision", "money", *_JSON}
_WITHOUT_SPACES = {*_WITH_NUMBERS, _ZONED, *_NAIVE, "boolean", "character", "bpchar"}
"""A conversion to or from one of these can add or drop spaces at the end."""
_ZONE_STEP = timedelta(minutes=15)
_DEEPEST = 100


def table_pairs(old: Definition, new: Definition) -> Iterator[tuple[TableSchema, TableSchema]]:
    """Each old table that is still there, under its child name or its own. Parents come first."""
    paths: dict[str | None, str | None] = {None: None}
    for table in old.tables:
        if table.parent_path in paths:
            siblings = [each for each in new.tables if each.parent_path == paths[table.parent_path]]
            placed = [each for each in siblings if each.field == table.field]
            for now in (placed + [each for each in siblings if each.label == table.label])[:1]:
                paths[table.path] = now.path
                yield table, now


def column_pairs(old: TableSchema, new: TableSchema) -> Iterator[tuple[Column, Column]]:
    """Each old column that is still there, under its name or else its number."""
    named = {column.name: column for column in new.columns}
    before = {column.name: column.number or n for n, column in enumerate(old.columns, 1)}
    after = {c.name: c.number for c in new.columns if c.number and c.name not in old.omitted}
    last, unknown = max(before.values()), {after[name] for name in after.keys() - before.keys()}
    # These were renamed, and an added column took the name. A key is still followed by its name.
    reused = {name for name, n in before.items() if n in unknown and after.get(name, 0) > last}
    reused = reused - set(new.key) if old.oid == new.oid else set()
    # A dump and reload closes the gaps that dropped columns have left, and keeps only the order.
    gaps = set(range(1, last)) - set(before.values())
    if any(
        n in gaps or before.get(name, n) != n for name, n in after.items() if name not in reused
    ):
        before, after = ({name: n for n, name in enumerate(each)} for each in (before, after))
    else:
        named = {name: column for name, column in named.items() if name not in reused}
    renamed = {number: named[name] for name, number in after.items() if name not in before}
    for column in old.columns:
        if now := named.get(column.name) or renamed.get(before[column.name]):
            yield column, now


def reader_for(old_type: str, new_type: str) -> Reader:
    """It allows for the usual conversions. Any other has changed the value, which is an edit."""
    types = {re.sub(r"\(.*\)|\[\]", "", name) for name in (old_type, new_type)}
    return partial(_plain, types=types)


def _plain(value: Any, types: set[str], depth: int = 0) -> object:
    if value is None or depth > _DEEPEST:
        return value
    if isinstance(value, list):
        return [_plain(item, types, depth + 1) for item in value]
    if isinstance(value, dict):
        return {name: _plain(value[name], types, depth + 1) for name in sorted(value)}
    text = str(value).rstrip(" ") if types & _WITHOUT_SPACES else str(value)
    if "boolean" in types:
        text = _TRUTH.get(text.lower(), text)
    if "uuid" in types:
        return text.replace("-", "").lower()
    if types & {"inet", "cidr"}:
        return re.sub("/(32|128)$", "", text)
    with suppress(ValueError, ArithmeticError, RecursionError):
        if types & _WITH_NUMBERS and _NUMBER.fullmatch(text):
            return _number(re.sub("[$,]", "", text) if "money" in types else text, types)
        if types & {_ZONED, *_NAIVE}:
            return _instant(datetime.fromisoformat(text), types)
        if types & _JSON:
            return _plain(parse_numbers_as_text(text), types, depth)
    return text


def _number(text: str, types: set[str]) -> tuple[int, int]:
    """With the digits that PostgreSQL keeps when it converts a float."""
    if "real" in types:
        text = f"{struct.unpack('f', struct.pack('f', float(text)))[0]:.6g}"
    elif "double precision" in types:
        text = f"{float(text):.15g}"
    return Decimal(text).as_integer_ratio()


def _instant(time: datetime, types: set[str]) -> timedelta:
    """Nothing records the zone that a conversion used. All zones are whole quarter hours apart."""
    since = time.replace(tzinfo=time.tzinfo or UTC) - datetime.fromtimestamp(0, UTC)
    return since % _ZONE_STEP if _ZONED in types and types & _NAIVE else since
