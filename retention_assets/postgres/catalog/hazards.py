"""What a DELETE would do besides removing its rows: cascades, triggers, lost large objects."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml
from psycopg.sql import SQL, Composable, Identifier

from retention_assets.postgres.catalog.children import find_children, name_in_config, unused_name
from retention_assets.postgres.catalog.references import Reference
from retention_assets.postgres.catalog.relations import read_relation
from retention_assets.postgres.compose import compose, joined
from retention_assets.postgres.database import Transaction, settings, use_search_path
from retention_assets.postgres.failures import APPEND_ONLY_ADVICE
from retention_assets.postgres.inspection import Inspection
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


def find_hazards(transaction: Transaction, inspection: Inspection) -> list[Hazard]:
    source = inspection.source
    found = [hazard for each in inspection.references for hazard in _of_reference(source, each)]
    for table in source.tables:
        partition_oids = list(table.partition_oids)
        for hook in transaction.rows(
            compose(_ON_DELETE, partition_oids=partition_oids, oid=table.oid)
        ):
            problem = f"The {hook.kind} {hook.name} on {table.label} acts on DELETE."
            if hook.kind == "rule":
                found.append(Hazard(problem, "Drop it, since it rewrites the purge's DELETE."))
            elif hook.name not in source.config.allow_triggers:
                fix = f"If it destroys nothing, list it in sources.{source.name}.allow_triggers."
                found.append(Hazard(problem, f"{fix} {APPEND_ONLY_ADVICE}"))
        found += _of_large_objects(transaction, source, table)
    return [*found, *_of_cascades(transaction, inspection)]  # last, since it ends in a line to copy


def publishing_deletes(transaction: Transaction, table: Table) -> list[str]:
    """The publications that would repeat a purge on their subscribers."""
    query = compose(_PUBLISHING_DELETES, partition_oids=list(table.partition_oids), oid=table.oid)
    return [row.pubname for row in transaction.rows(query)]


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


def _of_reference(source: Source, reference: Reference) -> Iterator[Hazard]:
    key, referrer, table = reference.key, reference.referrer, reference.table
    subject = f"The foreign key {reference.label}"
    unguarded = not (reference.followed or reference.keeps)
    if key.overwrites and unguarded and key.name not in source.config.allow_set_null:
        yield Hazard(
            f"{subject} overwrites its columns (ON DELETE SET) when {table.label} is purged.",
            f"If that link may be lost, list it in sources.{source.name}.allow_set_null.",
        )
    if reference.keeps and not reference.readable:
        yield Hazard(
            f"The role of database.url cannot read which rows {reference.label} refers to, so one "
            "such row fails the purge of its day.",
            "Run what `retention setup --grants` prints. Row-level security needs BYPASSRLS too.",
            blocks_purge=False,
        )
    if referrer.searchable.isdisjoint(key.join):
        yield Hazard(
            f"{subject} has no index, so each row purged from {table.label} costs a scan of it.",
            f"Run: {referrer.create_index(list(key.join))}",
            blocks_purge=referrer.bytes > MAX_UNINDEXED_REFERRER_BYTES,
        )


def _of_cascades(transaction: Transaction, inspection: Inspection) -> Iterator[Hazard]:
    source = inspection.source
    archived = inspection.archived_oids
    leaving = [
        r for r in inspection.references if r.key.cascades and r.key.referrer not in archived
    ]
    if not leaving:
        return
    problems = (
        f"The foreign key {each.label} cascades from {each.table.label} into rows that are not "
        "archived."
        for each in leaving
    )
    fix = "Drop ON DELETE CASCADE."
    if any(each.archived_by for each in leaving):
        fix = "Only some of its partitions are. Name the whole partitioned table in their place."
    elif not any(each.referrer.unsupported for each in leaving):
        fix = (
            f"To archive those rows too, give sources.{source.name} this line in place of any "
            f"`children` that it has: {_children_line(transaction, inspection)}"
        )
    yield Hazard(" ".join(problems), fix)


def _children_line(transaction: Transaction, inspection: Inspection) -> str:
    """The source's `children`, with every table that a cascade leads to.

    It is in YAML's flow style, which can be pasted at any indentation, however it was wrapped.
    """
    source = inspection.source
    whole = source.config.model_dump(mode="json", include={"children"}, exclude_defaults=True)
    sections: dict[int, dict[str, Any]] = {}
    for table in source.tables:
        sections[table.oid] = whole
        for name in filter(None, table.schema.path.split(".")):
            sections[table.oid] = sections[table.oid]["children"][name]
    parents = [read_relation(transaction, table.oid) for table in source.tables]
    taken = inspection.archived_oids
    for child in find_children(transaction, parents, taken, lambda each: each.key.cascades):
        siblings = sections[child.parent.oid].setdefault("children", {})
        names = {*siblings, *(column.name for column in child.parent.columns)}
        section = {"table": name_in_config(transaction, child.relation), "join": child.key.join}
        siblings[unused_name(child.relation.name.replace(".", "_"), names)] = section
        sections[child.relation.oid] = section
    flow = yaml.safe_dump(
        whole["children"], default_flow_style=True, sort_keys=False, width=math.inf
    )
    return f"children: {flow.strip()}"
