"""The tables of `restore --into`: every column that was ever archived, and no constraint but a key.

Each carries a comment that marks it as ours. That of the source's own table also lists the
revisions and lines that it is filled from. Until a restore has finished, a table beside them says
which of those lines are in, so that running it again loads each just once.
"""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from typing import Any

from psycopg.sql import SQL, Composable, Identifier

from retention_assets.config import Config
from retention_assets.config.model import table_names
from retention_assets.errors import ConfigError, Refused
from retention_assets.format.keys import RevisionKey
from retention_assets.format.lines import NO_LINES, LineSet
from retention_assets.format.manifest import sha256
from retention_assets.format.schema import Column, Definition, TableSchema
from retention_assets.history.records import Part
from retention_assets.history.verified_range import VerifiedRange
from retention_assets.postgres.catalog.relations import MAX_NAME_BYTES, find_table, schema_exists
from retention_assets.postgres.compose import compose, joined
from retention_assets.postgres.database import Database, Transaction
from retention_assets.restore.create_keys import add_keys, drop_keys
from retention_assets.restore.create_types import TypeNames
from retention_assets.restore.destination import Destination, Slot, Target

_Name = tuple[str, str]
"""A table's schema and name."""

_INTEGERS = ("smallint", "integer", "bigint")
_ELSEWHERE = "Name another schema."

_RELATIONS = """
select c.oid, c.relname as name, coalesce(obj_description(c.oid, 'pg_class'), '') as comment
from pg_class c join pg_namespace n on n.oid = c.relnamespace where n.nspname = {schema}"""
_START = """
drop table if exists {progress}; create table {progress} (revision text, lines text)"""


class Copies:
    """One source's restored tables in one schema."""

    def __init__(self, database: Database, config: Config, source: str, schema: str) -> None:
        if not schema.isprintable() or not 0 < len(schema.encode()) <= MAX_NAME_BYTES:
            raise ConfigError(f"--into needs a schema's name, of 1 to {MAX_NAME_BYTES} bytes.")
        self._database, self._config, self._schema = database, config, schema
        self._mark = f"Restored by retention-assets from {source}/{config.instance_id}.\n"
        self._progress_name = f"retention_restoring_{_digest(self._mark)}"
        self._progress = Identifier(schema, self._progress_name)

    def days(self) -> set[date]:
        """The days that earlier restores put here."""
        with self._database.transaction("read") as transaction:
            _, plan = self._recorded(self._relations(transaction))
        return set(map(_day_of, plan))

    def prepare(self, history: VerifiedRange) -> tuple[Destination, list[Part]]:
        """Gives the parts that are still to load. Rows stay only if the history still has them."""
        parts = [part for day in history.days for part in day.parts]
        definitions = [part.revision.manifest for part in reversed(parts)]
        plan = [f"{_name(part.revision.key)} {part.lines}" for part in parts]
        with self._database.transaction() as transaction:
            present, live = self._relations(transaction), self._live_tables(transaction)
            if not schema_exists(transaction, self._schema):
                transaction.raw(compose("create schema {s}", s=Identifier(self._schema)))
            _require_short_names(transaction, definitions)
            notes: list[str] = []
            types = TypeNames(transaction, definitions, self._schema)
            latest = _latest_names(definitions)
            versions = _versions(definitions, latest)
            names = _names(list(versions))
            tables = {
                archived: self._target(names[archived], each, types, notes)
                for archived, each in versions.items()
            }
            targets = list(tables.values())
            creates = joined(map(_create, targets), ";\n")
            layout = _digest(creates.as_string())
            old_layout, old_plan = self._recorded(present)
            in_use = False
            for (namespace, _), name in names.items():
                if table := present.get(name):
                    in_use |= (is_live := namespace == self._schema or table.oid in live)
                    self._require_ours(table, is_live, (old_layout, old_plan) == (layout, plan))
            self._require_nothing_lost(set(old_plan) - set(plan), history)

            old = [Identifier(self._schema, name) for name in names.values() if name in present]
            loaded = self._loaded(transaction, present, old_plan)
            if old_layout != layout or len(old) < len(names):
                for name in {name for _, name in latest} - {*names.values()}:  # since renamed
                    table = present.get(name)
                    if table and table.comment.startswith(self._mark) and table.oid not in live:
                        old.append(Identifier(self._schema, name))
                transaction.raw(*[compose("drop table {t}", t=joined(old))] * bool(old), creates)
                loaded = {}
            elif not in_use and (
                not set(old_plan) <= set(plan) or _lost_rows(transaction, targets[0], loaded)
            ):
                transaction.raw(compose("truncate {old}", old=joined(old)))
                loaded = {}
            parts = [
                part.only(part.lines - loaded.get(_name(part.revision.key), NO_LINES))
                for part in parts
            ]
            if not in_use and any(part.lines for part in parts):
                drop_keys(transaction, targets)
            transaction.raw(
                compose(_START, progress=self._progress),
                *(self._note(name, lines) for name, lines in loaded.items()),
            )
            for position, target in enumerate(targets):
                text = self._mark + ("" if position else json.dumps([layout, plan]))
                transaction.raw(compose("comment on table {t} is {c}", t=target.sql, c=text))
        tables = {archived: tables[name] for archived, name in latest.items()}
        return Destination(tables, types, types.namespaces, tuple(notes), live=False), parts

    def note_loaded(self, part: Part) -> list[Composable]:
        """It belongs in the transaction that inserts these lines."""
        return [self._note(_name(part.revision.key), part.lines)]

    def finish(self, destination: Destination) -> list[str]:
        """Adds the keys, and says which tables have one twice."""
        targets = {target.label: target for target in destination.tables.values()}
        notes = add_keys(self._database, list(targets.values()))
        with self._database.transaction() as transaction:
            transaction.raw(compose("drop table {progress}", progress=self._progress))
        return notes

    def _note(self, name: str, lines: LineSet) -> Composable:
        insert = "insert into {progress} values ({name}, {lines})"
        return compose(insert, progress=self._progress, name=name, lines=str(lines))

    def _loaded(
        self, transaction: Transaction, relations: dict[str, Any], plan: list[str]
    ) -> dict[str, LineSet]:
        """The lines that are in the tables, by revision."""
        rows = [entry.partition(" ")[::2] for entry in plan]
        if self._progress_name in relations:
            rows = transaction.rows(compose("select * from {progress}", progress=self._progress))
        found = defaultdict(list)
        for name, lines in rows:
            found[name].append(LineSet.parse(lines))
        return {name: LineSet.union(sets) for name, sets in found.items()}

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

    def _require_nothing_lost(self, dropped: set[str], history: VerifiedRange) -> None:
        """Rows may give way only to a history of their day that is whole, and no older."""
        newest = {day.day: _name(day.newest.key) for day in history.days}
        for entry in sorted(dropped):
            name, day = entry.partition(" ")[0], _day_of(entry)
            if day in history.losses or newest.get(day, "") < name:
                raise Refused(
                    f"The schema {self._schema} holds rows of {name}, which this restore would "
                    f"not bring back, so they may be the last copy. {_ELSEWHERE}"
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


def _name(key: RevisionKey) -> str:
    return f"{key.day}/{key.name}"


def _day_of(entry: str) -> date:
    return date.fromisoformat(entry.partition("/")[0])


def _digest(text: str) -> str:
    return sha256(text.encode())[:16]


def _lost_rows(transaction: Transaction, target: Target, loaded: dict[str, LineSet]) -> bool:
    rows: int = transaction.value(compose("select count(*) from {table}", table=target.sql))
    return rows < sum(map(len, loaded.values()))


def _latest_names(definitions: Sequence[Definition]) -> dict[_Name, _Name]:
    """The name that each table had last. `definitions` are newest first.

    A table was renamed if a later one, which its revision does not have, is in its place.
    """
    latest: dict[_Name, _Name] = {}
    in_place: dict[str, _Name] = {}
    for definition in definitions:
        own = {table.path: (table.namespace, table.name) for table in definition.tables}
        for path, name in own.items():
            successor = in_place.get(path, name)
            if name not in latest:
                latest[name] = name if successor in map(latest.get, own.values()) else successor
            in_place[path] = latest[name]
    return latest


def _versions(
    definitions: Sequence[Definition], latest: dict[_Name, _Name]
) -> dict[_Name, list[TableSchema]]:
    """Each table as each revision has it."""
    versions: dict[_Name, list[TableSchema]] = {}
    for table in (table for definition in definitions for table in definition.tables):
        versions.setdefault(latest[table.namespace, table.name], []).append(table)
    return versions


def _names(tables: list[_Name]) -> dict[_Name, str]:
    """Tables from several schemas may share a name. The later ones get their schema in front."""
    names: dict[_Name, str] = {}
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


def _create(target: Target) -> Composable:
    columns = (joined([Identifier(name), slot.type], " ") for name, slot in target.slots.items())
    return compose("create table {table} ({columns})", table=target.sql, columns=joined(columns))
