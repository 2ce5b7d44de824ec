"""Has PostgreSQL render a block as two values, so that Python never touches a single row."""

import json
from dataclasses import dataclass
from weakref import WeakSet

from psycopg import Connection
from psycopg.sql import SQL, Composable

from retention_assets.postgres.compose import compose, flattened, joined
from retention_assets.postgres.database import Transaction
from retention_assets.postgres.records.lines import lines_of
from retention_assets.postgres.records.rows import (
    TALLY,
    Tally,
    alias,
    key_text,
    links,
    number,
    tally_of,
    with_queries,
)
from retention_assets.postgres.records.spans import Span
from retention_assets.postgres.source import Keys, Source

_LINES = """
(select {line} as line, case when not r.final then {key} end as key,
        r.final, r.rel, r.place, r.writer from {tables} order by {order}) lines"""
_FITS = "count(*) <= 1 or count(*) <= {rows} and sum(octet_length(line)) <= {size}"
_RENDER = """
select 0, {tally}, sum(octet_length(line)),
       case when {fits} then coalesce(string_agg(line, '') filter (where final), '') end,
       case when {fits} then string_agg(line, '') filter (where not final) end,
       json_agg(key) filter (where not final)
from {lines}"""

_HEAP_BYTES = 30_000_000
_warmed: WeakSet[Connection] = WeakSet()


@dataclass(frozen=True)
class Rendering:
    tally: Tally
    size: int
    oversize: bool
    """The block is over the limits that were given, so its lines are left out."""
    final: bytes
    pending: bytes
    pending_keys: Keys

    @property
    def records(self) -> int:
        return self.tally.final[0] + self.tally.pending[0]


class Renderer:
    def __init__(self, source: Source) -> None:
        self._source = source
        lines = lines_of(source, source.root, ending="\n")

        def columns(names: tuple[str, ...]) -> list[Composable]:
            return [compose("r.{c}", c=alias(source.root, name)) for name in names]

        self._order = joined(alias(source.root, name) for name in source.order)
        parts = {"key": key_text(columns(source.root.schema.key)), **vars(lines)}
        self._lines = flattened(compose(_LINES, order=joined(columns(source.order)), **parts))

    def render(
        self, transaction: Transaction, condition: Composable, max_rows: int, max_bytes: int
    ) -> Rendering:
        """The records that meet `condition`."""
        fits = compose(_FITS, rows=max_rows, size=max_bytes)
        selects = [
            compose(_RENDER, tally=TALLY, fits=fits, lines=self._lines),
            *(tally_of(child, ", null" * 4) for child in self._source.tables[1:]),
        ]
        limit = compose("order by {order} limit {rows}", order=self._order, rows=max_rows + 1)
        result = transaction.raw(self._query(condition, limit, joined(selects, "\nunion all ")))[0]
        row = next(n for n in range(result.ntuples) if number(result, n, 0) == 0)
        final = result.get_value(row, 6)
        return Rendering(
            Tally.read(result),
            size=number(result, row, 5),
            oversize=final is None,
            final=final or b"",
            pending=result.get_value(row, 7) or b"",
            pending_keys=tuple(map(tuple, json.loads(result.get_value(row, 8) or b"[]"))),
        )

    def sample(self, transaction: Transaction, span: Span, rows: int) -> tuple[int, int]:
        """The count and the total bytes of up to `rows` of a span's records."""
        select = compose("select count(*), sum(octet_length(line)) from {it}", it=self._lines)
        limit = compose("limit {rows}", rows=rows)
        result = transaction.raw(self._query(span.condition(self._source), limit, select))[0]
        return number(result, 0, 0), number(result, 0, 1)

    def _query(self, condition: Composable, limit: Composable, select: Composable) -> Composable:
        root, *children = links(self._source, condition, whole=True)
        queries = [(root.name, root.select(limit)), *((c.name, c.select()) for c in children)]
        return joined([with_queries(queries), select], "\n")


def warm_heaps(transaction: Transaction) -> None:
    """Allocate and free one large buffer on each side of the connection.

    glibc then keeps freed buffers of up to that size for reuse. Otherwise it maps and unmaps
    each block's buffers, and the page faults add nearly half to the cost of rendering.
    """
    if transaction.connection not in _warmed:
        _warmed.add(transaction.connection)
        filler = SQL(f"select octet_length(repeat(repeat('.', {_HEAP_BYTES // 1000}), 1000))")
        transaction.prepend(filler)
        bytes(_HEAP_BYTES // 2)
