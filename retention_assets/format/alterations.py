"""Follows a user's tables, columns and values through a migration that renames or retypes them."""

import json
import re
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from decimal import Decimal
from functools import partial
from typing import Any

from retention_assets.format.schema import Column, Definition, TableSchema

Reader = Callable[[Any], object]
"""Takes a value of a parsed line, and gives what two types can agree on."""


class Number(str):
    """A JSON number's text. Unlike a JSON string's, its repr has no quotes."""

    __repr__ = str.__str__


parse_numbers_as_text = json.JSONDecoder(parse_float=Number, parse_int=Number).decode
_NUMBER = re.compile(r"[-+]?\$?[\d,]{0,200}\.?\d{1,200}([eE][-+]?\d{1,3})?")
_TRUTH = {"t": "1", "true": "1", "f": "0", "false": "0"}
_ZONED, _NAIVE = "timestamp with time zone", {"timestamp without time zone", "date"}
INTEGERS = {"smallint", "integer", "bigint"}
TEXTS = {"text", "character varying"}
_JSON, _PADDED = {"json", "jsonb"}, {"character", "bpchar"}
_NUMBERS = {*INTEGERS, "numeric", "real", "double precision", "money"}
_WITHOUT_SPACES = {*_NUMBERS, _ZONED, *_NAIVE, "boolean", *_PADDED}
"""A conversion to or from one of these can add or drop spaces at the end."""
ZONE_STEP = timedelta(minutes=15)
"""All zones are whole quarter hours apart."""
_UNITS = {"s": timedelta(seconds=1), "ms": timedelta(milliseconds=1), "us": timedelta.resolution}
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


def needs_zone(old_type: str, new_type: str) -> bool:
    """Whether the conversion went by a time zone, which nothing records."""
    types = {_bare(old_type), _bare(new_type)}
    return _ZONED in types and not types.isdisjoint(_NAIVE)


def reader_for(old_type: str, new_type: str, zone: tzinfo | None) -> Reader:
    """It allows for the usual conversions. Any other has changed the value, which is an edit.

    If the conversion `needs_zone` and that is unknown, times may differ by whole quarter hours.
    """
    old, new = _bare(old_type), _bare(new_type)
    as_written = old in {*_NUMBERS, "uuid"} and new in TEXTS | _PADDED
    types = {new} if as_written else {old, new}
    return partial(_plain, types=types, zone=zone if needs_zone(old, new) else UTC)


def epoch_reader(old_type: str, new_type: str, unit: str | None) -> Reader | None:
    """For a time column that became a timestamptz. None if that may have rounded its values."""
    if old_type not in INTEGERS or _bare(new_type) != _ZONED or unit not in _UNITS:
        return None

    def read(value: Any) -> object:
        if isinstance(value, Number):
            value = datetime.fromtimestamp(0, UTC) + int(value) * _UNITS[unit]
        return _plain(value, {_ZONED}, UTC)

    return read


def _bare(type_name: str) -> str:
    return re.sub(r"\(.*\)|\[\]", "", type_name)


def _plain(value: Any, types: set[str], zone: tzinfo | None, depth: int = 0) -> object:
    if value is None or depth > _DEEPEST:
        return value
    if isinstance(value, list):
        return [_plain(item, types, zone, depth + 1) for item in value]
    if isinstance(value, dict):
        return {name: _plain(value[name], _JSON, zone, depth + 1) for name in sorted(value)}
    if types <= _JSON and not isinstance(value, Number):
        return value
    text = str(value).rstrip(" ") if types & _WITHOUT_SPACES else str(value)
    if "boolean" in types:
        text = _TRUTH.get(text.lower(), text)
    if "uuid" in types:
        return text.replace("-", "").lower()
    if types & {"inet", "cidr"}:
        return re.sub("/(32|128)$", "", text)
    with suppress(ValueError, ArithmeticError, RecursionError):
        is_number = types & _NUMBERS or (types & _JSON and isinstance(value, Number))
        if is_number and _NUMBER.fullmatch(text):
            return _number(re.sub("[$,]", "", text) if "money" in types else text, types)
        if types & {_ZONED, *_NAIVE}:
            return _instant(datetime.fromisoformat(text), zone)
        if types & _JSON and not is_number:
            return _plain(parse_numbers_as_text(text), types, zone, depth)
    return text


def _number(text: str, types: set[str]) -> tuple[int, int]:
    """With the digits that PostgreSQL keeps when it converts a float."""
    if "real" in types:
        text = f"{struct.unpack('f', struct.pack('f', float(text)))[0]:.6g}"
    elif "double precision" in types:
        text = f"{float(text):.15g}"
    return Decimal(text).as_integer_ratio()


def _instant(time: datetime, zone: tzinfo | None) -> object:
    if zone:
        return local_time(time, zone)
    return (local_time(time, UTC) - datetime.min) % ZONE_STEP


def local_time(time: datetime, zone: tzinfo) -> datetime:
    """A time with no zone is in this one. If the clocks skip it, it moves on, as in PostgreSQL."""
    instant = time.replace(tzinfo=time.tzinfo or zone).astimezone(UTC)
    return instant.astimezone(zone).replace(tzinfo=None, fold=0)
