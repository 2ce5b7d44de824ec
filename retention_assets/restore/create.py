"""The tables of `restore --into`: every column that was ever archived, and no constraint but a key.

Each carries a comment that marks it as ours. That of the source's own table also lists the
revisions that it is being filled from, in the order in which they load.
"""

import hashlib
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from typing import Any

from psycopg.sql import SQL, Composable, Identifier

from retention_assets.config import Config
from retention_assets.config.model import table_names
from retention_assets.errors import ConfigError, Refused
from retention_assets.format.schema import Column, Definition, TableSchema
from retention_assets.postgres.catalog.relations import MAX_NAME_BYTES, find_table, schema_exists
from retention_assets.postgres.compose import compose, joined
from retention_assets.postgres.database import Database, Transaction
from retention_assets.restore.create_types import TypeNames
from retention_assets.restore.destination import Destination, Slot, Target

_INTEGERS = ("smallint", "integer", "bigint")
_ELSEWHERE = "Name another schema."

_RELATIONS = """
select c.oid, c.relname as name, coalesce(obj_description(c.oid, 'pg_class'), '') as comment
from pg_class c join pg_namespace n on n.oid = c.relnamespace where n.nspname = {schema}"""


class Copies:
    """One source's restored tables in one schema."""

    def __init__(self, database: Database, config: Config, source: str, schema: str) -> None:
        if not schema.isprintable() or not 0 < len(schema.encode()) <= MAX_NAME_BYTES:
            raise ConfigError(f"--into needs a schema's name, of 1 to {MAX_NAME_BYTES} bytes.")
        self._database, self._config, self._schema = database, config, schema
        self._mark = f"Restored by retention-assets from {source}/{config.instance_id}.\n"

    def days(self) -> set[date]:
        """The days that earlier restores put here."""
        with self._database.transaction("read") as transaction:
            _, revisions = self._recorded(self._relations(transaction))
        return {date.fromisoformat(name.partition("/")[0]) for name in revisions}

    def prepare(
        self, definitions: Sequence[Definition], revisions: Sequence[tuple[date, str]], unique: bool
    ) -> Destination:
        """Both are winners first. Rows stay only if no revision that outranks them has come."""
        plan = [f"{day}/{name}" for day, name in revisions]
        with self._database.transaction() as transaction:
            present, live = self._relations(transaction), self._live_tables(transaction)
            if not schema_exists(transaction, self._schema):
                transaction.raw(compose("create schema {s}", s=Identifier(self._schema)))
            _require_short_names(transaction, definitions)
            notes: list[str] = []
            types = TypeNames(transaction, definitions, self._schema)
            versions = _versions(definitions)
            names = _names(list(versions))
            tables = {
                archived: self._target(names[archived], each, types, notes)
                for archived, each in versions.items()
            }
            creates = joined((_create(target, unique) for target in tables.values()), ";\n")
            layout = hashlib.sha256(creates.as_string().encode()).hexdigest()[:16]
            old_layout, old_plan = self._recorded(present)
            unchanged = (old_layout, old_plan) == (layout, plan)
            for (namespace, _), name in names.items():
                if table := present.get(name):
                    in_use = namespace == self._schema or table.oid in live
                    self._require_ours(table, in_use, unchanged)
            self._require_nothing_lost(old_plan, plan)
            old = [Identifier(self._schema, name) for name in names.values() if name in present]
            rebuild = old_layout != layout or len(old) < len(names)
            empty = rebuild or plan[: len(old_plan)] != old_plan
            if old and empty:
                clear = "drop table {old}" if rebuild else "truncate {old}"
                transaction.raw(compose(clear, old=joined(old)))
            if rebuild:
                transaction.raw(creates)
            for position, target in enumerate(tables.values()):
                text = self._mark + ("" if position else json.dumps([layout, plan]))
                transaction.raw(compose("comment on table {t} is {c}", t=target.sql, c=text))
        return Destination(
            tables, types, types.namespaces, tuple(notes), live=False, empty=empty, unique=unique
        )

    def _relations(self, transaction: Transaction) -> dict[str, Any]:
        return {row.name: row for row in transaction.rows(compose(_RELATIONS, schema=self._schema))}

    def _recorded(self, relations: dict[str, Any]) -> tuple[str | None, list[str]]:
        for relation in relations.values():
            if relation.comment.startswith(self._mark):
                with suppress(ValueError):  # a child has only the mark
                    layout, plan = json.loads(relation.comment.removeprefix(self._mark))
                    return layout, plan
        return None, []

    def _live_tables(self, transaction: Transaction) -> set[int]:
        found = set()
        for source in self._config.sources.values():
            for table in table_names(source):
                with suppress(ConfigError):  # an empty database has none
                    found.add(find_table(transaction, table))
        return found

    def _require_ours(self, table: Any, in_use: bool, unchanged: bool) -> None:
        """A copy that stands in a live table's place may have new rows: it can only be finished."""
        subject, ours = f"{self._schema}.{table.name}", table.comment.startswith(self._mark)
        if in_use and not (ours and unchanged):
            raise ConfigError(f"{subject} is a live table. {_ELSEWHERE} Or use --live.")
        if not ours:
            raise ConfigError(f"{subject} exists, and is no restore of this source. {_ELSEWHERE}")

    def _require_nothing_lost(self, old_plan: list[str], plan: list[str]) -> None:
        if gone := set(old_plan) - set(plan):
            raise Refused(
                f"The schema {self._schema} holds rows of {min(gone)}, which the store no longer "
                f"has whole, so they may be the last copy. {_ELSEWHERE}"
            )

    def _target(
        self, name: str, versions: list[TableSchema], types: TypeNames, notes: list[str]
    ) -> Target:
        label, columns = f"{self._schema}.{name}", dict[str, list[Column]]()
        for column in (column for table in reversed(versions) for column in table.columns):
            columns.setdefault(column.name, []).append(column)
        slots = {}
        for column_name, forms in columns.items():
            had = frozenset(column.type for column in forms)
            kind = _common_type(had, forms[0], types)
            slots[column_name] = Slot(kind, had) if kind else Slot(SQL("text"), frozenset())
            if not kind:
                was = " and ".join(sorted(had))
                notes.append(f"{label}.{column_name} was {was}, and is restored as text.")
        keys = {table.key for table in versions}
        key = keys.pop() if len(keys) == 1 else ()
        return Target(Identifier(self._schema, name), label, slots, key)


def _require_short_names(transaction: Transaction, definitions: Sequence[Definition]) -> None:
    """A name can outgrow the limit in another encoding. Cut short, it would match no field."""
    names = {c.name for each in definitions for table in each.tables for c in table.columns}
    query = "select n from unnest({names}::text[]) n where n <> n::name::text"
    if name := transaction.value(compose(query, names=sorted(names))):
        raise Refused(
            f"The column name {name} is too long in this database's encoding. "
            "Restore into a database with the original's encoding."
        )


def _versions(definitions: Sequence[Definition]) -> dict[tuple[str, str], list[TableSchema]]:
    """Each table as each revision has it. Their own table is the same in all."""
    if len({(d.tables[0].label, d.tables[0].key) for d in definitions}) > 1:
        raise Refused("These revisions differ in table or key. Restore each stretch by itself.")
    versions: dict[tuple[str, str], list[TableSchema]] = {}
    for table in (table for definition in definitions for table in definition.tables):
        versions.setdefault((table.namespace, table.name), []).append(table)
    return versions


def _names(tables: list[tuple[str, str]]) -> dict[tuple[str, str], str]:
    """Tables from several schemas may share a name. The later ones get their schema in front."""
    names: dict[tuple[str, str], str] = {}
    for namespace, name in tables:
        names[namespace, name] = f"{namespace}_{name}" if name in names.values() else name
    return names


def _common_type(names: frozenset[str], column: Column, types: TypeNames) -> Composable | None:
    """A type that holds each of these types' values unchanged, other than text."""
    if len(names) == 1:
        return types.of(column) if types.has(column) else None
    if names <= set(_INTEGERS):
        return SQL(max(names, key=_INTEGERS.index))
    unsized = {re.sub(r"\(.*\)", "", name) for name in names}
    return SQL("numeric") if unsized <= {"numeric", *_INTEGERS} else None


def _create(target: Target, unique: bool) -> Composable:
    template = "create table {table} ({columns})"
    if target.key and unique:
        template = "create table {table} ({columns}, primary key ({key}))"
    elif target.key:
        template += "; create index on {table} ({key})"
    columns = (joined([Identifier(name), slot.type], " ") for name, slot in target.slots.items())
    key = joined(map(Identifier, target.key))
    return compose(template, table=target.sql, columns=joined(columns), key=key)
