"""The metadata of materializations, under Dagster's own keys where it has one.

Each figure is the day's total, so a plot has one true point for a day however often it was run.
`rows` counts the rows of the source's own table. Those of its children are counted apart.
"""

from typing import Any

from dagster import (
    TableColumn,
    TableColumnConstraints,
    TableColumnDep,
    TableColumnLineage,
    TableSchema,
)

from retention_assets.config.model import ChildConfig, SourceConfig
from retention_assets.format.manifest import Manifest
from retention_assets.graph.names import Names
from retention_assets.ledger.days import Entry
from retention_assets.run.outcomes import Archived, NotPurged, Purged, describe_referred
from retention_assets.run.services import Services
from retention_assets.run.totals import row_totals, uncompressed_bytes
from retention_assets.run.waiting import planned_wait
from retention_assets.words import count

PURGE = "purge"
"""On an archive's partition, a sentence on its purge. A day that is not due has no other place."""
DUE = "Due, and not purged yet."


def not_purged(waiting: NotPurged) -> str:
    return f"Not purged: {waiting.message}."


def is_purged(entry: Entry) -> str:
    pending = count(entry.pending_count, "pending row stays", "pending rows stay")
    left = [pending] * bool(entry.pending_count)
    left += [describe_referred(entry.referred)] * bool(entry.referred)
    left += ["Its archive has expired"] * bool(entry.expired)
    return " ".join(["Purged.", *(f"{each}." for each in left)])


def of_archived_day(services: Services, entry: Entry) -> dict[str, Any]:
    """What the ledger alone can tell."""
    waiting, totals = planned_wait(services, entry), row_totals(services, entry)
    online = not_purged(waiting) if waiting else DUE
    children = {"child_rows": totals.children_archived} if totals and entry.child_counts else {}
    return {
        PURGE: is_purged(entry) if entry.state == "purged" else online,
        "dagster/partition_row_count": entry.day_count,
        "rows": entry.day_count,
        **children,
        "rows_pending": entry.pending_count,
        "rows_vanished": entry.vanished_count,
        **({"expired": True} if entry.expired else {}),
        "bytes": entry.stored_bytes,
        "revision": entry.revision,
    }


def of_archive(
    services: Services, names: Names, entry: Entry, archived: Archived
) -> dict[str, Any]:
    manifest, store = archived.manifest, services.store
    folder = archived.manifest_key.removeprefix(store.prefix).rpartition("/")[0]
    facts = of_archived_day(services, entry)
    if (size := uncompressed_bytes(services, manifest)) is not None:
        facts["uncompressed_bytes"] = size
        facts["compression_ratio"] = round(size / max(entry.stored_bytes, 1), 2)
    schema, lineage = _columns(manifest, services.config.source(entry.source), names)
    return facts | {
        "reused": archived.reused,
        "duration_seconds": round(float(archived.seconds), 3),
        "manifest_key": archived.manifest_key,
        "sha256": manifest.sha256,
        "journal_head": archived.journal_head,
        "dagster/uri": f"{store.url}/{folder}/",
        "dagster/column_schema": schema,
        "dagster/column_lineage": lineage,
    }


def of_purged_day(services: Services, entry: Entry) -> dict[str, Any]:
    facts: dict[str, Any] = {
        "dagster/partition_row_count": entry.purged_count,
        "rows_purged": entry.purged_count,
    }
    if entry.freed_bytes or services.config.source(entry.source).truncate_partitions:
        facts["bytes_freed"] = entry.freed_bytes
    if totals := row_totals(services, entry):
        facts["rows_purged_by_table"] = totals.purged_by_table
        if entry.child_counts:
            facts["child_rows_purged"] = totals.children_purged
    return facts | {
        "rows_pending": entry.pending_count,
        "rows_referred": sum(entry.referred.values()),
        "rows_referred_by_foreign_key": entry.referred,
        "revision": entry.revision,
    }


def of_purge(purged: Purged) -> dict[str, Any]:
    """What the purge knows, beside the ledger."""
    facts: dict[str, Any] = {"duration_seconds": round(float(purged.seconds), 3)}
    if purged.journal_head:
        facts["journal_head"] = purged.journal_head
    if purged.not_truncated:
        facts["not_truncated"] = purged.not_truncated
    return facts


def _columns(
    manifest: Manifest, source: SourceConfig, names: Names
) -> tuple[TableSchema, TableColumnLineage]:
    """A child's columns are named by their path in a line."""
    columns, lineage = [], {}
    for table in manifest.tables:
        path = list(filter(None, table.path.split(".")))
        upstream = names.table(manifest.source, dict(_tables(source)).get(table.path, table.label))
        for column in table.columns:
            name = "[].".join([*path, column.name])
            constraints = TableColumnConstraints(nullable=not column.not_null)
            columns.append(TableColumn(name, column.type, constraints=constraints))
            lineage[name] = [TableColumnDep(upstream, column.name)]
    return TableSchema(columns), TableColumnLineage(lineage)


def _tables(node: SourceConfig | ChildConfig, *path: str) -> list[tuple[str, str]]:
    """Each table's path, and its name as the configuration spells it."""
    below = (each for name, child in node.children.items() for each in _tables(child, *path, name))
    return [(".".join(path), node.table), *below]
