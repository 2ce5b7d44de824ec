"""A key that comes back after its purge, with another time, belongs to another record."""

import duckdb
import pytest

from retention_assets.errors import ConfigError, Refused
from tests.restore.support import duckdb_recipe, family, install_family, read, restore, run
from tests.support.site import DAY1, DAY2, DAY3, at

RESTORE = ("restore", "--source", "log", "--from", DAY1, "--to", DAY3)
BOTH_LIVES = [(1, "note 1"), (1, "second life"), (2, "note 2"), (3, "note 3")]


@pytest.fixture(params=[DAY1, DAY2], ids=["the same day", "another day"])
def reused(site, request):
    site.install_log(rows=3)
    run(site)
    site.sql("insert into log values (1, %s, 'done', 'second life')", at(request.param))
    run(site)
    return site


def notes(site, table="back.log"):
    return site.sql(f"select id, note from {table} order by 1, 2")


def test_restore_stops_until_it_is_told_which_records_to_keep(reused, new_site):
    for site in (reused, reused, new_site()):
        with pytest.raises(Refused, match=f"log {DAY1}: revision 1 .* back.log") as raised:
            restore(site)
        assert "--reused-keys all" in str(raised.value)

    restore(reused, reused_keys="all")
    assert restore(reused, reused_keys="all").inserted == {"back.log": 0}
    assert notes(reused) == BOTH_LIVES
    assert restore(reused, reused_keys="newest").passed_over == {"back.log": 1}
    assert notes(reused) == BOTH_LIVES[1:]


def test_frames_stop_until_they_are_told_which_records_to_keep(reused):
    def found(choice):
        return sorted(read(reused, reused_keys=choice)[["id", "note"]].itertuples(index=False))

    with pytest.raises(Refused, match='reused_keys="all"'):
        read(reused)
    assert (found("all"), found("newest")) == (BOTH_LIVES, BOTH_LIVES[1:])
    with pytest.raises(ConfigError, match="refuse, all, newest"):
        found("both")


def test_the_duckdb_recipe_stops_and_has_both_records(reused):
    with duckdb_recipe(reused) as (duck, recipe):
        with pytest.raises(duckdb.Error, match="used again"):
            duck.execute(recipe)
        both = "select id, note from lines where newest or hidden order by all"
        assert duck.execute(both).fetchall() == BOTH_LIVES


@pytest.mark.parametrize("reused", [DAY1], indirect=True)
def test_the_command_fails_and_each_way_out_works(reused):
    refused = reused.cli(*RESTORE, "--into", "back")
    assert (refused.returncode, "--reused-keys all" in refused.stderr) == (1, True)
    assert reused.cli(*RESTORE, "--into", "back", "--reused-keys", "all").returncode == 0
    assert notes(reused) == BOTH_LIVES

    assert reused.cli(*RESTORE[:-1], DAY1, "--into", "first", "--revision", 1).returncode == 0
    assert notes(reused, "first.log") == [(1, "note 1"), (2, "note 2"), (3, "note 3")]
    with pytest.raises(ConfigError, match="no revision 3"):
        restore(reused, DAY1, DAY1, into="third", only_revision=3)


def test_a_live_restore_does_not_take_another_record_for_the_purged_one(site):
    site.install_log(rows=3)
    run(site)
    site.sql("insert into log values (1, now(), 'done', 'second life')")
    with pytest.raises(Refused, match="--reused-keys all"):
        restore(site, into=None)
    with pytest.raises(ConfigError, match="--into"):
        restore(site, into=None, reused_keys="all")
    assert site.ids() == [1]
    restore(site, into=None, reused_keys="newest")
    assert notes(site, "log") == BOTH_LIVES[1:]


@pytest.mark.parametrize(("record", "table"), [(1, "log"), (2, "item")])
def test_no_child_is_lost_to_a_reused_key_of_its_own_or_of_its_record(site, record, table):
    first_life = family(install_family(site, rows=1))
    run(site)
    site.sql("insert into log (id, at) values (%s, %s)", record, at(DAY2))
    site.sql("insert into item values (11, %s, 'second life')", record)
    second_life = family(site)
    with pytest.raises(Refused, match=f"rows of {table} "):
        restore(site, into=None)
    assert family(site) == second_life

    site.sql("delete from tb_log_archive_hold")
    run(site)
    with pytest.raises(Refused, match=f"rows of back.{table} "):
        restore(site)
    for _ in range(2):
        restore(site, reused_keys="all")
    both = [sorted(old + new) for old, new in zip(first_life, second_life, strict=True)]
    assert family(site, "back") == both


def test_keeping_all_still_gives_each_record_once(site):
    site.install_log(rows=3)
    site.sql("update log set state = 'open' where id = 3")
    run(site)
    site.sql("update log set state = 'done', at = %s", at(DAY2))
    restore(site, into=None)
    before = site.texts()
    site.sql("delete from tb_log_archive_hold")
    run(site)
    restore(site, reused_keys="all")
    assert site.texts("back.log") == before
    assert sorted(read(site, reused_keys="all")["id"]) == [1, 2, 3]
