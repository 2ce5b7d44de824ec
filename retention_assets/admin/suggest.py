"""What the catalog suggests for a source: its tables, key and time column."""

import re
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta

from psycopg.sql import Identifier

from retention_assets.days import day_of
from retention_assets.errors import ConfigError
from retention_assets.ledger import installation
from retention_assets.postgres.catalog.children import Child, find_children, name_in_config
from retention_assets.postgres.catalog.relations import (
    ForeignKey,
    Relation,
    foreign_keys_to,
    read_relation,
)
from retention_assets.postgres.catalog.types import Types
from retention_assets.postgres.compose import compose
from retention_assets.postgres.database import Transaction
from retention_assets.postgres.time_column import EPOCH_KINDS, KINDS, Kind

_CHEAP_SCAN_BYTES = 256 * 2**20

_WRITTEN = re.compile(r"creat|insert|occur|logged|receiv|^(event_?)?(time|timestamp|ts|at|date)$")
_CHANGES = re.compile(
    r"updat|modif|chang|expir|delet|finish|complet|clos|last|next|until|(\b|_)end"
)
_TIMELIKE = re.compile(r"(time|stamp|date|epoch|created|(^|_)(at|on|ts|clock))(_?(s|ms|us|ns))?$")

# Earlier values stand for "unknown", and would make thousands of empty partitions.
_OLDEST = "select min({time}) from {table} where {time} >= '1980-01-01' and {time} < now()"

_MOST_LISTED = 20
_MOST_EXAMINED = 200

_SECRET = re.compile(
    r"(passw(or)?d|passphrase|secret|token|credential|authorization|cookie|card_?number"
    r"|(api|access|private|secret|session|signing)_?key|(^|_)(pwd|jwt|otp|ssn|cvv|cvc))"
    r"s?(_?(hash|digest|value|header|encrypted|json))?$"
)

_TABLES = """
select c.oid, pg_size_pretty(t.bytes) as size
from pg_class c join pg_namespace n on n.oid = c.relnamespace, lateral (
    select sum(pg_total_relation_size(oid)) as bytes from unnest(
        array(select c.oid union select relid from pg_partition_tree(c.oid))) oid) t
where c.relkind in ('r', 'p') and not c.relispartition and c.relname <> all({ours})
  and n.nspname !~ '^pg_|^information_schema$'
order by t.bytes desc, n.nspname, c.relname limit {most}"""


@dataclass(frozen=True)
class TimeCandidate:
    name: str
    kind: Kind
    indexed: bool


def time_candidates(transaction: Transaction, relation: Relation) -> list[TimeCandidate]:
    """The likeliest first. A number counts only if its name speaks of a time."""
    types = Types(transaction, (column.type_oid for column in relation.columns))
    ranked = []
    for position, column in enumerate(relation.columns):
        kind, words = KINDS.get(types.base_name(column.type_oid)), snake_case(column.name)
        if kind is None or (kind in EPOCH_KINDS and not _TIMELIKE.search(words)):
            continue
        indexed = column.name in relation.indexed
        doubts = (bool(_CHANGES.search(words)), not _WRITTEN.search(words), kind in EPOCH_KINDS)
        rank = (*doubts, not indexed, not column.not_null, position)
        ranked.append((rank, TimeCandidate(column.name, kind, indexed)))
    return [candidate for _, candidate in sorted(ranked, key=lambda pair: pair[0])]


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


def first_day(
    transaction: Transaction, relation: Relation, time: TimeCandidate, zone: str
) -> date | None:
    """None if there is no row, or if the answer takes a long scan or a guess at a unit."""
    if time.kind in EPOCH_KINDS or not (time.indexed or relation.bytes <= _CHEAP_SCAN_BYTES):
        return None
    oldest: date | None = transaction.value(
        compose(_OLDEST, time=Identifier(time.name), table=relation.sql)
    )
    if not isinstance(oldest, datetime):
        return oldest
    # No two zones are over 26 hours apart, so this is early enough whichever the column is in.
    return day_of(oldest, zone) if oldest.tzinfo else (oldest - timedelta(hours=26)).date()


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
    key: ForeignKey | None
    """To its parent."""
    secrets: list[str]
    """The columns that look as if they hold passwords, tokens or the like."""
    children: list[Tree] = field(default_factory=list)
    others: list[tuple[ForeignKey, str]] = field(default_factory=list)
    """Each foreign key that refers to it from a table that is not archived, and that table."""

    @property
    def join(self) -> dict[str, str]:
        return self.key.join if self.key else {}


def likely_sources(transaction: Transaction) -> list[Likely]:
    """The largest tables that have a column for when a row was written."""
    found: list[Likely] = []
    for row in transaction.rows(
        compose(_TABLES, ours=list(installation.TABLES), most=_MOST_EXAMINED)
    ):
        relation = read_relation(transaction, row.oid)
        times = time_candidates(transaction, relation)
        if times and not relation.unsupported:
            found.append(Likely(name_in_config(transaction, relation), row.size, times[0]))
        if len(found) == _MOST_LISTED:
            break
    return found


def _secret_columns(transaction: Transaction, relation: Relation) -> list[str]:
    """By name. A flag, a number or a time, such as `token_count`, is no secret."""
    types = Types(transaction, (column.type_oid for column in relation.columns))
    return [
        column.name
        for column in relation.columns
        if _SECRET.search(snake_case(column.name))
        and types.base_name(column.type_oid) not in {"bool", "int2", "int4", *KINDS}
    ]


def unique_key(relation: Relation) -> list[str]:
    """The shortest set of NOT NULL columns that has a unique index, if there is one."""
    filled = [column.name for column in relation.columns if column.not_null]
    keys = ([name for name in filled if name in key] for key in relation.unique if key <= {*filled})
    return min(keys, key=len, default=[])


def _is_child(child: Child) -> bool:
    """SET NULL, or a key that may be NULL, says that the rows outlive what they refer to."""
    return child.key.cascades or not (child.key.overwrites or child.optional)


def trees(transaction: Transaction, roots: list[Relation]) -> list[Tree]:
    """With the tables that a DELETE cascades into, and those whose rows cannot be without it."""
    taken: set[int] = set()
    for root in roots:
        if root.unsupported:
            raise ConfigError(
                f"{root.name} is {root.unsupported}. Name a plain or natively partitioned table."
            )
        if not taken.isdisjoint(root.partition_oids):
            raise ConfigError(f"{root.name} overlaps another table that is named. Name it once.")
        taken.update(root.partition_oids)

    def tree(relation: Relation, key: ForeignKey | None) -> Tree:
        secrets = _secret_columns(transaction, relation)
        return Tree(relation, name_in_config(transaction, relation), key, secrets)

    found = {root.oid: tree(root, None) for root in roots}
    children = find_children(transaction, roots, taken, _is_child)
    for child in children:
        found[child.relation.oid] = tree(child.relation, child.key)
        found[child.parent.oid].children.append(found[child.relation.oid])
        taken.update(child.relation.partition_oids)
    for parent in found.values():
        for key in foreign_keys_to(transaction, parent.relation.partition_oids):
            if key.referrer not in taken:
                table = name_in_config(transaction, read_relation(transaction, key.referrer))
                parent.others.append((key, table))
    return [found[root.oid] for root in roots]
