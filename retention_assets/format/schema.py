"""How a source's tables are described. Manifests store this, so it is part of the format."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

EXACT_FIELD = "$exact"
"""The side field of a rare record: PostgreSQL's text for values that JSON cannot tell apart."""

Form = Literal["scalar", "array", "json", "jsonb", "text", "money"]
"""How a column's values stand in a line. docs/format.md has the table."""


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class Column(Frozen):
    name: str
    type: str
    form: Form
    not_null: bool
    generated: bool
    verbatim_xml: bool = False
    """It holds xml, written as stored. Format 1 dropped declarations and leading line breaks."""
    number: int | None = None
    """Its attnum, which a rename keeps. Format 1 has none."""

    # The number changes no line, and a dump and reload can change it. So it does not count here.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Column) and vars(self) == vars(other) | {"number": self.number}

    def __hash__(self) -> int:
        return hash(self.name)


class TableSchema(Frozen):
    path: str
    """Empty for the source's own table, else the child arrays' names, joined with dots."""
    namespace: str
    name: str
    columns: tuple[Column, ...]
    key: tuple[str, ...]
    join: dict[str, str]
    omitted: tuple[str, ...] = ()
    """The names in `omit_columns`. They are not in `columns`, and no line has their values."""
    oid: int | None = None
    """While it is the same, so are the columns' numbers. Format 1 has none."""

    # As with a column's number, a dump and reload changes it and no line.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, TableSchema) and vars(self) == vars(other) | {"oid": self.oid}

    @property
    def label(self) -> str:
        """The name as people write it."""
        return self.name if self.namespace == "public" else f"{self.namespace}.{self.name}"

    @property
    def field(self) -> str:
        """The name of this child's array in its parent."""
        return self.path.rpartition(".")[2]

    @property
    def parent_path(self) -> str | None:
        return self.path.rpartition(".")[0] if self.path else None

    def column(self, name: str) -> Column:
        return next(column for column in self.columns if column.name == name)


class UserType(Frozen):
    """What an empty database needs in order to create a type that a column uses."""

    namespace: str
    name: str
    kind: Literal["enum", "domain", "composite", "range", "extension", "other"]
    labels: tuple[str, ...] = ()
    base: str | None = None
    """A domain's base type, or a range's subtype."""
    attributes: tuple[tuple[str, str], ...] = ()
    extension: str | None = None


class Money(Frozen):
    """PostgreSQL stores money as a whole number, and only `lc_monetary` says what it counts."""

    lc_monetary: str
    fraction_digits: int


class Definition(Frozen):
    """Everything that decides which rows a day has, and how they read."""

    time_column: str
    time_zone: str | None
    time_unit: str | None
    where: str | None
    final_when: str | None
    tables: tuple[TableSchema, ...]
    """The source's own table first, and each parent before its children."""
    types: tuple[UserType, ...]
    """Each after the types that it is built from."""
    money: Money | None = None
    """None if no column holds money, or if the database writes it in dollars, as `$1,234.50`."""

    @property
    def key_or_time(self) -> tuple[str, ...]:
        return self.tables[0].key or (self.time_column,)
