"""A migration that renames or retypes a column is no edit, and hides none."""

import subprocess

import pytest

from tests.engine.test_edits import EDIT, edits
from tests.restore.test_diff import changes
from tests.support.site import DAY1, ZONE, at


def found(site):
    """Archives the day again, and gives the ids and columns of the edits that this reports."""
    before, outcomes = len(changes(site)), site.archive(last=DAY1, reverify=True)
    new = changes(site)[: -before or None]
    assert edits(outcomes) == [f"{len(new)} edited record{'s' * (len(new) > 1)}"] * bool(new)
    assert site.entry().vanished_count == 0
    return [
        (each["key"], each["columns"] + [name for c in each["children"] for name in c["columns"]])
        for each in new
    ]


def test_an_edit_is_found_whatever_is_renamed_after_it(site):
    site.install_log().sql("""
        create table item (id serial primary key, log_id int8, sku text);
        insert into item (log_id, sku) select id, 'sku' from log order by id""")
    source, items = site.settings["sources"]["log"], {"table": "item", "join": {"log_id": "id"}}
    site.install(log=source | {"children": {"items": items}}).archive(last=DAY1)

    site.sql(f"{EDIT}; alter table log rename note to remark")
    assert found(site) == [({"id": 15}, ["remark"])]

    site.sql("""update item set sku = 'x' where id = 3;
                alter table item rename sku to code; alter table item rename id to n""")
    site.configure(sources={"log": source | {"children": {"parts": items}}})
    assert found(site) == [({"id": 3}, ["code"])]

    site.sql("""update log set remark = 'x' where id = 4; alter table log rename at to made;
                alter table log rename id to n; alter table log drop remark, add other text;
                update log set state = 'open' where n = 5""")
    site.configure(sources={"log": source | {"time_column": "made"}})
    assert found(site) == [({"id": 5}, ["state"])]


@pytest.mark.parametrize("layout", ["reloaded", "partitioned"])
def test_a_rename_is_followed_though_columns_have_other_numbers(site, postgres, layout):
    site.sql("""create table log (id int, old int, at timestamptz, a text, b text,
                                  primary key (id, at)) partition by range (at);
                alter table log drop old;
                create table leaf (b text, a text, at timestamptz not null, id int not null);
                alter table log attach partition leaf default""")
    site.sql("insert into log select n, %s, 'a', 'b' from generate_series(1, 3) n", at(DAY1))
    site.install(log={"table": "log", "time_column": "at"}).archive(last=DAY1)
    if layout == "reloaded":
        command = [postgres.bin / "pg_dump", "--clean", "-t", "log", "-t", "leaf", site.url]
        dump = subprocess.run(command, capture_output=True, check=True).stdout
        subprocess.run([postgres.bin / "psql", site.url], input=dump, capture_output=True)
        assert site.value("select relnatts from pg_class where relname = 'log'") == 4
        assert (found(site), len(site.manifests())) == ([], 1)
    site.sql("""update log set b = 'x' where id = 2;
                alter table log rename a to c; alter table log rename b to d""")
    assert [(key["id"], columns) for key, columns in found(site)] == [(2, ["d"])]


def test_a_renamed_column_is_followed_though_a_new_one_takes_its_name(site):
    site.install_log().archive(last=DAY1)
    site.sql(f"{EDIT}; alter table log rename note to old_note; alter table log add note text")
    assert found(site) == [({"id": 15}, ["old_note"])]
    site.sql("alter table log add copy text; update log set copy = old_note")
    site.sql("alter table log drop old_note; alter table log rename copy to old_note")
    site.sql("update log set old_note = 'x' where id = 2")
    assert found(site) == [({"id": 2}, ["old_note"])]


BY_ZONE = f"at at time zone '{ZONE}'"
UUID = "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A1"
CONVERSIONS = [
    ("text", "jsonb", '{"b": 1e2,"a":[true, null]}', '{"b": 100, "a": [false, null]}'),
    ("json", "jsonb", '{"b":1,"a":2, "a": "\\u00e9"}', '{"b": 1, "a": "e"}'),
    ("jsonb", "text", "null", "0"),
    ("text", "mood", "good", "bad"),
    ("text", "uuid", f"{UUID}1", f"{UUID}2"),
    ("inet", "text", "10.0.0.1", "10.0.0.2"),
    ("int", "boolean", "1", "0"),
    ("boolean", "text", "true", "false"),
    ("real", "float8", "1.2345651", "1.2346"),
    ("float8", "numeric", "0.30000000000000004", "0.31"),
    ("money", "numeric", "1234.5", "1234.6"),
    ("int[]", "int8[]", "{1,2}", "{2,1}"),
    ("date", "timestamp", "2026-01-01", "2026-01-02"),
    ("timestamp", "timestamptz", "2026-01-01 10:00", "2026-01-01 10:01"),
    ("timestamptz", "text", "2026-01-01 10:00+00", "2026-01-01 11:00+00"),
    ("interval", "text", "1 day", "2 days"),
    ("varchar(20)", "varchar(50)", "0012345", "12345"),
    ("varchar(20)", "text", "1.10", "1.1"),
    ("text", "varchar(20)", "a", "a "),
    ("text", "int", "007 ", "8"),
    ("timestamp", "timestamptz", "2026-01-01 10:00", "2026-01-01 10:15"),
    ("timestamptz", "timestamp", "2026-01-01 10:00+00", "2026-01-01 11:00+00"),
    ("date", "timestamptz", "2026-01-01", "2026-01-02"),
    ("timestamp[]", "timestamptz[]", "{infinity,2026-01-01}", "{2026-01-02}"),
    ("json", "jsonb", '{"a": "0012"}', '{"a": "12"}'),
    ("json", "jsonb", '["12", "a "]', '[12, "a "]'),
    ("text", "jsonb", '{"a": "1.10"}', '{"a": "1.1"}'),
    ("text", "jsonb", '"0012"', '"12"'),
    ("jsonb", "jsonb", '{"a": "12"}', '{"a": 12}'),
]


def test_an_edit_is_found_whatever_type_its_column_gets_after_it(site):
    site.install_log(rows=40).sql(
        "create type mood as enum ('good', 'bad'); set timezone = 'Asia/Tehran'"
    )
    for n, (old, _, value, _) in enumerate(CONVERSIONS, 1):
        site.sql(f"alter table log add c{n} {old} default '{value}'")
    site.archive(last=DAY1)
    for n, (_, new, _, edited) in enumerate(CONVERSIONS, 1):
        site.sql(f"""update log set c{n} = '{edited}' where id = {n};
                     alter table log alter c{n} drop default,
                                     alter c{n} type {new} using c{n}::{new}""")
    site.sql("alter table log alter id drop identity; alter table log alter id type numeric(20, 2)")
    assert found(site) == [({"id": n}, [f"c{n}"]) for n in range(1, len(CONVERSIONS) + 1)]


def test_an_edit_of_digits_is_found_where_the_conversion_keeps_them(site):
    site.install_log().sql("alter table log add a text default '0012', add b int default 12")
    site.archive(last=DAY1)
    site.sql("""alter table log alter a drop default, alter a type jsonb using to_jsonb(a),
                                alter b type text;
                update log set a = '"12"' where id = 1; update log set b = '0012' where id = 2""")
    assert found(site) == [({"id": 1}, ["a"]), ({"id": 2}, ["b"])]


def test_each_columns_zone_is_found_across_changes_of_the_clocks(site):
    site.install_log().sql("""
        create table item (id int primary key, log_id int8, a timestamp, b timestamptz);
        insert into item select id, id, a, a at time zone 'UTC' from log, lateral (
            select '2025-03-09 02:30'::timestamp + (id - 1) * interval '14 days') t (a);
        insert into item values (31, 1, '9999-12-30', null), (32, 3, 'infinity', '2025-10-26 1:30Z')
        """)
    items = {"items": {"table": "item", "join": {"log_id": "id"}}}
    site.install(log=site.settings["sources"]["log"] | {"children": items}).archive(last=DAY1)
    site.sql("""alter table item alter a type timestamptz using a at time zone 'America/Chicago',
                                 alter b type timestamp using b at time zone 'Europe/Berlin';
                update item set a = a + interval '1 hour' where id = 2;
                update item set b = b - interval '1 hour' where id = 9""")
    assert found(site) == [({"id": 2}, ["a"]), ({"id": 9}, ["b"])]


@pytest.mark.parametrize(
    ("before", "setting", "conversion"),
    [
        (f"timestamp using {BY_ZONE}", {"time_zone": ZONE}, BY_ZONE),
        ("int8 using extract(epoch from at) * 1000", {"time_unit": "ms"}, "to_timestamp(at / 1e3)"),
    ],
)
def test_edits_and_deletes_are_found_though_the_time_becomes_a_timestamptz(
    site, before, setting, conversion
):
    site.install_log().sql(f"alter table log alter at type {before}")
    source = site.settings["sources"]["log"]
    site.configure(sources={"log": source | setting}).archive(last=DAY1)
    site.sql(f"""alter table log alter at type timestamptz using {conversion};
                 update log set at = at + interval '1 hour' where id = 1;
                 update log set at = at + interval '1 day' where id = 2;
                 delete from log where id = 3""")
    assert edits(site.configure(sources={"log": source}).archive(last=DAY1)) == ["2 edited records"]
    assert [(each["change"], each["columns"]) for each in changes(site)] == [
        ("edited", ["at"]),
        ("moved", []),
        ("vanished", []),
    ]


def test_an_edit_is_found_though_the_time_becomes_an_epoch(site):
    site.install_log().archive(last=DAY1)
    site.sql(f"{EDIT}; alter table log alter at type int8 using extract(epoch from at)")
    site.configure(sources={"log": site.settings["sources"]["log"] | {"time_unit": "s"}})
    assert found(site) == [({"id": 15}, ["note"])]


def test_a_table_that_is_rebuilt_with_a_column_before_its_last_has_no_edit(site):
    site.install_log().archive()
    site.sql("""create table rebuilt as select id, at, state, 'x' as extra, note from log;
                drop table log;
                alter table rebuilt rename to log;
                alter table log add primary key (id), alter at set not null""")
    assert (edits(site.run()), site.ids()) == ([], [])


def test_rows_that_a_new_where_leaves_out_are_not_reported_as_vanished(site):
    site.install_log().archive(last=DAY1)
    site.sql(EDIT)
    site.configure(sources={"log": site.settings["sources"]["log"] | {"where": "id > 3"}})
    assert found(site) == [({"id": 15}, ["note"])]
    assert site.manifests()[-1]["earlier"][0]["vanished"] == "1-3"
