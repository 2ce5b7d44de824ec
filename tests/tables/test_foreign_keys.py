import pytest

from retention_assets.run.outcomes import Failed
from tests.support.site import only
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


@pytest.mark.parametrize("action", ["cascade", "set null"])
def test_a_self_reference_that_would_reach_a_later_row_is_refused(tables, action):
    tables.create(f"""{LOG}
        alter table log add cause int constraint log_cause references log on delete {action};
        update log set cause = 3 where id = 30""")
    assert "as a child" not in tables.configure().assert_refuses("log_cause")


def test_a_second_cascade_from_a_configured_child_is_refused(tables):
    tables.create(f"""{LOG} {PART}
        alter table part add other int constraint part_other references log on delete cascade;
        update part set other = 3 where id = 30""")
    assert "as a child" not in tables.configure(children=PARTS).assert_refuses("part_other")


def test_a_cascade_that_is_added_after_the_archive_is_refused(tables):
    tables.create(LOG).configure().site.archive()
    tables.create(outsider("log", "on delete cascade")).assert_refuses("note_about")


@pytest.mark.parametrize(
    "action", ["on delete restrict", "on delete no action", "deferrable initially deferred"]
)
def test_a_block_that_is_still_referred_to_stays_whole(both_ways, caplog, action):
    site = both_ways.site
    both_ways.create(f"""{LOG} {PART}
        alter table log add token text unique;
        update log set token = 'secret' || id;
        create table note (about text constraint note_about references log (token) {action});
        insert into note values ('secret13')""")
    (failed,) = only(both_ways.configure(children=PARTS).run(), Failed)
    assert site.ids() == site.ids("part") == [*range(11, 21), *range(26, 31)]
    assert "note_about" in str(failed.error)
    assert "secret" not in f"{failed.error} {caplog.text} {site.entry().error}"

    site.sql("delete from note")
    assert not only(both_ways.run(), Failed)
    assert site.ids() == site.ids("part") == [*range(26, 31)]
    assert sorted(record["id"] for record in site.records()) == [*range(1, 26)]


@pytest.mark.parametrize(
    ("cause", "action"), [("id - 1", "restrict"), ("id + 1", "restrict"), ("1", "no action")]
)
def test_rows_that_refer_to_one_another_across_blocks_are_purged(both_ways, cause, action):
    both_ways.site.configure(limits={"batch_rows": 4})
    both_ways.create(f"""{LOG}
        alter table log add cause int references log on delete {action};
        create index on log (cause);
        update log set cause = {cause} where id between 2 and 24""")
    both_ways.configure().assert_purges()


def test_rows_that_an_acknowledged_self_reference_changes_are_archived_again(tables):
    site = tables.site
    tables.create(f"""{LOG}
        alter table log add cause int constraint log_cause references log on delete set null;
        update log set cause = 3 where id = 15;
        update log set cause = 25 where id = 1""")
    assert only(tables.configure(allow_set_null="log_cause").run(), Failed)
    assert site.ids() == [*range(1, 11), *range(26, 31)]
    assert not only(tables.run(), Failed)
    assert site.ids() == [*range(26, 31)]
    assert [site.records(revision=n)[0]["cause"] for n in (0, 1)] == [25, None]


def test_an_unindexed_foreign_key_names_its_index_before_the_purge_starts(tables):
    tables.create(f"""{LOG}
        create table "Big note" (about int references log);
        insert into "Big note" select 30 from generate_series(1, 32000)""")
    message = tables.configure().assert_refuses("has no index", "CREATE INDEX CONCURRENTLY")
    tables.site.sql(message.partition("Run: ")[2])
    tables.assert_purges()
