import json
from datetime import UTC, datetime, timedelta

import pytest

from retention_assets.admin.holds import add_hold, list_holds, release_hold
from retention_assets.demo.data import AUDIT_SQL
from retention_assets.run.outcomes import Archived, Failed, NotPurged, Purged
from retention_assets.run.partition import purge_partition
from tests.support.site import DAY1, DAY2, DAY3, TODAY, at, only
from tests.support.tamper import flip_byte

DAYS = (DAY1, DAY2, DAY3)


def everything_stored(site):
    ledger = [site.texts(f"tb_log_archive_{name}") for name in ("run", "checkpoint", "event")]
    return ledger, sorted(site.store.rglob("*"))


def test_only_final_rows_of_complete_days_go(site):
    site.install_log(days=(*DAYS, TODAY))
    site.sql("update log set state = 'pending' where id = 7")
    site.sql("update log set state = null where id = 37")
    before = site.sql("select t::text, xmin::text from log t where id in (7, 37) or id > 90")
    assert len(only(site.run(), Purged)) == 3
    assert sorted(site.sql("select t::text, xmin::text from log t")) == sorted(before)


def test_days_within_keep_days_stay(site):
    site.configure(purge={"keep_days": 2}).install_log(days=DAYS)
    waiting = only(site.run(), NotPurged)
    assert [(each.day, each.reason) for each in waiting] == [(DAY2, "young"), (DAY3, "young")]
    assert site.ids() == list(range(31, 91))
    assert site.value("select online_from from retention_window") == at(DAY2, 0)


def test_switched_off_it_says_what_it_would_delete(site):
    site.configure(purge={"enabled": False}).install_log()
    site.sql("update log set state = 'pending' where id = 7")
    first = only(site.run(), NotPurged)[0]
    assert (first.reason, first.would_delete) == ("off", 29)
    assert (len(site.ids()), site.entry().state) == (30, "archived")


def test_a_pending_row_that_finishes_goes_under_a_new_revision(site):
    site.install_log().sql("update log set state = 'pending' where id in (7, 8)")
    site.run()
    site.sql("update log set note = 'still trying' where id = 8")
    assert site.run() == []

    site.sql("update log set state = 'done' where id = 7")
    archived = only(site.run(), Archived)[0]

    assert site.ids() == [8]
    assert [record["id"] for record in site.records()] == [7, 8]
    assert (archived.manifest.revision, archived.day_count) == (2, 30)


def test_a_transaction_that_commits_after_the_purge_is_taken_by_the_next_run(site):
    site.install_log()
    with site.db.transaction():
        site.sql("insert into log (at) values (%s)", at(DAY1, 23.99))
        site.run()
    assert site.ids() == [31]
    site.run()
    assert (site.ids(), [record["id"] for record in site.records()]) == ([], [31])


def test_a_purged_day_run_again_changes_nothing(site):
    site.install_log().sql("update log set state = 'pending' where id = 7")
    site.run()
    before = everything_stored(site)
    with site.services() as services:
        (archived,) = site.work_on(archive=True, gate=False)
        *_, purged = purge_partition(services, "log", DAY1, may_archive=True)
    assert (archived.reused, archived.day_count, purged.deleted) == (True, 30, {})
    assert everything_stored(site) == before


def test_a_purged_day_with_a_damaged_object_fails_and_never_becomes_empty(site):
    site.install_log().run()
    flip_byte(site.files(kind="jsonl.gz")[0])
    assert only(site.work_on(archive=True), Failed)
    assert [manifest["record_count"] for manifest in site.manifests()] == [30]


def test_a_missing_or_failed_day_blocks_later_purges_but_not_archives(site):
    site.install_log(days=DAYS)
    outcomes = site.run(first=DAY2)
    assert [each.reason for each in only(outcomes, NotPurged)] == ["blocked"] * 2
    assert len(only(outcomes, Archived)) == 2

    site.archive()
    site.sql("update log set note = 'edited' where id = 1")
    outcomes = site.purge()
    assert all(f"{DAY1} has failed" in each.message for each in only(outcomes, NotPurged))
    assert len(site.ids()) == 90

    site.run()
    assert site.ids() == []


def test_days_that_came_too_early_are_purged_by_the_one_they_waited_for(site):
    site.install_log(days=DAYS)
    for day, left in ((DAY3, 90), (DAY2, 90), (DAY1, 0)):
        with site.services() as services:
            site.work_on(day, archive=True)
            assert not only(purge_partition(services, "log", day, may_archive=True), Failed)
        assert len(site.ids()) == left


def test_a_held_day_is_archived_but_stays_and_blocks_nothing(site):
    site.install_log(days=DAYS)
    with site.services() as services:
        add_hold(services, "log", DAY1, DAY2, "case 'A' 100%")
        add_hold(services, "log", DAY2, DAY2, "case B")
        site.run(first=DAY3)
        site.run()
        assert site.ids() == list(range(1, 61))
        assert len(site.records(DAY1)) == 30

        assert release_hold(services, "log", DAY1, DAY3, "case 'A' 100%") == 2
        assert [(hold.first, hold.reason) for hold in list_holds(services, "log")] == [
            (DAY2, "case B")
        ]
    site.run()
    assert site.ids() == list(range(31, 61))


def test_a_held_day_that_was_never_archived_fails_no_purge(site):
    site.install_log(days=DAYS).archive(first=DAY2)
    with site.services() as services:
        add_hold(services, "log", DAY1, DAY1, "lawsuit")
    outcomes = site.purge()
    assert not only(outcomes, Failed)
    assert [(each.day, each.reason) for each in only(outcomes, NotPurged)] == [(DAY1, "held")]
    assert (site.entry().hold, site.ids()) == ("lawsuit", list(range(1, 31)))


def test_holds_from_the_command_line(site):
    site.install_log()
    assert (
        site.cli("hold", "add", "--from", DAY1, "--to", DAY2, "--reason", "audit").returncode == 0
    )
    assert f"log  {DAY1} to {DAY2}  audit" in site.cli("hold", "list").stdout
    assert "released 1 day." in site.cli("hold", "release", "--from", DAY1).stdout
    assert site.cli("hold", "add", "--from", DAY1, "--reason", " ").returncode == 2


def test_each_purge_that_deletes_writes_exactly_one_audit_event(site):
    site.configure(purge={"audit_sql": AUDIT_SQL}).install_example(days=[DAY1])
    site.run("audit")
    site.run("audit")
    ((actor, stamped, details),) = site.sql(
        "select actor_id, created_at, metadata from tb_audit_event"
    )
    assert actor == "retention_worker"
    assert datetime.now(UTC) - stamped < timedelta(minutes=5)
    assert details["period"] == str(DAY1)
    assert details["counts"] == {"tb_audit_event": 30, "tb_audit_event_resource": 60}
    assert [site.store / key for key in details["manifest_keys"]] == site.files(source="audit")
    assert site.sql("select details from tb_log_archive_event") == [(details,)]


def test_audit_sql_that_cannot_run_is_found_before_any_delete(site):
    site.configure(purge={"audit_sql": "insert into nowhere values (%(actor)s)"}).install_log()
    assert "audit_sql" in str(only(site.run(), Failed)[0].error)
    assert len(site.ids()) == 30


def test_an_event_that_fails_is_written_by_a_later_run_with_the_whole_count(site):
    site.sql("create table trail (period date, details json, note text check (note <> '100%'))")
    statement = "insert into trail values (%(period)s, %(details)s, '100%') -- a comment"
    site.configure(purge={"audit_sql": statement}).install_log()
    assert only(site.run(), Failed)
    site.sql("alter table trail drop constraint trail_note_check")
    assert not only(site.run(), Failed)
    ((period, details),) = site.sql("select period, details::text from trail")
    assert (period, json.loads(details)["counts"]) == (DAY1, {"log": 30})
    assert len(site.manifests()) == 1


@pytest.mark.parametrize("purged_first", [False, True])
def test_rows_that_vanish_stay_in_the_older_revision_and_the_day_goes_on(site, purged_first):
    site.install_log().sql("update log set state = 'pending' where id <= 4")
    site.run(purge=purged_first)
    site.sql("delete from log where id <= 3")
    outcomes = site.run()
    assert only(outcomes, Archived)[0].vanished == site.entry().vanished_count == 3
    assert (site.ids(), len(site.records(revision=0))) == ([4], 30)
    assert site.run() == []


def test_purge_url_must_be_the_same_database(site, postgres):
    site.configure(database={"purge_url": postgres.url}).install_log()
    assert "same database" in str(only(site.run(), Failed)[0].error)
    assert len(site.ids()) == 30


def test_a_pending_row_that_vanishes_in_a_paused_purge_is_reported_once(site):
    site.configure(limits={"time_budget": "1ms"}).install_log(rows=50)
    site.sql("update log set state = 'pending' where id > 48")
    site.run(last=DAY1)
    site.sql("delete from log where id = 50")
    assert [only(site.run(last=DAY1), Archived)[0].vanished for _ in range(2)] == [1, 0]
    assert site.entry().deletable_count == len(site.ids()) - 1 == 18


def test_each_source_has_a_time_budget_of_its_own(site):
    site.configure(limits={"time_budget": "1ms"}).install_example(days=[DAY1]).run(last=DAY1)
    assert site.ids("tb_audit_event") == site.ids("tb_integration_log") == list(range(11, 31))


def test_no_delete_is_tried_on_a_pending_row(site):
    site.install_log().sql("update log set state = 'open' where id in (5, 25)")
    assert not only(site.run(last=DAY1), Failed)
    assert site.sql("select id, xmax::text from log order by id") == [(5, "0"), (25, "0")]
