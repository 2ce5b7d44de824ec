"""Tries whatever a run relies on, and changes nothing in the database."""

from collections.abc import Generator, Iterator

from psycopg.sql import SQL
from pydantic import BaseModel

from retention_assets.config import Config
from retention_assets.config.values import Secret
from retention_assets.engine.advice.findings import Finding, advice, findings_of, problem
from retention_assets.engine.advice.source_checks import examine_source
from retention_assets.engine.context import Context
from retention_assets.errors import ConfigError, RetentionError
from retention_assets.postgres.database import Database
from retention_assets.postgres.ledger.audit import check_audit_sql
from retention_assets.postgres.replicas import replicas
from retention_assets.store.probe import probe

_SESSION = """
select current_user as role, current_database() as name, pg_is_in_recovery() as standby,
       current_setting('server_version') as version"""


def examine(config: Config) -> Iterator[Finding]:
    yield Finding("configuration", f"purging is {'on' if config.purge.enabled else 'off'}")
    yield from _unset_variables("alerts", config.alerts)
    with Context(config, register=False) as context:
        if (yield from _connects("database.url", context.database)):
            yield from _database(context)
        yield from findings_of("store", lambda: _store(context), "")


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
    except RetentionError as error:
        yield problem(setting, error)
        return False
    if session.standby:
        yield problem(setting, "This is a standby. Connect to the primary.")
    else:
        yield Finding(setting, f"{session.role} on {session.name}, PostgreSQL {session.version}")
    return True


def _database(context: Context) -> Iterator[Finding]:
    config, has_purger = context.config, True
    if config.database.purge_url:
        has_purger = yield from _connects("database.purge_url", context.purger)
    else:
        yield advice(
            "database.purge_url",
            "One role both archives and deletes. Set purge_url to a role of its own; "
            "`retention setup --grants` prints the SQL.",
        )
    has_ledger = yield from _ledger(context)
    yield from findings_of("standbys", lambda: _standbys(context), "none is connected")
    if audit_sql := config.purge.audit_sql:
        ledger = context.ledger(next(iter(config.sources)))
        yield from findings_of(
            "audit_sql", lambda: check_audit_sql(ledger, context.today(), audit_sql), "it can run"
        )
    for name in config.sources:
        yield from examine_source(context, name, has_ledger=has_ledger, has_purger=has_purger)


def _ledger(context: Context) -> Generator[Finding, None, bool]:
    try:
        context.require_ledger()
    except RetentionError as error:
        yield problem("ledger", str(error))  # the configuration is not at fault
        return False
    yield Finding("ledger", f"in schema {context.config.database.ledger_schema}")
    return True


def _standbys(context: Context) -> Iterator[Finding]:
    limits = context.config.limits
    for replica in replicas(context.database):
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
                "Mend it, or list it in limits.ignore_replicas.",
            )
        else:
            yield Finding(subject, f"{replica.lag:.0f} s behind")


def _store(context: Context) -> Iterator[Finding]:
    for found in probe(context.store, accept_expiry=context.config.store.accept_expiry):
        subject, text = f"store: {found.name}", f"{found.detail} {found.fix}".strip()
        yield Finding(subject, text) if found.ok else problem(subject, text)
