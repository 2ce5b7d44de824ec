"""How a source appears in the graph: its tables, its two assets and their checks."""

import re
import warnings
from dataclasses import dataclass

from dagster import AssetCheckSpec, AssetSpec, DailyPartitionsDefinition, PreviewWarning

from retention_assets.alerts.alert import EDITED_ROWS
from retention_assets.config import Config
from retention_assets.config.model import table_names
from retention_assets.graph.events import PENDING_AGE, VANISHED_ROWS
from retention_assets.graph.names import Names
from retention_assets.store.location import names_bucket

_GATE = {
    "stored_object": "The stored object, read back whole, has the manifest's size and SHA-256.",
    "online_counts": "The day's final rows and their children are as many as the manifest says.",
    "online_sha256": "The day's final rows render to the SHA-256 that the manifest has.",
}


@dataclass(frozen=True)
class Specs:
    tables: list[AssetSpec]
    archive: AssetSpec
    purge: AssetSpec
    of_archive_step: list[AssetCheckSpec]
    gate: list[AssetCheckSpec]


def specs_of(config: Config, names: Names, source: str) -> Specs:
    group = names.prefix + source
    days = DailyPartitionsDefinition(str(config.first_day(source)), timezone=config.timezone)
    tables = {
        re.sub(r"\W", "_", table, flags=re.ASCII): table
        for table in table_names(config.source(source))
    }
    upstream = [
        AssetSpec(
            [*names.key_prefix, source, "table", name],
            description="The application's table.",
            metadata={"dagster/table_name": table},
            group_name=group,
            kinds={"postgres"},
        )
        for name, table in tables.items()
    ]
    in_bucket = config.store.url.env or names_bucket(config.store)
    archive = AssetSpec(
        names.asset(source, "archive"),
        deps=upstream,
        description="A day's rows, as gzipped JSON Lines with a manifest.",
        partitions_def=days,
        group_name=group,
        kinds={"json", "s3" if in_bucket else "file"},
        skippable=True,
    )
    purge = AssetSpec(
        names.asset(source, "purge"),
        deps=[archive],
        description="The day's final rows, proven archived and deleted.\n\n"
        "A day that has to wait is not materialized: an observation says why.",
        partitions_def=days,
        group_name=group,
        kinds={"postgres"},
        skippable=True,
    )

    def check(name: str, description: str) -> AssetCheckSpec:
        with warnings.catch_warnings(action="ignore", category=PreviewWarning):
            return AssetCheckSpec(
                name,
                asset=archive.key,
                description=description,
                blocking=name not in (PENDING_AGE, VANISHED_ROWS),
                partitions_def=days,
            )

    gate = [check(name, description) for name, description in _GATE.items()]
    pending = check(PENDING_AGE, "Warns of rows pending for longer than alerts.pending_age.")
    vanished = check(VANISHED_ROWS, "Warns of archived rows that something else has deleted.")
    edited = check(EDITED_ROWS, "Fails, once, when an archived final record has been edited.")
    return Specs(upstream, archive, purge, [vanished, edited], [*gate, pending])
