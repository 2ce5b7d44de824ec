import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from retention_assets.errors import ConfigError, DatabaseError, Refused
from tests.restore.support import (
    FAMILY,
    add_late_row,
    archive,
    family,
    install_family,
    kill_restore,
    reseal,
    restore,
    run,
)
from tests.support.site import DAY1, DAY2, DAY3, TODAY, at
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


def test_a_record_comes_as_it_was_last_archived_and_a_vanished_one_with_its_children(site):
    install_family(site)
    site.sql("update log set state = 'open' where id in (1, 2, 3)")
    run(site)
    assert restore(site).inserted["back.log"] == 25
    site.sql("""update item set log_id = 2 where log_id in (1, 3);
                delete from log where id = 3;
                update log set state = 'done', note = 'finished'""")
    run(site)

    done = restore(site)
    assert (done.records, done.vanished) == (25, 1)
    assert site.ids("back.log") == list(range(1, 26))
    assert site.sql("select id from back.log where note = 'finished' order by 1") == [(1,), (2,)]
    moved = site.sql("select id, log_id from back.item where log_id <= 3 order by 1, 2")
    assert moved == [(11, 2), (12, 2), (21, 2), (22, 2), (31, 2), (31, 3), (32, 2), (32, 3)]
    assert [note.split()[0] for note in done.notes] == ["back.item"]


def test_a_restore_that_was_killed_can_be_run_again(site):
    before = family(install_family(site, rows=60))
    run(site)
    restore(site)
    site.sql("truncate back.log, back.item, back.tag")
    kill_restore(site, "back.log", "new.id = 35", "--into", "back")
    assert site.ids("back.log") == list(range(1, 31))

    assert restore(site).inserted["back.log"] == 30
    assert family(site, "back") == before
    assert restore(site).inserted == {"back.log": 0, "back.item": 0, "back.tag": 0}
    assert family(site, "back") == before
    tables = site.sql("select tablename, hasindexes from pg_tables where schemaname = 'back'")
    assert sorted(tables) == [("item", True), ("log", True), ("tag", False)]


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
    with pytest.raises(Refused, match=f"log {DAY1}: The file .*r000001"):
        restore(site)
    assert not has_schema(site)

    arguments = ("--source", "log", "--from", DAY1, "--to", DAY3, "--into", "back")
    assert site.cli("restore", *arguments, "--skip-damaged").returncode == 1
    assert site.ids("back.log") == [4, 5, 6]
    with pytest.raises(Refused, match="may be the last copy"):
        restore(site, into="earlier", skip_damaged=True)
    assert site.ids("earlier.log") == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("purged", [True, False])
def test_a_lost_revision_is_passed_over_only_if_nothing_was_purged_under_it(site, purged):
    site.install_log(rows=3)
    run(site, purge=purged)
    add_late_row(site)
    run(site)
    site.files()[0].unlink()
    if purged:
        with pytest.raises(Refused, match=r"r000001.*manifest.json is missing"):
            restore(site)
    else:
        assert restore(site).losses == {}
        assert site.ids("back.log") == [1, 2, 3, 4]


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
    with pytest.raises(Refused, match=f"{DAY2}: The store has no archive"):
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


@pytest.mark.parametrize("kind", ["jsonl.gz", "manifest.json"])
@pytest.mark.parametrize("late", [False, True])
def test_skipping_a_damaged_revision_rescues_the_one_that_it_replaced(site, kind, late):
    site.install_log(rows=3).sql("update log set state = 'open' where id = 3")
    archive(site)
    add_late_row(site)
    run(site)
    if late:
        site.sql("update log set state = 'done', note = 'finished'")
        run(site)
    flip_byte(site.files(kind=kind)[1])
    assert list(restore(site, skip_damaged=True).losses) == [DAY1]
    notes = [note for (note,) in site.sql("select note from back.log order by id")]
    assert notes == ["note 1", "note 2", "finished" if late else "note 3"]


def test_a_newest_revision_that_has_gone_is_missed(site):
    site.install_log(rows=1)
    run(site)
    add_late_row(site)
    run(site)
    site.files()[-1].unlink()
    with pytest.raises(Refused, match=r"r000002.*is missing"):
        restore(site)


@pytest.mark.parametrize("into", ["back", None])
def test_a_table_that_was_renamed_gets_the_rows_of_both_names(site, into):
    before = family(install_family(site, rows=2, days=(DAY1, DAY2)))
    run(site, last=DAY1)
    site.sql("alter table log rename to log2")
    site.configure(sources={"log": FAMILY | {"table": "log2"}})
    if not into:
        with pytest.raises(ConfigError, match="setup --moved"):
            restore(site, DAY1, DAY1, into=None)
    assert site.cli("setup", "--moved").returncode == 0
    run(site)
    restore(site, into=into)
    assert [site.texts(f"{into or 'public'}.{t}") for t in ("log2", "item", "tag")] == before


def test_a_renamed_child_comes_back_as_one_table_under_its_last_name(site):
    before = family(install_family(site, rows=2, days=(DAY1, DAY2)))
    run(site, last=DAY1)
    restore(site, DAY1, DAY1)
    site.sql("alter table item rename to part")
    items = FAMILY["children"]["items"] | {"table": "part"}
    run(site.configure(sources={"log": FAMILY | {"children": {"items": items}}}))
    restore(site, DAY2, DAY2)
    tables = site.sql("select tablename from pg_tables where schemaname = 'back' order by 1")
    assert tables == [("log",), ("part",), ("tag",)]
    assert [site.texts(f"back.{table}") for table in ("log", "part", "tag")] == before
