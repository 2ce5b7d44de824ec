"""Finds or creates the types that archived columns had.

A manifest is data. A built-in type's name is checked by PostgreSQL before it is used, and any
other name is taken apart and quoted again.
"""

import re
from collections.abc import Sequence

from psycopg.sql import SQL, Composable, Identifier, Literal

from retention_assets.errors import Refused
from retention_assets.format.schema import Column, Definition, UserType
from retention_assets.postgres.catalog.types import TYPE_NAME_SETTINGS, Types
from retention_assets.postgres.compose import compose, joined
from retention_assets.postgres.database import Transaction

_NAME = r'"(?:[^"\x00]|"")+"|[a-z_][a-z0-9_]*'
_QUALIFIED = re.compile(rf"({_NAME})\.({_NAME})((?:\([A-Za-z0-9_,]+\))?(?:\[\])?)")
_BUILT_IN = re.compile(r'(?:"[a-z0-9_]+"|[a-z][a-z0-9_ ]*)(?:\(\d+(?:,-?\d+)?\)[a-z ]*)?(?:\[\])?')
_OURS = "Created by `retention restore`."

_FIND = """
select t.oid, obj_description(t.oid, 'pg_type') as comment
from pg_type t join pg_namespace n on n.oid = t.typnamespace
where n.nspname = {namespace} and t.typname = {name}"""
_EXTENSION = """
select (select nspname from pg_extension e join pg_namespace n on n.oid = e.extnamespace
        where extname = name) as installed
from pg_available_extensions where name = {name}"""


class TypeNames:
    """A type that cannot be had, or that changed between revisions, is text: that loses nothing.

    Types are created in `schema`. Without one, only built-in types are looked for.
    """

    def __init__(
        self, transaction: Transaction, definitions: Sequence[Definition], schema: str | None
    ) -> None:
        self._transaction, self._schema = transaction, schema
        self._homes: dict[tuple[str, str], str | None] = {}
        self._names: dict[str, Composable | None] = {}
        self._versions: dict[tuple[str, str], list[UserType]] = {}
        transaction.prepend(*TYPE_NAME_SETTINGS)
        for kind in (kind for definition in definitions for kind in definition.types):
            self._versions.setdefault((kind.namespace, kind.name), []).append(kind)
        for table in (table for definition in definitions for table in definition.tables):
            for column in table.columns:
                self._resolve(column.type)

    @property
    def namespaces(self) -> tuple[str, ...]:
        """Where the types' operators are."""
        return tuple(dict.fromkeys(filter(None, self._homes.values())))

    def has(self, column: Column) -> bool:
        return self._names[column.type] is not None

    def of(self, column: Column) -> Composable:
        return self._names[column.type] or SQL("text[]" if column.form == "array" else "text")

    def _resolve(self, name: str) -> Composable | None:
        if name not in self._names:
            self._names[name] = None  # a definition that refers to itself ends here
            self._names[name] = self._look_up(name)
        return self._names[name]

    def _look_up(self, name: str) -> Composable | None:
        if parts := _QUALIFIED.fullmatch(name):
            namespace, own = (_unquoted(part) for part in parts.group(1, 2))
            home = self._home(namespace, own)
            return joined([Identifier(home, own), SQL(parts[3])], "") if home else None
        if not _BUILT_IN.fullmatch(name):
            raise Refused(f"A manifest gives {name!r} as a type, which is not a type's name.")
        known = self._transaction.value(compose("select to_regtype({name})", name=name))
        # The reg* types name objects, which this database need not have.
        return SQL(name) if known and not name.startswith("reg") else None

    def _home(self, namespace: str, name: str) -> str | None:
        """The schema in which this database has the type."""
        if self._schema and (namespace, name) not in self._homes:
            self._homes[namespace, name] = None
            self._homes[namespace, name] = self._provide(self._schema, namespace, name)
        return self._homes.get((namespace, name))

    def _provide(self, schema: str, namespace: str, name: str) -> str | None:
        versions = self._versions.get((namespace, name))
        if not versions:  # a multirange, which comes with its range
            ranges = [key for key, (kind, *_) in self._versions.items() if kind.kind == "range"]
            homes = filter(None, (self._home(*key) for key in ranges))
            return next((home for home in homes if self._find(home, name)), None)
        labels = tuple(dict.fromkeys(label for kind in versions for label in kind.labels))
        merged = {kind.model_copy(update={"labels": labels}) for kind in versions}
        if len(merged) > 1:
            return None
        (kind,) = merged
        if kind.extension:
            return self._extension(schema, kind.extension, name)
        # The application's own domain may since have gained a constraint that old values break.
        if kind.kind != "domain" and self._fits(namespace, kind):
            return namespace
        return schema if self._create(schema, kind) else None

    def _find(self, namespace: str, name: str) -> tuple[int, str | None] | None:
        query = compose(_FIND, namespace=namespace, name=name)
        return next(iter(self._transaction.rows(query)), None)

    def _fits(self, namespace: str, kind: UserType) -> bool:
        """Whether that schema has this type, made of the same parts, with every label."""
        found = self._find(namespace, kind.name)
        present = Types(self._transaction, [found[0]]).definitions() if found else ()
        return bool(present) and all(
            now.model_copy(update={"labels": then.labels}) == then
            and set(then.labels) <= set(now.labels)
            for now in present
            for then in self._versions.get((now.namespace, now.name), [kind])
        )

    def _extension(self, schema: str, extension: str, name: str) -> str | None:
        available = self._transaction.rows(compose(_EXTENSION, name=extension))
        if available and not available[0].installed:
            create = "create extension {name} schema {schema} cascade"
            self._transaction.raw(
                compose(create, name=Identifier(extension), schema=Identifier(schema))
            )
        home = available[0].installed or schema if available else None
        return home if home and self._find(home, name) else None

    def _create(self, schema: str, kind: UserType) -> bool:
        name, body = Identifier(schema, kind.name), self._body(kind)
        if body is None:
            return False
        comment = f"{_OURS} {body.as_string() if kind.kind != 'enum' else 'enum'}"
        if found := self._find(schema, kind.name):
            if found[1] != comment:
                return False
            for label in kind.labels:
                add = "alter type {name} add value if not exists {label}"
                self._transaction.raw(compose(add, name=name, label=label))
            return True
        self._transaction.raw(
            compose(
                "create {what} {name} as {body}; comment on {what} {name} is {comment}",
                what=SQL("domain" if kind.kind == "domain" else "type"),
                name=name,
                body=body,
                comment=comment,
            )
        )
        return True

    def _body(self, kind: UserType) -> Composable | None:
        if kind.kind == "enum":
            return compose("enum ({labels})", labels=joined(map(Literal, kind.labels)))
        if kind.kind == "composite":
            attributes = (
                joined([Identifier(name), self._resolve(type_name) or SQL("text")], " ")
                for name, type_name in kind.attributes
            )
            return compose("({attributes})", attributes=joined(attributes))
        base = self._resolve(kind.base) if kind.base else None
        if base and kind.kind == "range":
            return compose("range (subtype = {base})", base=base)
        return base


def _unquoted(name: str) -> str:
    return name[1:-1].replace('""', '"') if name.startswith('"') else name
