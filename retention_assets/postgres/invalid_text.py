"""Finds a value that cannot be converted to UTF-8. PostgreSQL's own error does not say where."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import date

from psycopg.sql import SQL, Composable, Identifier

from retention_assets.errors import DatabaseError, RetentionError
from retention_assets.postgres.compose import compose, joined
from retention_assets.postgres.database import Database, Transaction, use_search_path
from retention_assets.postgres.failures import INVALID_TEXT
from retention_assets.postgres.source import Source, Table

# The variables outlive the exception, so they tell where the conversion failed.
_SEARCH = """
#variable_conflict use_column
declare candidate record; n int;
begin
    for candidate in
        select * from (select tableoid, ctid, array[{texts}] as texts from {table}
                       where {condition} limit {most}) searched
        where searched.texts::text collate "C" ~ '[^[:ascii:]]'
    loop
        n := 0;
        while n < cardinality(candidate.texts) loop
            n := n + 1;
            perform convert_to(candidate.texts[n], 'UTF8');
        end loop;
    end loop;
exception when character_not_in_repertoire or untranslatable_character then
    perform set_config('retention.invalid_text',
        concat_ws(' ', n, candidate.ctid, candidate.tableoid::regclass), true);
end"""


def find_invalid_text(
    database: Database, source: Source, day: date | None = None, most_rows: int | None = None
) -> str | None:
    """Where the first such value is, and how to correct it. A ctid reveals nothing of the row."""
    with database.transaction("read", [use_search_path(source.search_path)]) as transaction:
        encoding = transaction.value(SQL("show server_encoding"))
        if encoding == "UTF8":
            return None
        of_root = source.of_day(day) if day else source.scope
        for table in source.tables:
            condition = SQL("true") if table.position else of_root
            if found := _search(transaction, table, condition, most_rows):
                number, ctid, relation = found.split(" ", 2)
                column = table.schema.columns[int(number) - 1].name
                return (
                    f"The column {column} of {table.label} holds {encoding} text that cannot be "
                    "converted to UTF-8, so its day cannot be archived. Find the row with "
                    f"`set client_encoding = '{encoding}'; select * from {relation} "
                    f"where ctid = '{ctid}'`, correct the value, and run again."
                )
    return None


@contextmanager
def locating_invalid_text(database: Database, source: Source, day: date) -> Iterator[None]:
    """Replaces an error about invalid text with one that says where that text is."""
    try:
        yield
    except DatabaseError as error:
        found = None
        if error.sqlstate in INVALID_TEXT:
            with suppress(RetentionError):  # the first error matters more
                found = find_invalid_text(database, source, day)
        if found:
            raise DatabaseError(found, error.sqlstate) from None
        raise


def _search(
    transaction: Transaction, table: Table, condition: Composable, most_rows: int | None
) -> str | None:
    texts = joined(
        compose('{it}::text collate "C"', it=Identifier(column.name))
        for column in table.schema.columns
    )
    body = compose(_SEARCH, texts=texts, table=table.sql, condition=condition, most=most_rows)
    transaction.prepend(compose("do {body}", body=body.as_string()))
    found: str | None = transaction.value(
        SQL("select current_setting('retention.invalid_text', true)")
    )
    return found
