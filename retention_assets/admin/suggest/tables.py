"""What the catalog suggests for a source: its key and children, and which tables look like logs."""

from dataclasses import dataclass, field

from retention_assets.admin.suggest.time import TimeCandidate, time_candidates
from retention_assets.errors import ConfigError
from retention_assets.ledger import installation
from retention_assets.postgres.catalog.foreign_keys import foreign_keys_to
from retention_assets.postgres.catalog.relations import Relation, read_relation
from retention_assets.postgres.compose import compose
from retention_assets.postgres.database import Transaction

_MOST_LISTED = 20
_MOST_EXAMINED = 200

_TABLES = """
select c.oid, pg_size_pretty(t.bytes) as size
from pg_class c join pg_namespace n on n.oid = c.relnamespace, lateral (
    select sum(pg_total_relation_size(oid)) as bytes from unnest(
        array(select c.oid union select relid from pg_partition_tree(c.oid))) oid) t
where c.relkind in ('r', 'p') and not c.relispartition and c.relname <> all({ours})
  and n.nspname !~ '^pg_|^information_schema$'
order by t.bytes desc, n.nspname, c.relname limit {most}"""


@dataclass(frozen=True)
class Likely:
    table: str
    size: str
    time: TimeCandidate


@dataclass(frozen=True)
class Tree:
    """A table, with the tables that its foreign keys make children."""

    relation: Relation
    table: str
    join: dict[str, str]
    children: list["Tree"] = field(default_factory=list)
    others: list[tuple[str, str]] = field(default_factory=list)
    """The name and table of each further foreign key that refers to it."""


def likely_sources(transaction: Transaction) -> list[Likely]:
    """The largest tables that have a column for when a row was written."""
    found: list[Likely] = []
    for row in transaction.rows(
        compose(_TABLES, ours=list(installation.TABLES), most=_MOST_EXAMINED)
    ):
        relation = read_relation(transaction, row.oid)
        times = time_candidates(transaction, relation)
        if times and not relation.unsupported:
            found.append(Likely(_spelled(transaction, relation), row.size, times[0]))
        if len(found) == _MOST_LISTED:
            break
    return found


def _spelled(transaction: Transaction, relation: Relation) -> str:
    """With its schema, unless that is public and no other schema has a table of that name."""
    namesakes = transaction.value(
        compose("select count(*) from pg_class where relname = {name}", name=relation.name)
    )
    bare = relation.namespace == "public" and namesakes == 1
    return relation.name if bare else f"{relation.namespace}.{relation.name}"


def unique_key(relation: Relation) -> list[str]:
    """The shortest set of NOT NULL columns that has a unique index, if there is one."""
    filled = [column.name for column in relation.columns if column.not_null]
    keys = ([name for name in filled if name in key] for key in relation.unique if key <= {*filled})
    return min(keys, key=len, default=[])


def trees(transaction: Transaction, roots: list[Relation]) -> list[Tree]:
    """Level by level, so that each table stands once, as near to a source's own table as it can."""
    taken: set[int] = set()
    for root in roots:
        if root.unsupported:
            raise ConfigError(
                f"{root.name} is {root.unsupported}. Name a plain or natively partitioned table."
            )
        if not taken.isdisjoint(root.partition_oids):
            raise ConfigError(f"{root.name} overlaps another table that is named. Name it once.")
        taken.update(root.partition_oids)
    found = [Tree(root, _spelled(transaction, root), {}) for root in roots]
    waiting = list(found)
    for parent in waiting:
        keys = foreign_keys_to(transaction, parent.relation.partition_oids)
        for key in sorted(keys, key=lambda key: not key.cascades):
            referrer = read_relation(transaction, key.referrer)
            table = _spelled(transaction, referrer)
            # SET NULL says that the rows are meant to outlive what they refer to.
            if (
                key.overwrites
                or referrer.unsupported
                or not taken.isdisjoint(referrer.partition_oids)
            ):
                parent.others.append((key.name, table))
                continue
            taken.update(referrer.partition_oids)
            parent.children.append(Tree(referrer, table, key.join))
        waiting += parent.children
    return found
