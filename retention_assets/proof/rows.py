"""Two ways to read a block's online rows: as their lines, and as a digest of their row versions.

One expression computes that digest for the rendering, the gate and the DELETE. Each of them
reaches a record's children through `links`, so they cannot disagree on which rows a record has.
"""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from datetime import date

from psycopg.sql import SQL, Composable

from retention_assets.format.manifest import sha256
from retention_assets.format.schema import Definition
from retention_assets.postgres.compose import compose, joined
from retention_assets.postgres.database import Transaction
from retention_assets.postgres.inspection import Inspection
from retention_assets.postgres.records.lines import lines_of
from retention_assets.postgres.records.rows import (
    FINGERPRINT,
    alias,
    links,
    number,
    rows_of,
    texts,
    with_queries,
)
from retention_assets.postgres.records.snapshot import VALUE_SETTINGS
from retention_assets.postgres.records.spans import Bound, sort_keys

# One row for each table or partition. In the WITH query {rows}, `rel`, `place` and `writer` are
# each row's tableoid, ctid and xmin. A partition has its own columns in the catalog, which can be
# altered while it is detached. A log's rows mostly come in ctid order, so the sort costs one pass.
# Sorting pending rows apart from final ones would spoil that order.
_VERSIONS_OF_TABLE = """
select {position} as position, rel::int8, {fingerprint} as fingerprint,
       concat_ws(' ', rel, pg_relation_filenode(rel),
           (select array_agg(xmin order by attnum) from pg_attribute
            where attrelid = rel and attnum > 0)) as layout,
       {final} as final, {pending} as pending
from (select final, rel, place, writer from {rows} {unless} order by rel, place) versions
group by versions.rel"""

_UNLESS = "where (rel, place) not in (select * from unnest({oids}::oid[], {ctids}::tid[]))"

_COUNT_AND_DIGEST = """json_build_array(count(*) filter (where {which}), encode(sha256(
    array_send(array_agg(place) filter (where {which})) ||
    array_send(array_agg(writer) filter (where {which}))), 'hex'))"""

# `filled` is the size of the lines so far. No line beyond the limit is joined to the others, so the
# server builds no value much larger than a block, or than one line.
_LINES = """
(select *, sum(octet_length(line)) over (rows unbounded preceding) as filled
 from (select ({line}) collate "C" as line, r.final, r.rel, r.place
       from {tables} order by {order}) lines) lines"""

_FITS = "count(*) <= 1 or count(*) <= {rows} and max(filled) <= {size}"
_HAS_ROOM = "(filled <= {size} or filled = octet_length(line))"

_RENDER = """
select max(filled), {versions},
       case when {fits} then coalesce(string_agg(line, '') filter (where final and {room}), '') end,
       case when {fits} then string_agg(line, '') filter (where not final and {room}) end,
       {ctids}
from {lines}"""

_SIZES = "select octet_length({line}), {keys} from {tables} order by {keys}"

_CTIDS = "json_agg(json_build_array(rel::int8, place)) filter (where final)"

_READS_AS_A_NAME = re.compile(r"(reg[a-z]+|aclitem)(\[\])?")

Ctid = tuple[int, str]
"""A row's tableoid and ctid, which together tell it from every other row in a snapshot."""


@dataclass(frozen=True)
class Versions:
    """Which row versions some records are made of. Counts have one item for each table."""

    final: str
    """Equal for two readings only if their final records have the same content."""
    pending: str
    final_counts: tuple[int, ...]
    pending_counts: tuple[int, ...]
    fingerprint: int
    final_by_partition: dict[int, int]
    """The count of final rows in each table or partition that has any, by its oid."""

    @property
    def records(self) -> int:
        return self.final_counts[0] + self.pending_counts[0]


@dataclass(frozen=True)
class Rendering:
    versions: Versions
    """Of exactly the rows that gave these lines: one statement returns both."""
    size: int
    oversize: bool
    """The block is over the limits that were given, so its lines are left out."""
    final: bytes
    pending: bytes
    ctids: list[Ctid]
    """Of each final line's row, if they were asked for."""


class RowReader:
    def __init__(self, inspection: Inspection, days: Collection[date] = ()) -> None:
        """With `days`, it is for their records only."""
        source = self._source = inspection.source.during(days)
        order = joined(map(self._column, source.order))
        if not source.root.schema.key:
            # A line's bytes break ties: any type has them, and a rewrite keeps them.
            rows, order = rows_of(source.root), joined([order, SQL("line")])
        elif len(source.tables) > 1:
            rows = rows_of(source.root)
        else:  # sort the rows, whose large values are still in TOAST, and not their lines
            rows = compose("(select * from {r} r order by {o})", r=rows_of(source.root), o=order)
        lines = lines_of(source, source.root, ending="\n", rows=rows)
        self._lines = compose(_LINES, order=order, **vars(lines))
        self.versions_sql = self._versions_sql(SQL("0"))
        """The digest of the rows in the WITH queries that `links` names. `parse` reads it."""
        # Everything besides the row versions that decides what the lines say.
        self._definition = [
            inspection.database,
            inspection.types_signature,
            joined([*VALUE_SETTINGS, self._lines]).as_string(),
            source.definition.model_dump_json(),
        ]

    @property
    def versions_fix_content(self) -> bool:
        """False if a column reads as the name of a table or a role, which can be renamed."""
        return not any(map(_READS_AS_A_NAME.fullmatch, _type_names(self._source.definition)))

    def versions(
        self,
        transaction: Transaction,
        condition: Composable,
        *,
        fingerprint: bool = False,
        without: Collection[Ctid] = (),
    ) -> Versions:
        """Of the records that meet `condition`. This reads none of their content.

        The fingerprint costs a sixth more, and is 0 unless it is asked for. The rows in `without`
        are left out, whichever table they are in.
        """
        queries = [(link.name, link.select()) for link in links(self._source, condition)]
        versions = self.versions_sql
        if fingerprint or without:
            versions = self._versions_sql(FINGERPRINT if fingerprint else SQL("0"), without)
        select = compose("select {versions}", versions=versions)
        (result,) = transaction.raw(joined([with_queries(queries), select], "\n"))
        return self.parse(result.get_value(0, 0))

    def render(
        self,
        transaction: Transaction,
        condition: Composable,
        max_rows: int,
        max_bytes: int,
        *,
        with_ctids: bool = False,
    ) -> Rendering:
        """PostgreSQL joins the lines into two values, so that Python never touches a single row."""
        select = compose(
            _RENDER,
            versions=self.versions_sql,
            fits=compose(_FITS, rows=max_rows, size=max_bytes),
            room=compose(_HAS_ROOM, size=max_bytes),
            ctids=SQL(_CTIDS if with_ctids else "null"),
            lines=self._lines,
        )
        (result,) = transaction.raw(self._query(condition, max_rows + 1, select))
        versions, final, pending, ctids = (result.get_value(0, n) for n in range(1, 5))
        return Rendering(
            self.parse(versions),
            size=number(result, 0, 0),
            oversize=final is None,
            final=final or b"",
            pending=pending or b"",
            ctids=[(oid, ctid) for oid, ctid in json.loads(ctids or b"[]")],
        )

    def sizes(
        self, transaction: Transaction, condition: Composable, rows: int
    ) -> list[tuple[Bound, int]]:
        """The sort keys and the line's bytes of up to `rows` of the records, in order."""
        lines = lines_of(self._source, self._source.root, ending="\n")
        select = compose(_SIZES, keys=joined(sort_keys(self._source, self._column)), **vars(lines))
        (result,) = transaction.raw(self._query(condition, rows, select))
        found = (texts(result, row) for row in range(result.ntuples))
        return [(values[1:], int(values[0])) for values in found]

    def parse(self, value: bytes | None) -> Versions:
        groups = json.loads(value or b"[]")

        def digest(kind: str) -> str:
            own = sorted(
                (g["position"], f"{g['layout']} {g[kind][1]}") for g in groups if g[kind][0]
            )
            return sha256(json.dumps([self._definition, own]).encode())

        def counts(kind: str) -> tuple[int, ...]:
            return tuple(
                sum(g[kind][0] for g in groups if g["position"] == position)
                for position in range(len(self._source.tables))
            )

        return Versions(
            digest("final"),
            digest("pending"),
            counts("final"),
            counts("pending"),
            fingerprint=sum(g["fingerprint"] for g in groups),
            final_by_partition={g["rel"]: g["final"][0] for g in groups if g["final"][0]},
        )

    def _versions_sql(self, fingerprint: Composable, without: Collection[Ctid] = ()) -> Composable:
        oids, ctids = [oid for oid, _ in without], [place for _, place in without]
        tables = (
            compose(
                _VERSIONS_OF_TABLE,
                position=table.position,
                rows=rows_of(table),
                unless=compose(_UNLESS, oids=oids, ctids=ctids) if without else SQL(""),
                fingerprint=fingerprint,
                final=compose(_COUNT_AND_DIGEST, which=SQL("final")),
                pending=compose(_COUNT_AND_DIGEST, which=SQL("not final")),
            )
            for table in self._source.tables
        )
        return compose("(select json_agg(v) from ({t}) v)", t=joined(tables, " union all"))

    def _column(self, name: str) -> Composable:
        return compose("r.{column}", column=alias(self._source.root, name))

    def _query(self, condition: Composable, rows: int, select: Composable) -> Composable:
        limit = compose("limit {rows}", rows=rows)
        root, *children = links(self._source, condition, whole=True)
        queries = [(root.name, root.select(limit)), *((c.name, c.select()) for c in children)]
        return joined([with_queries(queries), select], "\n")


def _type_names(definition: Definition) -> list[str]:
    return [
        *(column.type for table in definition.tables for column in table.columns),
        *(kind.base for kind in definition.types if kind.base),
        *(name for kind in definition.types for _, name in kind.attributes),
    ]
