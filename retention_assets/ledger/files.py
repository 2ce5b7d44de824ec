"""What the last listing of the store showed of each day's files."""

from datetime import date, datetime

from psycopg.sql import Composable

from retention_assets.ledger.days import ACKNOWLEDGED, Entry, Ledger
from retention_assets.postgres.compose import literal

_NEEDS_LISTING = """
select days <= {short} or lost or listed_at is null or listed_at < moved_at
       or listed_at + days * interval '1 second' < now() as needed
from {ledger}.tb_log_archive_source, (
    select count(*) as days, bool_or(lost is not null and not {acknowledged}) as lost
    from {ledger}.tb_log_archive_run r where {mine}) days
where {mine}"""

# Both do nothing if the day has had a new revision since the listing.
_SEEN = """
update {ledger}.tb_log_archive_run
set files = {files}, lost = {lost}, expired = {expired},
    lost_since = case when {lost}::text is not null then coalesce(lost_since,
        (select listed_at from {ledger}.tb_log_archive_source where {mine}), '-infinity')
    end,
    failed_step = case when not {over} then failed_step end,
    error = case when not {over} then error end
where {mine} and archive_date = {day} and manifest_sha256 = {sha256}"""

_AGAIN = """
update {ledger}.tb_log_archive_run set failed_step = 'gate', error = {problem}
where {mine} and archive_date = {day} and manifest_sha256 = {sha256}"""

_HELD_SINCE = """
select archive_date from {ledger}.tb_log_archive_hold
where {mine} and released_at is null and created_at > coalesce(
    (select listed_at from {ledger}.tb_log_archive_source where {mine}), '-infinity')"""

_LISTED = """
update {ledger}.tb_log_archive_source set listed_at = greatest(listed_at, {now}) where {mine}"""


def needs_listing(ledger: Ledger, short: int) -> bool:
    """Always with up to `short` days. With more, once in as many seconds as there are days."""
    rows = ledger.read(_NEEDS_LISTING, short=short, acknowledged=ledger.sql(ACKNOWLEDGED))
    return any(row.needed for row in rows)


def days_held_since_listing(ledger: Ledger) -> set[date]:
    """If the next listing finds these days' files lost, that loss is acknowledged already."""
    return {row.archive_date for row in ledger.read(_HELD_SINCE)}


def listed(ledger: Ledger, now: datetime) -> Composable:
    return ledger.sql(_LISTED, now=now)


def files_seen(
    ledger: Ledger, entry: Entry, files: dict[str, int | None], lost: str | None, expired: bool
) -> Composable:
    """A gate that failed for want of a file that has expired is no failure."""
    return ledger.sql(
        _SEEN,
        day=entry.archive_date,
        sha256=entry.manifest_sha256,
        files=literal(files),
        lost=lost,
        expired=expired,
        over=expired and not lost and entry.state == "purged" and entry.failed_step == "gate",
    )


def to_be_archived_again(ledger: Ledger, entry: Entry, problem: str) -> Composable:
    return ledger.sql(_AGAIN, day=entry.archive_date, sha256=entry.manifest_sha256, problem=problem)
