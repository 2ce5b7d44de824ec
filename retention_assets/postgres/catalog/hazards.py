"""What in the schema would make a DELETE do more, or less, than remove the rows that it names."""

from collections.abc import Iterator
from dataclasses import dataclass

from retention_assets.postgres.catalog.foreign_keys import ForeignKey, foreign_keys_to
from retention_assets.postgres.catalog.relations import read_relation
from retention_assets.postgres.compose import compose
from retention_assets.postgres.database import Transaction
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
                found.append(Hazard(problem, "Drop it, since it rewrites our statement."))
            elif hook.name not in source.config.allow_triggers:
                fix = f"If it destroys nothing, list it in sources.{source.name}.allow_triggers."
                found.append(Hazard(problem, fix))
    return found


def refers_to_itself(transaction: Transaction, source: Source) -> bool:
    """Whether the source's own table has a foreign key into the source."""
    partition_oids = tuple(oid for table in source.tables for oid in table.partition_oids)
    return any(
        key.referrer in source.root.partition_oids
        for key in foreign_keys_to(transaction, partition_oids)
    )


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
        # A table stands in a source only once.
        taken = any(key.referrer in other.partition_oids for other in source.tables)
        yield Hazard(
            f"{subject} cascades from {table.label} into rows that are not archived.",
            "Drop its ON DELETE CASCADE."
            if taken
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
