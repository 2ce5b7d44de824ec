"""The metadata of materializations, under Dagster's own keys where it has one."""

from typing import Any

from dagster import TableColumn, TableColumnConstraints, TableSchema

from retention_assets.format.manifest import Manifest
from retention_assets.run.outcomes import Archived, Purged
from retention_assets.store.base import Store


def of_archive(archived: Archived, store: Store) -> dict[str, Any]:
    manifest = archived.manifest
    folder = archived.manifest_key.removeprefix(store.prefix).rpartition("/")[0]
    return {
        "dagster/partition_row_count": archived.day_count,
        "dagster/uri": f"{store.url}/{folder}/",
        "dagster/column_schema": _columns(manifest),
        "revision": manifest.revision,
        "reused": archived.reused,
        "rows": manifest.record_count,
        "rows_pending": manifest.pending_count,
        "bytes": manifest.compressed_bytes,
        "uncompressed_bytes": manifest.uncompressed_bytes,
        "compression_ratio": round(manifest.uncompressed_bytes / manifest.compressed_bytes, 2),
        "duration_seconds": round(float(archived.seconds), 3),
        "manifest_key": archived.manifest_key,
        "sha256": manifest.sha256,
    }


def of_purge(purged: Purged) -> dict[str, Any]:
    return {
        "dagster/partition_row_count": purged.records,
        "revision": purged.revision,
        "rows_purged": sum(purged.deleted.values()),
        "rows_purged_by_table": purged.deleted,
        "rows_pending": purged.pending,
        "rows_referred": sum(purged.referred.values()),
        "rows_referred_by_foreign_key": purged.referred,
        "duration_seconds": round(float(purged.seconds), 3),
    }


def _columns(manifest: Manifest) -> TableSchema:
    """A child's columns are named by their path in a line."""
    return TableSchema(
        [
            TableColumn(
                "[].".join([*filter(None, table.path.split(".")), column.name]),
                column.type,
                constraints=TableColumnConstraints(nullable=not column.not_null),
            )
            for table in manifest.tables
            for column in table.columns
        ]
    )
