"""How much a run has ahead of it, from a sample of the table's pages."""

from collections.abc import Iterator

from psycopg.sql import Identifier

from retention_assets.admin.findings import Finding
from retention_assets.days import days_between
from retention_assets.postgres.compose import compose, joined
from retention_assets.postgres.partitions import in_lots
from retention_assets.postgres.records.snapshot import reading
from retention_assets.postgres.source import Source
from retention_assets.run.due import due_by_ledger
from retention_assets.run.services import Services
from retention_assets.run.waiting import planned_wait
from retention_assets.words import count

_SAMPLE_BYTES = 16 * 2**20

# pg_column_size reads no value from TOAST.
_SAMPLE = """
select count(*) as rows, coalesce(sum({sizes}), 0)::int8 as bytes
from {table} tablesample system ({percent}) repeatable (0) where {due}"""


def estimate_backlog(services: Services, source: Source) -> Iterator[Finding]:
    calendar = days_between(services.config.first_day(source.name), services.yesterday())
    days = [
        due.entry.archive_date
        for due in due_by_ledger(services, source.name, calendar)
        if due.stale or not planned_wait(services, due.entry)
    ]
    if not days:
        return
    root, share = source.root, min(1, _SAMPLE_BYTES / max(source.root.bytes, 1))
    sizes = joined(
        (
            compose("coalesce(pg_column_size({c}), 0)::int8", c=Identifier(column.name))
            for column in root.schema.columns
        ),
        " + ",
    )
    rows = size = 0
    for lot in in_lots(source, days):
        query = compose(
            _SAMPLE, sizes=sizes, table=root.sql, percent=share * 100, due=source.of_days(lot)
        )
        with services.database.transaction("read", reading(source)) as transaction:
            (sample,) = transaction.rows(query)
        rows, size = rows + sample.rows, size + sample.bytes
    about = "about " * (share < 1)
    yield Finding(
        f"{source.name}: backlog",
        f"{count(len(days), 'day')} to archive or purge, with {about}"
        f"{count(round(rows / share), 'row')} and {size / share / 1e6:,.1f} MB of values in "
        f"{root.label}. {_scans(source)}",
        "note",
    )


def _scans(source: Source) -> str:
    if source.time_is_indexed:
        return "The time index finds them, with no scan."
    return f"One run scans the table's {source.root.bytes / 1e6:,.0f} MB 2 to 4 times in all."
