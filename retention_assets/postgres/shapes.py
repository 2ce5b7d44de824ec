"""SQL that reaches the values of one type inside a column, in arrays, composites and ranges."""

from collections.abc import Mapping
from dataclasses import dataclass

from psycopg.sql import SQL, Composable, Identifier

from retention_assets.postgres.compose import compose, joined

# Prints an array of the same dimensions and bounds that is filled with `%s`, and then formats the
# elements into it. Each element is quoted by printing it as an array of one.
_ARRAY_TEXT = """
case when cardinality({v}) = 0 then '{{}}' when cardinality({v}) > 0 then format(
    array_fill('%s'::text,
        array(select array_length({v}, d) from generate_series(1, array_ndims({v})) d),
        array(select array_lower({v}, d) from generate_series(1, array_ndims({v})) d))::text,
    variadic array(select left(substr(array[{element}]::text, 2), -1)
                   from (select unnest({v}) as element) elements)) end"""
_COMPOSITE_TEXT = "case when num_nulls({v}) = 0 then row({fields})::text end"
# A bound is quoted by printing it as a row of one.
_RANGE_TEXT = """
case when isempty({v}) then 'empty' when not isempty({v}) then concat(
    case when lower_inc({v}) then '[' else '(' end, left(substr(row({lower})::text, 2), -1), ',',
    left(substr(row({upper})::text, 2), -1), case when upper_inc({v}) then ']' else ')' end) end"""
_MULTIRANGE_TEXT = """
case when {v} is not null then '{{' || array_to_string(array(
    select {element} from (select unnest({v}) as element) elements), ',') || '}}' end"""
_ANY_ELEMENT = "exists (select from (select unnest({v}) as element) elements where {condition})"
_ELEMENT = SQL("elements.element")


@dataclass(frozen=True)
class Shape:
    """How a type is built. A domain has the shape of its base type."""

    name: str
    """The name of the built-in type, or "" for any other."""
    element: Shape | None = None
    fields: tuple[tuple[str, Shape], ...] = ()
    bound: Shape | None = None
    """A range's subtype."""
    range: Shape | None = None
    """What a multirange is made of."""

    def holds(self, name: str) -> bool:
        """Whether it is that built-in type, or contains it."""
        parts = [self.element, self.bound, self.range, *(shape for _, shape in self.fields)]
        return self.name == name or any(part.holds(name) for part in parts if part)

    def text(self, value: Composable, templates: Mapping[str, str]) -> Composable:
        """The value's text form, with each type in `templates` written by its SQL of `{v}`."""
        if self.name in templates:
            return compose(f"({templates[self.name]})::text", v=value)
        if not any(map(self.holds, templates)):
            # `concat` calls the type's output function, where a cast to text might not.
            return compose("case when num_nulls({v}) = 0 then concat({v}) end", v=value)
        if self.element:
            return compose(_ARRAY_TEXT, v=value, element=self.element.text(_ELEMENT, templates))
        if self.range:
            return compose(_MULTIRANGE_TEXT, v=value, element=self.range.text(_ELEMENT, templates))
        if self.bound:
            lower = self.bound.text(compose("lower({v})", v=value), templates)
            upper = self.bound.text(compose("upper({v})", v=value), templates)
            return compose(_RANGE_TEXT, v=value, lower=lower, upper=upper)
        fields = (shape.text(_field(value, name), templates) for name, shape in self.fields)
        return compose(_COMPOSITE_TEXT, v=value, fields=joined(fields))

    def any_value(self, value: Composable, name: str, condition: str) -> Composable:
        """True if a value of the built-in type `name` in it meets `condition`, SQL of `{v}`.

        The bounds of a range do not count.
        """
        if self.name == name:
            return compose(condition, v=value)
        if self.element:
            inner = self.element.any_value(_ELEMENT, name, condition)
            return compose(_ANY_ELEMENT, v=value, condition=inner)
        fields = (
            shape.any_value(_field(value, field), name, condition)
            for field, shape in self.fields
            if shape.holds(name)
        )
        return compose("({any})", any=joined([SQL("false"), *fields], " or "))


def _field(composite: Composable, name: str) -> Composable:
    return compose("({v}).{name}", v=composite, name=Identifier(name))
