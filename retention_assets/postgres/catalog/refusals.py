"""Refuses by name the tables, keys, joins and rules that cannot be archived safely."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import psycopg
from psycopg.sql import SQL, Identifier

from retention_assets.config import SourceConfig
from retention_assets.errors import ConfigError, Refused
from retention_assets.format.schema import EXACT_FIELD
from retention_assets.postgres.catalog.relations import (
    Attribute,
    Relation,
    foreign_keys_to,
    generated_from,
)
from retention_assets.postgres.catalog.types import Operator
from retention_assets.postgres.compose import compose
from retention_assets.postgres.database import Transaction
from retention_assets.postgres.source import Source, Table, rule

MAX_UNINDEXED_CHILD_BYTES = 64 * 2**20
"""A child with no index on its join is scanned once per block, so it must be small."""
_DEFAULT_COLLATION = 100
_SAME_EQUALITY = ({"int2", "int4", "int8", "numeric"}, {"text", "varchar"})
_BAD_RULE = (
    psycopg.ProgrammingError,
    psycopg.DataError,
    psycopg.NotSupportedError,
    psycopg.errors.ProtocolViolation,  # a `$1` with nothing to bind
)


@dataclass(frozen=True)
class ConfiguredTable:
    """A configured table, as the catalog has it."""

    path: str
    parent: int | None
    join: dict[str, str]
    omit_columns: tuple[str, ...]
    relation: Relation

    @property
    def archived(self) -> list[Attribute]:
        return [c for c in self.relation.columns if c.name not in self.omit_columns]

    @property
    def omitted(self) -> list[Attribute]:
        return [c for c in self.relation.columns if c.name in self.omit_columns]


def check_table(source: str, table: ConfiguredTable, tables: list[ConfiguredTable]) -> None:
    relation = table.relation
    subject = f"sources.{source}: {relation.name}"
    if relation.unsupported:
        raise ConfigError(
            f"{subject} is {relation.unsupported}, so a purge could not prove which rows it "
            "deletes. Name a plain or natively partitioned heap table."
        )
    if sum(relation.oid in other.relation.partition_oids for other in tables) > 1:
        raise ConfigError(f"{subject} is in this source twice. Name each table once.")
    require_columns(source, relation, table.omit_columns)
    if EXACT_FIELD in (column.name for column in table.archived):
        raise ConfigError(
            f"{subject} has a column named {EXACT_FIELD}, which archives reserve. "
            "Rename it, or list it in omit_columns."
        )
    if table.parent is None:
        return
    parent = tables[table.parent].relation
    require_columns(source, relation, table.join)
    require_columns(source, parent, table.join.values())
    for own, theirs in table.join.items():
        if not _collations_agree(relation.column(own), parent.column(theirs)):
            raise ConfigError(
                f"{subject}.{own} and {parent.name}.{theirs} have collations that disagree on "
                "which values are equal. Give both the same collation, or join on other columns."
            )
    field = table.path.rpartition(".")[2]
    if field in (EXACT_FIELD, *(column.name for column in parent.columns)):
        raise ConfigError(
            f"sources.{source}: the child name {field} is also a column of {parent.name}. "
            "Rename the child."
        )
    if relation.searchable.isdisjoint(table.join) and relation.bytes > MAX_UNINDEXED_CHILD_BYTES:
        raise ConfigError(
            f"{subject} is too large to join without an index. "
            f"Run: {relation.create_index(list(table.join))}"
        )


def check_omitted(
    transaction: Transaction, source: str, table: ConfiguredTable, needed: Mapping[str, str]
) -> None:
    """`needed` has the columns that an archive cannot do without, and what each of them is."""
    if not table.omit_columns:
        return
    subject = f"sources.{source}: {table.relation.name}"
    for name in table.omit_columns:
        if name in needed:
            raise ConfigError(
                f"{subject}.{name} is {needed[name]}, so the archive needs it. "
                "Take it out of omit_columns."
            )
    for generated, name in generated_from(transaction, table.relation):
        if name in table.omit_columns and generated not in table.omit_columns:
            raise ConfigError(
                f"{subject}.{generated} is generated from the omitted column {name}, and could "
                f"reveal it. List {generated} in omit_columns too, or take {name} out."
            )


def require_operators(transaction: Transaction, source: Source) -> None:
    """PostgreSQL skips a schema that the role may not use, and compares citext as text, say."""
    for schema, column in source.operator_schemas.items():
        query = "select current_user where not has_schema_privilege({schema}, 'usage')"
        if role := transaction.value(compose(query, schema=schema)):
            grant = compose(
                "GRANT USAGE ON SCHEMA {s} TO {r};", s=Identifier(schema), r=Identifier(role)
            )
            raise Refused(
                f"The operators that compare {column} are in the schema {schema}, which the role "
                f"{role} may not use. Run: {grant.as_string()}"
            )


def _collations_agree(one: Attribute, other: Attribute) -> bool:
    """The default collation gives way to any other, which is harmless if both compare bytes."""
    collations = {one.collation, other.collation} - {0}
    if one.nondeterministic or other.nondeterministic:
        return len(collations) == 1
    return len(collations - {_DEFAULT_COLLATION}) <= 1


def require_columns(source: str, relation: Relation, names: Iterable[str]) -> None:
    present = [column.name for column in relation.columns]
    for name in names:
        if name not in present:
            raise ConfigError(
                f"sources.{source}: {relation.name} has no column {name}. "
                f"Use one of: {', '.join(present)}."
            )


def checked_key(source: str, root: Relation, settings: SourceConfig) -> tuple[str, ...]:
    """Empty if the table has none. Blocks are cut by a key, so one that is named must be unique."""
    key = tuple(dict.fromkeys(settings.key)) or root.primary_key
    if not key:
        return ()
    subject = f"sources.{source}: the key ({', '.join(key)}) of {root.name}"
    if nullable := [c.name for c in root.columns if c.name in key and not c.not_null]:
        raise ConfigError(
            f"{subject} is nullable. Make {', '.join(nullable)} NOT NULL, or remove `key`."
        )
    if not any(unique <= set(key) for unique in root.unique):
        raise ConfigError(f"{subject} is not unique. Choose another, or remove `key`.")
    return key


def check_join(
    transaction: Transaction, source: Source, child: Table, operators: Mapping[str, Operator]
) -> None:
    """`operators` has the equality of each of the child's columns."""
    parent = source.tables[child.parent or 0]

    def refusal(cause: object) -> ConfigError:
        return ConfigError(
            f"sources.{source.name}: {child.label} cannot be joined to {parent.label}: {cause}. "
            "Join on columns of the same type."
        )

    # Empty rows of the tables' types, so that it takes no privilege and no lock.
    probe = compose(
        "select from (select (null::{child}).*) c, (select (null::{parent}).*) p where {join}",
        child=child.sql,
        parent=parent.sql,
        join=child.joins_parent,
    )
    try:
        transaction.raw(probe)
    except psycopg.errors.UndefinedFunction as error:
        raise refusal(error.diag.message_primary) from None
    # Children are grouped by their own type's equality, which has to be the join's too.
    for own, theirs in child.schema.join.items():
        types = {
            t.base_types[c] or t.schema.column(c).type for t, c in ((child, own), (parent, theirs))
        }
        if len(types) > 1 and not any(types <= alike for alike in _SAME_EQUALITY):
            raise refusal(f"{' and '.join(sorted(types))} may disagree on which values are equal")
    for key in foreign_keys_to(transaction, parent.partition_oids):
        if key.referrer not in child.partition_oids:
            continue
        for own, _ in child.schema.join.items() & key.join.items():
            if key.operators[own] != operators[own]:
                raise ConfigError(
                    f"sources.{source.name}: the foreign key {key.name} compares "
                    f"{child.label}.{own} with the operator {'.'.join(key.operators[own])}, and "
                    f"its type with {'.'.join(operators[own])}, so the join could miss children. "
                    "Join on other columns, or use the default operator class in the index."
                )


def check_rule(transaction: Transaction, source: Source, setting: str, text: str | None) -> None:
    """A rule that parses both bare and in brackets cannot break out of its brackets."""
    if text is None:
        return
    for condition in (rule(text), SQL(text)):
        probe = compose(
            "select from only {table} where {rule}\nlimit 0", table=source.root.sql, rule=condition
        )
        try:
            transaction.alone(probe)
        except _BAD_RULE as error:
            if isinstance(error, psycopg.errors.InsufficientPrivilege):
                raise
            raise ConfigError(
                f"sources.{source.name}.{setting}: {error.diag.message_primary}. "
                f"Write one SQL condition on the columns of {source.root.label}."
            ) from None
