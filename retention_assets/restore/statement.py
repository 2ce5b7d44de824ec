"""The one statement that inserts records with their children. PostgreSQL parses them."""

from collections.abc import Iterable, Iterator
from decimal import Decimal

from psycopg.sql import SQL, Composable, Identifier

from retention_assets.format.schema import EXACT_FIELD, Column, Definition, TableSchema
from retention_assets.postgres.compose import all_of, compose, joined
from retention_assets.postgres.records.rows import with_queries
from retention_assets.restore.deep_json import DEEP_FIELD, DeepValues
from retention_assets.restore.destination import Destination, Slot, Target

STAGED = SQL("pg_temp.retention_blocks")
"""A table of (block, records), for loading several blocks in one statement."""

_ONE_BLOCK = SQL("(select 0 as block, $1::bytea as records)")
_RECORDS = """
select {outputs}, b.block, r.line
from {blocks} b, rows from (json_to_recordset(convert_from(b.records, 'UTF8')::json) as ({fields}))
    with ordinality r ({aliases}, line)"""
_CHILDREN = """
select {outputs}, p.block, p.line
from {above} p, rows from (json_to_recordset(p.{nested}) as ({fields})) r ({aliases})
where {parent_is_new}"""
# `taken` is null if the row can go in, false if it is there already, and true if another row has
# its key. The offset keeps it to one probe a row.
_ROWS = "select *, {taken} as taken from ({parsed}) x offset 0"
_TAKEN_IN_THIS_STATEMENT = """
coalesce({taken}, nullif(row_number() over (partition by {key} order by block desc) > 1, false))"""
_INSERT = """
insert into {table} ({columns}) overriding system value
select {values} from {rows} x where {key_is_free} returning {result} as line"""
_ALTERED = """(select count(*) from (
    select row({values})::text from {rows} x where {key_is_free}
    except all select line from {added}) altered)"""
_CLASHES = """(select coalesce(json_agg(json_build_array(block, line, key)), '[]')
    from ({all}) clashes (block, line, key))"""
_KEY_IS_TAKEN = "select block, line, row({key})::text from {rows} x where taken"
# Two parents with one value in the join columns would each get the other's children.
_JOIN_IS_TAKEN = """
select block, line, row({key})::text from {rows} x
where taken is null and exists (select from {table} t where {same_parent})
  and (json_array_length(x.{nested}) > 0 or exists (select from {child} t where {its_child}))"""


class Statement:
    """It gives three arrays, each by table: the rows whose key is taken, as [block, line, key];
    how many were inserted; and how many a trigger altered.

    $1 is one block's records as a JSON array, unless they are `staged`. The parameters that follow
    are `arguments`: those of the `deep` values that have a column to go into.
    """

    def __init__(
        self, destination: Destination, definition: Definition, staged: bool, deep: DeepValues
    ) -> None:
        self._destination, self._staged = destination, staged
        self._deep = deep.texts
        self.arguments: list[str] = []
        self._tables: dict[str, tuple[TableSchema, Target]] = {}
        for table in definition.tables:
            target = destination.target(table)
            if target and (table.parent_path is None or table.parent_path in self._tables):
                self._tables[table.path] = table, target
        self.targets = [target for _, target in self._tables.values()]
        self.text = self._sql().as_string()

    def _sql(self) -> Composable:
        queries, clashes, inserted, altered = [], [], [], []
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
                "key_is_free": SQL("x.taken is null" if self._destination.live else "true"),
            }
            parts["result"] = compose("row({columns})::text" if target.triggers else "1", **parts)
            queries += [(rows, self._rows(table, target)), (added, compose(_INSERT, **parts))]
            taken = list(self._clashes(table, target)) if self._destination.live else []
            clashes.append(
                compose(_CLASHES if taken else "'[]'::json", all=joined(taken, " union all "))
            )
            inserted.append(compose("(select count(*) from {added})", added=added))
            altered.append(compose(_ALTERED if target.triggers else "0", **parts))
        arrays = (compose("array[{a}]", a=joined(a)) for a in (clashes, inserted, altered))
        select = compose("select {arrays}", arrays=joined(arrays))
        return joined([with_queries(queries), select], "\n")

    def _name(self, kind: str, path: str) -> Composable:
        return Identifier(f"{kind} {list(self._tables).index(path)}")

    def _key(self, table: TableSchema, target: Target) -> tuple[str, ...]:
        """The live table's key, if the archive has its columns."""
        archived = {column.name for column in table.columns}
        return target.key if archived >= set(target.key) else ()

    def _clashes(self, table: TableSchema, target: Target) -> Iterator[Composable]:
        rows, key = self._name("rows", table.path), self._key(table, target)
        if key:
            yield compose(_KEY_IS_TAKEN, rows=rows, key=joined(_parsed(table, n) for n in key))
        for child, below in self._tables.values():
            columns = list(child.join.values())
            if child.parent_path != table.path or (key and set(key) <= set(columns)):
                continue
            if set(columns) <= target.slots.keys() and child.join.keys() <= below.slots.keys():
                yield compose(
                    _JOIN_IS_TAKEN,
                    rows=rows,
                    key=joined(_parsed(table, name) for name in columns),
                    table=target.sql,
                    same_parent=_equal(table, columns, columns),
                    nested=self._name("nested", child.path),
                    child=below.sql,
                    its_child=_equal(table, columns, child.join),
                )

    def _rows(self, table: TableSchema, target: Target) -> Composable:
        fields = {"exact": compose("{name} json", name=Identifier(EXACT_FIELD))}
        if self._deep:
            fields["deep"] = compose("{name} json", name=Identifier(DEEP_FIELD))
        outputs: list[Composable] = []
        for position, column in enumerate(table.columns):
            if slot := target.slots.get(column.name):
                alias = f"c{position}"
                kind, value = self._value(table, column, slot, Identifier("r", alias))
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
        live = self._destination.live
        if table.parent_path is None:
            parsed = compose(_RECORDS, blocks=STAGED if self._staged else _ONE_BLOCK, **parts)
        else:
            above, nested = self._name("rows", table.parent_path), self._name("nested", table.path)
            is_new = SQL("p.taken is not true" if live else "true")
            parsed = compose(_CHILDREN, above=above, nested=nested, parent_is_new=is_new, **parts)
        return compose(_ROWS, parsed=parsed, taken=self._taken(table, target)) if live else parsed

    def _taken(self, table: TableSchema, target: Target) -> Composable:
        """With no foreign key, a child can have outlived its record. Then it is there already."""
        known = [column.name for column in table.columns if column.name in target.slots]
        key = self._key(table, target)

        parts = {
            "table": target.sql,
            "theirs": joined(Identifier("t", name) for name in known),
            "ours": joined(_parsed(table, name) for name in known),
        }
        differs = compose(
            "row({theirs})::text <> row({ours})::text" if table.path else "true", **parts
        )
        if key:
            # As a scalar subquery it stays one index probe a row, and is never made a join.
            probe = "(select {differs} from {table} t where {key} limit 1)"
            taken = compose(probe, differs=differs, key=_equal(table, key, key), **parts)
            if not self._staged:  # one revision has each key once
                return taken
            columns = joined(_parsed(table, name) for name in key)
            return compose(_TAKEN_IN_THIS_STATEMENT, taken=taken, key=columns)
        if not table.join or not set(table.join) <= set(known):
            return SQL("null::bool")
        probe = "(select false from {table} t where {join} and not {differs} limit 1)"
        return compose(probe, join=_equal(table, table.join, table.join), differs=differs, **parts)

    def _value(
        self, table: TableSchema, column: Column, slot: Slot, value: Composable
    ) -> tuple[Composable, Composable]:
        """The type to parse a field as, and the value for the slot."""
        same = column.type in slot.same_as
        # Money is stored as a whole number, which is the same in a domain over it.
        same |= slot.money_digits is not None and column.form == "money"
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
        if texts := self._deep.get((table.path, column.name)):
            first = len(self.arguments) + (0 if self._staged else 1)
            self.arguments += texts
            cases = (
                compose("when {n} then {p}::{kind}", n=n, p=SQL(f"${first + n}"), kind=kind)
                for n in range(1, len(texts) + 1)
            )
            deep = "case (r.deep ->> {name})::int {cases} else ({value})::{kind} end"
            value = compose(
                deep, name=column.name, cases=joined(cases, " "), value=value, kind=kind
            )
            if column.form == "text":  # a domain might not take the null that stands in the line
                kind = SQL("text")
        if same:
            return kind, value
        text = compose("case when num_nulls({v}) = 0 then concat({v}) end", v=value)
        if slot.money_digits not in (None, 2) and column.type != "money":
            # We parse under lc_monetary=C, where the stored number has two decimals.
            scale = Decimal(10) ** ((slot.money_digits or 0) - 2)
            amount = "(({text})::numeric * {scale})::money::{to}"
            return kind, compose(amount, text=text, scale=scale, to=slot.type)
        if slot.is_json or slot.type == SQL("text"):
            return kind, compose("({text})::{to}", text=text, to=slot.type)
        # A cast would cut a string that is too long. The type's input function refuses it.
        convert = "(select v from json_to_record(json_build_object('v', {text})) as c (v {to}))"
        return kind, compose(convert, text=text, to=slot.type)


def _parsed(table: TableSchema, name: str) -> Composable:
    """Columns go by number, so that no user's name can clash with ours."""
    return compose("x.c{n}", n=table.columns.index(table.column(name)))


def _equal(table: TableSchema, ours: Iterable[str], theirs: Iterable[str]) -> Composable:
    """Compares columns of the parsed row with those of an online row, `t`."""
    return all_of(
        compose("t.{name} = {value}", name=Identifier(name), value=_parsed(table, own))
        for own, name in zip(ours, theirs, strict=True)
    )
