"""A key that includes the time changes with it, so a row is followed by the rest of its key."""

import psycopg
import pytest

from retention_assets.errors import LockedOut
from retention_assets.run.outcomes import Failed
from tests.engine.test_edits import edits
from tests.journal.support import run_later
from tests.restore.support import notes_both_ways, read, run
from tests.restore.test_diff import changes
from tests.support.site import DAY1, DAY2, DAY3, TODAY, ZONE, at, only

SERIES = "create table log (id int, at timestamptz, state text, primary key (id, at))"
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


def test_a_pending_row_whose_new_day_is_purged_first_is_in_the_history_once(daily):
    run(daily, last=DAY1)
    daily.sql("update log set state = 'done', at = %s where id = 5", at(DAY2))
    run(daily, first=DAY2)
    run(daily)
    assert [n for n, _ in notes_both_ways(daily)] == list(range(1, 145))


@pytest.mark.parametrize(("origin", "end", "moved"), [(DAY1, DAY2, 7), (DAY2, DAY1, 60)])
def test_a_final_row_whose_new_day_is_purged_first_is_an_edit(daily, origin, end, moved):
    daily.archive()
    daily.sql("update log set at = %s where id = %s", at(end, 0.1), moved)
    daily.sql("delete from log where id = %s", moved + 1)
    run(daily, first=end, last=end)
    assert daily.entry(end).state == "purged"
    assert edits(run_later(daily, 7, first=origin, last=origin)) == ["1 edited record"]
    assert [change["change"] for change in changes(daily)] == ["moved", "vanished"]


def test_a_locked_partition_hides_no_move_into_it(daily):
    daily.sql(f"""
        create table ancient partition of log for values from (minvalue) to ('{at(DAY1, -48)}');
        create table rest partition of log default; create table unrelated (id serial)""")
    daily.archive(last=DAY1)
    for n, hours in enumerate([-9000, -1, 24, 48, 72, 9000], 1):
        daily.sql("update log set at = %s where id = %s", at(DAY1, hours), n + 10)
    with psycopg.connect(daily.url) as other:
        other.execute("lock table log_1")
        assert isinstance(only(daily.run(last=DAY1), Failed)[0].error, LockedOut)
        other.execute("rollback; begin; lock table unrelated")
        assert [edits(daily.run(last=DAY1)) for _ in range(2)] == [["6 edited records"], []]
    assert daily.entry().state == "purged"


@pytest.mark.parametrize(
    ("kind", "settings", "bounds"),
    [
        ("int", {"time_unit": "s"}, [int(at(day, 0).timestamp()) for day in (DAY1, DAY2, DAY3)]),
        ("date", {}, [DAY1, DAY2, DAY3]),
        ("timestamp", {"time_zone": ZONE}, [DAY1, DAY2, DAY3]),
    ],
)
def test_a_moved_row_is_found_however_the_table_is_cut(site, kind, settings, bounds):
    first, second, third = (f"'{bound}'" for bound in bounds)
    site.sql(f"""
        create table log (id int, at {kind}, primary key (id, at)) partition by hash (id);
        create table one partition of log for values with (modulus 1, remainder 0)
            partition by range (at, id);
        create table a partition of one for values from ({first}, 0) to ({first}, maxvalue);
        create table b partition of one for values from ({second}, 0) to ({second}, maxvalue);
        create table c partition of one for values from ({third}, 0) to (maxvalue, maxvalue);
        insert into log select n, {first} from generate_series(1, 3) n""")
    site.install(log={"table": "log", "time_column": "at"} | settings).archive(last=DAY1)
    site.sql(f"update log set at = {third} where id = 1")
    assert edits(site.archive(last=DAY1)) == ["1 edited record"]


def test_a_purged_record_stays_though_the_rest_of_its_key_comes_back(daily):
    run(daily, last=DAY1)
    daily.sql("insert into log values (4, %s, 'done', 'second life')", at(DAY2))
    daily.sql("delete from log where id = 5")
    run(daily)
    assert notes_both_ways(daily)[3:6] == [(4, "note 3"), (4, "second life"), (5, "note 4")]


@pytest.mark.parametrize("state", ["done", "pending"])
@pytest.mark.parametrize(
    ("table", "others", "purged"),
    [
        (SERIES, [(1, DAY2)], False),
        (PARTITIONED_SERIES.replace("(id", "(device"), [(1, DAY2)], False),
        (PARTITIONED_SERIES, [(1, DAY2), (1, DAY3)], False),
        (PARTITIONED_SERIES, [(1, DAY2), (2, DAY1), (2, DAY1)], False),
        (PARTITIONED_SERIES, [(1, DAY2), (2, DAY1), (2, DAY2)], False),
        (PARTITIONED_SERIES, [(1, DAY2), (2, DAY1), (2, DAY2)], True),
    ],
    ids=["unpartitioned", "no id", "twice", "repeats", "neighbour", "purged neighbour"],
)
def test_in_a_series_a_deleted_row_has_vanished(site, state, table, others, purged):
    site.sql(table)
    site.sql("insert into log values (1, %s, %s)", at(DAY1, 0), state)
    for n, (device, day) in enumerate(others, 1):
        site.sql("insert into log values (%s, %s, 'done')", device, at(day, n))
    site.install(log={"table": "log", "time_column": "at", "final_when": "state = 'done'"})
    site.archive(last=DAY1)
    site.sql("delete from log where at = %s", at(DAY1, 0))
    if purged:
        run(site, first=DAY2, last=DAY2)
        assert site.entry(DAY2).state == "purged"
    run(site, last=DAY1)
    assert site.entry().vanished_count == 1


@pytest.mark.parametrize("day", [DAY1, TODAY])
def test_a_rare_devices_next_row_is_not_its_deleted_one(site, day):
    site.sql(PARTITIONED_SERIES)
    for n in range(10):  # one block, so that the rare devices have the next to themselves
        site.sql("insert into log values (%s, %s, 'done')", n % 3, at(DAY1, n + 1))
    site.sql("insert into log values (50, %s, 'done'), (51, %s, 'pending')", at(DAY1), at(DAY1))
    site.install(log={"table": "log", "time_column": "at", "final_when": "state = 'done'"})
    site.archive(last=DAY1)
    site.sql("delete from log where id >= 50")
    site.sql("insert into log values (50, %s, 'done'), (51, %s, 'done')", at(day, 0), at(day, 0))
    run(site, last=DAY1)
    assert (site.entry().vanished_count, len(read(site, last=DAY1))) == (2, 12 + 2 * (day == DAY1))


def test_a_daily_series_whose_partition_is_emptied_has_vanished(daily):
    daily.sql("update log set id = mod(id, 48)")
    daily.archive(last=DAY1)
    daily.sql("truncate log_0")
    run(daily, last=DAY1)
    assert daily.entry().vanished_count == 48


@pytest.mark.parametrize(
    "kind", ["serial", "int generated always as identity", "uuid default gen_random_uuid()"]
)
def test_a_row_is_followed_by_a_generated_id_of_any_name(site, kind):
    site.sql(f"create table log (event {kind}, at timestamptz, primary key (event, at))")
    site.sql("insert into log (at) values (%s), (%s)", at(DAY1, 1), at(DAY1, 2))
    site.install(log={"table": "log", "time_column": "at"}).archive(last=DAY1)
    site.sql("update log set at = %s where at = %s", at(DAY2), at(DAY1, 1))
    assert edits(site.run(last=DAY1)) == ["1 edited record"]


def test_the_history_of_format_1_takes_no_row_of_a_series_for_another(site):
    site.sql(SERIES)
    site.sql("insert into log values (1, %s, 'pending')", at(DAY1))
    site.install(log={"table": "log", "time_column": "at", "final_when": "state = 'done'"})
    site.archive(last=DAY1)
    site.sql("delete from log")
    site.sql("insert into log values (1, %s, 'done')", at(DAY1, 1))
    site.archive(last=DAY1)
    with site.services() as services:
        archive = services.archive("log")
        newest = archive.load(archive.revisions(DAY1)[-1])
        (earlier,) = archive.successions_in_format_1(newest)[newest.key.name].earlier
    assert list(earlier.vanished) == [1]
