"""Turns a block of lines into Arrow columns, without changing a value.

DuckDB's own JSON parser rounds long fractions, even inside a value that it is asked to keep as
JSON. msgspec hands over a value's own bytes, and skips the columns that nobody asked for. Most
values then travel as text, and DuckDB casts them.
"""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate, chain
from typing import Any

import msgspec
import pyarrow as pa
from msgspec.structs import astuple

from retention_assets.format.json_text import parts
from retention_assets.format.schema import EXACT_FIELD
from retention_assets.history.column_types import (
    FLOATS,
    INTEGER_DIGITS,
    JSON,
    MAX_DIGITS,
    TEXT,
    TIMESTAMPS,
    Type,
    decimal,
    distinct_names,
    list_of,
    struct_of,
)

_NOT_FOR_MSGSPEC = re.compile(r'["\\\x00-\x1f]')
"""It refuses a field whose name has one of these."""
_HALF_A_PAIR = re.compile(r"\\ud[89ab]..(?!\\ud[c-f])|(?<!\\ud[89ab]..)\\ud[c-f]", re.IGNORECASE)
_LAST_YEAR = 294246
"""Of DuckDB's timestamps. PostgreSQL's go on for 30 years more."""


class DoesNotFit(Exception):
    """A value needs another type than its column has, so the reading must start again."""

    def __init__(self, needed: Type) -> None:
        self.needed = needed


def arrow_type(wanted: Type) -> pa.DataType:
    """How values of this type reach DuckDB."""
    if wanted.element:
        return pa.large_list(arrow_type(wanted.element))
    if wanted.kind == "struct":
        names = distinct_names(name for name, _ in wanted.fields)
        return pa.struct(zip(names, (arrow_type(each) for _, each in wanted.fields), strict=True))
    if wanted.kind in INTEGER_DIGITS:
        return pa.int64()
    return {"boolean": pa.bool_(), "json": pa.json_(pa.large_string())}.get(
        wanted.kind, pa.large_string()
    )


def to_arrow(lines: bytes, stored: Type, wanted: Type) -> pa.StructArray:
    """The `wanted` fields of lines that were written as `stored`. One that they lack is NULL."""
    return _structs(_parser(stored, wanted).parse_lines(lines), stored, wanted)


class _Parser:
    """Makes rows that hold the side field, and then each field of `wanted` that is in `stored`."""

    def __init__(self, stored: Type, wanted: Type) -> None:
        available = dict(stored.fields)
        fields: list[tuple[str, Any, Any]] = [("exact", dict[str, str] | None, None)]
        self._children: dict[str, _Parser] = {}
        self._fields = {EXACT_FIELD: fields[0]}
        for position, (name, target) in enumerate(wanted.fields):
            if not (source := available.get(name)):
                continue
            annotation = _annotation(source)
            if target.is_children and source.element and target.element:
                child = self._children[name] = _Parser(source.element, target.element)
                annotation = list[child.row]  # type: ignore[name-defined]
            self._fields[name] = f"f{position}", annotation, None
        self.quick: bool = all(child.quick for child in self._children.values()) and not any(
            map(_NOT_FOR_MSGSPEC.search, self._fields)
        )
        keys = {field[0]: name for name, field in self._fields.items()} if self.quick else None
        self.row = msgspec.defstruct("Row", self._fields.values(), rename=keys, gc=False)
        self._decoder = msgspec.json.Decoder(self.row)

    def parse_lines(self, lines: bytes) -> list[Any]:
        if self.quick:
            with suppress(RecursionError):
                return self._decoder.decode_lines(lines)
        return [self._parse(line.decode()) for line in lines.split(b"\n")[:-1]]

    def _parse(self, text: str) -> Any:
        if self.quick:
            with suppress(RecursionError):
                return self._decoder.decode(text)
        found, values = parts(text), dict[str, Any]()
        for key, value in zip(map(msgspec.json.decode, found[::2]), found[1::2], strict=True):
            if key not in self._fields:
                continue
            attribute, annotation, _ = self._fields[key]
            if child := self._children.get(key):
                values[attribute] = [child._parse(each) for each in parts(value)]
            elif annotation is msgspec.Raw:
                values[attribute] = msgspec.Raw(value)
            else:
                values[attribute] = msgspec.json.decode(value)
        return self.row(**values)


_parser = lru_cache(maxsize=32)(_Parser)


def _annotation(stored: Type) -> Any:
    if stored.kind in INTEGER_DIGITS:
        return int | None
    if stored.kind == "boolean":
        return bool | None
    return msgspec.Raw if stored.kind in (*FLOATS, "decimal", "json", "list") else str | None


def _structs(rows: list[Any], stored: Type, wanted: Type) -> pa.StructArray:
    available, columns, wider = dict(stored.fields), [], []
    # Slicing one list of all values is twice as fast as getting each attribute of each row.
    flat = list(chain.from_iterable(map(astuple, rows)))
    width = 1 + sum(name in available for name, _ in wanted.fields)
    sides, slices = flat[::width], (flat[start::width] for start in range(1, width))
    exact = [(n, side) for n, side in enumerate(sides) if side] if any(sides) else []
    for name, target in wanted.fields:
        if name not in available:
            columns.append(pa.nulls(len(rows), arrow_type(target)))
            continue
        values, texts = next(slices), {n: each[name] for n, each in exact if name in each}
        try:
            columns.append(_column(values, texts, available[name], target))
        except DoesNotFit as misfit:
            wider.append((name, misfit.needed))
    if wider:
        raise DoesNotFit(struct_of(wider))
    return pa.StructArray.from_arrays(columns, fields=list(arrow_type(wanted)))


def _column(values: list[Any], exact: dict[int, str], stored: Type, wanted: Type) -> pa.Array:
    if stored.ignores_exact:
        exact = {}
    if stored.element and wanted.element:
        if not wanted.is_children:
            values = _array_items(values, exact, stored.element)
        return _lists(values, stored.element, wanted.element)
    if stored == wanted == JSON and values and not exact:
        return _json_column(values)
    if _annotation(stored) is msgspec.Raw:
        # No value has a line break, and one decoding is faster than one for each value.
        texts = b"\n".join(values).decode().split("\n") if values else []
        values = [None if text == "null" else text for text in texts]
        if stored.kind in (*FLOATS, "decimal"):  # NaN and infinity are quoted
            values = [text and text.strip('"') for text in values]
        for position, text in exact.items():
            values[position] = text
    elif stored.kind in (*INTEGER_DIGITS, "boolean") and arrow_type(stored) != arrow_type(wanted):
        values = [None if value is None else str(value).lower() for value in values]

    if wanted.kind == "decimal":
        _require_digits(values, wanted)
    elif wanted.kind in (*TIMESTAMPS, "date"):
        values = [
            v if not v or (v[4] == "-" and v[-1] != "C") else _time(v, wanted) for v in values
        ]
    elif wanted.kind == "interval":
        values = [value and _interval(value) for value in values]
    elif wanted == JSON:
        if any(_HALF_A_PAIR.search(text.replace("\\\\", ".")) for text in exact.values()):
            raise DoesNotFit(TEXT)  # DuckDB's JSON functions would reject it
        storage = pa.array(values, pa.large_string())
        return pa.ExtensionArray.from_storage(arrow_type(JSON), storage)
    return pa.array(values, arrow_type(wanted))


def _json_column(values: list[msgspec.Raw]) -> pa.Array:
    """Most of a log's bytes are here, so no Python string is made of them."""
    import pyarrow.compute as pc  # slow to import, and many queries read no JSON column

    joined = pa.array([b"\n".join(values)], pa.large_binary()).cast(pa.large_string())
    texts = pc.split_pattern(joined, "\n").flatten()
    storage = pc.if_else(pc.equal(texts, "null"), None, texts)
    return pa.ExtensionArray.from_storage(arrow_type(JSON), storage)


def _array_items(values: Iterable[msgspec.Raw], exact: dict[int, str], element: Type) -> list[Any]:
    """A list has one dimension and starts at 1. A PostgreSQL array need not."""
    arrays = list(map(bytes, values))
    if exact or any(array.startswith(b"[[") for array in arrays):
        raise DoesNotFit(TEXT)
    annotation = list[_annotation(element)] | None  # type: ignore[misc, valid-type]
    return list(map(msgspec.json.Decoder(annotation).decode, arrays))


def _lists(lists: Sequence[list[Any] | None], stored: Type, wanted: Type) -> pa.Array:
    items = list(chain.from_iterable(filter(None, lists)))
    try:
        if wanted.kind == "struct":
            values = _structs(items, stored, wanted)
        else:
            values = _column(items, {}, stored, wanted)
    except DoesNotFit as misfit:
        raise DoesNotFit(list_of(misfit.needed)) from None
    offsets = list(accumulate((len(each or ()) for each in lists), initial=0))
    absent = pa.array([each is None for each in lists], pa.bool_())
    return pa.LargeListArray.from_arrays(pa.array(offsets, pa.int64()), values, mask=absent)


def _require_digits(values: list[str | None], wanted: Type) -> None:
    """A cast would round silently."""
    numbers = [value.lstrip("-").partition(".") for value in values if value]
    if not all(number[0].isdigit() for number in numbers):  # NaN or infinity
        raise DoesNotFit(TEXT)
    whole = max((len(number[0]) for number in numbers), default=0)
    scale = max(wanted.scale, max((len(number[2]) for number in numbers), default=0))
    if whole + scale > MAX_DIGITS:
        raise DoesNotFit(TEXT)
    if scale > wanted.scale:
        raise DoesNotFit(decimal(None, scale))


def _time(text: str, wanted: Type) -> str:
    """DuckDB's spelling of a time that is BC, after the year 9999, or infinite."""
    if text.endswith(" BC"):
        day, _, time = text.removesuffix(" BC").partition("T")
        return f"{day} (BC) {time}".rstrip()
    if wanted.kind != "date" and text[0].isdigit() and int(text.partition("-")[0]) > _LAST_YEAR:
        raise DoesNotFit(TEXT)
    return text


def _interval(text: str) -> str:
    """DuckDB reads no plus sign and no infinity, and overflows before PostgreSQL does."""
    if re.search(r"infinity|\d{10} days|\d{10}:|\d{9} years", text):
        raise DoesNotFit(TEXT)
    return text.replace("+", "")
