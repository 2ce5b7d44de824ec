"""A row whose time changes is one record, however many days have seen it."""

import pytest

from tests.restore.support import archive, notes_both_ways, release, restore, run
from tests.support.site import DAY1, DAY2, at

BOTH_WAYS = pytest.mark.parametrize(("origin", "end"), [(DAY1, DAY2), (DAY2, DAY1)])


@BOTH_WAYS
@pytest.mark.parametrize("order", [(DAY1, DAY2), (DAY2, DAY1)])
def test_a_row_that_moved_to_another_day_ends_as_its_newest_snapshot(site, origin, end, order):
    site.install_log(rows=3, days=(origin,))
    archive(site)
    site.sql("update log set at = %s, note = 'moved' where id = 2", at(end))
    site.archive()
    for day in order:
        restore(site, day, day)
    assert site.texts("back.log") == site.texts()


@BOTH_WAYS
@pytest.mark.parametrize("pending", [False, True])
def test_a_row_that_moved_before_its_purge_comes_back_once(site, new_site, origin, end, pending):
    site.install_log(rows=2, days=(origin,))
    if pending:
        site.sql("update log set state = 'open' where id = 2")
    run(site, purge=pending)
    site.sql("update log set at = %s, state = 'done', note = 'moved' where id = 2", at(end))
    site.run()  # which reports the edit of a final record
    run(site)
    assert notes_both_ways(new_site()) == [(1, "note 1"), (2, "moved")]


@BOTH_WAYS
@pytest.mark.parametrize("purge", [False, True])
def test_a_row_that_moved_away_and_back_comes_from_its_own_day(site, new_site, origin, end, purge):
    before = site.install_log(rows=2, days=(origin,)).texts()
    archive(site)
    site.sql("update log set at = at + %s, note = 'away' where id = 2", end - origin)
    archive(site, first=end, last=end)
    site.sql("update log set at = at - %s, note = 'note 2' where id = 2", end - origin)
    site.run(purge=purge)

    empty = new_site()
    assert notes_both_ways(empty) == [(1, "note 1"), (2, "note 2")]
    assert empty.texts("back.log") == before


def test_a_row_is_in_both_days_until_the_day_that_it_left_is_archived_again(site):
    site.install_log(rows=1)
    archive(site)
    site.sql("update log set at = %s, note = 'moved'", at(DAY2))
    archive(site, first=DAY2)
    assert notes_both_ways(site) == [(1, "moved"), (1, "note 1")]
    done = restore(site, into=None, include_vanished=True)
    assert (done.inserted, done.vanished, done.left_out) == ({"log": 0}, 0, {})
    site.archive(first=DAY1, last=DAY1)
    assert notes_both_ways(site) == [(1, "moved")]


def test_a_record_that_was_restored_edited_and_purged_again_comes_back_edited(site, new_site):
    site.install_log(rows=2)
    run(site)
    restore(site, into=None)
    site.sql("update log set note = 'edited' where id = 2")
    restore(site, into=None)
    release(site)
    site.run()  # which reports the edit
    run(site)
    assert site.ids() == []
    assert notes_both_ways(new_site()) == [(1, "note 1"), (2, "edited")]
