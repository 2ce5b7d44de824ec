"""A day's figures over all its revisions and purges, however many runs those took."""

from collections import Counter
from dataclasses import dataclass

from retention_assets.errors import RetentionError
from retention_assets.format.manifest import Manifest
from retention_assets.ledger.days import Entry
from retention_assets.run.services import Services

# A checkpoint lists the source's own table first.
_PURGED = """
select manifest_key, tables, deleted from {ledger}.tb_log_archive_checkpoint
where {mine} and archive_date = {day} and cardinality(deleted) > 0"""


@dataclass(frozen=True)
class RowTotals:
    purged_by_table: dict[str, int]
    children_purged: int
    children_archived: int


def row_totals(services: Services, entry: Entry) -> RowTotals | None:
    """None if rows were restored and archived again: the ledger counts those only as records."""
    untouched = entry.revision == 1 and not entry.purged_count
    ledger = services.ledger(entry.source)
    checkpoints = [] if untouched else ledger.read(_PURGED, day=entry.archive_date)
    if sum(each.deleted[0] for each in checkpoints) != entry.purged_count:
        return None
    by_table: Counter[str] = Counter()
    for each in checkpoints:
        by_table.update(dict(zip(each.tables, each.deleted, strict=True)))
    earlier = (each for each in checkpoints if each.manifest_key != entry.manifest_key)
    return RowTotals(
        dict(by_table),
        by_table.total() - entry.purged_count,
        sum(entry.child_counts.values()) + sum(sum(each.deleted[1:]) for each in earlier),
    )


def uncompressed_bytes(services: Services, newest: Manifest) -> int | None:
    """Of all the day's revisions. None if an earlier manifest cannot be read."""
    if newest.revision == 1:
        return newest.uncompressed_bytes
    archive = services.archive(newest.source)
    try:
        keys = archive.revisions(newest.archive_date)
        manifests = [archive.load(key).manifest for key in keys]
    except RetentionError:
        return None
    return sum(manifest.uncompressed_bytes for manifest in manifests)
