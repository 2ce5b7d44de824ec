"""Which blocks of a revision are purged, and how many rows went with them."""

from collections import Counter
from collections.abc import Sequence
from datetime import date

from psycopg.sql import Composable

from retention_assets.ledger.entries import Ledger

_ADD = """
insert into {ledger}.tb_log_archive_checkpoint as old
values ({source}, {instance}, {day}, {manifest}, {lane}, {blocks}, {tables}, {deleted})
on conflict (source, instance_id, archive_date, manifest_key, lane) do update
set blocks = old.blocks || excluded.blocks,
    deleted = array(select a + b from unnest(old.deleted, excluded.deleted) u (a, b))"""

_OF_DAY = "{ledger}.tb_log_archive_checkpoint where {mine} and archive_date = {day}"


def adding(
    ledger: Ledger,
    day: date,
    manifest_key: str,
    lane: int,
    blocks: Sequence[int],
    deleted: dict[str, int],
) -> Composable:
    """`deleted` has the rows of each table, the source's own first."""
    return ledger.sql(
        _ADD,
        day=day,
        manifest=manifest_key,
        lane=lane,
        blocks=list(blocks),
        tables=list(deleted),
        deleted=list(deleted.values()),
    )


def purged_blocks(ledger: Ledger, day: date, manifest_key: str) -> frozenset[int]:
    query = f"select blocks from {_OF_DAY} and manifest_key = {{manifest}}"
    rows = ledger.read(query, day=day, manifest=manifest_key)
    return frozenset(block for row in rows for block in row.blocks)


def unreported(ledger: Ledger, day: date) -> tuple[dict[str, int], list[str]]:
    """The rows per table that no audit event has told of, and the manifests that cover them."""
    rows = ledger.read(f"select * from {_OF_DAY} and not reported", day=day)
    counts: Counter[str] = Counter()
    for row in rows:
        counts.update(dict(zip(row.tables, row.deleted, strict=True)))
    return dict(counts), sorted({row.manifest_key for row in rows})


def closing(ledger: Ledger, day: date) -> Composable:
    """The statement that ends a day's purge. Only the counts are still needed then."""
    return ledger.sql(
        "update {ledger}.tb_log_archive_checkpoint set reported = true, blocks = '{{}}' "
        "where {mine} and archive_date = {day} and not reported",
        day=day,
    )
