"""Two ways to read a block's online rows: as their lines, and as a digest of their row versions.

The rendering, the gate and the DELETE all reach a record's children through `links`, so they cannot
disagree on which rows a record has.
"""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from datetime import date
from functools import lru_cache

from psycopg.pq.abc import PGresult
from psycopg.sql import SQL, Composable

from retention_assets.format.manifest import sha256
from retention_assets.format.schema import Definition
from retention_assets.postgres.compose import compose, joined
from retention_assets.postgres.database import Transaction
from retention_assets.postgres.inspection import Inspection
from retention_assets.postgres.records.lines import lines_of
from retention_assets.postgres.records.rows import (
    FINGERPRINT,
    Link,
    alias,
    links,
    named,
    rows_of,
    texts,
    with_queries,
)
from retention_assets.postgres.records.snapshot import VALUE_SETTINGS
from retention_assets.postgres.records.spans import Bound, sort_keys
from retention_assets.postgres.source import Table
from retention_assets.proof.versions import Ctid, Versions, aggregates, digest, final_ctids

_LINES = """
(select ({line}) collate "C" as line, r.final, r.rel, r.place, r.writer
 from {tables} order by {order}) lines"""

# Only lines that have `room` are joined, so the server builds no value much larger than a block, or
# than one line. If any had none, no line is returned.
_RENDER = """
select {versions}, {fingerprint} as fingerprint, sum(octet_length(line)) as size,
       case when {fits} then coalesce(string_agg(line, null) filter (where final and {room}), '')
       end as final,
       case when {fits} then string_agg(line, null) filter (where not final and {room})
       end as pending
from {lines}"""

_FITS = """(count(*) <= 1 or count(*) <= {rows} and sum(octet_length(line)) <= {size})
           and bool_and({room}) is not false"""
_WITH_RUNNING_SIZE = """
(select *, sum(octet_length(line)) over (rows unbounded preceding) as filled from {lines}) lines"""
_ROOM_BY_RUNNING_SIZE = "(filled <= {size} or filled = octet_length(line))"
_ROOM_IF_SHORT = "octet_length(line) <= 4 * {size}::int8 / {rows}"

_SIZES = "select octet_length({line}), {keys} from {tables} order by {keys}"

_READS_AS_A_NAME = re.compile(r"(reg[a-z]+|aclitem)(\[\])?")


@dataclass(frozen=True)
class Rendering:
    versions: Versions
    """Of exactly the rows that gave these lines: one statement returns both."""
    fingerprint: int
    size: int
    oversize: bool
    """The block is over the limits that were given, so its lines are left out."""
    final: bytes
    pending: bytes
    ctids: list[Ctid]
    """Of each final line's row, if they were asked for."""


class _AnyDay:
    """The SQL that is the same for every day of a source."""

    def __init__(self, inspection: Inspection) -> None:
        source = inspection.source

        def column(name: str) -> Composable:
            return compose("r.{column}", column=alias(source.root, name))

        order = joined(map(column, source.order))
        if not source.root.schema.key:
            # A line's bytes break ties: any type has them, and a rewrite keeps them.
            rows, order = rows_of(source.root), joined([order, SQL("line")])
        elif len(source.tables) > 1:
            rows = rows_of(source.root)
        else:  # sort the rows, whose large values are still in TOAST, and not their lines
            rows = compose("(select * from {r} r order by {o})", r=rows_of(source.root), o=order)
        lines = lines_of(source, source.root, ending="\n", rows=rows)
        self.lines = compose(_LINES, order=order, **vars(lines))
        unsorted = lines_of(source, source.root, ending="\n")
        self.sizes = compose(_SIZES, keys=joined(sort_keys(source, column)), **vars(unsorted))
        self.versions = _side_by_side([_listing(table) for table in source.tables])
        # Everything besides the row versions that decides what the lines say.
        definition = [
            inspection.database,
            inspection.types_signature,
            joined([*VALUE_SETTINGS, self.lines]).as_string(),
            source.definition.model_dump_json(),
        ]
        self.definition = sha256(json.dumps(definition).encode())


_any_day = lru_cache(maxsize=8)(_AnyDay)


class RowReader:
    def __init__(self, inspection: Inspection, days: Collection[date] = ()) -> None:
        """With `days`, it is for their records only."""
        self._source, shared = inspection.source.during(days), _any_day(inspection)
        self._lines, self._sizes, self._definition = shared.lines, shared.sizes, shared.definition
        self.select_versions = shared.versions
        """Lists the rows in the WITH queries that `links` names. `parse` reads its result."""

    @property
    def versions_fix_content(self) -> bool:
        """False if a column reads as the name of a table or a role, which can be renamed."""
        return not any(map(_READS_AS_A_NAME.fullmatch, _type_names(self._source.definition)))

    def versions(
        self,
        transaction: Transaction,
        condition: Composable,
        *,
        rows: int | None = None,
        without: bytes = b"",
    ) -> Versions:
        """Of the records that meet `condition`, or any `rows` of them. It reads no content."""
        query = _query(links(self._source, condition), rows, self.select_versions)
        (result,) = transaction.raw(query)
        return self.parse(result, without)

    def render(
        self,
        transaction: Transaction,
        condition: Composable,
        max_rows: int,
        max_bytes: int,
        *,
        with_ctids: bool = False,
        long_lines: bool = True,
    ) -> Rendering:
        """PostgreSQL joins the lines into two values, so that Python never touches a single row.

        Without `long_lines` it is a tenth quicker, but one line far above its share of `max_bytes`
        makes the block oversize.
        """
        limits = {"rows": max_rows, "size": max_bytes}
        room = compose(_ROOM_BY_RUNNING_SIZE if long_lines else _ROOM_IF_SHORT, **limits)
        root, *children = self._source.tables
        lines = compose(
            _RENDER,
            versions=aggregates(root),
            fingerprint=FINGERPRINT,
            fits=compose(_FITS, room=room, **limits),
            room=room,
            lines=compose(_WITH_RUNNING_SIZE, lines=self._lines) if long_lines else self._lines,
        )
        select = _side_by_side([lines, *(_listing(child, FINGERPRINT) for child in children)])
        chain = links(self._source, condition, whole=True)
        (result,) = transaction.raw(_query(chain, max_rows + 1, select))
        size, final, pending = (named(result, name)[0] for name in ("size", "final", "pending"))
        return Rendering(
            self.parse(result),
            fingerprint=sum(int(each or 0) for each in named(result, "fingerprint")),
            size=int(size or 0),
            oversize=final is None,
            final=final or b"",
            pending=pending or b"",
            ctids=final_ctids(result) if with_ctids else [],
        )

    def sizes(
        self, transaction: Transaction, condition: Composable, rows: int
    ) -> list[tuple[Bound, int]]:
        """The sort keys and the line's bytes of up to `rows` of the records, in order."""
        chain = links(self._source, condition, whole=True)
        (result,) = transaction.raw(_query(chain, rows, self._sizes))
        found = (texts(result, row) for row in range(result.ntuples))
        return [(values[1:], int(values[0])) for values in found]

    def parse(self, result: PGresult, without: bytes = b"") -> Versions:
        return digest(self._definition, result, without)


def _query(chain: list[Link], rows: int | None, select: Composable) -> Composable:
    root, *children = chain
    limit = compose("limit {rows}", rows=rows)
    queries = [(root.name, root.select(limit)), *((c.name, c.select()) for c in children)]
    return joined([with_queries(queries), select], "\n")


def _listing(table: Table, fingerprint: Composable | int = 0) -> Composable:
    parts = {"versions": aggregates(table), "fingerprint": fingerprint, "rows": rows_of(table)}
    return compose("select {versions}, {fingerprint} as fingerprint from {rows}", **parts)


def _side_by_side(selects: list[Composable]) -> Composable:
    """Each gives one row."""
    tables = (compose("({it}) t{n}", it=each, n=SQL(str(n))) for n, each in enumerate(selects))
    return compose("select * from {all}", all=joined(tables))


def _type_names(definition: Definition) -> list[str]:
    return [
        *(column.type for table in definition.tables for column in table.columns),
        *(kind.base for kind in definition.types if kind.base),
        *(name for kind in definition.types for _, name in kind.attributes),
    ]
