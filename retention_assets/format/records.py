"""What a line says of its record, as far as comparing two revisions needs to know."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from datetime import tzinfo
from typing import Any

from retention_assets.format.alterations import (
    Reader,
    column_pairs,
    epoch_reader,
    needs_zone,
    parse_numbers_as_text,
    reader_for,
    table_pairs,
)
from retention_assets.format.schema import EXACT_FIELD, Column, Definition

Zones = Mapping[tuple[str, str], tzinfo]
"""The zone that a conversion went by, for a table's path and a column's old name."""

_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"|[\[\]{}]')
_DEEPEST = 200


def fields_of(line: bytes) -> dict[str, Any]:
    """Numbers stay text. What nests too deeply for Python is replaced by its SHA-256."""
    text = line.decode()
    try:
        fields: dict[str, Any] = parse_numbers_as_text(text)
    except RecursionError:
        fields = parse_numbers_as_text("".join(_shallow(text)))
    return fields


def keys_of(lines: bytes, definition: Definition) -> tuple[tuple[Any, ...], ...]:
    records, key = map(fields_of, lines.split(b"\n")[:-1]), definition.key_or_time
    return tuple(tuple(record[name] for name in key) for record in records)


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

    So a migration edits no record, and hides no edit. Columns and children go by their old names.
    """

    def __init__(self, old: Definition, new: Definition, zones: Zones | None = None) -> None:
        zones = zones or {}
        same_money, same_unit = old.money == new.money, old.time_unit == new.time_unit
        self.same_layout = same_money and _layout(old) == _layout(new)
        self._columns: dict[str, dict[str, Reader | None]] = {}
        self._children: dict[str | None, list[tuple[str, str]]] = {}
        self._new_names: dict[tuple[str | None, str], str] = {}
        self.old_names: dict[str, str] = {}
        """Of the columns of the source's own table, by their new names."""
        self.needing_zones: set[tuple[str, str]] = set()
        """The columns, named as in `Zones`, that were converted by some time zone."""
        for table, now in table_pairs(old, new):
            self._children.setdefault(table.parent_path, []).append((table.field, table.path))
            self._new_names[table.parent_path, table.field] = now.field
            readers = self._columns[table.path] = {}
            for was, column in column_pairs(table, now):
                self._new_names[table.path, was.name] = column.name
                if not table.path:
                    self.old_names[column.name] = was.name
                retyped, is_time = was.type != column.type, was.name == old.time_column
                if retyped and is_time and not (table.path or same_unit):
                    if read := epoch_reader(was.type, column.type, old.time_unit):
                        readers[was.name], same_unit = read, True
                    continue
                if needs_zone(was.type, column.type):
                    self.needing_zones.add((table.path, was.name))
                if _comparable(was, column, same_money):
                    zone = zones.get((table.path, was.name))
                    readers[was.name] = reader_for(was.type, column.type, zone) if retyped else None
        converted_in = zones.get(("", old.time_column))
        self.same_days = (
            self.old_names.get(new.time_column) == old.time_column
            and same_unit
            and (old.time_zone == new.time_zone or str(converted_in) == zone_setting(old, new))
        )
        """Whether a row's day is decided as before."""
        new_key, time = (
            tuple(self.old_names.get(name, "") for name in key)
            for key in (new.tables[0].key, [new.time_column])
        )
        both = set(self.old_names.values())
        self.key = next((k for k in (new_key, old.tables[0].key, time) if k and both >= set(k)), ())
        """The columns that tell which record a line is. In a table with no key, the time."""

    def name_in(self, row: dict[str, Any], path: str, name: str) -> str:
        """What a row of either revision calls this column or child."""
        now = self._new_names.get((path, name), name)
        # A new row has both names if an added column took the old one.
        renamed = now in row and (path, now) not in self._new_names
        return name if name in row and not renamed else self._new_names[path, name]

    def key_of(self, line: bytes) -> str:
        fields, readers = fields_of(line), self._columns[""]
        values = ((fields[self.name_in(fields, "", name)], readers.get(name)) for name in self.key)
        # A manifest's `pending_keys` have numbers as strings, and must give the same.
        return json.dumps([read(value) if read else value for value, read in values], default=str)

    def content_of(self, line: bytes) -> bytes:
        """Equal for two lines if, and only if, their records agree in the common columns."""
        return line if self.same_layout else self.content(fields_of(line), "").encode()

    def content(self, row: dict[str, Any], path: str) -> str:
        children = [
            sorted(self.content(child, below) for child in row[self.name_in(row, path, field)])
            for field, below in self.children(path)
        ]
        return repr([list(self.values(row, path).values()), children])

    def values(self, row: dict[str, Any], path: str) -> dict[str, object]:
        """The row's own common columns, in a form that compares."""
        exact, values = row.get(EXACT_FIELD, {}), {}
        for name, read in self._columns[path].items():
            own = self.name_in(row, path, name)
            values[name] = read(row[own]) if read else (row[own], exact.get(own))
        return values

    def children(self, path: str) -> list[tuple[str, str]]:
        """The field and the path of each child that both have."""
        return self._children.get(path, [])


def zone_setting(old: Definition, new: Definition) -> str:
    """Of a time column that has gained or lost its zone."""
    return old.time_zone or new.time_zone or "UTC"


def without_time_in_key(definition: Definition) -> Definition | None:
    """None unless the key has the time, and something else."""
    root, *children = definition.tables
    rest = tuple(name for name in root.key if name != definition.time_column)
    if rest in ((), root.key):
        return None
    root = root.model_copy(update={"key": rest})
    return definition.model_copy(update={"tables": (root, *children)})


def _layout(definition: Definition) -> list[object]:
    return [
        (table.path, table.key, [(column.name, _written_as(column)) for column in table.columns])
        for table in definition.tables
    ]


def _written_as(column: Column) -> tuple[str, str, bool]:
    return column.type, column.form, column.verbatim_xml


def _comparable(old: Column, new: Column, same_money: bool) -> bool:
    """False where it is we who write the values in another way: xml in format 1, and money."""
    if old.type != new.type:
        return True
    may_hold_money = "money" in old.type or "." in old.type  # a user's type has its schema
    return _written_as(old) == _written_as(new) and (same_money or not may_hold_money)
