"""Refuses rows that two sources, or two records, would both claim."""

from psycopg.sql import SQL, Composable, Identifier

from retention_assets.config import Config
from retention_assets.config.model import table_names
from retention_assets.errors import ConfigError, Refused
from retention_assets.postgres.catalog.relations import find_table, read_relation
from retention_assets.postgres.compose import all_of, compose
from retention_assets.postgres.database import Transaction
from retention_assets.postgres.records.rows import alias, links, rows_of, with_queries
from retention_assets.postgres.source import Source, rule

_SHARED_CHILD = """
{queries} select 1 from {rows} p
where exists (select from {parent} twin where {twins}
              and (twin.tableoid, twin.ctid) <> (p.rel, p.place))
  and exists (select from {child} c where {join}) limit 1"""


Archived = dict[str, list[tuple[str, set[int]]]]
"""For each source, the name of each of its tables, with its oid and its partitions'."""


def find_archived(transaction: Transaction, config: Config) -> Archived:
    """Call it before anything replaces the role's own search path."""
    return {name: _tables(transaction, config, name) for name in config.sources}


def find_neighbours(config: Config, archived: Archived, name: str) -> list[str]:
    """The other sources on the same table. Each needs a `where`; any other sharing is refused."""
    config.source(name)  # refuses a name that it does not know
    others = [other for other in config.sources if other != name]
    own = archived[name]
    neighbours = []
    for other in others:
        theirs = archived[other]
        shared = next((label for label, mine in own for _, oids in theirs if mine & oids), None)
        if shared is None:
            continue
        scoped = config.source(name).where and config.source(other).where
        if not scoped or own[0][1] != theirs[0][1]:
            raise ConfigError(
                f"The sources {name} and {other} overlap on {shared}. Give each its own tables, "
                "or the same table and a `where` that keeps their rows apart."
            )
        neighbours.append(other)
    return neighbours


def _tables(transaction: Transaction, config: Config, name: str) -> list[tuple[str, set[int]]]:
    found = []
    for table in table_names(config.source(name)):
        try:
            partition_oids = read_relation(
                transaction, find_table(transaction, table)
            ).partition_oids
        except ConfigError:  # a missing table fails its own source, and no other
            partition_oids = ()
        found.append((table, set(partition_oids)))
    return found


def require_apart(
    transaction: Transaction, source: Source, day: Composable, neighbours: dict[str, str | None]
) -> None:
    """Refuse a day in which a row belongs to two sources, or a child row to two parents.

    `day` is true for its rows. `neighbours` has the `where` of each other source on the same table.
    """
    for other, scope in neighbours.items():
        both = all_of([day, rule(scope)])
        if transaction.value(
            compose("select 1 from {t} where {c} limit 1", t=source.root.sql, c=both)
        ):
            raise Refused(
                f"The sources {source.name} and {other} overlap: some rows of {source.root.label} "
                "meet the `where` of both. Make the two exclusive."
            )
    chain = links(source, day, day=SQL("1"))
    for child, link in zip(source.tables[1:], chain[1:], strict=True):
        parent, columns = source.tables[child.parent or 0], list(child.schema.join.values())
        if parent.is_unique(set(columns)):
            continue
        query = compose(
            _SHARED_CHILD,
            queries=with_queries([(each.name, each.select()) for each in chain]),
            rows=rows_of(parent),
            parent=parent.sql,
            twins=all_of(
                parent.equal(c, Identifier("twin", c), compose("p.{it}", it=alias(parent, c)))
                for c in columns
            ),
            child=child.sql,
            join=link.condition,
        )
        if transaction.value(query):
            raise Refused(
                f"Rows of {child.label} belong to several rows of {parent.label}, since "
                f"({', '.join(columns)}) repeats there. Join on columns that are unique."
            )
