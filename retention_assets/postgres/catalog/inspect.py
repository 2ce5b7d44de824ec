"""Checks a source's configuration against the catalog, and builds the `Source`."""

from collections.abc import Iterator, Mapping

from retention_assets.config import ChildConfig, Config, SourceConfig
from retention_assets.errors import ConfigError
from retention_assets.format.schema import Column, Definition, Money, TableSchema
from retention_assets.postgres.catalog.refusals import (
    ConfiguredTable,
    check_join,
    check_omitted,
    check_rule,
    check_table,
    checked_key,
    require_columns,
    require_operators,
)
from retention_assets.postgres.catalog.relations import (
    MAX_NAME_BYTES,
    Attribute,
    find_table,
    read_relation,
)
from retention_assets.postgres.catalog.types import TYPE_NAME_SETTINGS, Types
from retention_assets.postgres.database import Transaction, use_search_path
from retention_assets.postgres.source import Source, Table, names_in
from retention_assets.postgres.time_column import TimeColumn


def inspect_source(transaction: Transaction, config: Config, name: str) -> Source:
    """Leaves the transaction with the source's `search_path`."""
    settings = config.source(name)
    configured = _read_tables(transaction, settings)
    for each in configured:
        check_table(name, each, configured)
    root = configured[0].relation
    require_columns(name, root, [settings.time_column, *settings.key])
    key = checked_key(name, root, settings)
    keys = [key, *(child.relation.primary_key for child in configured[1:])]
    types = Types(transaction, (c.type_oid for each in configured for c in each.relation.columns))
    archived_types = types
    if any(each.omitted for each in configured):
        archived_types = Types(transaction, (c.type_oid for t in configured for c in t.archived))
    money = archived_types.money(transaction)
    in_rules = names_in(settings.where, settings.final_when)
    operator_schemas: dict[str, str] = {}
    for position, each in enumerate(configured):
        needed = _needed_columns(configured, position, keys[position], settings.time_column)
        check_omitted(transaction, name, each, needed)
        for column in each.relation.columns:
            schema = types.equality(column.type_oid).namespace
            if schema != "pg_catalog" and (column.name in needed or column.name in in_rules):
                operator_schemas.setdefault(schema, f"{each.relation.name}.{column.name}")
    tables = tuple(
        _table(each, position, keys[position], types, money)
        for position, each in enumerate(configured)
    )
    definition = Definition(
        time_column=settings.time_column,
        time_zone=settings.time_zone,
        time_unit=settings.time_unit,
        where=settings.where,
        final_when=settings.final_when,
        tables=tuple(table.schema for table in tables),
        types=archived_types.definitions(),
        money=money,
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
        search_path=tuple(dict.fromkeys((*namespaces, *operator_schemas))),
        operator_schemas=operator_schemas,
        type_oids=types.user_oids,
    )
    require_operators(transaction, source)
    transaction.prepend(use_search_path(source.search_path))
    for child, each in zip(tables[1:], configured[1:], strict=True):
        operators = {column.name: types.equality(column.type_oid) for column in each.archived}
        check_join(transaction, source, child, operators)
    check_rule(transaction, source, "where", settings.where)
    check_rule(transaction, source, "final_when", settings.final_when)
    return source


def _read_tables(transaction: Transaction, settings: SourceConfig) -> list[ConfiguredTable]:
    """The source's own table first, and each parent before its children."""
    children = dict(_children("", settings.children))
    sections: dict[str, SourceConfig | ChildConfig] = {"": settings, **children}
    # Tables are found on the role's own search path, before we replace it.
    oids = {path: find_table(transaction, section.table) for path, section in sections.items()}
    transaction.prepend(*TYPE_NAME_SETTINGS)
    return [
        ConfiguredTable(
            path,
            parent=list(sections).index(path.rpartition(".")[0]) if path else None,
            join=children[path].join if path else {},
            omit_columns=section.omit_columns,
            relation=read_relation(transaction, oids[path]),
        )
        for path, section in sections.items()
    ]


def _children(path: str, children: Mapping[str, ChildConfig]) -> Iterator[tuple[str, ChildConfig]]:
    for field, child in children.items():
        if "." in field:
            raise ConfigError(f"The child name {field!r} may not contain a dot. Rename it.")
        if len(field.encode()) > MAX_NAME_BYTES:  # a restore reads it as a column
            raise ConfigError(
                f"The child name {field!r} is over {MAX_NAME_BYTES} bytes long. Shorten it."
            )
        yield path + field, child
        yield from _children(f"{path}{field}.", child.children)


def _needed_columns(
    configured: list[ConfiguredTable], position: int, key: tuple[str, ...], time_column: str
) -> dict[str, str]:
    """The columns by which a table's rows are found, and what each of them is."""
    joins = list(configured[position].join)
    joins += [name for c in configured if c.parent == position for name in c.join.values()]
    needed = dict.fromkeys(joins, "a join column") | dict.fromkeys(key, "a key column")
    return needed if position else needed | {time_column: "the time column"}


def _table(
    table: ConfiguredTable, position: int, key: tuple[str, ...], types: Types, money: Money | None
) -> Table:
    relation, archived = table.relation, table.archived
    return Table(
        schema=TableSchema(
            path=table.path,
            namespace=relation.namespace,
            name=relation.name,
            oid=relation.oid,
            columns=tuple(_column(column, types, money) for column in archived),
            key=key,
            join=table.join,
            omitted=tuple(column.name for column in table.omitted),
        ),
        position=position,
        parent=table.parent,
        oid=relation.oid,
        partition_oids=relation.partition_oids,
        partitioned=relation.partitioned,
        base_types={column.name: types.base_name(column.type_oid) for column in archived},
        shapes={column.name: types.shape(column.type_oid) for column in archived},
        equals={column.name: types.equality(column.type_oid).sql for column in archived},
        omitted=tuple(_column(column, types, money) for column in table.omitted),
        indexed=relation.searchable if position else relation.indexed,
        index_prefixes=relation.index_prefixes,
        unique=relation.unique_by_equals,
        id_columns=frozenset(column.name for column in archived if column.is_an_id),
        bytes=relation.bytes,
    )


def _column(column: Attribute, types: Types, money: Money | None) -> Column:
    shape = types.shape(column.type_oid)
    # An amount restores as it reads only if it has two decimals, as under lc_monetary=C.
    rescaled = money and money.fraction_digits != 2 and shape.holds("money")
    return Column(
        name=column.name,
        type=column.type,
        form="money" if rescaled else types.form(column.type_oid),
        not_null=column.not_null,
        generated=column.generated,
        verbatim_xml=shape.holds("xml"),
        number=column.number,
    )
