"""Tries whatever a run relies on, and writes nothing to the database but a standby's markers."""

from collections.abc import Generator, Iterator
from contextlib import suppress
from functools import partial

from psycopg.sql import SQL
from pydantic import BaseModel

from retention_assets.admin.findings import Finding, advice, findings_of, problem, sound
from retention_assets.admin.source_checks import examine_source
from retention_assets.admin.standby_checks import examine_standby
from retention_assets.config import Config
from retention_assets.config.values import Secret
from retention_assets.errors import ConfigError, RetentionError
from retention_assets.journal.inventory import find_loss
from retention_assets.journal.writer import Journal
from retention_assets.ledger.purges import check_audit_sql
from retention_assets.postgres.compose import compose
from retention_assets.postgres.database import Database
from retention_assets.postgres.failures import APPEND_ONLY_ADVICE, READ_URL, why_read_only
from retention_assets.postgres.invalid_text import find_invalid_text
from retention_assets.postgres.replicas import replicas
from retention_assets.postgres.source import Source
from retention_assets.run.services import Services
from retention_assets.store.probe import probe

_SESSION = """
select current_user as role, current_database() as name,
       current_setting('server_version') as version"""

# A trigger that mentions the purger's role is taken to exempt it.
_RAISING_TRIGGERS = r"""
select distinct tgname::text as name,
       tgqual is not null or prosrc ~* '\m(if|case|when)\M' as conditional
from pg_trigger t join pg_proc p on p.oid = tgfoid
where tgrelid = any({oids}::oid[]) and tgname = any({allowed}::name[])
  and tgenabled in ('O', 'A') and tgtype & 8 <> 0
  and prosrc ~* '\mraise\M(?!\s+(debug|log|info|notice|warning)\M)'
  and strpos(pg_get_triggerdef(t.oid) || prosrc, quote_literal(session_user)) = 0"""

_TEXT_SAMPLE_ROWS = 1_000_000


def examine(config: Config) -> Iterator[Finding]:
    yield from _unset_variables("alerts", config.alerts)
    with Services(config) as services:
        store = list(findings_of("store", lambda: _store(services), ""))
        if (yield from _connects("database.url", services.database)):
            yield from _database(services, has_store=sound(store))
        yield from store
        if config.parquet:
            yield from findings_of(
                "parquet", lambda: _lake(services), "it can be listed and written"
            )


def _unset_variables(place: str, value: object) -> Iterator[Finding]:
    """Only advice, since the process that sends alerts may have another environment."""
    if isinstance(value, Secret):
        try:
            value.reveal()
        except ConfigError as error:
            yield advice(place, str(error))
    elif isinstance(value, BaseModel):
        for name, part in value:
            yield from _unset_variables(f"{place}.{name}", part)


def _connects(setting: str, database: Database) -> Generator[Finding, None, bool]:
    try:
        with database.transaction("read") as transaction:
            (session,) = transaction.rows(SQL(_SESSION))
            read_only = why_read_only(transaction.connection)
    except RetentionError as error:
        yield problem(setting, error)
        return False
    if read_only:
        yield problem(setting, read_only)
    else:
        yield Finding(setting, f"{session.role} on {session.name}, PostgreSQL {session.version}")
    return True


def _database(services: Services, *, has_store: bool) -> Iterator[Finding]:
    config, has_purger = services.config, True
    if config.database.purge_url:
        has_purger = yield from _connects("database.purge_url", services.purge_database)
    else:
        yield advice(
            "database.purge_url",
            "One role both archives and deletes. Set purge_url to a role of its own; "
            "`retention setup --grants` prints the SQL.",
        )
    has_ledger = yield from _ledger(services)
    yield from findings_of("standbys", lambda: _standbys(services), "none is connected")
    if services.standby and has_ledger:
        yield from findings_of(READ_URL, lambda: examine_standby(services), "")
    if audit_sql := config.purge.audit_sql:
        ledger = services.ledger(next(iter(config.sources)))
        yield from findings_of(
            "audit_sql", lambda: check_audit_sql(ledger, services.today(), audit_sql), "it can run"
        )
    for name in config.sources:
        reads_ledger = yield from examine_source(
            services, name, has_ledger=has_ledger, has_purger=has_purger
        )
        with suppress(RetentionError):  # examine_source has reported it
            source = services.inspect(name).source
            if found := find_invalid_text(services.database, source, most_rows=_TEXT_SAMPLE_ROWS):
                yield problem(f"{name}: text", found)
            if reads_ledger and has_store:  # otherwise it would only repeat their problems
                whole = "its journal is this database's, and no file is lost"
                yield from findings_of(f"{name}: archive", partial(_archive, services, name), whole)
            if has_purger:
                yield from _append_only_triggers(services.purge_database, source)


def _archive(services: Services, source: str) -> Iterator[Finding]:
    journal = Journal(services.ledger(source), services.archive(source))
    if loss := find_loss(journal, services.inspect(source)):
        yield problem(f"{source}: archive", loss)


def _append_only_triggers(purger: Database, source: Source) -> Iterator[Finding]:
    """Reads the allowed triggers' code, because trying a DELETE would fire them."""
    for table in source.tables:
        allowed, oids = list(source.config.allow_triggers), list(table.partition_oids)
        for trigger in purger.read(compose(_RAISING_TRIGGERS, allowed=allowed, oids=oids)):
            report, verb = (advice, "may raise") if trigger.conditional else (problem, "raises")
            yield report(
                f"{source.name}: deletes",
                f"The trigger {trigger.name} on {table.label} {verb} an error on DELETE, which "
                f"stops the purge. {APPEND_ONLY_ADVICE}",
            )


def _ledger(services: Services) -> Generator[Finding, None, bool]:
    try:
        services.require_ledger()
    except RetentionError as error:
        yield problem("ledger", str(error))  # the configuration is not at fault
        return False
    yield Finding("ledger", f"in schema {services.config.database.ledger_schema}")
    return True


def _standbys(services: Services) -> Iterator[Finding]:
    limits = services.config.limits
    for replica in replicas(services.database):
        subject = f"standby {replica.name}"
        if replica.name in limits.ignore_replicas:
            yield Finding(subject, "listed in limits.ignore_replicas")
        elif replica.lag is None:
            yield advice(
                subject,
                "The role of database.url cannot see its lag, so a purge cannot pause for it. "
                "Grant that role pg_read_all_stats.",
            )
        elif replica.lag > limits.max_replica_lag:
            yield advice(
                subject,
                f"It is {replica.lag:.0f} s behind, so a purge would pause. "
                "Repair it, or list it in limits.ignore_replicas.",
            )
        else:
            yield Finding(subject, f"{replica.lag:.0f} s behind")


def _lake(services: Services) -> None:
    lake = services.lake(next(iter(services.config.sources)))
    lake.sizes()
    lake.require_writable()


def _store(services: Services) -> Iterator[Finding]:
    if services.config.store.accept_expiry and not services.config.store.expire_after:
        yield advice(
            "store.accept_expiry",
            "Files that a lifecycle rule removes count as lost, and stop the purge. Set "
            "store.expire_after to the rule's age.",
        )
    for found in probe(services.store, services.config.store):
        subject, text = f"store: {found.name}", f"{found.detail} {found.fix}".strip()
        if not found.ok:
            yield problem(subject, text)
        else:
            yield advice(subject, text) if found.fix else Finding(subject, text)
