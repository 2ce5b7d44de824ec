"""How a source appears in the graph: its tables, its two assets and their checks."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from dagster import (
    AssetCheckSpec,
    AssetDep,
    AssetSpec,
    DailyPartitionsDefinition,
    FreshnessPolicy,
    SpecificPartitionsPartitionMapping,
)

from retention_assets.alerts.alert import EDITED_ROWS
from retention_assets.config import Config
from retention_assets.config.model import table_names
from retention_assets.days import ONE_DAY, day_of, month_of
from retention_assets.graph import descriptions
from retention_assets.graph.events import PENDING_AGE, VANISHED_ROWS
from retention_assets.graph.internals import partitioned_check
from retention_assets.graph.names import Names
from retention_assets.purge.policy import policy_of
from retention_assets.store.location import names_bucket
from retention_assets.words import length_of

_GATE = {
    "stored_object": "The stored object, read back whole, has the manifest's size and SHA-256.",
    "online_counts": "The day's final rows and their children are as many as the manifest says.",
    "online_sha256": "The day's final rows have the content that was archived.",
}
_LONGEST_DAY = timedelta(hours=25)


@dataclass(frozen=True)
class Specs:
    tables: list[AssetSpec]
    archive: AssetSpec
    purge: AssetSpec
    of_archive_step: list[AssetCheckSpec]
    gate: list[AssetCheckSpec]


def specs_of(config: Config, names: Names, source: str) -> Specs:
    settings, days = config.source(source), archived_days(config, source)
    shared = labels(config, names, source)
    tables = {names.table(source, table): table for table in table_names(settings)}
    upstream = [
        AssetSpec(
            key,
            description=descriptions.of_table(config, source, table),
            metadata={"dagster/table_name": table},
            kinds={"postgres"},
            **shared,
        )
        for key, table in tables.items()
    ]
    in_bucket = config.store.url.env or names_bucket(config.store)
    archive = AssetSpec(
        names.asset(source, "archive"),
        deps=upstream,
        description=descriptions.of_archive(config, names, source),
        partitions_def=days,
        # This sees a schedule that has stopped. A gap shows as a missing partition.
        freshness_policy=FreshnessPolicy.time_window(
            _LONGEST_DAY + timedelta(seconds=round(config.alerts.grace))
        ),
        kinds={"json", "s3" if in_bucket else "file"},
        skippable=True,
        **shared,
    )
    # With purging off, no archived day leads to a purge, so a backfill waits for none.
    mapping = None if config.purge.enabled else SpecificPartitionsPartitionMapping([])
    purge = AssetSpec(
        names.asset(source, "purge"),
        deps=[AssetDep(archive, partition_mapping=mapping)],
        description=descriptions.of_purge(config, names, source),
        partitions_def=_due_days(config, source) if config.purge.enabled else days,
        # Kinds are the only text of ours that the graph shows without a click.
        kinds={"postgres", "purging-on" if config.purge.enabled else "purging-off"},
        skippable=True,
        **shared,
    )

    def check(name: str, description: str) -> AssetCheckSpec:
        blocking = name not in (PENDING_AGE, VANISHED_ROWS)
        return partitioned_check(
            name, asset=archive.key, description=description, blocking=blocking, partitions_def=days
        )

    age = length_of(timedelta(seconds=config.alerts.pending_age))
    edits = (
        "Passes whatever is edited, because this source has `rows_may_change`."
        if settings.rows_may_change
        else "Fails, once, when an archived final record has been edited. The day stays online "
        "for that run or backfill."
    )
    gate = [check(name, description) for name, description in _GATE.items()]
    pending = check(PENDING_AGE, f"Warns of rows that have been pending for more than {age}.")
    vanished = check(VANISHED_ROWS, "Warns of archived rows that something else has deleted.")
    return Specs(upstream, archive, purge, [vanished, check(EDITED_ROWS, edits)], [*gate, pending])


def labels(config: Config, names: Names, source: str) -> dict[str, Any]:
    """What all of a source's assets share."""
    settings = config.source(source)
    ours = {"retention/purging": "on" if config.purge.enabled else "off"}
    return {
        "group_name": names.prefix + source,
        "owners": list(settings.owners or config.owners),
        "tags": ours | config.tags | settings.tags,
    }


def archived_days(config: Config, source: str) -> DailyPartitionsDefinition:
    return DailyPartitionsDefinition(str(config.first_day(source)), timezone=config.timezone)


def _due_days(config: Config, source: str) -> DailyPartitionsDefinition:
    """A backfill fails if it leaves a partition missing, so a day that is not due gets none."""
    first, zone = config.first_day(source), config.timezone
    _, month_end = month_of(first)
    kept = policy_of(config).due_on(source, month_end) - month_end - ONE_DAY
    if config.purge.policy == "daily":
        return DailyPartitionsDefinition(str(first), timezone=zone, end_offset=-kept.days)
    # Dagster has no end that moves by months, so this one moves when the definitions are loaded.
    end, _ = month_of(day_of(datetime.now(UTC), zone) - kept)
    return DailyPartitionsDefinition(str(first), str(max(first, end)), timezone=zone)
