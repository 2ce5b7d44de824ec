import uuid

import pytest
from psycopg.conninfo import make_conninfo

from tests.tables.tables import LOG, PARTS, child

PART = "create table part (log_id int, due bool); insert into part select id, due from log;"
FOREIGN = "create foreign data wrapper nothing; create server nowhere foreign data wrapper nothing;"


def trigger(table, when, body):
    return f"""
        create function react() returns trigger language plpgsql as $$begin {body}; end$$;
        create trigger on_gone {when} delete on {table} for each row execute function react();"""


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("create view other as select * from log", "a view"),
        ("create materialized view other as select * from log", "a view"),
        ("create table other (like log including all); alter table log inherit other", "inherit"),
        (f"{FOREIGN} create foreign table other (id int, at date) server nowhere", "foreign"),
        (
            f"""{FOREIGN} create table other (id int, at date) partition by list (id);
                create foreign table far partition of other default server nowhere""",
            "foreign",
        ),
        ("create sequence other", "does not exist"),
    ],
)
def test_what_is_not_a_plain_table_is_refused_by_name(tables, script, words):
    tables.create(LOG + script).configure(table="other").assert_refuses("other", words)
    tables.configure(children={"c": child("other", {"id": "id"})}).assert_refuses("other", words)


def test_a_table_that_inherits_is_a_plain_table(tables):
    tables.create(f"{LOG} create table base (id int); alter table log inherit base")
    tables.configure().assert_purges()


@pytest.mark.parametrize("table", ["log", "part"])
def test_a_delete_trigger_must_be_acknowledged(both_ways, table):
    both_ways.create(LOG + PART + trigger(table, "after", "return old"))
    both_ways.configure(children=PARTS).assert_refuses("on_gone", table, "allow_triggers")
    both_ways.configure(children=PARTS, allow_triggers="on_gone").assert_purges()


@pytest.mark.parametrize("table", ["log", "part"])
def test_an_acknowledged_trigger_that_keeps_rows_back_rolls_the_block_back(tables, table):
    tables.create(LOG + PART + trigger(table, "before", "return null"))
    tables.configure(children=PARTS, allow_triggers="on_gone").assert_refuses("rolled back")


def test_the_text_of_a_triggers_error_is_not_repeated(tables):
    tables.create(LOG + trigger("log", "before", "raise 'secret %', old using errcode = '23000'"))
    assert "secret" not in tables.configure(allow_triggers="on_gone").assert_refuses("23000")


def test_a_disabled_trigger_is_no_obstacle(tables):
    tables.create(LOG + trigger("log", "before", "return null"))
    tables.create("alter table log disable trigger on_gone").configure().assert_purges()


def test_a_delete_rule_is_refused(tables):
    tables.create(
        f"{LOG} create rule soft as on delete to log do instead update log set due = null"
    )
    tables.configure(allow_triggers="soft").assert_refuses("rule soft")


@pytest.mark.parametrize("table", ["log", "part"])
@pytest.mark.parametrize("setting", ["url", "purge_url"])
def test_row_security_is_an_error_and_never_an_empty_day(tables, table, setting):
    site, role = tables.site, f"role_{uuid.uuid4().hex}"
    tables.create(LOG + PART).configure(children=PARTS).create(f"""
        create role {role} login password 'open';
        grant all on all tables in schema public to {role};
        alter table {table} enable row level security;
        create policy hide on {table} using (not due)""")
    site.configure(database={setting: make_conninfo(site.url, user=role, password="open")})
    tables.assert_refuses("row-level security", table)
    assert [m["record_count"] for m in site.manifests()] == [25] * (setting == "purge_url")
    site.sql(f"alter role {role} bypassrls")
    tables.assert_purges()


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, {}),
        ({"where": "id < 9"}, {}),
        ({"where": "id < 9"}, {"where": "id > 7", "table": "public.log"}),
        ({"children": PARTS}, {"table": "twin", "children": PARTS}),
        ({"children": {"twins": child("twin", {"id": "id"})}}, {"table": "twin"}),
    ],
)
def test_sources_that_overlap_are_refused(tables, first, second):
    tables.create(f"{LOG} {PART} create table twin (like log including all)").configure()
    base = {"table": "log", "time_column": "at"}
    tables.site.configure(sources={"one": base | first, "two": base | second})
    tables.assert_refuses("one and two overlap")


def test_sources_may_share_a_table_if_their_scopes_keep_the_rows_apart(both_ways):
    both_ways.create(f"{LOG} update log set due = false where id % 3 = 2; {PART}")
    base = {"table": "log", "time_column": "at", "children": PARTS}
    both_ways.site.install(one=base | {"where": "id % 3 = 0"}, two=base | {"where": "id % 3 = 1"})
    both_ways.assert_purges()
