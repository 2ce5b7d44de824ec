"""The purged records that a live restore has put back, which the next revision holds again.

Each count is a hold that is released as it is made, which no operator's hold can be. That table
is the only log that a restoring role may write, in a ledger of version 1.
"""

import threading
from datetime import date

from retention_assets.ledger.entries import RETURNS, Ledger
from retention_assets.postgres.database import Transaction

_OUTSTANDING = f"""
select (select coalesce(sum(deleted[1]), 0) from {{ledger}}.tb_log_archive_checkpoint
        where {{mine}} and archive_date = {{day}})
     - (select coalesce(sum(records), 0) from ({RETURNS}) back where archive_date = {{day}}) as n"""

_ADD = """
insert into {ledger}.tb_log_archive_hold (source, instance_id, archive_date, reason, released_at)
select source, instance_id, archive_date,
       format('restored %s records after revision %s', {records}, revision), now()
from {ledger}.tb_log_archive_run
where {mine} and schema_version = {version} and archive_date = {day}"""


class Returns:
    """Of one day, which must be on hold."""

    def __init__(self, ledger: Ledger, day: date) -> None:
        self._ledger, self._day = ledger, day
        self._outstanding = int(ledger.read(_OUTSTANDING, day=day)[0].n)
        self._lock = threading.Lock()

    def add(self, transaction: Transaction, inserted: int) -> None:
        """At most as many as are purged: a restore also brings back what others have deleted."""
        with self._lock:
            records = min(inserted, self._outstanding)
            self._outstanding -= records
        if records > 0:
            transaction.raw(self._ledger.sql(_ADD, day=self._day, records=records))
