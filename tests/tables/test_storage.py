"""Tables whose content is not all in their own heap."""

import pytest

from retention_assets.run.outcomes import Purged
from tests.support.site import only
from tests.tables.tables import LOG, PARTS, child

PART = "create table part (log_id int, due bool); insert into part select id, due from log;"
TYPES = """create extension lo; create type file as (name text, body lo, pages oid[]);
           create domain attachment as file;"""
OBJECT = "lo_from_bytea(0, 'x')"
OTHER_METHOD = "create access method columns type table handler heap_tableam_handler;"
# The extensions' catalogs, with just the columns that name a table.
CITUS = """set allow_system_table_mods = on;
           create table pg_catalog.pg_dist_partition (logicalrelid regclass);"""
TIMESCALE = """create schema _timescaledb_catalog;
               create table _timescaledb_catalog.hypertable (schema_name name, table_name name);"""


@pytest.mark.parametrize(
    ("table", "kind", "value"),
    [
        ("log", "oid", OBJECT),
        ("log", "lo", OBJECT),
        ("log", "lo[]", f"array[[1, 2], [null, {OBJECT}]]::lo[]"),
        ("log", "attachment", f"row('a', {OBJECT}, null)"),
        ("part", "oid", OBJECT),
        ("part", "file[]", f"array[row('a', null, array[{OBJECT}])::file]"),
    ],
)
def test_a_large_object_is_archived_but_not_purged(tables, table, kind, value):
    tables.create(f"""{LOG} {PART} {TYPES} alter table {table} add payload {kind};
        update {table} set payload = {value} where ctid = '(0,20)'""")
    tables.configure(children=PARTS).assert_refuses(f"{table}.payload", "large objects")
    tables.assert_doctor_says(f"{table}.payload", "large objects")
    assert len(tables.site.records()) == 25


def test_an_oid_column_that_holds_no_large_object_is_purged(tables):
    tables.create(f"""{LOG} {PART} {TYPES} select {OBJECT};
        alter table log add relation oid default 'pg_class'::regclass, add unused lo;
        alter table part add payload oid; insert into part values (99, false, {OBJECT})""")
    tables.configure(children=PARTS).use_printed_roles()
    assert only(tables.run(), Purged)
    assert tables.site.ids() == [26, 27, 28, 29, 30]


@pytest.mark.parametrize(
    ("setting", "left"), [({"where": "payload is null"}, [7]), ({"omit_columns": "payload"}, [])]
)
def test_large_objects_can_be_left_online_or_left_out(tables, setting, left):
    tables.create(f"{LOG} alter table log add payload oid")
    tables.create(f"update log set payload = {OBJECT} where id = 7").configure(**setting).run()
    assert tables.site.ids() == [*left, 26, 27, 28, 29, 30]


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (f"{OTHER_METHOD} create table other (like log) using columns", "access method columns"),
        (
            f"""{OTHER_METHOD} create table other (like log) partition by list (id);
                create table near partition of other for values in (1);
                create table rest partition of other default partition by list (id);
                create table far partition of rest default using columns""",
            "access method columns in its partition far",
        ),
        (
            f"""{CITUS} create table other (like log);
                insert into pg_dist_partition values ('other')""",
            "Citus",
        ),
        (
            f"""{TIMESCALE} create table other (like log);
                insert into _timescaledb_catalog.hypertable values ('public', 'other')""",
            "TimescaleDB",
        ),
        (
            f"""{TIMESCALE} create table big (like log); create table other () inherits (big);
                insert into _timescaledb_catalog.hypertable values ('public', 'big')""",
            "TimescaleDB",
        ),
    ],
)
def test_rows_that_are_stored_another_way_are_refused_by_name(tables, script, words):
    tables.create(LOG + script).configure(table="other").assert_refuses("other", words)
    tables.configure(children={"c": child("other", {"id": "id"})}).assert_refuses("other", words)
    tables.assert_doctor_says("other", words)
    tables.configure().assert_purges()
