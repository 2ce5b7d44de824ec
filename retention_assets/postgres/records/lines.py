"""The SQL that writes a row as one line of JSON. docs/format.md describes the result.

Concatenating a fixed expression per column is faster than `row_to_json`, and lets us treat
the values that it would not write exactly.
"""

import json
from dataclasses import dataclass
from decimal import Decimal

from psycopg.sql import SQL, Composable, Identifier, Literal

from retention_assets.format.schema import EXACT_FIELD, Column, Money
from retention_assets.postgres.compose import all_of, compose, joined
from retention_assets.postgres.records.rows import alias, rows_of
from retention_assets.postgres.source import Source, Table

_MAX_ARGUMENTS = 100

# PostgreSQL stores these escapes in a json column, but cannot read a line that holds one: NUL,
# half a surrogate pair and, unless the database is UTF-8, any character that it may not have.
_UNREADABLE = r"""
(strpos({v}, E'\\u') > 0 and (getdatabaseencoding() <> 'UTF8' or replace({v}, E'\\\\', '.') ~*
    E'\\\\u0000|\\\\ud[89ab]..(?!\\\\ud[c-f])|(?<!\\\\ud[89ab]..)\\\\ud[c-f]'))"""
_BROKEN = r"(strpos({v}, E'\n') > 0 or strpos({v}, E'\r') > 0)"

_VALUE = {
    "scalar": "to_json({v})",
    "array": "to_json({v})",
    "jsonb": "{v}",
    "json": f"case when {_UNREADABLE} then to_json({{v}})::text "
    rf"when {_BROKEN} then translate({{v}}, E'\n\r', '  ') else {{v}} end",
}
# The output function of xml drops the declaration and a leading line break. The cast keeps them.
_XML_AS_STORED = {"xml": "{v}"}
# The whole number that a money value stores, under any lc_monetary.
_STORED_NUMBER = "replace({v}::numeric::text, '.', '')::numeric"
_JSON_TYPES = {"xml": "text", "money": "numeric"}
_NEEDS_EXACT = {
    "array": "strpos(replace(array_dims({v}), '[1:', ''), '[') > 0",
    "money": "num_nulls({v}) = 0",
    # Check the size first, so that a large value is not fetched and decompressed twice.
    "jsonb": "case when pg_column_size({v}) < 32 then jsonb_typeof({v}) = 'null' end",
    "json": "(ascii({v}) not in (91, 123) or {v} like '% ' or {v} like E'%\\t' "
    f"or {_BROKEN} or {_UNREADABLE})",
}
_BARE_TYPES = ("int2", "int4", "int8")


@dataclass(frozen=True)
class Lines:
    """`select <line> from <tables>` gives a table's lines, with its rows known as `r`."""

    line: Composable
    tables: Composable


def lines_of(
    source: Source, table: Table, ending: str = "", rows: Composable | None = None
) -> Lines:
    """`rows` stands in for the table's WITH query."""
    pieces: list[str | Composable] = []
    for column in table.schema.columns:
        value = _value(table, column, source.definition.money)
        pieces += [f"{',' if pieces else '{'}{_name(column.name)}:", *value]
    tables: list[Composable] = [compose("{rows} r", rows=rows or rows_of(table))]
    for child in source.children(table):
        nested = Identifier(f"nested {child.position}")
        pieces += [f",{_name(child.schema.field)}:[", compose("{n}.lines", n=nested), "]"]
        tables.append(_nested(source, table, child, nested))
    pieces += [*_exact(table, source.definition.money), "}" + ending]
    return Lines(_concat(pieces), joined(tables, "\nleft join "))


def _name(name: str) -> str:
    return json.dumps(name, ensure_ascii=False)


def _column(table: Table, name: str) -> Composable:
    return compose("r.{alias}", alias=alias(table, name))


def _value(table: Table, column: Column, money: Money | None) -> list[str | Composable]:
    base_type, value = table.base_types[column.name], _column(table, column.name)
    if base_type == "uuid" and column.not_null:
        return ['"', value, '"']
    if base_type in _BARE_TYPES:
        # `concat` skips a NULL, and this saves a cast of every number to text.
        absent = compose("case when {v} is null then 'null' end", v=value)
        return [value] if column.not_null else [value, absent]
    value = _json(table, column, money)
    return [value if column.not_null else compose("coalesce({v}, 'null')", v=value)]


def _json(table: Table, column: Column, money: Money | None) -> Composable:
    shape, value = table.shapes[column.name], _column(table, column.name)
    templates = _templates(money)
    if column.form in _VALUE and not any(map(shape.holds, templates)):
        return compose(_VALUE[column.form], v=value)
    kind = _JSON_TYPES[shape.name] if shape.name in templates else "text"
    if shape.element and shape.element.name in templates:
        kind = f"{_JSON_TYPES[shape.element.name]}[]"
    return compose("to_json(({text})::{kind})", text=shape.text(value, templates), kind=SQL(kind))


def _templates(money: Money | None, decimals: int | None = None) -> dict[str, str]:
    """How to write xml and money: the amount, or the stored number with that many decimals."""
    if money is None:
        return _XML_AS_STORED
    unit = Decimal(1).scaleb(-(money.fraction_digits if decimals is None else decimals))
    return _XML_AS_STORED | {"money": f"{_STORED_NUMBER} * {unit:f}"}


def _exact(table: Table, money: Money | None) -> list[Composable]:
    """The side field, for a row that has a value which its JSON alone would not restore."""
    cases = [
        (column, compose(_NEEDS_EXACT[column.form], v=_column(table, column.name)))
        for column in table.schema.columns
        if column.form in _NEEDS_EXACT
    ]
    if not cases:
        return []
    templates = _templates(money, decimals=2)  # a restore parses under lc_monetary=C
    members = (
        compose(
            "case when {needed} then {name} || to_json({text})::text end",
            needed=needed,
            name=f"{_name(column.name)}:",
            text=table.shapes[column.name].text(_column(table, column.name), templates),
        )
        for column, needed in cases
    )
    return [
        compose(
            "case when {needed} then {start} || array_to_string(array[{members}], ',') || '}}' end",
            needed=joined((needed for _, needed in cases), " or "),
            start=f",{_name(EXACT_FIELD)}:{{",
            members=joined(members),
        )
    ]


def _nested(source: Source, parent: Table, child: Table, name: Composable) -> Composable:
    lines = lines_of(source, child)
    own = [alias(child, column) for column in child.schema.join]
    key = [alias(child, column) for column in child.schema.key]
    kept = joined(_column(child, c) for c in dict.fromkeys((*child.schema.join, *child.schema.key)))
    return compose(
        """(select {own}, string_agg(line, ',') as lines
            from (select {kept}, ({line}) collate "C" as line from {tables} order by {order}) r
            group by {own}) {name} on {join}""",
        own=joined(own),
        kept=kept,
        line=lines.line,
        tables=lines.tables,
        order=joined([*own, *(key or [SQL("line")])]),
        name=name,
        join=all_of(
            child.equal(mine, joined([name, alias(child, mine)], "."), _column(parent, theirs))
            for mine, theirs in child.schema.join.items()
        ),
    )


def _concat(pieces: list[str | Composable]) -> Composable:
    merged: list[str | Composable] = []
    for piece in pieces:
        if isinstance(piece, str) and merged and isinstance(merged[-1], str):
            merged[-1] += piece
        else:
            merged.append(piece)
    arguments = [Literal(piece) if isinstance(piece, str) else piece for piece in merged]
    calls: list[str | Composable] = [
        compose("concat({arguments})", arguments=joined(arguments[n : n + _MAX_ARGUMENTS]))
        for n in range(0, len(arguments), _MAX_ARGUMENTS)
    ]
    return compose("{call}", call=calls[0]) if len(calls) == 1 else _concat(calls)
