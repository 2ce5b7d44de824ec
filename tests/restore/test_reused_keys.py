"""A key that comes back after its purge belongs to another record, and both are history."""

import pytest

from retention_assets.errors import ConfigError
from tests.restore.support import (
    family,
    install_family,
    notes_both_ways,
    read,
    release,
    restore,
    run,
)
from tests.support.site import DAY1, DAY2, DAY3, at

RESTORE = ("restore", "--source", "log", "--from", DAY1, "--to", DAY3)
BOTH_LIVES = [(1, "note 1"), (1, "second life"), (2, "note 2"), (3, "note 3")]


def reuse(site, when="at"):
    """Row 1 is purged twice, in two lives."""
    site.install_log(rows=3).sql("create table kept as table log")
    run(site)
    site.sql(f"insert into log select id, {when}, state, 'second life' from kept where id = 1")
    run(site)
    return site


def notes(site, table="log"):
    return site.sql(f"select id, note from {table} order by 1, 2")


def left_out(done):
    return [(key.day, key.revision, each.keys) for key, each in done.left_out.items()]


@pytest.mark.parametrize("when", ["at", "at + '1 hour'", "at + '1 day'"])
def test_readers_give_both_records_and_a_live_restore_names_the_one_left_out(site, when):
    assert notes_both_ways(reuse(site, when)) == BOTH_LIVES
    again = restore(site)
    assert (again.inserted, again.already_there) == ({"back.log": 0}, 4)
    assert "several rows with one (id)" in again.notes[0]

    for _ in range(2):
        assert left_out(restore(site, into=None)) == [(DAY1, 1, {1: "log (1)"})]
        assert notes(site) == BOTH_LIVES[1:]
    release(site)
    run(site)
    assert (site.ids(), notes_both_ways(site)) == ([], BOTH_LIVES)


def test_a_key_that_holds_the_time_can_be_used_again(site):
    site.sql("create table log (card int, at date, cents int, primary key (card, at))")
    site.install(log={"table": "log", "time_column": "at"})
    for cents in (5000, 7):
        site.sql("insert into log values (1, %s, %s)", DAY1, cents)
        run(site)
    assert site.cli(*RESTORE, "--into", "back", "--reused-keys", "all").returncode == 0
    assert site.sql("select cents from back.log order by 1") == [(7,), (5000,)]
    assert read(site, reused_keys="all")["cents"].tolist() == [5000, 7]


def test_the_command_fails_and_each_way_out_works(site):
    live = reuse(site).cli(*RESTORE, "--live")
    assert live.returncode == 1
    assert (
        f"1 record of {DAY1}, revision 1, line 1. Another row has the key: log (1)." in live.stdout
    )
    assert site.cli(*RESTORE, "--live", "--reused-keys", "newest").returncode == 0
    assert notes(site) == BOTH_LIVES[1:]

    restore(site, DAY1, DAY1, into="first", only_revision=1)
    assert notes(site, "first.log") == [(1, "note 1"), (2, "note 2"), (3, "note 3")]
    with pytest.raises(ConfigError, match="no revision 3"):
        restore(site, DAY1, DAY1, into="third", only_revision=3)
    with pytest.raises(ConfigError, match="drop_duplicates"):
        read(site, reused_keys="newest")
    assert read(site).drop_duplicates("id", keep="last")["note"].tolist()[-1] == "second life"


def test_an_online_row_keeps_its_key_and_only_another_record_is_reported(site):
    site.install_log(rows=3).sql("create table kept as table log")
    run(site)
    site.sql("""insert into log select * from kept where id < 3;
                update log set note = 'second life' where id = 1""")
    done = restore(site, into=None)
    assert (left_out(done), done.already_there) == ([(DAY1, 1, {1: "log (1)"})], 1)
    assert notes(site) == BOTH_LIVES[1:]


@pytest.mark.parametrize(("record", "key"), [(1, "log (1)"), (3, "item (11)")])
def test_a_record_goes_in_whole_or_not_at_all(site, record, key):
    first_life = family(install_family(site, rows=2))
    run(site)
    site.sql("insert into log (id, at) values (%s, %s)", record, at(DAY2))
    site.sql("insert into item values (11, %s, 'second life')", record)
    second_life = family(site)
    assert left_out(restore(site, into=None)) == [(DAY1, 1, {1: key})]
    assert (site.ids(), site.ids("item")) == (sorted([record, 2]), [11, 21, 22])

    release(site)
    run(site)
    restore(site)
    both = [sorted(old + new) for old, new in zip(first_life, second_life, strict=True)]
    assert family(site, "back") == both


def test_two_lives_that_must_wait_for_one_row_do_not_meet_in_the_table(site):
    site.install_log(rows=0).sql("alter table log add up int8")
    for rows in ("(2, %s, 'done', 'first life', 1)", "(2, %s, 'done', 'second life', 1)"):
        site.sql(f"insert into log values {rows}", at(DAY1))
        run(site)
    site.sql("insert into log values (1, %s, 'done', 'both refer to it', 2)", at(DAY2))
    run(site)
    site.sql("alter table log add foreign key (up) references log")
    assert left_out(restore(site, into=None)) == [(DAY1, 1, {1: "log (2)"})]
    assert notes(site) == [(1, "both refer to it"), (2, "second life")]
