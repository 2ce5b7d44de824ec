"""Identical rows come back as many times as they were there."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.journal.support import lose_ledger
from tests.restore.support import kill_restore, read, release, restore, run, stalling
from tests.support.site import DAY1, at, at_step, until


class Killed(BaseException):
    pass


def kill():
    raise Killed


def add(site, body, copies):
    site.sql("insert into log select %s, %s from generate_series(1, %s)", at(DAY1), body, copies)


def counts(site, table="log"):
    return dict(site.sql(f"select body, count(*) from {table} group by 1"))


@pytest.fixture
def keyless(site):
    site.sql("create table log (at timestamptz, body text); create index on log (at)")
    add(site, "a", 25)
    add(site, "b", 25)
    return site.configure(limits={"workers": 1}).install(log={"table": "log", "time_column": "at"})


def test_after_late_arrivals_and_a_killed_purge(keyless):
    with pytest.raises(Killed):
        keyless.run(progress=at_step("purge", kill))
    assert 0 < sum(counts(keyless).values()) < 50
    add(keyless, "a", 2)
    run(keyless)
    add(keyless, "a", 1)  # online, and not archived yet
    for _ in range(2):
        restore(keyless)
        restore(keyless, into=None)
        assert counts(keyless, "back.log") == {"a": 27, "b": 25}
        assert counts(keyless) == {"a": 28, "b": 25}

    release(keyless)
    run(keyless)
    restore(keyless)
    assert counts(keyless) == {}
    assert counts(keyless, "back.log") == {"a": 28, "b": 25}
    assert dict(read(keyless)["body"].value_counts()) == {"a": 28, "b": 25}


@pytest.mark.parametrize("into", ["back", None])
def test_after_a_killed_restore(keyless, into):
    run(keyless)
    table, options = ("back.log", ("--into", "back")) if into else ("log", ("--live",))
    if into:
        restore(keyless)
        keyless.sql("truncate back.log")
    last = keyless.records()[-1]["body"]
    kill_restore(keyless, table, f"new.body = '{last}'", *options)
    assert 0 < sum(counts(keyless, table).values()) < 50
    restore(keyless, into=into)
    assert counts(keyless, table) == {"a": 25, "b": 25}


def test_after_every_connection_of_a_live_restore_was_cut(keyless):
    run(keyless)
    keyless.configure(limits={"attempts": 3, "lock_timeout": "60s"})
    last = keyless.records()[-1]["body"]
    with ThreadPoolExecutor(1) as beside:
        with stalling(keyless, "log", f"new.body = '{last}'"):
            restoring = beside.submit(restore, keyless, into=None)
            until(lambda: keyless.blocked_sessions() or restoring.done())
            keyless.sql("""select pg_terminate_backend(pid) from pg_stat_activity
                           where datname = current_database() and pid <> pg_backend_pid()""")
        done = restoring.result()
    assert (done.inserted, done.already_there) == ({"log": 50}, 0)
    assert counts(keyless) == {"a": 25, "b": 25}


@pytest.mark.parametrize("has_a_child", ["the purged", "the online", "neither"])
def test_a_record_stays_out_rather_than_share_children_with_an_online_row(site, has_a_child):
    site.sql("create table log (id int, at timestamptz); create table item (log_id int)")
    site.sql("insert into log values (1, %s)", at(DAY1))
    children = {"items": {"table": "item", "join": {"log_id": "id"}}}
    site.install(log={"table": "log", "time_column": "at", "children": children})
    site.sql("insert into item select 1 where %s", has_a_child == "the purged")
    run(site)
    site.sql("insert into log values (1, now())")
    site.sql("insert into item select 1 where %s", has_a_child == "the online")
    keys = [each.keys for each in restore(site, into=None).left_out.values()]
    assert (keys, site.ids()) == (
        ([], [1, 1]) if has_a_child == "neither" else ([{1: "log (1)"}], [1])
    )


@pytest.mark.parametrize("copies_come_from", ["the application", "a killed restore"])
def test_after_the_ledger_was_lost(keyless, copies_come_from):
    run(keyless)
    if late := 2 * (copies_come_from == "the application"):
        add(keyless, "a", late)
    else:
        kill_restore(keyless, "log", f"new.body = '{keyless.records()[-1]['body']}'", "--live")
        assert counts(keyless)
    lose_ledger(keyless)
    restore(keyless, into=None)
    assert counts(keyless) == {"a": 25 + late, "b": 25}
    release(keyless)
    run(keyless)
    assert dict(read(keyless)["body"].value_counts()) == {"a": 25 + late, "b": 25}
