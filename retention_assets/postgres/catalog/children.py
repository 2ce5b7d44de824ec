"""Works out from foreign keys which tables belong under a source, and by which join."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

from retention_assets.postgres.catalog.relations import (
    ForeignKey,
    Relation,
    foreign_keys_to,
    read_relation,
)
from retention_assets.postgres.compose import compose
from retention_assets.postgres.database import Transaction


@dataclass(frozen=True)
class Child:
    relation: Relation
    parent: Relation
    key: ForeignKey

    @property
    def optional(self) -> bool:
        """Whether a row can have a NULL in the key, and so no parent."""
        return not all(self.relation.column(name).not_null for name in self.key.join)

    @property
    def doubts(self) -> tuple[bool, ...]:
        """The signs that this key does not lead to the row's owner. Fewer sort first."""
        identifies = set(self.key.join) <= set(self.relation.primary_key)
        return self.optional, not self.key.cascades, not identifies


def find_children(
    transaction: Transaction,
    parents: Sequence[Relation],
    taken: Collection[int],
    follows: Callable[[Child], bool],
) -> list[Child]:
    """At any depth, each after its parent. A table is listed once, by its best and nearest key.

    `taken` are the oids of the tables and partitions that have a place already.
    """

    def candidates(parent: Relation) -> Iterator[Child]:
        for key in foreign_keys_to(transaction, parent.partition_oids):
            child = Child(read_relation(transaction, key.referrer), parent, key)
            if follows(child) and key.referrer != parent.oid and not child.relation.unsupported:
                yield child

    reached, waiting = {parent.oid: parent for parent in parents}, list[Child]()
    unread = list(parents)
    for parent in unread:  # the list grows as we go
        for child in candidates(parent):
            if set(taken).isdisjoint(child.relation.partition_oids):
                waiting.append(child)
                if reached.setdefault(child.relation.oid, child.relation) is child.relation:
                    unread.append(child.relation)

    def rank(child: Child) -> tuple[bool, ...]:
        """A table waits while its best key leads to a table that has no place yet."""
        best = min(each.doubts for each in waiting if each.relation.oid == child.relation.oid)
        return child.doubts > best, *child.doubts

    found, placed = [], {parent.oid for parent in parents}
    while ready := [child for child in waiting if child.parent.oid in placed]:
        found.append(chosen := min(ready, key=rank))
        placed.add(chosen.relation.oid)
        oids = set(chosen.relation.partition_oids)
        waiting = [each for each in waiting if oids.isdisjoint(each.relation.partition_oids)]
    return found


def name_in_config(transaction: Transaction, relation: Relation) -> str:
    """With its schema, unless that is public and no other schema has a table of that name."""
    namesakes = transaction.value(
        compose("select count(*) from pg_class where relname = {name}", name=relation.name)
    )
    bare = relation.namespace == "public" and namesakes == 1
    return relation.name if bare else f"{relation.namespace}.{relation.name}"


def unused_name(stem: str, taken: set[str]) -> str:
    """A name for a source or a child, which is then taken."""
    name, number = stem, 1
    while name in taken:
        number += 1
        name = f"{stem}_{number}"
    taken.add(name)
    return name
