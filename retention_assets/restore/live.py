"""Matches archived tables and columns with the live ones, and says where they differ."""

from collections.abc import Sequence

from psycopg.sql import SQL

from retention_assets.errors import Refused
from retention_assets.format.schema import Definition, TableSchema
from retention_assets.postgres.compose import compose
from retention_assets.postgres.database import Database, Transaction
from retention_assets.postgres.source import Source, Table
from retention_assets.restore.create_types import TypeNames
from retention_assets.restore.destination import Destination, Slot, Target

# The bits stand for FOR EACH ROW, BEFORE and INSERT.
_TRIGGERS = """
select array(select distinct tgname::text from pg_trigger
             where tgrelid = any({partition_oids}::oid[]) and tgtype & 7 = 7
               and tgenabled <> 'D')"""
_MAY_INSERT = "select has_any_column_privilege({oid}::oid, 'insert')"
_USE_INTO = "Restore with --into SCHEMA, and move the rows over yourself."


def live_destination(
    database: Database, source: Source, definitions: Sequence[Definition]
) -> Destination:
    tables: dict[tuple[str, str], Target] = {}
    notes: list[str] = []
    with database.transaction("read") as transaction:
        types = TypeNames(transaction, definitions, schema=None)
        targets = [_target(transaction, source, table) for table in source.tables]
    for definition in definitions:
        _require_same_days(source, definition)
        lost: set[str | None] = set()
        for archived in definition.tables:
            table = None if archived.parent_path in lost else _counterpart(source, archived)
            if table is None:
                lost.add(archived.path)
                notes.append(f"{archived.label} is no longer a child, so its rows are left out.")
                continue
            tables[archived.namespace, archived.name] = targets[table.position]
            _require_amounts_to_fit(source, archived, table)
            notes += _differences(archived, table)
    return Destination(tables, types, source.search_path, tuple(dict.fromkeys(notes)), live=True)


def _target(transaction: Transaction, source: Source, table: Table) -> Target:
    if not transaction.value(compose(_MAY_INSERT, oid=table.oid)):
        raise Refused(
            f"The role of database.url may not insert into {table.label}. "
            "Restore with the URL of one that may, such as the table's owner."
        )
    money = source.definition.money
    amounts = {name for name, shape in table.shapes.items() if shape.name == "money"}
    slots = {
        column.name: Slot(
            SQL(column.type),  # from the catalog, not from a manifest
            frozenset([column.type]),
            is_json=column.form in ("json", "jsonb"),
            generated=column.generated,
            money_digits=money.fraction_digits if money and column.name in amounts else None,
        )
        for column in (*table.schema.columns, *table.omitted)
    }
    triggers = transaction.value(compose(_TRIGGERS, partition_oids=list(table.partition_oids)))
    return Target(table.sql, table.label, slots, table.schema.key, tuple(triggers))


def _counterpart(source: Source, archived: TableSchema) -> Table | None:
    """The table of that name or, if it was renamed, the one under the same child name."""
    if not archived.path:
        return source.root
    named = [table for table in source.tables[1:] if table.label == archived.label]
    placed = [table for table in source.tables if table.schema.path == archived.path]
    return next(iter(named + placed), None)


def _require_same_days(source: Source, then: Definition) -> None:
    archived, live, now = then.tables[0], source.root.schema, source.definition
    retyped = archived.column(then.time_column).type != live.column(now.time_column).type
    if retyped and (then.time_zone, then.time_unit) != (now.time_zone, now.time_unit):
        raise Refused(
            f"The time column {now.time_column} has changed its zone or unit since it was "
            f"archived, so rows would come back on the wrong day. {_USE_INTO}"
        )


def _require_amounts_to_fit(source: Source, archived: TableSchema, live: Table) -> None:
    """We scale a number that goes into a money column, but not one inside an array or a record."""
    money = source.definition.money
    for column in archived.columns:
        shape = live.shapes.get(column.name)
        nested = shape and shape.name != "money" and shape.holds("money")
        if money and money.fraction_digits != 2 and nested:
            now = {each.name: each.type for each in live.schema.columns}.get(column.name)
            if now != column.type:
                raise Refused(
                    f"{live.label}.{column.name} was {column.type} and is now {now}. Under "
                    f"lc_monetary {money.lc_monetary} its amounts would change. {_USE_INTO}"
                )


def _differences(archived: TableSchema, live: Table) -> list[str]:
    columns = (*live.schema.columns, *live.omitted)
    now = {column.name: column for column in columns if column.name not in archived.omitted}
    notes = []
    for column in archived.columns:
        subject, current = f"{live.label}.{column.name}", now.pop(column.name, None)
        if current is None:
            notes.append(f"{subject} no longer exists, so its values are left out.")
        elif current.generated and not column.generated:
            notes.append(f"{subject} is now generated, so its archived values are left out.")
        elif current.type != column.type:
            notes.append(
                f"{subject} was {column.type}. Its values are converted to {current.type}, "
                "which may round them."
            )
    return notes + [
        f"{live.label}.{name} was added later, so it takes its default." for name in now
    ]
