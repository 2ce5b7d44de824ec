"""A row whose time changes is one record, however many days have seen it."""

import pytest

from retention_assets.admin.holds import release_hold
from retention_assets.errors import Refused
from tests.restore.support import archive, notes_three_ways, read, restore, run
from tests.support.site import DAY1, DAY2, DAY3, at

BOTH_WAYS = pytest.mark.parametrize(("origin", "end"), [(DAY1, DAY2), (DAY2, DAY1)])


@BOTH_WAYS
@pytest.mark.parametrize("order", [(DAY1, DAY2), (DAY2, DAY1)])
def test_a_row_that_moved_to_another_day_ends_as_its_newest_snapshot(site, origin, end, order):
    site.install_log(rows=3, days=(origin,))
    archive(site)
    site.sql("update log set at = %s, note = 'moved' where id = 2", at(end))
    archive(site)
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
    run(site)
    assert notes_three_ways(new_site()) == [(1, "note 1"), (2, "moved")]


@BOTH_WAYS
@pytest.mark.parametrize("purge", [False, True])
def test_a_row_that_moved_away_and_back_comes_from_its_own_day(site, new_site, origin, end, purge):
    before = site.install_log(rows=2, days=(origin,)).texts()
    archive(site)
    site.sql("update log set at = at + %s, note = 'away' where id = 2", end - origin)
    archive(site, first=end, last=end)
    site.sql("update log set at = at - %s, note = 'note 2' where id = 2", end - origin)
    run(site, purge=purge)
    assert (len(site.files(origin)), len(site.files(end))) == (1, 3)

    empty = new_site()
    assert notes_three_ways(empty) == [(1, "note 1"), (2, "note 2")]
    assert empty.texts("back.log") == before


def test_only_the_ledger_knows_that_the_day_that_a_row_left_is_not_purged(site, new_site):
    site.install_log(rows=1)
    archive(site)
    site.sql("update log set at = %s, note = 'moved'", at(DAY2))
    archive(site, first=DAY2)
    restore(site)
    restore(site, DAY1, DAY1, into=None)
    assert site.sql("select note from back.log union all select note from log") == [("moved",)] * 2
    assert read(site)["note"].tolist() == ["moved"]

    empty = new_site()
    with pytest.raises(Refused, match="--reused-keys newest"):
        restore(empty)
    archive(site, first=DAY1, last=DAY1)
    restore(empty)
    assert empty.texts("back.log") == site.texts()


def test_a_record_that_was_restored_edited_and_purged_again_comes_back_edited(site, new_site):
    site.install_log(rows=2)
    run(site)
    restore(site, into=None)
    site.sql("update log set note = 'edited' where id = 2")
    restore(site, into=None)
    with site.services() as services:
        release_hold(services, "log", DAY1, DAY3)
    run(site)
    assert site.ids() == []
    assert notes_three_ways(new_site()) == [(1, "note 1"), (2, "edited")]
