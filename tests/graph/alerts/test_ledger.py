import json

import pytest

from retention_assets.alerts.muting import MOST_CLOSINGS
from tests.support.site import DAY1, DAY2, DAY3, TODAY, at
from tests.support.tcp import Relay


def test_a_due_day_with_no_archive_alerts_after_the_grace(site, watcher):
    site.install_log().archive(last=DAY2)
    watcher.now = at(TODAY, 6.2)
    assert watcher.tick("ledger") == []

    watcher.now = at(TODAY, 6.3)
    (alert,) = watcher.tick("ledger")
    assert (alert["kind"], alert["source"], alert["day"]) == ("silence", "log", str(DAY3))
    assert alert["expected"] == "an archive within 6 h 15 min of the day's end"
    assert alert["url"] == "https://dagster.example/assets/log/archive"

    watcher.wait(hours=23)
    assert watcher.tick("ledger") == []
    watcher.wait(hours=1)
    assert [alert["day_count"] for alert in watcher.tick("ledger")] == [2]


def test_a_ledger_out_of_reach_alerts_once_without_its_password(site, watcher, postgres):
    site.install_log().archive()
    with Relay(postgres.port) as relay:
        site.use_port(relay.port)
        assert watcher.tick("ledger") == []
        relay.down()
        (alert,) = watcher.tick("ledger")
        assert watcher.tick("ledger") == []
    assert alert["kind"] == "ledger_unreadable"
    assert "Cannot reach the database" in alert["detail"]
    assert postgres.password not in json.dumps([alert, watcher.cursors])


def test_old_pending_rows_alert_though_no_run_works_on_their_day_again(site, watcher):
    site.configure(alerts={"pending_age": "60h", "grace": "30d"}).install_log(rows=5)
    site.sql("update log set state = 'open' where id in (1, 2, 3)")
    site.run()
    assert site.ids() == [1, 2, 3]
    watcher.now = at(TODAY, 0)
    assert watcher.tick("ledger") == []

    site.sql("update log set state = 'done' where id = 3")
    watcher.now = at(TODAY, 2.01)
    (alert,) = watcher.tick("ledger")
    assert (alert["kind"], alert["day"]) == ("pending_rows", str(DAY1))
    assert alert["found"] == "2 pending rows, the oldest for 2 d 14 h"

    watcher.wait(hours=2)
    assert watcher.tick("ledger") == []
    watcher.wait(days=1)
    assert len(watcher.tick("ledger")) == 1
    site.sql("update log set state = 'done'")
    watcher.wait(hours=2)
    assert [alert["summary"] for alert in watcher.tick("ledger")] == [
        "resolved: old rows are still pending"
    ]
    watcher.wait(days=1)
    assert watcher.tick("ledger") == []


def test_pending_rows_that_cannot_be_counted_are_told_from_the_ledger(site, watcher):
    site.install_log(rows=5).sql("update log set state = 'open' where id = 1")
    site.run()
    site.sql("alter table log rename to gone")
    (alert,) = watcher.tick("ledger")
    assert alert["found"].startswith("1 pending row,")
    assert "the last run's figures" in alert["detail"]


def test_each_vanished_row_is_told_once(site, watcher):
    site.configure(alerts={"grace": "30d"}).install_log(rows=5, days=[DAY1, DAY2]).archive()
    site.sql("delete from log where id in (1, 2)")
    site.archive()
    (alert,) = watcher.tick("ledger")
    assert (alert["kind"], alert["day"]) == ("rows_vanished", str(DAY1))
    assert alert["found"] == "at least 2 records are gone"

    site.sql("delete from log where id = 6")
    site.archive()
    assert watcher.tick("ledger") == []
    watcher.wait(days=1)
    (alert,) = watcher.tick("ledger")
    assert (alert["day"], alert["found"]) == (str(DAY2), "at least 1 record is gone")
    watcher.wait(days=1)
    assert watcher.tick("ledger") == []


@pytest.mark.parametrize("tried_first", [False, True])
def test_a_backlog_is_quiet_until_it_is_late_and_closed_once_caught_up(site, watcher, tried_first):
    site.install_log()
    if tried_first:
        site.archive(last=DAY1)
    assert watcher.tick("ledger") == []
    watcher.wait(hours=6)
    assert watcher.tick("ledger") == []

    watcher.wait(minutes=16)
    (alert,) = watcher.tick("ledger")
    assert alert["kind"] == "silence"

    site.archive()
    watcher.now = at(TODAY, 23)
    (closing,) = watcher.tick("ledger")
    assert (closing["kind"], closing["resolves"]) == ("resolved", alert["id"])
    assert watcher.tick("ledger") == []


def test_an_earlier_start_date_is_a_new_backlog(site, watcher):
    site.configure(start_date=DAY3).install_log().archive()
    watcher.now = at(TODAY, 7)
    assert watcher.tick("ledger") == []
    site.configure(start_date=DAY1)
    assert watcher.tick("ledger") == []
    watcher.wait(hours=7)
    assert [alert["day_count"] for alert in watcher.tick("ledger")] == [2]


def test_a_fault_that_comes_and_goes_stays_open_instead_of_flooding(site, watcher):
    site.install_log().archive()
    site.configure(alerts={"grace": "30d"})
    kinds = []
    for _ in range(MOST_CLOSINGS + 3):
        for old, new in (("tb_log_archive_run", "away"), ("away", "tb_log_archive_run")):
            site.sql(f"alter table {old} rename to {new}")
            kinds += [alert["kind"] for alert in watcher.tick("ledger")]
    assert kinds == ["ledger_unreadable", "resolved"] * MOST_CLOSINGS + ["ledger_unreadable"]
    watcher.wait(days=1)
    assert [alert["kind"] for alert in watcher.tick("ledger")] == ["resolved"]
