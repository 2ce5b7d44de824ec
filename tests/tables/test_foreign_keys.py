import pytest
import yaml

from tests.tables.tables import LOG, PARTS

PART = """
create table part (id int primary key, log_id int references log on delete cascade, due bool);
insert into part select id, id, due from log;"""


def outsider(target, action):
    return f"""
        create table note (id int, due bool default false,
                           about int constraint note_about references {target} {action});
        insert into note (id, about) values (1, 3);"""


@pytest.mark.parametrize("target", ["log", "part"])
def test_a_cascade_into_a_table_that_is_not_configured_is_refused(both_ways, target):
    both_ways.create(LOG + PART + outsider(target, "on delete cascade"))
    both_ways.configure(children=PARTS, allow_set_null="note_about")
    both_ways.assert_refuses("note_about", "cascades")
    assert len(both_ways.site.records()) == 25


@pytest.mark.parametrize("action", ["set null", "set default"])
def test_overwriting_a_reference_must_be_acknowledged(tables, action):
    tables.create(LOG + outsider("log", f"on delete {action}"))
    tables.configure().assert_refuses("note_about", "allow_set_null")
    tables.configure(allow_set_null="note_about").run()
    assert tables.site.ids() == [26, 27, 28, 29, 30]
    assert tables.site.sql("select id, about from note") == [(1, None)]


def test_a_cascade_that_is_added_after_the_archive_is_refused(tables):
    tables.create(LOG).configure().site.archive()
    tables.create(outsider("log", "on delete cascade")).assert_refuses("note_about")


def test_an_unindexed_foreign_key_names_its_index_before_the_purge_starts(tables):
    tables.create(f"""{LOG}
        create table "Big note" (about int references log);
        insert into "Big note" select 30 from generate_series(1, 32000)""")
    message = tables.configure().assert_refuses("has no index", "CREATE INDEX CONCURRENTLY")
    tables.site.sql(message.partition("Run: ")[2])
    tables.assert_purges()


def test_the_children_that_a_refusal_offers_work_when_pasted(tables):
    tables.create(f"""{LOG} {PART}
        create schema "Other";
        create table "Other".state (id int primary key, due bool,
            maybe int references log on delete cascade,
            "part: no" int not null references part on delete cascade);
        create table tag (state_id int references "Other".state on delete cascade, due bool);
        create table at (log_id int references log on delete cascade, due bool);
        alter table part add token text;
        insert into "Other".state select id, due, null, id from part;
        insert into tag select id, due from part;
        insert into at select id, due from log""")
    parts = {"parts": PARTS["parts"] | {"omit_columns": ["token"]}}
    message = tables.configure(children=parts).assert_refuses("cascades", "sources.log")
    offered = yaml.safe_load(message[message.index("children: ") :])
    assert offered["children"]["parts"]["omit_columns"] == ["token"]
    tables.create("alter table part drop token")
    del offered["children"]["parts"]["omit_columns"]
    tables.configure(**offered).assert_purges()
