import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from retention_assets.errors import ConfigError, DatabaseError, Refused
from tests.restore.support import (
    add_late_row,
    family,
    install_family,
    reseal,
    restore,
    run,
)
from tests.support.site import DAY1, DAY2, DAY3, TODAY, at, until
from tests.support.tamper import flip_byte


def has_schema(site, name="back"):
    return site.value("select count(*) from pg_namespace where nspname = %s", name) == 1


def test_purged_records_come_back_with_children_into_an_empty_database(site, new_site, tmp_path):
    before = family(install_family(site, days=(DAY1, DAY3)))
    run(site)
    assert family(site) == [[], [], []]
    moved = shutil.move(site.store, tmp_path / "moved")

    empty = new_site().configure(store={"url": moved.as_uri()})
    done = empty.cli("restore", "--source", "log", "--from", DAY1, "--to", DAY3, "--into", "back")
    assert done.returncode == 0, done.stderr
    assert "50 rows into back.log, 100 rows into back.item, 200 rows into back.tag" in done.stdout
    assert family(empty, "back") == before


def test_each_key_comes_from_its_newest_revision_and_a_moved_child_comes_once(site):
    install_family(site)
    site.sql("update log set state = 'open' where id in (1, 2, 3)")
    run(site)
    assert restore(site).inserted["back.log"] == 25
    site.sql("""update item set log_id = 2 where log_id in (1, 3);
                delete from log where id = 3;
                update log set state = 'done', note = 'finished'""")
    run(site)

    assert restore(site).passed_over == {"back.log": 2, "back.item": 6, "back.tag": 12}
    assert site.ids("back.log") == list(range(1, 26))
    assert site.sql("select id from back.log where note = 'finished' order by 1") == [(1,), (2,)]
    moved = site.sql("select id, log_id from back.item where log_id <= 3 order by 1")
    assert moved == [(item, 2) for item in (11, 12, 21, 22, 31, 32)]
    assert site.sql("select distinct count(*) from back.tag group by item_id") == [(2,)]
    assert site.value("select count(*) from back.tag") == 100


def test_a_restore_that_was_killed_can_be_run_again(site):
    before = family(install_family(site, rows=60))
    run(site)
    restore(site)
    site.sql("truncate back.log, back.item, back.tag")
    with psycopg.connect(site.url) as blocker:
        blocker.execute("insert into back.log (id) values (35)")
        site.configure(limits={"lock_timeout": "60s"})
        arguments = ("restore", "--source", "log", "--from", DAY1, "--to", DAY3, "--into", "back")
        process = subprocess.Popen(site.command(*arguments))
        until(lambda: len(site.ids("back.log")) >= 30 or process.poll() is not None)
        process.kill()
        process.wait()
        blocker.rollback()
    assert 30 <= len(site.ids("back.log")) < 60

    restore(site)
    assert family(site, "back") == before
    assert restore(site).inserted == {"back.log": 0, "back.item": 0, "back.tag": 0}
    assert family(site, "back") == before


def test_every_column_that_was_ever_archived_is_kept(site):
    site.install_log(rows=0)
    site.sql("""create type mood as enum ('sad'); create type pair as (a int);
                alter table log add n int, add price numeric(4, 1), add mixed timestamptz,
                                add mood mood, add pair pair""")
    values = "(1, %s, 'done', 'old', 7, 1.5, '2020-01-01Z', 'sad', '(1)')"
    site.sql(f"insert into log values {values}", at(DAY1))
    run(site, last=DAY1)
    restore(site, DAY1, DAY1)
    site.sql("drop schema back cascade")
    site.sql("""alter table log drop note, add extra bool, alter n type int8,
                    alter price type numeric(6, 3), alter mixed type jsonb using null;
                alter type mood rename value 'sad' to 'glum';
                alter type pair add attribute b int""")
    values = "(2, %s, 'done', 9007199254740993, 1.125, 'null', 'glum', '(1,2)', true)"
    site.sql(f"insert into log values {values}", at(DAY2))
    run(site)

    restore(site, DAY1, DAY1)
    done = restore(site)
    columns = "note, n, price::text, mixed, mood::text, pair, extra"
    assert site.sql(f"select {columns} from back.log order by id") == [
        ("old", 7, "1.5", "2020-01-01 00:00:00+00", "sad", "(1)", None),
        (None, 9007199254740993, "1.125", "null", "glum", "(1,2)", True),
    ]
    assert [note.split()[0] for note in done.notes] == ["back.log.mixed", "back.log.pair"]


def test_the_live_tables_and_strangers_of_the_same_name_are_refused(site):
    install_family(site)
    run(site)
    site.sql("create schema other; create table other.tag as select 1 as id")
    with pytest.raises(ConfigError, match=r"public\.log is a live table"):
        restore(site, into="public")
    with pytest.raises(ConfigError, match=r"other\.tag exists, and is no restore"):
        restore(site, into="other")
    assert family(site) == [[], [], []]
    assert site.sql("select tablename from pg_tables where schemaname = 'other'") == [("tag",)]
    assert site.ids("other.tag") == [1]


def test_a_copy_that_took_the_place_of_the_live_table_is_never_emptied(site, new_site):
    site.install_log(rows=2, days=(DAY1, DAY2))
    run(site)
    empty = new_site()
    restore(empty, DAY1, DAY1, into="public")
    empty.sql("insert into log (id) values (99)")
    restore(empty, DAY1, DAY1, into="public")
    with pytest.raises(ConfigError, match="is a live table"):
        restore(empty, into="public")
    assert empty.ids() == [1, 2, 99]


def test_damage_stops_the_restore_before_anything_is_loaded_unless_skipped(site):
    site.install_log(rows=3, days=(DAY1, DAY2))
    run(site)
    restore(site, into="earlier")
    flip_byte(site.files(DAY1, kind="jsonl.gz")[0])
    with pytest.raises(Refused, match=f"log {DAY1}: r000001"):
        restore(site)
    assert not has_schema(site)

    arguments = ("--source", "log", "--from", DAY1, "--to", DAY3, "--into", "back")
    assert site.cli("restore", *arguments, "--skip-damaged").returncode == 1
    assert site.ids("back.log") == [4, 5, 6]
    with pytest.raises(Refused, match="may be the last copy"):
        restore(site, into="earlier", skip_damaged=True)
    assert site.ids("earlier.log") == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("purged", [True, False])
def test_a_lost_revision_is_passed_over_only_if_nothing_was_purged_under_it(site, purged, caplog):
    site.install_log(rows=3)
    run(site, purge=purged)
    add_late_row(site)
    run(site)
    site.files()[0].unlink()
    if purged:
        with pytest.raises(Refused, match="manifest named by revision 2"):
            restore(site)
    else:
        assert restore(site).losses == ()
        assert site.ids("back.log") == [1, 2, 3, 4]
        assert "superseded" in caplog.text


@pytest.mark.parametrize("name", ["text); drop table log; --", "text default version"])
def test_a_type_in_a_manifest_is_never_taken_as_sql(site, new_site, name):
    site.install_log(rows=1)
    run(site)
    reseal(site.files()[0], lambda fields: fields["tables"][0]["columns"][3].update(type=name))
    empty = new_site()
    with pytest.raises((Refused, DatabaseError)):
        restore(empty, DAY1, DAY1)
    assert not has_schema(empty)


def test_a_senseless_request_is_refused(site):
    site.install_log()
    run(site, last=DAY1)
    with pytest.raises(Refused, match=f"{DAY2}: archive of the day"):
        restore(site)
    with pytest.raises(ConfigError, match="nothing to restore"):
        restore(site, TODAY, TODAY)
    with pytest.raises(ConfigError, match="range is empty"):
        restore(site, DAY2, DAY1)
    with pytest.raises(ConfigError, match="schema's name"):
        restore(site, into="")
    neither = site.cli("restore", "--source", "log", "--from", DAY1, "--to", DAY1)
    assert (neither.returncode, "--into SCHEMA or --live" in neither.stderr) == (2, True)


def test_a_child_that_is_no_longer_configured_still_restores_or_is_named(site):
    before = family(install_family(site, rows=2))
    run(site, last=DAY1)
    site.sql("drop table tag, item")
    site.install(log={"table": "log", "time_column": "at"})
    run(site)
    restore(site)
    assert family(site, "back") == before
    assert restore(site, into=None).notes == tuple(
        f"{table} is no longer a child, so its rows are left out." for table in ("item", "tag")
    )
    assert site.texts() == before[0]


def test_two_restores_at_once_bring_each_child_once(site):
    before = family(install_family(site, rows=60))
    run(site)
    site.configure(limits={"lock_timeout": "30s"})
    with ThreadPoolExecutor(2) as pool:
        done = list(pool.map(lambda _: restore(site), range(2)))
    assert sorted(each.inserted["back.tag"] for each in done) == [0, 240]
    assert family(site, "back") == before
