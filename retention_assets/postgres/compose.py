"""Builds statements. Names are quoted as identifiers and values as literals, never pasted."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from psycopg.abc import AdaptContext
from psycopg.sql import SQL, Composable, Literal
from psycopg.types.json import Jsonb


class _Text(Composable):
    """Like psycopg's `Composed`, but quicker, and turned into text only once."""

    def __init__(self, render: Callable[[AdaptContext | None], str]) -> None:
        super().__init__(render)
        self._text: str | None = None

    def as_string(self, context: AdaptContext | None = None) -> str:
        if self._text is None:
            self._text = self._obj(context)
        return self._text

    def as_bytes(self, context: AdaptContext | None = None) -> bytes:
        return SQL(self.as_string(context)).as_bytes(context)


@dataclass
class _Parts:
    """Quotes only the parts that a template names."""

    parts: dict[str, Any]
    context: AdaptContext | None

    def __getitem__(self, name: str) -> str:
        return _text(self.parts[name], self.context)


def _text(part: Any, context: AdaptContext | None) -> str:
    return (part if isinstance(part, Composable) else Literal(part)).as_string(context)


def compose(template: str, /, **parts: Any) -> Composable:
    """Fill `{name}` with a composed part, or with the literal of any other value."""
    return _Text(lambda context: template.format_map(_Parts(parts, context)))


def literal(value: Any) -> Composable:
    """A column's value, in which a dict stands for JSON."""
    return compose("{value}", value=Jsonb(value) if isinstance(value, dict) else value)


def joined(parts: Iterable[Composable], separator: str = ", ") -> Composable:
    listed = list(parts)
    return _Text(lambda context: separator.join([_text(part, context) for part in listed]))


def all_of(conditions: Iterable[Composable]) -> Composable:
    return joined(conditions, " and ")
