"""The part of `retention doctor` that concerns a source's partitions."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta

from psycopg.sql import SQL, Identifier

from retention_assets.admin.findings import Finding, advice, problem
from retention_assets.postgres.catalog.leaves import read_leaves
from retention_assets.postgres.compose import compose
from retention_assets.postgres.database import Database
from retention_assets.postgres.source import Source
from retention_assets.run.services import Services
from retention_assets.words import and_others, count

_PARTMAN_CONFIGS = """
select n.nspname as namespace,
       has_schema_privilege(n.oid, 'usage') and has_table_privilege(c.oid, 'select') as readable
from pg_class c join pg_namespace n on n.oid = c.relnamespace
where c.relname = 'part_config'
  and (select count(*) from pg_attribute
       where attrelid = c.oid and attname in ('parent_table', 'retention')) = 2"""

# For a table that is partitioned by id, the retention is a number of ids.
_RETENTIONS = """
select parent_table, retention,
       case when retention !~ '^[0-9]+$' then retention::interval end as age
from {config} where retention is not null and parent_table in (
    select n.nspname || '.' || c.relname from pg_class c join pg_namespace n on n.oid = relnamespace
    where c.oid = any({oids}::oid[]))"""


def examine_partitions(services: Services, source: Source, has_purger: bool) -> Iterator[Finding]:
    subject = f"{source.name}: partitions"
    if not source.config.truncate_partitions:
        setting = f"sources.{source.name}.truncate_partitions"
        yield Finding(subject, f"purged by DELETE. {setting} would give their disk space back")
    elif len(source.root.partition_oids) == 1:
        yield advice(
            subject,
            f"truncate_partitions is set, but {source.root.label} has no partitions, so its rows "
            "go by DELETE.",
        )
    elif has_purger:
        yield from _obstacles(services.purge_database, source, subject)
    yield from _partman(services, source)


def _obstacles(purger: Database, source: Source, subject: str) -> Iterator[Finding]:
    with purger.transaction("read") as transaction:
        leaves = read_leaves(transaction, source, _oids(source))
    refused = defaultdict(list)
    for leaf in leaves:
        if leaf.obstacle:
            refused[f": {leaf.obstacle}"].append(leaf.name)
        elif leaf.obstacle_to_putting_back and source.config.final_when:
            refused[f" if rows are pending: {leaf.obstacle_to_putting_back}"].append(leaf.name)
    for reason, names in refused.items():
        yield advice(subject, f"{and_others(names, 'partition')} will go by DELETE{reason}.")
    if not refused:
        yield Finding(subject, f"{count(len(leaves), 'partition')} can be truncated")


def _partman(services: Services, source: Source) -> Iterator[Finding]:
    oids, subject = _oids(source), f"{source.name}: pg_partman"
    # A day is purged at the earliest on the day that it is due.
    yesterday = services.yesterday()
    kept = services.policy.due_on(source.name, yesterday) - yesterday
    for found in services.database.read(SQL(_PARTMAN_CONFIGS)):
        config = Identifier(found.namespace, "part_config")
        name = config.as_string()
        if not found.readable:
            yield advice(
                subject,
                f"We may not read {name}, so cannot tell whether pg_partman drops rows before they "
                "are purged. Grant the role of database.url SELECT on it.",
            )
            continue
        for row in services.database.read(compose(_RETENTIONS, config=config, oids=oids)):
            sooner = not services.config.purge.enabled or (row.age or timedelta.max) <= kept
            when = "before we purge them" if sooner else "even if they are pending, held or failed"
            yield (problem if sooner and services.config.purge.enabled else advice)(
                subject,
                f"pg_partman removes partitions of {row.parent_table} after {row.retention}, so "
                f"their rows go {when}, with no proof that they are archived. Set its `retention` "
                f"to NULL in {name}, and use truncate_partitions instead.",
            )


def _oids(source: Source) -> list[int]:
    return [oid for table in source.tables for oid in table.partition_oids]
