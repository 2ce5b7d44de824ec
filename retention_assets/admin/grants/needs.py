"""The privileges that a source's tables and a user's own SQL need. The SQL's plan tells."""

import logging
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from psycopg.sql import Composable, Identifier

from retention_assets.config import Config
from retention_assets.errors import ConfigError, DatabaseError, Unavailable
from retention_assets.ledger.audit import users_statement
from retention_assets.postgres.compose import compose
from retention_assets.postgres.database import Database, Transaction
from retention_assets.postgres.source import Source

log = logging.getLogger(__name__)

# A plan names partitions, but the privilege that counts is the one on their root.
_NAMED = """
select n.nspname, c.relname from pg_class c join pg_namespace n on n.oid = c.relnamespace
where c.oid = coalesce(pg_partition_root({name}::regclass), {name}::regclass)"""

# An identity column's sequence needs no privilege, and stands in a plan without the cast.
_NEXTVAL = re.compile(r"nextval\('((?:[^']|'')+)'::regclass\)")


class Need(NamedTuple):
    privilege: str
    namespace: str
    relation: str


def of_tables(source: Source, privilege: str) -> set[Need]:
    return {Need(privilege, table.schema.namespace, table.schema.name) for table in source.tables}


def of_rules(transaction: Transaction, source: Source) -> set[Need]:
    """`where` and `final_when` may look at other tables."""
    query = compose(
        "select {scope}, {final} from {table}",
        scope=source.scope,
        final=source.final,
        table=source.root.sql,
    )
    return _of_plan(transaction, query)


def of_audit_sql(database: Database, config: Config) -> set[Need]:
    if not config.purge.audit_sql:
        return set()
    source = next(iter(config.sources))
    statement = users_statement(config.purge.audit_sql, source, config.start_date, "{}")
    try:
        with database.transaction("read") as transaction:
            needs = _of_plan(transaction, statement)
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


def _of_plan(transaction: Transaction, statement: Composable) -> set[Need]:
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
