"""What `retention setup --grants` prints: the least that each of the three roles needs."""

import logging
import re
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from typing import Any, NamedTuple

from psycopg.sql import SQL, Composable, Identifier

from retention_assets.config import Config
from retention_assets.errors import ConfigError, DatabaseError, Unavailable
from retention_assets.ledger import installation
from retention_assets.ledger.purges import users_statement
from retention_assets.postgres.catalog.inspect import inspect_source
from retention_assets.postgres.catalog.leaves import read_leaves
from retention_assets.postgres.catalog.overlap import find_archived
from retention_assets.postgres.catalog.references import Reference, find_references
from retention_assets.postgres.catalog.relations import MAX_NAME_BYTES, schema_exists
from retention_assets.postgres.compose import compose, joined
from retention_assets.postgres.database import Database, Transaction
from retention_assets.postgres.source import Source, names_in
from retention_assets.postgres.wal import may_compress

log = logging.getLogger(__name__)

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
grant execute on function {ledger}.retention_mark(uuid) to {role};
grant select on {ledger}.tb_log_archive_marker to {role};
grant select on {ledger}.tb_log_archive_version, {ledger}.retention_window to {role};
grant select, insert on {ledger}.tb_log_archive_event, {ledger}.tb_log_archive_restore to {role};
grant select, insert, update on {ledger}.tb_log_archive_source, {ledger}.tb_log_archive_run,
    {ledger}.tb_log_archive_hold, {ledger}.tb_log_archive_checkpoint to {role}"""

_PURGER = """
grant select on {ledger}.tb_log_archive_hold to {role};
grant select, insert, update on {ledger}.tb_log_archive_checkpoint to {role}"""

_COMPRESS = "grant set on parameter wal_compression to {role}"

# These identify a row version. A grant on some columns does not cover them unless it names them.
_SYSTEM_COLUMNS = ("tableoid", "ctid", "xmin")

# A plan names partitions, but the privilege that counts is the one on their root.
_NAMED = """
select n.nspname, c.relname from pg_class c join pg_namespace n on n.oid = c.relnamespace
where c.oid = coalesce(pg_partition_root({name}::regclass), {name}::regclass)"""

# An identity column's sequence needs no privilege, and appears in a plan without the cast.
_NEXTVAL = re.compile(r"nextval\('((?:[^']|'')+)'::regclass\)")


class Need(NamedTuple):
    privilege: str
    namespace: str
    relation: str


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
    for_purger: list[Composable] = []
    sources = []
    references: list[Reference] = []
    for name in config.sources:
        with database.transaction("read") as transaction:
            archived = find_archived(transaction, config)
            source = inspect_source(transaction, config, name)
            references += find_references(transaction, config, source, archived)
            reads |= _table_needs(source, "select") | _rule_needs(transaction, source)
            searched |= {each for each in source.search_path if schema_exists(transaction, each)}
            if source.config.truncate_partitions:
                for_purger += _truncate_grants(transaction, source, Identifier(roles.purger))
        deletes |= _table_needs(source, "delete")
        sources.append(source)
    readable = _readable_columns(sources)
    with database.transaction("read") as transaction:
        here = Identifier(transaction.value(SQL("select current_database()")))
        installing = installation.pending_migrations(transaction, schema)
        if may_compress(transaction, "set with grant option"):
            for_purger.append(compose(_COMPRESS, role=Identifier(roles.purger)))

    def part(role: str, purpose: str, on_ledger: str, needs: set[Need]) -> Iterator[Composable]:
        to = Identifier(role)
        namespaces = sorted({schema, *searched, *(need.namespace for need in needs)})
        creating = compose(_CREATE_ROLE, name=role, role=to).as_string()
        yield compose(
            "\n-- {purpose}\ndo {body}", purpose=SQL(purpose), body=_dollar_quoted(creating)
        )
        yield compose("grant connect on database {here} to {to}", here=here, to=to)
        yield compose(
            "grant usage on schema {s} to {to}", s=joined(map(Identifier, namespaces)), to=to
        )
        for need in sorted(needs):
            what: Composable = SQL(need.privilege)
            if columns := readable.get(need):
                what = compose("select ({columns})", columns=joined(map(Identifier, columns)))
            on = Identifier(need.namespace, need.relation)
            yield compose("grant {what} on {on} to {to}", what=what, on=on, to=to)
        yield compose(on_ledger.strip(), ledger=Identifier(schema), role=to)

    audit = _audit_needs(database, config)
    archiver = f"The archiver, for database.url{' and read_url' * bool(config.database.read_url)}."
    statements = [
        SQL("set client_encoding = 'UTF8'"),
        SQL("begin"),
        *installing,
        *part(roles.application, "The application reads.", _APPLICATION, reads),
        *part(roles.archiver, archiver, _ARCHIVER, reads | audit),
        *_reference_grants(references, Identifier(roles.archiver)),
        *part(roles.purger, "The purger, for database.purge_url.", _PURGER, reads | deletes),
        *for_purger,
        SQL("\ncommit;"),
    ]
    return joined(statements, ";\n").as_string()


def _truncate_grants(
    transaction: Transaction, source: Source, to: Composable
) -> Iterator[Composable]:
    """A leaf inherits no privileges. Those on its table are there for pg_partman to copy."""
    for table in source.tables:
        leaves = read_leaves(transaction, source, table.partition_oids)
        if not leaves:
            continue
        # Pending rows are put back with INSERT, which takes all their columns.
        what: Composable = SQL("select, insert" if source.config.final_when else "select")
        if table.omitted:
            readable = (*(column.name for column in table.schema.columns), *_SYSTEM_COLUMNS)
            what = compose("select ({columns})", columns=joined(map(Identifier, readable)))
        schemas = joined(map(Identifier, sorted({leaf.namespace for leaf in leaves})))
        yield compose("grant usage on schema {s} to {to}", s=schemas, to=to)
        on = joined([table.sql, *(leaf.sql for leaf in leaves)], ",\n    ")
        yield compose("grant truncate, {what} on {on} to {to}", what=what, on=on, to=to)


def _reference_grants(references: list[Reference], to: Composable) -> Iterator[Composable]:
    """The columns of foreign keys, by which the archiver sees which records must stay."""
    columns: dict[tuple[str, str], set[str]] = {}
    keeping = [each for each in references if each.keeps]
    for each in keeping:
        referrer, referred = each.referrer, each.table.schema
        own = {*each.key.join, *(_SYSTEM_COLUMNS if each.own else ())}
        columns.setdefault((referrer.namespace, referrer.name), set()).update(own)
        for name in set(referred.omitted).intersection(each.key.join.values()):
            log.warning(
                "%s.%s is omitted, but %s refers to it, so it is granted.",
                referred.label,
                name,
                each.label,
            )
            columns.setdefault((referred.namespace, referred.name), set()).add(name)
    for namespace in sorted(
        {schema for each in keeping for schema in each.schemas} - {"pg_catalog"}
    ):
        yield compose("grant usage on schema {s} to {to}", s=Identifier(namespace), to=to)
    for table, names in sorted(columns.items()):
        listed = joined(map(Identifier, sorted(names)))
        yield compose("grant select ({c}) on {on} to {to}", c=listed, on=Identifier(*table), to=to)


def _dollar_quoted(body: str) -> Composable:
    """Between dollar signs, with a tag that no name in it can end."""
    tag = "$role$"
    while tag[:-1] in body:
        tag = tag[:-1] + "_$"
    return SQL(f"{tag} {body} {tag}")


def _table_needs(source: Source, privilege: str) -> set[Need]:
    return {Need(privilege, table.schema.namespace, table.schema.name) for table in source.tables}


def _readable_columns(sources: list[Source]) -> dict[Need, list[str]]:
    """The columns to grant in place of the whole table, for each table that omits some."""
    in_rules = names_in(*(text for s in sources for text in (s.config.where, s.config.final_when)))
    tables = [
        (Need("select", table.schema.namespace, table.schema.name), table.schema)
        for source in sources
        for table in source.tables
    ]
    # Two sources can share a table, and omit different columns.
    whole = {need for need, table in tables if not table.omitted}
    readable: dict[Need, list[str]] = {}
    for need, table in tables:
        if need in whole:
            continue
        needed = [name for name in table.omitted if name in in_rules]
        for name in needed:
            log.warning(
                "%s.%s is omitted, but a `where` or `final_when` names it, so it is granted.",
                table.label,
                name,
            )
        names = [*(column.name for column in table.columns), *needed, *_SYSTEM_COLUMNS]
        readable[need] = list(dict.fromkeys([*readable.get(need, ()), *names]))
    return readable


def _rule_needs(transaction: Transaction, source: Source) -> set[Need]:
    """`where` and `final_when` may look at other tables."""
    query = compose(
        "select {scope}, {final} from {table}",
        scope=source.scope,
        final=source.final,
        table=source.root.sql,
    )
    return _plan_needs(transaction, query)


def _audit_needs(database: Database, config: Config) -> set[Need]:
    if not config.purge.audit_sql:
        return set()
    source = next(iter(config.sources))
    statement = users_statement(config.purge.audit_sql, source, config.start_date, "{}")
    try:
        with database.transaction("read") as transaction:
            needs = _plan_needs(transaction, statement)
    except Unavailable:
        raise
    except DatabaseError as error:
        raise ConfigError(f"purge.audit_sql cannot be planned. {error}") from None
    privileges = {need.privilege for need in needs}
    if not privileges <= {"select", "insert", "update", "usage"}:
        raise ConfigError("purge.audit_sql may not delete or merge. Write an INSERT.")
    if privileges.isdisjoint({"insert", "update"}):
        log.warning("purge.audit_sql writes no table itself. Grant what its function needs.")
    return needs


def _plan_needs(transaction: Transaction, statement: Composable) -> set[Need]:
    """The privileges for the tables and sequences in a statement's query plan."""
    explain = compose("explain (verbose, format json) {it}", it=statement)
    (((plan, *_),),) = transaction.alone(explain).fetchall()
    needs = set()
    for privilege, name in _uses(plan["Plan"]):
        ((namespace, relation),) = transaction.rows(compose(_NAMED, name=name))
        needs.add(Need(privilege, namespace, relation))
    return needs


def _uses(node: dict[str, Any]) -> Iterator[tuple[str, str]]:
    if "Relation Name" in node:
        table = Identifier(node["Schema"], node["Relation Name"]).as_string()
        writes = node["Node Type"] == "ModifyTable"
        yield node["Operation"].lower() if writes else "select", table
        if "Output" in node or "Conflict Arbiter Indexes" in node:
            yield "select", table
        if node.get("Conflict Resolution") == "UPDATE":
            yield "update", table
    for output in node.get("Output", ()):
        for sequence in _NEXTVAL.findall(output):
            yield "usage", sequence.replace("''", "'")
    for child in node.get("Plans", ()):
        yield from _uses(child)
