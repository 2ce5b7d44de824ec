"""Which columns may say when a row was written, and where a table's history begins."""

import re
from dataclasses import dataclass
from datetime import date, datetime, timedelta

from psycopg.sql import Identifier

from retention_assets.days import day_of
from retention_assets.postgres.catalog.relations import Relation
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


@dataclass(frozen=True)
class TimeCandidate:
    name: str
    kind: Kind
    indexed: bool


def time_candidates(transaction: Transaction, relation: Relation) -> list[TimeCandidate]:
    """The likeliest first. A number counts only if its name speaks of a time."""
    types = Types(transaction, (column.type_oid for column in relation.columns))
    ranked = []
    for place, column in enumerate(relation.columns):
        kind, words = KINDS.get(types.base_name(column.type_oid)), snake_case(column.name)
        if kind is None or (kind in EPOCH_KINDS and not _TIMELIKE.search(words)):
            continue
        indexed = column.name in relation.indexed
        doubts = (bool(_CHANGES.search(words)), not _WRITTEN.search(words), kind in EPOCH_KINDS)
        rank = (*doubts, not indexed, not column.not_null, place)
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
