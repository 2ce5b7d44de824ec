"""The part of `retention doctor` that concerns one source."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from functools import partial

from psycopg.sql import SQL, Composable

from retention_assets.admin.backlog import estimate_backlog
from retention_assets.admin.findings import (
    Examination,
    Finding,
    advice,
    findings_of,
    problem,
    sound,
)
from retention_assets.admin.partition_checks import examine_partitions
from retention_assets.errors import RetentionError
from retention_assets.format.lines import NO_LINES
from retention_assets.ledger import holds, purges
from retention_assets.ledger.sources import Identity, is_registered
from retention_assets.postgres.catalog.hazards import find_hazards, publishing_deletes
from retention_assets.postgres.catalog.overlap import require_apart
from retention_assets.postgres.catalog.relations import read_relation
from retention_assets.postgres.compose import compose
from retention_assets.postgres.database import Database, settings
from retention_assets.postgres.inspection import Inspection
from retention_assets.postgres.records.snapshot import reading
from retention_assets.postgres.records.survey import STRAY_LIMIT, count_orphans
from retention_assets.proof.rows import RowReader
from retention_assets.run.due import describe_strays
from retention_assets.run.services import Services
from retention_assets.words import count


def examine_source(
    services: Services, name: str, *, has_ledger: bool, has_purger: bool
) -> Generator[Finding, None, bool]:
    """Returns whether the archiver can use the source's ledger."""
    try:
        inspection = services.inspect(name)
    except RetentionError as error:
        yield problem(f"{name}: tables", error)
        return False
    tables = inspection.source.tables
    yield Finding(f"{name}: tables", ", ".join(table.label for table in tables))
    checks = _Checks(services, inspection)

    def run(topic: str, examination: Examination, all_well: str) -> list[Finding]:
        return list(findings_of(f"{name}: {topic}", examination, all_well))

    yield from run("indexes", checks.indexes, "the time column and each join have one")
    yield from run(
        "deletes", checks.hazards, "no foreign key, trigger, rule or large object is in the way"
    )
    yield from run("publications", checks.publications, "none passes the deletes on")
    yield from (readable := run("archiver", checks.reading, "may read every row"))
    if readable[0].level == "ok":
        yield from run("rows", checks.rows, "none is without a day or a parent")
    ledger = run("archiver's ledger", checks.archivers_ledger, "may write it") if has_ledger else []
    if readable[0].level == "ok" and has_ledger and sound(ledger):
        backlog = partial(estimate_backlog, services, inspection.source)
        yield from run("backlog", backlog, "no day is waiting")
    if has_purger:
        purger = services.purgers[name]
        yield from run("purger", lambda: purger.require_may_delete(inspection), "may delete")
    partitions = partial(examine_partitions, services, inspection.source, has_purger)
    if inspection.source.config.truncate_partitions or len(tables[0].partition_oids) > 1:
        yield from run("partitions", partitions, "")
    yield from ledger
    if has_ledger and has_purger:
        yield from run("purger's ledger", checks.purgers_ledger, "may write its checkpoints")
    return has_ledger and sound(ledger)


@dataclass
class _Checks:
    services: Services
    inspection: Inspection

    def __post_init__(self) -> None:
        self.source = self.inspection.source
        self.database = self.services.database
        self.ledger = self.services.ledger(self.source.name)
        self.day = self.services.yesterday()

    def indexes(self) -> Iterator[Finding]:
        for table in self.source.tables:
            columns = list(table.schema.join) or [self.source.time.name]
            if table.indexed.isdisjoint(columns):
                with self.database.transaction("read") as transaction:
                    fix = read_relation(transaction, table.oid).create_index(columns)
                cost = "each block scans it" if table.position else "each run scans it a few times"
                yield advice(
                    f"{self.source.name}: indexes",
                    f"{table.label} has no index on {', '.join(columns)}, so {cost}. Run: {fix}",
                )

    def hazards(self) -> Iterator[Finding]:
        with self.database.transaction("read") as transaction:
            hazards = find_hazards(transaction, self.inspection)
        for hazard in hazards:
            report = problem if hazard.blocks_purge else advice
            yield report(f"{self.source.name}: deletes", str(hazard))

    def publications(self) -> Iterator[Finding]:
        with self.database.transaction("read") as transaction:
            found = [(t, publishing_deletes(transaction, t)) for t in self.source.tables]
        for table, names in found:
            if names:
                yield advice(
                    f"{self.source.name}: publications",
                    f"Subscribers of {', '.join(names)} will delete what is purged from "
                    f"{table.label}. If they must keep it, take `delete` out of the "
                    "publication's `publish` option.",
                )

    def reading(self) -> None:
        """Rendering no rows takes the same privileges, and meets the same row security."""
        opening = [*reading(self.source), self.source.lock("access share")]
        with self.database.transaction("snapshot", opening) as transaction:
            RowReader(self.inspection, [self.day]).render(transaction, SQL("false"), 1, 1)

    def rows(self) -> Iterator[Finding]:
        source, subject = self.source, f"{self.source.name}: rows"
        for strays in describe_strays(self.services, source.name):
            yield advice(subject, strays)
        with self.database.transaction("snapshot", reading(source)) as transaction:
            orphans = [
                (c, count_orphans(transaction, source, c, self.day)) for c in source.tables[1:]
            ]
        for child, orphaned in orphans:
            if orphaned:
                yield advice(
                    subject,
                    f"{child.label} has {count(orphaned, 'row')} with no parent among its first "
                    f"{STRAY_LIMIT:,}. Such rows are never archived or purged. Check the join.",
                )
        with self.database.transaction("snapshot", reading(source)) as transaction:
            require_apart(
                transaction,
                source.during([self.day]),
                source.of_day(self.day),
                self.inspection.neighbours,
            )

    def archivers_ledger(self) -> None:
        ledger, day = self.ledger, self.day
        is_registered(ledger, Identity.of(self.inspection))
        ledger.entry(day)
        _plan(
            self.database,
            *ledger.purge_began(day, self.services.clock()),
            purges.checkpoints_reported(ledger, day),
            *purges.audit_event(ledger, day, {}, None),
        )

    def purgers_ledger(self) -> None:
        ledger, day = self.ledger, self.day
        _plan(
            self.services.purge_database,
            compose("select {held}", held=holds.is_held(ledger, day)),
            purges.checkpoint(ledger, day, "", 0, NO_LINES, {"": 0}),
        )


def _plan(database: Database, *statements: Composable) -> None:
    """EXPLAIN checks a statement's privileges, and does not run it."""
    with database.transaction("read", settings(row_security="off")) as transaction:
        transaction.raw(*(compose("explain {it}", it=each) for each in statements))
