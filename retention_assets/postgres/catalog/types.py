"""The types that a source's columns use: how each is written, and how to create it again."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from psycopg.sql import SQL, Composable, Identifier

from retention_assets.format.schema import Form, Money, UserType
from retention_assets.postgres.compose import compose
from retention_assets.postgres.database import Transaction
from retention_assets.postgres.shapes import Shape

TYPE_NAME_SETTINGS = (
    SQL("set local search_path = pg_catalog"),
    SQL("set local quote_all_identifiers = off"),
)
"""Under these a type's name comes with its schema, and reads the same for every role."""

_FIRST_USER_OID = 16384
_KINDS = {"e": "enum", "d": "domain", "c": "composite", "r": "range"}

_TYPES = """
select t.oid, n.nspname, t.typname, t.typtype, t.typbasetype, r.rngsubtype as subtype,
       (select rngtypid from pg_range where rngmultitypid = t.oid) as range,
       case when t.typsubscript = 'array_subscript_handler'::regproc then t.typelem end as element,
       t.typname in ('int2vector', 'oidvector') as vector,
       case t.typtype when 'd' then format_type(t.typbasetype, t.typtypmod)
                      when 'r' then format_type(r.rngsubtype, null) end as base,
       array(select enumlabel::text from pg_enum where enumtypid = t.oid
             order by enumsortorder) as labels,
       array(select array[attname::text, format_type(atttypid, atttypmod)] from pg_attribute
             where attrelid = t.typrelid and attnum > 0 and not attisdropped
             order by attnum) as attributes,
       array(select atttypid from pg_attribute
             where attrelid = t.typrelid and attnum > 0 and not attisdropped
             order by attnum) as attribute_types,
       exists (select from pg_cast
               where castsource = t.oid and casttarget = 'json'::regtype) as casts_to_json,
       (select array[own.nspname::text, o.oprname::text]
        from pg_opclass c join pg_am m on m.oid = c.opcmethod
        join pg_amop a on (a.amopfamily, a.amoplefttype, a.amoprighttype)
                        = (c.opcfamily, t.oid, t.oid)
        join pg_operator o on o.oid = a.amopopr join pg_namespace own on own.oid = o.oprnamespace
        where c.opcdefault and c.opcintype = t.oid
          and (m.amname, a.amopstrategy) in (('btree', 3), ('hash', 1))
        order by m.amname limit 1) as equality,
       array(select part from unnest(
                 array[t.typbasetype, t.typelem, r.rngsubtype,
                       (select rngtypid from pg_range where rngmultitypid = t.oid)]
                 || array(select atttypid from pg_attribute
                          where attrelid = t.typrelid and attnum > 0 order by attnum)) part
             where part <> 0) as parts,
       (select extname from pg_depend d join pg_extension e on e.oid = d.refobjid
        where d.classid = 'pg_type'::regclass and d.objid = t.oid and d.deptype = 'e') as extension
from pg_type t join pg_namespace n on n.oid = t.typnamespace
left join pg_range r on r.rngtypid = t.oid
where t.oid = any({oids}::oid[])"""

_MONEY = """
select current_setting('lc_monetary') as locale, scale(1::money::numeric) as digits,
       1234.5::money::text = '$1,234.50' as in_dollars"""


class Operator(NamedTuple):
    namespace: str
    name: str

    @property
    def sql(self) -> Composable:
        # An operator's name cannot be quoted. PostgreSQL allows only symbols in it.
        schema, name = Identifier(self.namespace), SQL(self.name)
        return compose("operator({schema}.{name})", schema=schema, name=name)


class Types:
    """The catalog's facts about some types, and about every type that they are built from."""

    def __init__(self, transaction: Transaction, oids: Iterable[int]) -> None:
        self._used = list(dict.fromkeys(oids))
        self._facts: dict[int, Any] = {}
        wanted = set(self._used)
        while wanted:
            rows = transaction.rows(compose(_TYPES, oids=sorted(wanted)))
            self._facts |= {row.oid: row for row in rows}
            wanted = {part for row in rows for part in row.parts} - self._facts.keys()

    @property
    def user_oids(self) -> tuple[int, ...]:
        return tuple(sorted(oid for oid in self._facts if oid >= _FIRST_USER_OID))

    def base_name(self, oid: int) -> str:
        """The built-in type under any domains, or "" where it is not built in."""
        base = self._base(oid)
        return str(base.typname) if base.oid < _FIRST_USER_OID else ""

    def form(self, oid: int) -> Form:
        """`to_json` writes the types that it is known to keep exactly. Others become text."""
        base, name = self._base(oid), self.base_name(oid)
        if base.element:
            element = self._base(base.element)
            # `to_json` would write an enum through a user's cast to json.
            plain_enum = element.typtype == "e" and not element.casts_to_json
            plain = plain_enum or self.form(base.element) == "scalar"
            return "array" if plain and not base.vector else "text"
        if name == "json":
            return "json"
        if name == "jsonb":
            return "jsonb"
        return "scalar" if name and base.typtype != "c" else "text"

    def shape(self, oid: int) -> Shape:
        base = self._base(oid)
        names = (name for name, _ in base.attributes)
        return Shape(
            self.base_name(oid),
            element=self.shape(base.element) if base.element and not base.vector else None,
            fields=tuple(zip(names, map(self.shape, base.attribute_types), strict=True)),
            bound=self.shape(base.subtype) if base.subtype else None,
            range=self.shape(base.range) if base.range else None,
        )

    def equality(self, oid: int) -> Operator:
        """The operator that GROUP BY and the type's indexes use, whatever the search path."""
        # Arrays, enums, composites and varchar have no operator class of their own.
        return Operator(*self._base(oid).equality or ("pg_catalog", "="))

    def money(self, transaction: Transaction) -> Money | None:
        """What money means to this role, if any of the types holds it."""
        if not any(self.base_name(oid) == "money" for oid in self._facts):
            return None
        transaction.prepend(SQL("set local lc_monetary to default"))
        (found,) = transaction.rows(SQL(_MONEY))
        if found.in_dollars:
            return None
        return Money(lc_monetary=found.locale, fraction_digits=found.digits)

    def definitions(self) -> tuple[UserType, ...]:
        ordered: dict[int, UserType] = {}

        def visit(oid: int) -> None:
            facts = self._facts[oid]
            for part in facts.parts:
                visit(part)
            # PostgreSQL creates arrays and multiranges along with their element type.
            if oid >= _FIRST_USER_OID and not facts.element and facts.typtype != "m":
                ordered.setdefault(oid, _definition(facts))

        for oid in self._used:
            visit(oid)
        return tuple(ordered.values())

    def _base(self, oid: int) -> Any:
        facts = self._facts[oid]
        return self._base(facts.typbasetype) if facts.typtype == "d" else facts


def _definition(facts: Any) -> UserType:
    return UserType(
        namespace=facts.nspname,
        name=facts.typname,
        kind="extension" if facts.extension else _KINDS.get(facts.typtype, "other"),
        labels=facts.labels,
        base=facts.base,
        attributes=facts.attributes,
        extension=facts.extension,
    )
