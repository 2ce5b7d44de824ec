"""The type that readers give each column: from a manifest, and across manifests that differ.

`query`, Parquet and `read_archive` all start from this. What no type holds exactly is text.
"""

import re
from collections.abc import Iterable
from functools import reduce

from msgspec import Struct
from msgspec.structs import replace

from retention_assets.format.schema import Column, Definition

MAX_DIGITS = 38
"""Of a decimal, in DuckDB and in Spark."""


class Type(Struct, frozen=True, omit_defaults=True):
    kind: str
    """DuckDB's name for a scalar type, or "list", or "struct"."""
    whole: int | None = None
    """A decimal's digits before the point. None if it takes all that `scale` leaves."""
    scale: int = 0
    element: Type | None = None
    fields: tuple[tuple[str, Type], ...] = ()
    ignores_exact: bool = False
    """The line has the amount of money, and its side field only what a restore needs."""

    @property
    def is_children(self) -> bool:
        return self.element is not None and self.element.kind == "struct"


TEXT = Type("varchar")
JSON = Type("json")
INTEGER_DIGITS = {"smallint": 5, "integer": 10, "bigint": 19}
FLOATS = ("float", "double")
NESTED = ("json", "list", "struct")
TIMESTAMPS = ("timestamp", "timestamp with time zone")

_KINDS = {
    **{name: name for name in (*INTEGER_DIGITS, *TIMESTAMPS, "boolean", "date", "interval")},
    "timestamp without time zone": "timestamp",
    "real": "float",
    "double precision": "double",
}
_WIDER = {
    frozenset(("float", "double")): "double",
    frozenset(("smallint", "float")): "double",
    frozenset(("smallint", "double")): "double",
    frozenset(("integer", "float")): "double",
    frozenset(("integer", "double")): "double",
    frozenset(("date", "timestamp")): "timestamp",
}


def list_of(element: Type) -> Type:
    return Type("list", element=element)


def struct_of(fields: Iterable[tuple[str, Type]]) -> Type:
    return Type("struct", fields=tuple(fields))


def decimal(whole: int | None, scale: int) -> Type:
    if scale >= MAX_DIGITS:
        return TEXT
    fits = whole is not None and whole + scale <= MAX_DIGITS
    return Type("decimal", whole if fits else None, scale)


def record_type(definition: Definition, path: str = "") -> Type:
    """A table's columns, and then a list for each of its children."""
    table = next(table for table in definition.tables if table.path == path)
    columns = [(column.name, _column_type(column, definition)) for column in table.columns]
    children = [
        (child.field, list_of(record_type(definition, child.path)))
        for child in definition.tables
        if child.parent_path == path
    ]
    return struct_of(columns + children)


def _column_type(column: Column, definition: Definition) -> Type:
    if column.form in ("json", "jsonb"):
        return JSON
    if column.form == "text":
        return TEXT
    name = _under_domains(column.type, definition)
    element = _under_domains(name.removesuffix("[]"), definition)
    if definition.money and element == "money":
        scalar = decimal(None, definition.money.fraction_digits)
    else:
        scalar = _scalar_type(element)
    if column.form == "money" and element != "money":
        return TEXT
    found = list_of(scalar) if column.form == "array" or name.endswith("[]") else scalar
    return replace(found, ignores_exact=column.form == "money")


def _under_domains(name: str, definition: Definition) -> str:
    bases = {
        f"{each.namespace}.{each.name}".replace('"', ""): each.base
        for each in definition.types
        if each.kind == "domain"
    }
    while base := bases.pop(name.replace('"', ""), None):
        name = base
    return name


def _scalar_type(name: str) -> Type:
    if declared := re.fullmatch(r"numeric\((\d+),(-?\d+)\)", name):
        precision, scale = map(int, declared.groups())
        # A scale that no decimal has says nothing of the values, which may all be NULL.
        found = decimal(max(1, precision - scale), max(0, scale))
        return decimal(None, 0) if found == TEXT else found
    if name == "numeric":
        return decimal(None, 0)
    plain = re.sub(r"\(\d+\)|(?<=^interval) [a-z ]+", "", name).strip('"')
    return Type(_KINDS.get(plain, TEXT.kind))


def common_type(types: Iterable[Type]) -> Type:
    """The narrowest type that holds every value of these. Fields keep their first order."""
    return reduce(_merge, dict.fromkeys(types))


def _merge(old: Type, new: Type) -> Type:
    kinds = frozenset((old.kind, new.kind))
    if old == new:
        return old
    if kinds == {"struct"}:
        fields = dict(old.fields)
        for name, each in new.fields:
            fields[name] = _merge(fields.get(name, each), each)
        return struct_of(sorted(fields.items(), key=lambda field: field[1].is_children))
    if old.element and new.element and old.is_children == new.is_children:
        return list_of(_merge(old.element, new.element))
    if kinds <= INTEGER_DIGITS.keys():
        return max(old, new, key=lambda each: INTEGER_DIGITS[each.kind])
    if kinds <= {*INTEGER_DIGITS, "decimal"}:
        left, right = (INTEGER_DIGITS.get(each.kind, each.whole) for each in (old, new))
        return decimal(left and right and max(left, right), max(old.scale, new.scale))
    return Type(_WIDER.get(kinds, TEXT.kind))


def turned_to_text(before: Type, after: Type) -> list[str]:
    """The fields, as dotted paths, that have a type in `before` and are text in `after`."""
    if before.element and after.element:
        return turned_to_text(before.element, after.element)
    if after == TEXT:
        return [] if before == TEXT else [""]
    fields = dict(after.fields)
    return [
        f"{name}.{path}" if path else name
        for name, each in before.fields
        for path in turned_to_text(each, fields[name])
    ]


def distinct_names(names: Iterable[str], reserved: Iterable[str] = ()) -> list[str]:
    """DuckDB and Spark ignore case, so the second of `a` and `A` becomes `A_1`."""
    names, used, found = list(names), set(reserved), []
    own = {name.lower() for name in names}
    for name in names:
        candidate, number = name, 0
        while candidate.lower() in used or (number and candidate.lower() in own):
            number += 1
            candidate = f"{name}_{number}"
        used.add(candidate.lower())
        found.append(candidate)
    return found
