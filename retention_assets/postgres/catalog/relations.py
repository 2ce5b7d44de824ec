"""What the catalog says about one table: its columns, indexes, storage and foreign keys."""

from dataclasses import dataclass
from typing import Any

from psycopg.sql import Composable, Identifier

from retention_assets.errors import ConfigError
from retention_assets.postgres.catalog.types import Operator
from retention_assets.postgres.compose import compose
from retention_assets.postgres.database import Transaction

MAX_NAME_BYTES = 63

_FIND = """
select c.oid, c.relname from pg_class c join pg_namespace n on n.oid = c.relnamespace
where c.relkind in ('r', 'p', 'v', 'm', 'f') and c.relname = any({names}::name[])
  and (n.nspname || '.' || c.relname = {name}
       or c.relname = {name} and n.nspname = any(current_schemas(false) || 'public'::name))
order by array_position(current_schemas(false), n.nspname)"""

_SIMILAR = """
select n.nspname || '.' || c.relname from pg_class c join pg_namespace n on n.oid = c.relnamespace
where c.relkind in ('r', 'p') and lower(c.relname) = lower({name}) limit 1"""

# pg_partition_tree would keep a lock on every partition, and pg_relation_size takes one for a
# moment. So among many partitions, one that VACUUM or ANALYZE has measured is left alone. So is
# one that another session has locked.
_RELATION = """
with recursive tree (oid) as (
    select {oid}::oid
    union all select inhrelid from tree join pg_class p on p.oid = tree.oid and p.relkind = 'p'
                                        join pg_inherits on inhparent = tree.oid)
select n.nspname, c.relname, c.relkind, t.partition_oids, t.leaves, t.has_foreign, t.bytes,
       c.relkind = 'r' and exists (select from pg_inherits where inhparent = c.oid) as inherited,
       (select array[m.relname::text, a.amname::text]
        from pg_class m join pg_am a on a.oid = m.relam
        where m.oid = any(t.leaves) and a.amname <> 'heap' order by 1 limit 1) as not_heap,
       array(select s.nspname || '.' || r.relname
             from pg_class r join pg_namespace s on s.oid = r.relnamespace
             where r.relname in ('pg_dist_partition', 'hypertable')) as extension_catalogs
from pg_class c join pg_namespace n on n.oid = c.relnamespace, lateral (
    select array_agg(m.oid order by m.oid) as partition_oids,
           coalesce(array_agg(m.oid) filter (where m.relkind = 'r'), '{{}}') as leaves,
           bool_or(m.relkind = 'f') as has_foreign,
           sum(case when m.reltuples >= 0 and (select count(*) from tree) > 16
                      or m.relispartition and m.oid in (
                          select relation from pg_locks where mode = 'AccessExclusiveLock')
                    then m.relpages * current_setting('block_size')::int8
                    else pg_relation_size(m.oid) end)::int8 as bytes
    from pg_class m
    where m.oid = any(array(select oid from tree))) t
where c.oid = {oid}"""

# These extensions keep a table's rows elsewhere, and list such tables in a catalog of their own.
_MANAGED = {
    "pg_catalog.pg_dist_partition": (
        "distributed by Citus",
        "select 1 from pg_dist_partition where logicalrelid::oid = any({oids}::oid[])",
    ),
    "_timescaledb_catalog.hypertable": (
        "a TimescaleDB hypertable, or a chunk of one",
        """select 1 from _timescaledb_catalog.hypertable h
           join pg_namespace n on n.nspname = h.schema_name
           join pg_class c on (c.relnamespace, c.relname) = (n.oid, h.table_name)
           where c.oid = any({oids}::oid[] || array(
               select inhparent from pg_inherits where inhrelid = any({oids}::oid[])))""",
    ),
}

# pg_get_expr locks its table. In a WHERE, it could be tried on the defaults of every table.
_COLUMNS = """
select attname as name, atttypid as type_oid, format_type(atttypid, atttypmod) as type,
       attnum as number, attcollation as collation,
       (select not collisdeterministic from pg_collation where oid = attcollation)
           as nondeterministic,
       attname ilike 'id' and attrelid in (select partrelid from pg_partitioned_table)
           or attidentity <> '' or (
               select pg_get_expr(adbin, adrelid) ~ '(nextval|random_uuid|uuid\\w*v\\d\\w*)[(]'
               from pg_attrdef where (adrelid, adnum) = (attrelid, attnum)) is true as is_an_id,
       attgenerated <> '' as generated, attnotnull and not exists (
           select from pg_constraint where conrelid = attrelid and conkey = array[attnum]
           and contype = 'n' and not convalidated) as not_null
from pg_attribute where attrelid = {oid} and attnum > 0 and not attisdropped order by attnum"""

_INDEXES = """
select i.indrelid as owner, i.indisprimary as is_primary, i.indisunique as is_unique,
       m.amname as method, i.indpred is null as whole,
       coalesce(pg_get_expr(i.indpred, i.indrelid), '') as predicate,
       array(select a.attname::text
             from unnest(i.indkey::int2[]) with ordinality k (attnum, place)
             left join pg_attribute a on a.attrelid = i.indrelid and a.attnum = k.attnum
             where k.place <= i.indnkeyatts order by k.place) as columns,
       not exists (
           select from unnest(i.indkey::int2[], i.indclass::oid[], i.indcollation::oid[])
                       k (attnum, class, coll)
           join pg_attribute a on a.attrelid = i.indrelid and a.attnum = k.attnum
           join pg_opclass o on o.oid = k.class
           where not (opcdefault and k.coll = attcollation
                      and (attcollation = 0 or atttypid in (opcintype, 'varchar'::regtype)))
       ) as by_equals
from pg_index i join pg_class c on c.oid = i.indexrelid join pg_am m on m.oid = c.relam
where i.indrelid = any({partition_oids}::oid[]) and i.indisvalid"""

# A key on or to a partitioned table is repeated for each partition. This takes the topmost.
_FOREIGN_KEYS = """
select k.conname as name, k.conrelid as referrer, k.confrelid as referred,
       k.confdeltype = 'c' as cascades, k.confdeltype in ('n', 'd') as overwrites,
       array(select array[own.attname::text, theirs.attname::text]
             from unnest(k.conkey, k.confkey) with ordinality pair (own, theirs, place)
             join pg_attribute own on (own.attrelid, own.attnum) = (k.conrelid, pair.own)
             join pg_attribute theirs
               on (theirs.attrelid, theirs.attnum) = (k.confrelid, pair.theirs)
             order by pair.place) as pairs,
       array(select array[n.nspname::text, o.oprname::text]
             from unnest(k.conpfeqop) with ordinality used (oid, place)
             join pg_operator o using (oid) join pg_namespace n on n.oid = o.oprnamespace
             order by used.place) as operators
from pg_constraint k left join pg_constraint parent on parent.oid = k.conparentid
where k.contype = 'f' and k.confrelid = any({partition_oids}::oid[])
  and (parent.confrelid = any({partition_oids}::oid[])) is not true
order by k.conname"""

# The dependency belongs to the column before PostgreSQL 15, and to its expression since.
_GENERATED_FROM = """
select distinct g.attname as generated, input.attname as input
from pg_attribute g join pg_attrdef e on (e.adrelid, e.adnum) = (g.attrelid, g.attnum)
join pg_depend d on (d.classid, d.objid, d.objsubid) in (
    ('pg_attrdef'::regclass, e.oid, 0), ('pg_class'::regclass, g.attrelid, g.attnum))
join pg_attribute input on (input.attrelid, input.attnum) = (d.refobjid, d.refobjsubid)
where g.attrelid = any({partition_oids}::oid[]) and g.attgenerated <> ''
  and d.refclassid = 'pg_class'::regclass and d.refobjid = g.attrelid and input.attnum <> g.attnum
order by 1, 2"""


@dataclass(frozen=True)
class Attribute:
    """A column, as the catalog has it."""

    name: str
    type: str
    type_oid: int
    number: int
    collation: int
    nondeterministic: bool | None
    """Whether its collation, if it has one, lets different strings be equal."""
    is_an_id: bool
    """It gets a new value for each row, from a sequence or a uuid function. In a partitioned table,
    whose key must include the time even if ids do not repeat, the name `id` is enough."""
    generated: bool
    not_null: bool


@dataclass(frozen=True)
class Relation:
    oid: int
    namespace: str
    name: str
    partition_oids: tuple[int, ...]
    """Its own oid, and its partitions'."""
    partitioned: bool
    bytes: int
    unsupported: str | None
    """What it is, if not a plain or natively partitioned heap table. It follows the word "is"."""
    columns: list[Attribute]
    primary_key: tuple[str, ...]
    unique: tuple[frozenset[str], ...]
    unique_by_equals: tuple[frozenset[str], ...]
    """Those whose index surely compares as a join does. Under `COLLATE "C"`, say, it may not."""
    indexed: frozenset[str]
    """The columns that lead a whole-table B-tree index, in every partition."""
    searchable: frozenset[str]
    """The columns in which an index finds one given value, in every partition."""
    index_prefixes: frozenset[frozenset[str]]
    """Each set of columns that a whole-table B-tree index begins with, in every partition."""

    @property
    def sql(self) -> Composable:
        return Identifier(self.namespace, self.name)

    def column(self, name: str) -> Attribute:
        return next(column for column in self.columns if column.name == name)

    def create_index(self, columns: list[str]) -> str:
        names = ", ".join(Identifier(column).as_string() for column in columns)
        # PostgreSQL cannot build a partitioned table's index concurrently.
        how = "" if self.partitioned else "CONCURRENTLY "
        return f"CREATE INDEX {how}ON {self.sql.as_string()} ({names});"


@dataclass(frozen=True)
class ForeignKey:
    name: str
    referrer: int
    """The oid of the table that has the key."""
    referred: int
    """The oid of the table, or the partition, that it refers to."""
    join: dict[str, str]
    """Each of its columns, and the one that it refers to."""
    operators: dict[str, Operator]
    """The operator that compares each of its columns."""
    cascades: bool
    overwrites: bool
    """ON DELETE SET NULL, or SET DEFAULT."""


def schema_exists(transaction: Transaction, name: str) -> bool:
    query = compose("select 1 from pg_namespace where nspname = {name}", name=name)
    return bool(transaction.value(query))


def find_table(transaction: Transaction, name: str) -> int:
    """The oid of `table` or `schema.table`, spelled as in the catalog."""
    tails = [name.split(".", dots)[-1] for dots in range(name.count(".") + 1)]
    found = transaction.rows(compose(_FIND, name=name, names=tails))
    if len({table.relname for table in found}) > 1:
        raise ConfigError(
            f"The name {name} fits more than one table, since it has a dot. Rename one of them."
        )
    if not found:
        similar = transaction.value(compose(_SIMILAR, name=tails[-1].strip('"')))
        advice = f"Did you mean {similar}?" if similar else "Spell it as the catalog does."
        raise ConfigError(f"The table {name} does not exist in this database. {advice}")
    return int(found[0].oid)


def read_relation(transaction: Transaction, oid: int) -> Relation:
    (facts,) = transaction.rows(compose(_RELATION, oid=oid))
    indexes = transaction.rows(compose(_INDEXES, partition_oids=facts.partition_oids))
    columns = [Attribute(**row._asdict()) for row in transaction.rows(compose(_COLUMNS, oid=oid))]
    own = [index for index in indexes if index.owner == oid and index.whole]

    def leading(usable: list[Any]) -> frozenset[str]:
        pairs = {(index.owner, index.columns[0]) for index in usable}
        names = (column.name for column in columns)
        return frozenset(n for n in names if all((leaf, n) in pairs for leaf in facts.leaves))

    b_trees = [index for index in indexes if index.whole and index.method == "btree"]
    prefixes = {
        (index.owner, frozenset(index.columns[: n + 1]))
        for index in b_trees
        for n in range(len(index.columns))
    }
    return Relation(
        oid=oid,
        namespace=facts.nspname,
        name=facts.relname,
        partition_oids=tuple(facts.partition_oids),
        partitioned=facts.relkind == "p",
        bytes=facts.bytes or 0,
        unsupported=_unsupported(transaction, facts),
        columns=columns,
        primary_key=next((tuple(index.columns) for index in own if index.is_primary), ()),
        unique=tuple(frozenset(index.columns) for index in own if index.is_unique),
        unique_by_equals=tuple(frozenset(i.columns) for i in own if i.is_unique and i.by_equals),
        indexed=leading(b_trees),
        index_prefixes=frozenset(
            names
            for names in {names for _, names in prefixes}
            if all((leaf, names) in prefixes for leaf in facts.leaves)
        ),
        searchable=leading([i for i in indexes if _finds_a_value(i)]),
    )


def foreign_keys_to(transaction: Transaction, partition_oids: tuple[int, ...]) -> list[ForeignKey]:
    found = []
    for key in transaction.rows(compose(_FOREIGN_KEYS, partition_oids=list(partition_oids))):
        join = dict(key.pairs)
        pairs = zip(key.pairs, key.operators, strict=True)
        operators = {own: Operator(*operator) for (own, _), operator in pairs}
        found.append(
            ForeignKey(
                key.name, key.referrer, key.referred, join, operators, key.cascades, key.overwrites
            )
        )
    return found


def generated_from(transaction: Transaction, relation: Relation) -> list[tuple[str, str]]:
    """Pairs of a generated column and a column that it is computed from."""
    return transaction.rows(compose(_GENERATED_FROM, partition_oids=list(relation.partition_oids)))


def _finds_a_value(index: Any) -> bool:
    not_null = index.predicate.replace('"', "") == f"({index.columns[0]} IS NOT NULL)"
    return index.method in ("btree", "hash") and (index.whole or not_null)


def _unsupported(transaction: Transaction, facts: Any) -> str | None:
    if facts.relkind in ("v", "m"):
        return "a view"
    if facts.has_foreign:
        return "a foreign table, or has one as a partition"
    for catalog, (what, query) in _MANAGED.items():
        installed = catalog in facts.extension_catalogs
        if installed and transaction.value(compose(query, oids=facts.partition_oids)):
            return what
    if facts.not_heap:
        table, method = facts.not_heap
        where = "" if table == facts.relname else f" in its partition {table}"
        return f"stored by the access method {method}{where}"
    return "a parent by table inheritance" if facts.inherited else None
