"""Reads JSON without rounding a number, and at any depth that PostgreSQL accepts."""

import json
import re
from decimal import Decimal
from typing import Any

import msgspec

_TOKEN = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"|[\[\]{}]|[^\s,:\[\]{}"]+')
"""A string, a bracket or a bare word. Commas and colons say nothing in valid JSON."""
_NEGATIVE_ZERO = re.compile(r"-0(?:[,\]}\s]|$)")


def _integer(text: str) -> int | Decimal:
    """An `int` has no negative zero, and Python limits its digits."""
    try:
        return Decimal(text) if text == "-0" else int(text)
    except ValueError:
        return Decimal(text)


_decode = json.JSONDecoder(parse_float=Decimal, parse_int=_integer).decode
_decode_quickly = msgspec.json.Decoder(float_hook=Decimal).decode
"""It drops the sign of -0, and refuses a very long integer and half a surrogate pair."""


def parse(text: str) -> Any:
    """Fractions become `Decimal`."""
    try:
        try:
            return _decode(text) if _NEGATIVE_ZERO.search(text) else _decode_quickly(text)
        except msgspec.DecodeError:
            return _decode(text)
    except RecursionError:
        return _parse_without_recursion(text)


def _parse_without_recursion(text: str) -> Any:
    unclosed: list[list[Any]] = [[]]
    for match in _TOKEN.finditer(text):
        token = match[0]
        if token in ("[", "{"):
            unclosed.append([])
        elif token == "]":
            items = unclosed.pop()
            unclosed[-1].append(items)
        elif token == "}":
            items = unclosed.pop()
            unclosed[-1].append(dict(zip(items[::2], items[1::2], strict=True)))
        else:
            unclosed[-1].append(_decode(token))
    return unclosed[0][0]


def parts(text: str) -> list[str]:
    """The texts of an array's items, or of an object's keys and values in turn."""
    found, depth, start = [], 0, 0
    for match in _TOKEN.finditer(text):
        token = match[0]
        if depth == 1:
            start = match.start()
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        if depth == 1 and start:
            found.append(text[start : match.end()])
    return found


def members(text: str) -> dict[str, str]:
    """The text of each of an object's values, by its name."""
    pieces = parts(text)
    return dict(zip(map(json.loads, pieces[::2]), pieces[1::2], strict=True))
