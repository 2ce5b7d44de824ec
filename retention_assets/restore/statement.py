"""The one statement that inserts a block's records with their children. PostgreSQL parses them."""

from collections.abc import Collection

from psycopg.sql import SQL, Composable, Identifier

from retention_assets.format.schema import EXACT_FIELD, Column, Definition, TableSchema
from retention_assets.postgres.compose import all_of, compose, joined
from retention_assets.postgres.records.rows import with_queries
from retention_assets.restore.destination import Destination, Slot, Target

_RECORDS = """
select {outputs}, r.line <= $2::int8 as purged
from rows from (json_to_recordset(convert_from($1, 'UTF8')::json) as ({fields}))
    with ordinality r ({aliases}, line)"""
_CHILDREN = """
select {outputs}, p.purged
from {above} p, rows from (json_to_recordset(p.{nested}) as ({fields})) r ({aliases})"""
# `found` is null if the key is free, and else whether it is this very row that has it. The offset
# keeps it to one probe a row.
_ROWS = """
select * from (select *, {found} as found from ({parsed}) x offset 0) x
where found is null or purged and not found"""
_INSERT = """
insert into {table} ({columns}) overriding system value
select {values} from {rows} x where {room} returning {result} as line"""
_ALTERED = """(select count(*) from (
    select row({values})::text from {rows} x except all select line from {added}) altered)"""


class Statement:
    def __init__(self, destination: Destination, definition: Definition) -> None:
        self._destination, self._time_column = destination, definition.time_column
        self._tables: dict[str, tuple[TableSchema, Target]] = {}
        for table in definition.tables:
            target = destination.target(table)
            if target and (table.parent_path is None or table.parent_path in self._tables):
                self._tables[table.path] = table, target
        self.targets = [target for _, target in self._tables.values()]

    def sql(self, empty: bool) -> Composable:
        """$1 is the records, as a JSON array, and $2 how many of the first ones are purged.

        It gives three arrays, each by table: whether a purged row's key was taken, the rows
        inserted, and the rows that a trigger altered.
        """
        queries, clashes, inserted, altered = [], [], [], []
        room = SQL("found is null" if self._destination.unique and not empty else "true")
        for table, target in self._tables.values():
            rows, added = self._name("rows", table.path), self._name("added", table.path)
            names = [c.name for c in table.columns if c.name in target.slots]
            names = [name for name in names if not target.slots[name].generated]
            parts = {
                "table": target.sql,
                "columns": joined(map(Identifier, names)),
                "values": joined(_parsed(table, name) for name in names),
                "rows": rows,
                "added": added,
                "room": room,
            }
            parts["result"] = compose("row({columns})::text" if target.triggers else "1", **parts)
            insert = compose(_INSERT, **parts)
            queries += [(rows, self._rows(table, target, empty)), (added, insert)]
            clashes.append(compose("exists (select from {rows} where not {room})", **parts))
            inserted.append(compose("(select count(*) from {added})", added=added))
            altered.append(compose(_ALTERED if target.triggers else "0", **parts))
        arrays = (compose("array[{a}]", a=joined(a)) for a in (clashes, inserted, altered))
        select = compose("select {arrays}", arrays=joined(arrays))
        return joined([with_queries(queries), select], "\n")

    def _name(self, kind: str, path: str) -> Composable:
        return Identifier(f"{kind} {list(self._tables).index(path)}")

    def _rows(self, table: TableSchema, target: Target, empty: bool) -> Composable:
        """The rows that are not there yet, of the parents that are not there yet."""
        fields = {"exact": compose("{name} json", name=Identifier(EXACT_FIELD))}
        outputs: list[Composable] = []
        for position, column in enumerate(table.columns):
            if slot := target.slots.get(column.name):
                alias = f"c{position}"
                kind, value = self._value(column, slot, Identifier("r", alias))
                fields[alias] = joined([Identifier(column.name), kind], " ")
                outputs.append(joined([value, Identifier(alias)], " as "))
        for position, (child, _) in enumerate(self._tables.values()):
            if child.parent_path == table.path:
                fields[f"nested {position}"] = compose("{f} json", f=Identifier(child.field))
                outputs.append(Identifier("r", f"nested {position}"))
        parts = {
            "outputs": joined(outputs),
            "fields": joined(fields.values()),
            "aliases": joined(map(Identifier, fields)),
        }
        if table.parent_path is None:
            parsed = compose(_RECORDS, **parts)
        else:
            above, nested = self._name("rows", table.parent_path), self._name("nested", table.path)
            parsed = compose(_CHILDREN, above=above, nested=nested, **parts)
        return parsed if empty else compose(_ROWS, parsed=parsed, found=self._found(table, target))

    def _found(self, table: TableSchema, target: Target) -> Composable:
        known = [column.name for column in table.columns if column.name in target.slots]

        def same(names: Collection[str]) -> Composable:
            if not names or not set(names) <= set(known):
                return SQL("false")
            return all_of(
                compose("t.{name} = {value}", name=Identifier(n), value=_parsed(table, n))
                for n in names
            )

        # With no foreign key, a live child can have outlived its record. A copy's cannot.
        outlived = table.join if self._destination.live else {}
        if target.key and set(target.key) <= set(known):
            # As a scalar subquery it stays one index probe a row, and is never made a join.
            return compose(
                "(select ({itself}) is true from {table} t where {key} {order} limit 1)",
                itself=same(outlived if table.path else [self._time_column]),
                table=target.sql,
                key=same(target.key),
                order=SQL("" if self._destination.unique else "order by 1 desc"),
            )
        if not outlived:
            return SQL("null::bool")
        return compose(
            "(select true from {table} t where {join} "
            "and row({theirs})::text = row({ours})::text limit 1)",
            table=target.sql,
            join=same(outlived),
            theirs=joined(Identifier("t", name) for name in known),
            ours=joined(_parsed(table, name) for name in known),
        )

    def _value(
        self, column: Column, slot: Slot, value: Composable
    ) -> tuple[Composable, Composable]:
        """The type to parse a field as, and the value for the slot."""
        same = column.type in slot.same_as
        kind = slot.type if same else self._destination.types.of(column)
        if column.form == "money":  # the line has the amount, and `$exact` the stored number
            exact = compose("(r.exact ->> {name})::{kind}", name=column.name, kind=kind)
            kind, value = SQL("json"), exact if same else compose("{v} #>> '{{}}'", v=value)
        elif column.verbatim_xml and not same:  # printing it as xml would drop its declaration
            kind = SQL("text[]" if column.form == "array" else "text")
        if column.form in ("json", "jsonb"):  # a domain might not take what `$exact` overrides
            kind = SQL(column.form)
        if column.form in ("json", "jsonb", "array"):
            value = compose(
                "case when {exact} is null then {value} else ({exact})::{kind} end",
                exact=compose("r.exact ->> {name}", name=column.name),
                value=value,
                kind=kind,
            )
        if same:
            return kind, value
        text = compose("case when num_nulls({v}) = 0 then concat({v}) end", v=value)
        if slot.is_json or slot.type == SQL("text"):
            return kind, compose("({text})::{to}", text=text, to=slot.type)
        # A cast would cut a string that is too long. The type's input function refuses it.
        convert = "(select v from json_to_record(json_build_object('v', {text})) as c (v {to}))"
        return kind, compose(convert, text=text, to=slot.type)


def _parsed(table: TableSchema, name: str) -> Composable:
    """Columns go by number, so that no user's name can clash with ours."""
    return compose("x.c{n}", n=table.columns.index(table.column(name)))
