"""A key that includes the time changes with it, so a row is followed by the rest of its key."""

import pytest

from retention_assets.run.outcomes import Failed
from tests.engine.test_edits import edits
from tests.restore.support import notes_both_ways, run
from tests.restore.test_diff import changes
from tests.support.site import DAY1, DAY2, DAY3, TODAY, at, only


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

    site.sql("create table log (device int, at timestamptz, state text, primary key (device, at))")
    add([(1, DAY1), *before])
    site.install(log={"table": "log", "time_column": "at", "final_when": "state = 'done'"})
    site.archive(last=DAY1)
    site.sql("delete from log where at = %s", at(DAY1, 0))
    add(after)
    run(site, last=DAY1)
    assert site.entry().vanished_count == 1
