"""Holds: an operator's order that some days are not to be purged."""

from dataclasses import dataclass
from datetime import date, datetime

from psycopg.sql import Composable

from retention_assets.ledger.days import Ledger
from retention_assets.postgres.database import milliseconds, settings

_ADD = """
insert into {ledger}.tb_log_archive_hold (source, instance_id, archive_date, reason)
select {source}, {instance}, day::date, {reason}
from generate_series({first}::timestamp, {last}::timestamp, '1 day') day
on conflict do nothing"""

_ACTIVE = """
select min(archive_date) as first, max(archive_date) as last, reason,
       min(created_by) as created_by, min(created_at) as created_at
from (select *, archive_date - row_number() over (partition by reason order by archive_date)::int
             as stretch
      from {ledger}.tb_log_archive_hold where {mine} and released_at is null) held
group by reason, stretch order by 1, 3"""

_RELEASE = """
with released as (
    update {ledger}.tb_log_archive_hold set released_at = now()
    where {mine} and released_at is null and archive_date between {first} and {last}
      and reason = coalesce({reason}, reason)
    returning archive_date)
select count(distinct archive_date) from released"""


@dataclass(frozen=True)
class Hold:
    source: str
    first: date
    last: date
    reason: str
    created_by: str
    created_at: datetime


def add(ledger: Ledger, first: date, last: date, reason: str) -> None:
    """Waits for the batches that are being deleted, so that none commits after this returns."""
    ledger.write(
        *settings(lock_timeout=milliseconds(ledger.database.limits.statement_timeout)),
        ledger.sql("lock table {ledger}.tb_log_archive_hold in access exclusive mode"),
        ledger.sql(_ADD, first=first, last=last, reason=reason),
    )


def release(ledger: Ledger, first: date, last: date, reason: str | None = None) -> int:
    """Release these days' holds, or just those with `reason`. Returns the number of days."""
    with ledger.database.transaction() as transaction:
        return int(transaction.value(ledger.sql(_RELEASE, first=first, last=last, reason=reason)))


def active(ledger: Ledger) -> list[Hold]:
    return [Hold(ledger.source, *row) for row in ledger.read(_ACTIVE)]


def freezing(ledger: Ledger) -> Composable:
    """The statement that keeps new holds out until the transaction ends."""
    return ledger.sql("lock table {ledger}.tb_log_archive_hold in access share mode")


def is_held(ledger: Ledger, day: date) -> Composable:
    return ledger.sql(
        "exists (select from {ledger}.tb_log_archive_hold "
        "where {mine} and archive_date = {day} and released_at is null)",
        day=day,
    )
