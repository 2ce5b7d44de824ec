"""One source's queries. Each reads the window and the rows in one statement, so in one snapshot.

What never changes is rendered once: composing it for every page would cost as much as the query.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from psycopg.sql import SQL, Composable, Identifier

from retention_assets.format.schema import Column
from retention_assets.online.answers import InvalidQuery
from retention_assets.postgres.compose import all_of, compose, joined
from retention_assets.postgres.database import use_search_path
from retention_assets.postgres.source import Source, Table

# The columns of a result. Every statement starts with the first two.
WINDOW, CURSOR_PURGED, POSITION, _RECORD = 0, 1, 2, slice(3, None)

_WINDOW = """(select row_to_json(w)::text from (
    select online_from, archived_before, timezone from {ledger}.retention_window
    where source = {source}) w)"""

# The outer join keeps the window when no row matches.
_PAGE = """
select {window}, {cursor_purged}, array_to_json(array[{position}])::text {columns}
from (select) one left join (
    select {inner} from {table} where {conditions} order by {order} limit {limit}
) "rows 0" on true order by {outer_order}"""

_COUNTS = """
select {window}, false, c.* from (select) one left join (
    select {value}, count(*), count(*) filter (where not {final}),
           (sum(count(*)) over ())::int8, (sum(count(*) filter (where not {final})) over ())::int8
    from {table} where {conditions} group by 1 order by 2 desc, 1 limit {limit}
) c on true order by 4 desc, 3"""

_CHILDREN = """(select coalesce(json_agg("child row".*), '[]') from (
    select {columns} from {table} {alias} where {join} {order}) "child row") as {field}"""


class Statements:
    def __init__(self, source: Source, ledger_schema: str) -> None:
        self.source = source
        # Resolve names in the rules as the purge does, and keep a float in a cursor exact.
        self.settings = (
            _text(use_search_path(source.search_path)),
            "set local extra_float_digits = 3",
        )
        self.window = _text(compose(_WINDOW, ledger=Identifier(ledger_schema), source=source.name))
        self._table = _text(source.root.sql)
        # With no key, a cursor would skip the other rows that have the last row's time.
        self._tie_breakers = () if source.root.schema.key else ("tableoid", "ctid")
        self.order = (*source.order, *self._tie_breakers)
        self._order = [_text(Identifier(name)) for name in self.order]
        selected = [*_selected(source.root), *map(Identifier, self._tie_breakers)]
        self._selected = _text(joined(selected))
        self._record = _text(self._columns(source.root))
        self._position = _text(joined(map(self._exact_text, self.order)))
        self._always = _text(
            compose("{time} is not null and {scope}", time=source.time.sql, scope=source.scope)
        )
        self._names = {
            f"{table.schema.path}.{column.name}" if table.position else column.name: (table, column)
            for table in reversed(source.tables)
            for column in table.schema.columns
        }

    def page(
        self,
        conditions: Sequence[str],
        limit: int,
        *,
        descending: bool = False,
        cursor_purged: str = "false",
        whole: bool = True,
    ) -> str:
        """Each row is the window, `cursor_purged`, its position and, if `whole`, its columns."""
        order = [f"{name} desc" if descending else name for name in self._order]
        return _PAGE.format(
            window=self.window,
            cursor_purged=cursor_purged,
            position=self._position,
            columns=f", {self._record}" if whole else "",
            inner=self._selected if whole else ", ".join(self._order),
            table=self._table,
            conditions=" and ".join([self._always, *conditions]),
            order=", ".join(order),
            outer_order=", ".join(f'"rows 0".{name}' for name in order),
            limit=limit,
        )

    def record(self, names: Sequence[str], row: Sequence[Any]) -> dict[str, Any]:
        """The record in one row of a page, given the names of the result's columns."""
        record = dict(zip(names[_RECORD], row[_RECORD], strict=True))
        for name in self._tie_breakers:
            record.pop(name, None)
        return record

    def counts(self, conditions: Sequence[str], by: str | None, limit: int) -> str:
        """Each row is the window, false, a value, its two counts and the two overall counts."""
        if by is not None and self._find(by)[0].position:
            raise InvalidQuery(f"Count by a column of {self.source.root.label}, not of a child.")
        return _COUNTS.format(
            window=self.window,
            value="null::int" if by is None else _text(Identifier(by)),
            final=_text(self.source.final),
            table=self._table,
            conditions=" and ".join([self._always, *conditions]),
            limit=limit,
        )

    def beyond(self, position: Sequence[str], descending: bool) -> Composable:
        """Rows after the cursor. The time is also compared alone, so that partitions are pruned."""
        time = self.source.time.literal(position[0])
        return compose(
            "{column} {sign}= {time} and ({order}) {sign} ({position})",
            column=self.source.time.sql,
            sign=SQL("<" if descending else ">"),
            time=time,
            order=SQL(", ".join(self._order)),
            position=joined([time, *(compose("{text}", text=text) for text in position[1:])]),
        )

    def cursor_purged(self, position: Sequence[str], boundary: datetime) -> str:
        """True if a purge has passed the cursor."""
        time = self.source.time
        return f"{_text(time.literal(position[0]))} < {_text(time.at(boundary))}"

    def matching(self, where: Mapping[str, Any]) -> Composable:
        """The conditions on one child must all hold for one and the same of its rows."""
        wanted = [(*self._find(name), value) for name, value in where.items()]

        def of(table: Table, alias: Composable) -> list[Composable]:
            found: list[Composable] = [
                compose(
                    "{alias}.{column} is null" if value is None else "{alias}.{column} = {value}",
                    alias=alias,
                    column=Identifier(column.name),
                    value=value,
                )
                for owner, column, value in wanted
                if owner is table
            ]
            for child in self.source.children(table):
                if below := of(child, _alias(child)):
                    exists = "exists (select from {table} {alias} where {all})"
                    every = all_of([_join(child, alias), *below])
                    found.append(compose(exists, table=child.sql, alias=_alias(child), all=every))
            return found

        return all_of(of(self.source.root, self.source.root.sql))

    def _find(self, name: str) -> tuple[Table, Column]:
        if name not in self._names:
            raise InvalidQuery(
                f"{self.source.name} has no column {name!r}. "
                f"Use one of: {', '.join(sorted(self._names))}."
            )
        return self._names[name]

    def _columns(self, table: Table) -> Composable:
        columns = [joined([_alias(table), name], ".") for name in _selected(table)]
        for child in self.source.children(table):
            key = joined(map(Identifier, child.schema.key))
            columns.append(
                compose(
                    _CHILDREN,
                    columns=self._columns(child),
                    table=child.sql,
                    alias=_alias(child),
                    join=_join(child, _alias(table)),
                    order=compose("order by {key}", key=key) if child.schema.key else SQL(""),
                    field=Identifier(child.schema.field),
                )
            )
        return joined(columns)

    def _exact_text(self, name: str) -> Composable:
        """JSON writes times in ISO form, whatever the connection's DateStyle."""
        is_time = self.source.root.base_types.get(name) in ("timestamptz", "timestamp", "date")
        template = "to_json({alias}.{column})" if is_time else "to_json({alias}.{column}::text)"
        return compose(template, alias=_alias(self.source.root), column=Identifier(name))


def _text(part: Composable) -> str:
    return part.as_string()


def _alias(table: Table) -> Composable:
    return Identifier(f"rows {table.position}")


def _selected(table: Table) -> list[Composable]:
    """Without `omit_columns`, `*` also takes a column that is added after we looked."""
    if not table.omitted:
        return [SQL("*")]
    return [Identifier(column.name) for column in table.schema.columns]


def _join(child: Table, parent: Composable) -> Composable:
    return all_of(
        child.equal(
            a, joined([_alias(child), Identifier(a)], "."), joined([parent, Identifier(b)], ".")
        )
        for a, b in child.schema.join.items()
    )
