"""The `final_when` rules that a table's columns and their values suggest."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from psycopg import sql

from retention_assets.admin.suggest import snake_case
from retention_assets.postgres.catalog.relations import Relation
from retention_assets.postgres.catalog.types import Types
from retention_assets.postgres.compose import compose
from retention_assets.postgres.database import Transaction

_SAMPLE_ROWS = 10_000
_MOST_VALUES = 20
_LONGEST_VALUE = 40

_STATUS = re.compile(r"status|state|result|outcome|phase|stage")
_STATUS_TYPES = ("text", "varchar", "bpchar", "char", "int2", "int4", "int8")
_ENDED = re.compile(r"finish|complet|clos|resolv|processed|deliver|(^|_)(end|sent|done)")
_PENDING = re.compile(
    r"pend|queue|run|progress|process(?!ed)|wait|start|retry|schedul|sending|draft|init"
    r"|(\b|_)(new|open|created|active|locked|un(sent|processed|resolved))(\b|_)",
    re.IGNORECASE,
)
_FINAL = re.compile(
    r"ok|done|success(ful)?|succeeded|fail(ed|ure)?|error|completed?|finished|cancell?ed|aborted"
    r"|timeout|timed[ _]out|expired|rejected|denied|skipped|delivered|processed|closed|resolved",
    re.IGNORECASE,
)

_LABELS = "select enumlabel as value from pg_enum where enumtypid = {type} order by enumsortorder"

# The statistics cover the whole table, and the sample also a table that has none yet.
_SAMPLE_VALUES = """
select left({column}::text, {longest} + 1) collate "C" as value
from (select {column} from {table} limit {rows}) sample where {column} is not null
union select rtrim(unnest(most_common_vals::text::text[])) from pg_stats
where (schemaname, tablename, attname) = ({schema}, {name}, {column_name})
order by 1 limit {most} + 1"""

Evidence = Literal["clear", "unclear", "none"]
"""Whether a column says which rows are pending, only hints that some may be, or does neither."""


@dataclass(frozen=True)
class RuleCandidate:
    rule: str
    evidence: Evidence
    left_out: tuple[str, ...] = ()
    """The values that sound pending."""


def rule_candidates(transaction: Transaction, relation: Relation) -> Iterator[RuleCandidate]:
    """Each rule lists the final values, so rows in a state that is added later stay online."""
    types = Types(transaction, (column.type_oid for column in relation.columns))
    for column in relation.columns:
        base, words = types.base_name(column.type_oid), snake_case(column.name)
        name = transaction.value(compose("select quote_ident({name})", name=column.name))
        is_status = bool(_STATUS.search(words))
        if base == "bool" and _PENDING.search(words):
            yield RuleCandidate(f"not {name}", "unclear")
        elif base == "bool":
            yield RuleCandidate(name, "unclear" if _ENDED.search(words) else "none")
        elif base in ("timestamptz", "timestamp", "date", "int8") and _ENDED.search(words):
            if not column.not_null:
                yield RuleCandidate(f"{name} is not null", "unclear")
        elif base in _STATUS_TYPES and is_status:
            values = _sample_values(transaction, relation, column.name)
            if len(values) <= _MOST_VALUES and all(len(v) <= _LONGEST_VALUE for v in values):
                yield _rule_from_values(name, values, is_status)
        elif labels := transaction.rows(compose(_LABELS, type=column.type_oid)):
            yield _rule_from_values(name, [label.value for label in labels], is_status)


def _rule_from_values(name: str, values: list[str], is_status: bool) -> RuleCandidate:
    """A status column counts even if no row is pending now: rows are pending only briefly."""
    pending = tuple(value for value in values if _PENDING.search(value))
    final = [value for value in values if value not in pending]
    listed = ", ".join(sql.Literal(value).as_string().strip() for value in final)
    evidence: Evidence = "none"
    if is_status or pending:
        evidence = "clear" if final and all(map(_FINAL.fullmatch, final)) else "unclear"
    return RuleCandidate(f"{name} in ({listed or '...'})", evidence, pending)


def _sample_values(transaction: Transaction, relation: Relation, column: str) -> list[str]:
    """Just enough to tell whether the values are too many, or too long, to be states."""
    query = compose(
        _SAMPLE_VALUES,
        column=sql.Identifier(column),
        table=relation.sql,
        schema=relation.namespace,
        name=relation.name,
        column_name=column,
        rows=_SAMPLE_ROWS,
        most=_MOST_VALUES,
        longest=_LONGEST_VALUE,
    )
    return [row.value for row in transaction.rows(query)]
