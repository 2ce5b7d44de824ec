"""Fits a source's configuration to the catalog, which gives a `Source`."""

from collections.abc import Iterator, Mapping

from retention_assets.config import ChildConfig, Config, SourceConfig
from retention_assets.errors import ConfigError
from retention_assets.format.schema import Column, Definition, TableSchema
from retention_assets.postgres.catalog.refusals import (
    Member,
    check_join,
    check_member,
    check_rule,
    checked_key,
    require_columns,
)
from retention_assets.postgres.catalog.relations import (
    MAX_NAME_BYTES,
    find_table,
    read_relation,
)
from retention_assets.postgres.catalog.types import TYPE_NAME_SETTINGS, Types
from retention_assets.postgres.database import Transaction, use_search_path
from retention_assets.postgres.source import Source, Table
from retention_assets.postgres.time_column import TimeColumn


def inspect_source(transaction: Transaction, config: Config, name: str) -> Source:
    """Leaves the transaction with the source's `search_path`."""
    settings = config.source(name)
    wanted = list(_configured_tables(settings))
    oids = [find_table(transaction, table) for _, table, _ in wanted]
    transaction.prepend(*TYPE_NAME_SETTINGS)
    paths = [path for path, _, _ in wanted]
    members = [
        Member(
            path,
            paths.index(path.rpartition(".")[0]) if path else None,
            join,
            read_relation(transaction, oid),
        )
        for (path, _, join), oid in zip(wanted, oids, strict=True)
    ]
    for member in members:
        check_member(name, member, members)
    root = members[0].relation
    require_columns(name, root, [settings.time_column, *settings.key])
    key = checked_key(name, root, settings)
    types = Types(transaction, (c.type_oid for m in members for c in m.relation.columns))
    tables = tuple(
        _table(member, position, types, member.relation.primary_key if position else key)
        for position, member in enumerate(members)
    )
    definition = Definition(
        time_column=settings.time_column,
        time_zone=settings.time_zone,
        time_unit=settings.time_unit,
        where=settings.where,
        final_when=settings.final_when,
        tables=tuple(table.schema for table in tables),
        types=types.definitions(),
    )
    time_type = tables[0].base_types[settings.time_column] or "a user-defined type"
    namespaces = (root.namespace, "public", *(kind.namespace for kind in definition.types))
    source = Source(
        name=name,
        config=settings,
        timezone=config.timezone,
        time=TimeColumn.of(name, settings, time_type, config.timezone),
        tables=tables,
        definition=definition,
        search_path=tuple(dict.fromkeys(namespaces)),
        type_oids=types.user_oids,
    )
    transaction.prepend(use_search_path(source.search_path))
    for child in tables[1:]:
        check_join(transaction, source, child)
    check_rule(transaction, source, "where", settings.where)
    check_rule(transaction, source, "final_when", settings.final_when)
    return source


def _configured_tables(source: SourceConfig) -> Iterator[tuple[str, str, dict[str, str]]]:
    """The path, table name and join of each table, parents first."""

    def below(
        path: str, children: Mapping[str, ChildConfig]
    ) -> Iterator[tuple[str, str, dict[str, str]]]:
        for field, child in children.items():
            if "." in field:
                raise ConfigError(f"The child name {field!r} may not contain a dot. Rename it.")
            if len(field.encode()) > MAX_NAME_BYTES:  # a restore reads it as a column
                raise ConfigError(f"The child name {field!r} is over {MAX_NAME_BYTES} bytes long.")
            yield path + field, child.table, child.join
            yield from below(f"{path}{field}.", child.children)

    yield "", source.table, {}
    yield from below("", source.children)


def _table(member: Member, position: int, types: Types, key: tuple[str, ...]) -> Table:
    relation = member.relation
    columns = tuple(
        Column(
            name=column.name,
            type=column.type,
            form=types.form(column.type_oid),
            not_null=column.not_null,
            generated=column.generated,
        )
        for column in relation.columns
    )
    return Table(
        schema=TableSchema(
            path=member.path,
            namespace=relation.namespace,
            name=relation.name,
            columns=columns,
            key=key,
            join=member.join,
        ),
        position=position,
        parent=member.parent,
        oid=relation.oid,
        partition_oids=relation.partition_oids,
        base_types={column.name: types.base_name(column.type_oid) for column in relation.columns},
        indexed=relation.searchable if position else relation.indexed,
        unique=relation.unique,
        bytes=relation.bytes,
    )
