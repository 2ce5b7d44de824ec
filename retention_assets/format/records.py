"""What a line says of its record, as far as comparing two revisions needs to know."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any

from retention_assets.format.schema import EXACT_FIELD, Column, Definition

_parse = json.JSONDecoder(parse_float=str, parse_int=str).decode
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"|[\[\]{}]')
_DEEPEST = 200
_TEXT_OR_NUMBER = re.compile(
    r"(text|character|character varying|smallint|integer|bigint|numeric)(\(.*\))?"
)


def fields_of(line: bytes) -> dict[str, Any]:
    """Numbers stay text. What nests too deeply for Python is replaced by its SHA-256."""
    text = line.decode()
    try:
        fields: dict[str, Any] = _parse(text)
    except RecursionError:
        fields = _parse("".join(_shallow(text)))
    return fields


def _shallow(text: str) -> Iterator[str]:
    depth = copied = 0
    for token in _TOKEN.finditer(text):
        if token[0] in "[{":
            depth += 1
            if depth == _DEEPEST:
                yield text[copied : token.start()]
                copied = token.start()
        elif token[0] in "]}":
            if depth == _DEEPEST:
                yield f'"{hashlib.sha256(text[copied : token.end()].encode()).hexdigest()}"'
                copied = token.end()
            depth -= 1
    yield text[copied:]


class CommonColumns:
    """Reads the lines of two revisions by the columns and children that both have.

    So a migration that adds or drops a column edits no record. A column that changed its type is
    compared if both types are text or numbers, since other values are then written another way.
    """

    def __init__(self, old: Definition, new: Definition) -> None:
        same_money = old.money == new.money
        self.same_layout = same_money and _layout(old) == _layout(new)
        self._columns: dict[str, dict[str, bool]] = {}
        self._children: dict[str | None, list[tuple[str, str]]] = {}
        newer = {table.path: {c.name: c for c in table.columns} for table in new.tables}
        for table in old.tables:
            if (now := newer.get(table.path)) is not None:
                self._columns[table.path] = {
                    column.name: column.type != now[column.name].type
                    for column in table.columns
                    if column.name in now and _comparable(column, now[column.name], same_money)
                }
                self._children.setdefault(table.parent_path, []).append((table.field, table.path))
        both = newer[""].keys() & {column.name for column in old.tables[0].columns}
        keys = (new.tables[0].key, old.tables[0].key, (new.time_column,))
        self.key = next((key for key in keys if key and both >= set(key)), ())
        """The columns that tell which record a line is. In a table with no key, the time."""

    def key_of(self, line: bytes) -> str:
        fields = fields_of(line)
        return json.dumps([fields[name] for name in self.key])

    def content_of(self, line: bytes) -> bytes:
        """Equal for two lines if, and only if, their records agree in the common columns."""
        return line if self.same_layout else self.content(fields_of(line), "").encode()

    def content(self, row: dict[str, Any], path: str) -> str:
        children = [
            sorted(self.content(child, below) for child in row[field])
            for field, below in self.children(path)
        ]
        return repr([list(self.values(row, path).values()), children])

    def values(self, row: dict[str, Any], path: str) -> dict[str, object]:
        """The row's own common columns, in a form that compares."""
        exact = row.get(EXACT_FIELD, {})
        return {
            name: _as_number_or_text(row[name]) if retyped else (row[name], exact.get(name))
            for name, retyped in self._columns[path].items()
        }

    def children(self, path: str) -> list[tuple[str, str]]:
        """The field and the path of each child that both have."""
        return self._children.get(path, [])


def _layout(definition: Definition) -> list[object]:
    return [
        (table.path, table.key, [(column.name, _written_as(column)) for column in table.columns])
        for table in definition.tables
    ]


def _written_as(column: Column) -> tuple[str, str, bool]:
    return column.type, column.form, column.verbatim_xml


def _comparable(old: Column, new: Column, same_money: bool) -> bool:
    if all(_TEXT_OR_NUMBER.fullmatch(column.type) for column in (old, new)):
        return True
    may_hold_money = "money" in old.type or "." in old.type  # a user's type has its schema
    return _written_as(old) == _written_as(new) and (same_money or not may_hold_money)


def _as_number_or_text(value: str | None) -> object:
    with suppress(InvalidOperation, TypeError, ValueError, OverflowError):
        if len(value or "") < 200 and abs((number := Decimal(value or "")).adjusted()) < 200:
            return number.as_integer_ratio()
    return value and value.rstrip(" ")
