"""The SQL that gives the application, the archiver and the purger the least that each needs."""

from collections.abc import Iterator
from dataclasses import astuple, dataclass

from psycopg.sql import SQL, Composable, Identifier

from retention_assets.admin.grants.needs import Need, of_audit_sql, of_rules, of_tables
from retention_assets.config import Config
from retention_assets.errors import ConfigError
from retention_assets.ledger import installation
from retention_assets.postgres.catalog.inspect import inspect_source
from retention_assets.postgres.catalog.relations import MAX_NAME_BYTES, schema_exists
from retention_assets.postgres.compose import compose, joined
from retention_assets.postgres.database import Database
from retention_assets.postgres.row_security import admitting

_CREATE_ROLE = """begin
    if not exists (select from pg_roles where rolname = {name}) then
        create role {role} login;
    end if;
end"""

_APPLICATION = """
grant select on {ledger}.retention_window to {role};
grant execute on function {ledger}.retention_assert_online(text, timestamptz, timestamptz)
    to {role}"""

_ARCHIVER = """
grant pg_read_all_stats to {role};
grant select on {ledger}.tb_log_archive_version, {ledger}.retention_window to {role};
grant select, insert on {ledger}.tb_log_archive_event to {role};
grant select, insert, update on {ledger}.tb_log_archive_source, {ledger}.tb_log_archive_run,
    {ledger}.tb_log_archive_hold to {role};
grant select, update on {ledger}.tb_log_archive_checkpoint to {role}"""

_PURGER = """
grant select on {ledger}.tb_log_archive_hold to {role};
grant select, insert, update on {ledger}.tb_log_archive_checkpoint to {role}"""


@dataclass(frozen=True)
class Roles:
    application: str
    archiver: str
    purger: str

    def __post_init__(self) -> None:
        names = astuple(self)
        if len(set(names)) < len(names):
            raise ConfigError("The three roles need three names, or one gets another's privileges.")
        for name in names:
            reserved = name in ("public", "none") or name.startswith("pg_")
            if reserved or not name.isprintable() or not 0 < len(name.encode()) <= MAX_NAME_BYTES:
                raise ConfigError(
                    f"{name!r} cannot name a role. Use 1 to 63 bytes, and not public, none or pg_*."
                )


def grants_script(database: Database, config: Config, roles: Roles) -> str:
    """Changes nothing. The script installs the ledger first if that is still to be done."""
    schema = config.database.ledger_schema
    reads: set[Need] = set()
    deletes: set[Need] = set()
    searched: set[str] = set()
    for name in config.sources:
        with database.transaction("read") as transaction:
            source = inspect_source(transaction, config, name)
            reads |= of_tables(source, "select") | of_rules(transaction, source)
            searched |= {each for each in source.search_path if schema_exists(transaction, each)}
        deletes |= of_tables(source, "delete")
    with database.transaction("read") as transaction:
        here = Identifier(transaction.value(SQL("select current_database()")))
        installed = installation.is_installed(transaction, schema)
        installing = [] if installed else [installation.installing(transaction, schema)]

    def part(role: str, purpose: str, on_ledger: str, needs: set[Need]) -> Iterator[Composable]:
        to = Identifier(role)
        namespaces = sorted({schema, *searched, *(need.namespace for need in needs)})
        creating = compose(_CREATE_ROLE, name=role, role=to).as_string()
        yield compose("\n-- {purpose}\ndo {body}", purpose=SQL(purpose), body=_quoted(creating))
        yield compose("grant connect on database {here} to {to}", here=here, to=to)
        yield compose(
            "grant usage on schema {s} to {to}", s=joined(map(Identifier, namespaces)), to=to
        )
        for privilege, *relation in sorted(needs):
            grant = "grant {privilege} on {relation} to {to}"
            yield compose(grant, privilege=SQL(privilege), relation=Identifier(*relation), to=to)
        yield compose(on_ledger.strip(), ledger=Identifier(schema), role=to)
        admit = admitting(role, schema, installation.TABLES).as_string()
        yield compose("-- If the ledger has row security:\ndo {body}", body=_quoted(admit))

    audit = of_audit_sql(database, config)
    statements = [
        SQL("set client_encoding = 'UTF8'"),
        SQL("begin"),
        *installing,
        *part(roles.application, "The application reads.", _APPLICATION, reads),
        *part(roles.archiver, "The archiver, for database.url.", _ARCHIVER, reads | audit),
        *part(roles.purger, "The purger, for database.purge_url.", _PURGER, reads | deletes),
        SQL("\ncommit;"),
    ]
    return joined(statements, ";\n").as_string()


def _quoted(body: str) -> Composable:
    """Between dollar signs, with a tag that no name in it can end."""
    tag = "$role$"
    while tag[:-1] in body:
        tag = tag[:-1] + "_$"
    return SQL(f"{tag} {body} {tag}")
