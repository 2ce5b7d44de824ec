"""A key that includes the time changes with it, so a row is followed by the rest of its key."""

import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from retention_assets.run.day import Steps, work_on_day
from retention_assets.run.outcomes import Failed
from tests.engine.test_edits import edits
from tests.restore.support import notes_both_ways, read, run
from tests.restore.test_diff import changes
from tests.support.site import DAY1, DAY2, DAY3, TODAY, at, only

SERIES = "create table log (device int, at timestamptz, state text, primary key (device, at))"
PARTITIONED_SERIES = f"{SERIES} partition by range (at); create table rest partition of log default"


@pytest.mark.parametrize("day", [DAY1, DAY3, TODAY])
def test_a_final_row_whose_time_is_edited_into_another_day_is_an_edit(daily, day):
    daily.archive()
    daily.sql("update log set at = %s, note = 'other' where id = 60", at(day, 0.1))
    daily.sql("update log set at = at + interval '1 minute' where id = 61")
    daily.sql("delete from log where id = 62")
    outcomes = daily.run()
    assert ([f.day for f in only(outcomes, Failed)], edits(outcomes)) == (
        [DAY2],
        ["2 edited records"],
    )
    assert [(c["change"], c["columns"]) for c in changes(daily)] == [
        ("moved", []),
        ("edited", ["at"]),
        ("vanished", []),
    ]
    run(daily)


def test_a_pending_row_that_finishes_in_another_day_is_in_the_history_once(daily):
    run(daily, last=DAY1)
    daily.sql("update log set state = 'done', note = 'finished', at = %s where id = 5", at(DAY3))
    run(daily)
    expected = [(n + 1, "finished" if n == 4 else f"note {n}") for n in range(144)]
    assert (notes_both_ways(daily), daily.entry().vanished_count) == (expected, 0)


def test_a_move_that_commits_after_the_day_is_archived_is_followed(daily):
    with psycopg.connect(daily.url) as application:
        application.execute("update log set state = 'done', at = %s where id in (5, 7)", [at(DAY3)])
        daily.sql("select pg_current_xact_id()")  # a later transaction ends first
        daily.archive(last=DAY1)
    assert edits(daily.run()) == ["1 edited record"]
    run(daily)
    assert [n for n, _ in notes_both_ways(daily)].count(5) == 1


def test_a_pending_row_whose_new_day_is_purged_first_is_in_the_history_once(daily):
    run(daily, last=DAY1)
    daily.sql("update log set state = 'done', at = %s where id = 5", at(DAY2))
    run(daily, first=DAY2)
    run(daily)
    assert [n for n, _ in notes_both_ways(daily)] == list(range(1, 145))


def test_a_move_is_followed_into_any_of_many_partitions_with_few_locks(daily):
    for n in range(1, 251):
        bounds = f"from ('{at(DAY1, -24 * n)}') to ('{at(DAY1, 24 - 24 * n)}')"
        daily.sql(f"create table old_{n} partition of log for values {bounds}")
    daily.archive(last=DAY1)
    for n, hours in enumerate([-24 * 250, -24 * 100, 24 * 4], 1):
        daily.sql("update log set at = %s where id = %s", at(DAY1, hours), n)
    held = """select count(*) from pg_locks join pg_class c on c.oid = relation
              where relkind = 'r' and relispartition and pid in (
                  select pid from pg_locks where not granted and relation = 'log_4'::regclass)"""
    with daily.services() as services, ThreadPoolExecutor(1) as beside:
        services.inspect("log")
        with psycopg.connect(daily.url) as application:
            application.execute("lock table log_4")
            outcomes = beside.submit(list, work_on_day(services, "log", DAY1, Steps(archive=True)))
            while not (locks := daily.value(held)) and not outcomes.done():
                time.sleep(0.01)
        assert (0 < locks <= 110, edits(outcomes.result())) == (True, ["3 edited records"])


def test_a_purged_record_stays_though_the_rest_of_its_key_comes_back(daily):
    run(daily, last=DAY1)
    daily.sql("insert into log values (4, %s, 'done', 'second life')", at(DAY2))
    daily.sql("delete from log where id = 5")
    run(daily)
    assert notes_both_ways(daily)[3:6] == [(4, "note 3"), (4, "second life"), (5, "note 4")]


@pytest.mark.parametrize("state", ["done", "pending"])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([(1, DAY2)], []),
        ([], [(1, DAY2), (1, DAY3)]),
        ([(2, DAY1), (2, DAY2)], [(1, DAY2)]),
        ([(2, DAY1), (2, DAY1)], [(1, DAY2)]),
    ],
)
def test_in_a_series_a_deleted_row_has_vanished(site, state, before, after):
    def add(rows):
        for n, (device, day) in enumerate(rows):
            site.sql("insert into log values (%s, %s, %s)", device, at(day, n), state)

    site.sql(PARTITIONED_SERIES)
    add([(1, DAY1), *before])
    site.install(log={"table": "log", "time_column": "at", "final_when": "state = 'done'"})
    site.archive(last=DAY1)
    site.sql("delete from log where at = %s", at(DAY1, 0))
    add(after)
    run(site, last=DAY1)
    assert site.entry().vanished_count == 1


@pytest.mark.parametrize(
    ("state", "others"),
    [
        ("done", [(1, DAY2)]),
        ("pending", [(1, DAY2), (1, DAY2)]),
        ("pending", [(1, DAY2), (1, DAY3)]),
        ("pending", [(1, DAY2), (2, DAY1), (2, DAY2)]),
    ],
)
def test_in_a_series_a_deleted_row_has_vanished_though_later_days_are_purged(site, state, others):
    site.sql(PARTITIONED_SERIES)
    site.sql("insert into log values (1, %s, %s)", at(DAY1, 0), state)
    for n, (device, day) in enumerate(others, 1):
        site.sql("insert into log values (%s, %s, 'done')", device, at(day, n))
    site.install(log={"table": "log", "time_column": "at", "final_when": "state = 'done'"})
    site.archive(last=DAY1)
    site.sql("delete from log where at = %s", at(DAY1, 0))
    run(site, first=DAY2)
    assert site.entry(DAY2).state == "purged"
    run(site, last=DAY1)
    assert site.entry().vanished_count == 1


@pytest.mark.parametrize("day", [DAY1, TODAY])
@pytest.mark.parametrize(("table", "devices"), [(SERIES, 10), (PARTITIONED_SERIES, 3)])
def test_a_rare_devices_next_row_is_not_its_deleted_one(site, table, devices, day):
    site.sql(table)
    for n in range(10):  # one block, so that the rare devices have the next to themselves
        site.sql("insert into log values (%s, %s, 'done')", n % devices, at(DAY1, n + 1))
    site.sql("insert into log values (50, %s, 'done'), (51, %s, 'pending')", at(DAY1), at(DAY1))
    site.install(log={"table": "log", "time_column": "at", "final_when": "state = 'done'"})
    site.archive(last=DAY1)
    site.sql("delete from log where device >= 50")
    site.sql("insert into log values (50, %s, 'done'), (51, %s, 'done')", at(day, 0), at(day, 0))
    run(site, last=DAY1)
    assert (site.entry().vanished_count, len(read(site, last=DAY1))) == (2, 12 + 2 * (day == DAY1))


@pytest.mark.parametrize("state", ["done", "pending"])
def test_a_series_with_one_row_a_day_keeps_its_deleted_rows(site, state):
    add = "insert into log select n, %s + n * interval '1 s', %s from generate_series(1, 30) n"
    site.sql(PARTITIONED_SERIES)
    site.sql(add, at(DAY1), state)
    site.install(log={"table": "log", "time_column": "at", "final_when": "state = 'done'"})
    site.archive(last=DAY1)
    site.sql("delete from log")
    site.sql(add, at(TODAY, 0), "done")
    run(site, last=DAY1)
    assert (site.entry().vanished_count, len(read(site, last=DAY1))) == (30, 30)


@pytest.mark.parametrize(
    "kind", ["serial", "int generated always as identity", "uuid default gen_random_uuid()"]
)
def test_a_row_is_followed_by_a_generated_id_of_any_name(site, kind):
    site.sql(f"create table log (event {kind}, at timestamptz, primary key (event, at))")
    site.sql("insert into log (at) values (%s), (%s)", at(DAY1, 1), at(DAY1, 2))
    site.install(log={"table": "log", "time_column": "at"}).archive(last=DAY1)
    site.sql("update log set at = %s where at = %s", at(DAY2), at(DAY1, 1))
    assert edits(site.run(last=DAY1)) == ["1 edited record"]
