"""What a DELETE would do besides removing its rows: cascades, triggers, lost large objects."""

from collections.abc import Iterator
from dataclasses import dataclass

from psycopg.sql import SQL, Composable, Identifier

from retention_assets.postgres.catalog.relations import ForeignKey, foreign_keys_to, read_relation
from retention_assets.postgres.compose import compose, joined
from retention_assets.postgres.database import Transaction, settings, use_search_path
from retention_assets.postgres.source import Source, Table

MAX_UNINDEXED_REFERRER_BYTES = 2**20

# Before PostgreSQL 15, a partition's copy of a user's trigger counts as internal.
_ON_DELETE = """
select distinct 'trigger' as kind, tgname as name from pg_trigger
where tgrelid = any({partition_oids}::oid[]) and (not tgisinternal or tgconstraint = 0)
  and tgenabled <> 'D' and tgtype & 8 <> 0
union all
select 'rule', rulename from pg_rewrite
where ev_class = {oid} and ev_type = '4' and ev_enabled <> 'D'"""

# A publication lists either a partitioned table or its partitions.
_PUBLISHING_DELETES = """
select distinct pubname from pg_publication join pg_publication_tables t using (pubname)
join pg_namespace n on n.nspname = t.schemaname
join pg_class c on (c.relnamespace, c.relname) = (n.oid, t.tablename)
where pubdelete
  and c.oid = any({partition_oids}::oid[]
                  || array(select relid::oid from pg_partition_ancestors({oid})))
order by pubname"""

_IS_LARGE_OBJECT = "exists (select from pg_largeobject_metadata large where large.oid = {v})"
# The first test spares the scan in a database that has no large object at all.
_ANY_LARGE_OBJECT = """
select case when exists (select from pg_largeobject_metadata)
            then exists (select from ({rows}) r where {refers}) end"""


@dataclass(frozen=True)
class Hazard:
    problem: str
    fix: str
    blocks_purge: bool = True

    def __str__(self) -> str:
        return f"{self.problem} {self.fix}"


def find_hazards(transaction: Transaction, source: Source) -> list[Hazard]:
    found: list[Hazard] = []
    for table in source.tables:
        partition_oids = list(table.partition_oids)
        for key in foreign_keys_to(transaction, table.partition_oids):
            found += _of_foreign_key(transaction, source, table, key)
        for hook in transaction.rows(
            compose(_ON_DELETE, partition_oids=partition_oids, oid=table.oid)
        ):
            problem = f"The {hook.kind} {hook.name} on {table.label} acts on DELETE."
            if hook.kind == "rule":
                found.append(Hazard(problem, "Drop it, since it rewrites the purge's DELETE."))
            elif hook.name not in source.config.allow_triggers:
                fix = f"If it destroys nothing, list it in sources.{source.name}.allow_triggers."
                found.append(Hazard(problem, fix))
        found += _of_large_objects(transaction, source, table)
    return found


def publishing_deletes(transaction: Transaction, table: Table) -> list[str]:
    """The publications that would repeat a purge on their subscribers."""
    query = compose(_PUBLISHING_DELETES, partition_oids=list(table.partition_oids), oid=table.oid)
    return [row.pubname for row in transaction.rows(query)]


def refers_to_itself(transaction: Transaction, source: Source) -> bool:
    """Whether the source's own table has a foreign key into the source."""
    partition_oids = tuple(oid for table in source.tables for oid in table.partition_oids)
    return any(
        key.referrer in source.root.partition_oids
        for key in foreign_keys_to(transaction, partition_oids)
    )


def _of_large_objects(transaction: Transaction, source: Source, table: Table) -> Iterator[Hazard]:
    """The archive has only a large object's number. `vacuumlo` destroys one that no row names."""
    for name, shape in table.shapes.items():
        if not shape.holds("oid"):
            continue
        refers = shape.any_value(Identifier("r", name), "oid", _IS_LARGE_OBJECT)
        transaction.prepend(*settings(timezone="UTC"), use_search_path(source.search_path))
        if transaction.value(compose(_ANY_LARGE_OBJECT, rows=_rows(source, table), refers=refers)):
            yield Hazard(
                f"The column {table.label}.{name} refers to large objects. The archive has only "
                "their numbers, so their content would be lost.",
                f"Store the content as bytea, leave those rows out with sources.{source.name}."
                "where or, if the content may be lost, list the column in omit_columns.",
            )


def _rows(source: Source, table: Table) -> Composable:
    """A query for the rows of a table that belong to the source, on any day."""
    columns = joined(Identifier(column.name) for column in table.schema.columns)
    alias, condition = "", source.scope
    if table.parent is not None:
        parents = _rows(source, source.tables[table.parent])
        query = "exists (select from ({parents}) p where {join})"
        alias, condition = "c", compose(query, parents=parents, join=table.joins_parent)
    query = "select {columns} from {table} {alias} where {condition}"
    return compose(query, columns=columns, table=table.sql, alias=SQL(alias), condition=condition)


def _of_foreign_key(
    transaction: Transaction, source: Source, table: Table, key: ForeignKey
) -> Iterator[Hazard]:
    referrer = read_relation(transaction, key.referrer)
    subject = f"The foreign key {key.name} of {referrer.name}"
    # Through a configured join it can reach only children that we delete, and prove, ourselves.
    followed = any(
        key.referrer in child.partition_oids and child.schema.join.items() <= key.join.items()
        for child in source.children(table)
    )
    if key.cascades and not followed:
        # A table that is in the source already cannot be added as another child.
        in_source = any(key.referrer in other.partition_oids for other in source.tables)
        yield Hazard(
            f"{subject} cascades from {table.label} into rows that are not archived.",
            "Drop its ON DELETE CASCADE."
            if in_source
            else f"Configure {referrer.name} as a child with that join, or drop ON DELETE CASCADE.",
        )
    if key.overwrites and not followed and key.name not in source.config.allow_set_null:
        yield Hazard(
            f"{subject} overwrites its columns (ON DELETE SET) when {table.label} is purged.",
            f"If that link may be lost, list it in sources.{source.name}.allow_set_null.",
        )
    if referrer.searchable.isdisjoint(key.join):
        yield Hazard(
            f"{subject} has no index, so each row purged from {table.label} costs a scan of it.",
            f"Run: {referrer.create_index(list(key.join))}",
            blocks_purge=referrer.bytes > MAX_UNINDEXED_REFERRER_BYTES,
        )
