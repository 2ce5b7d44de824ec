"""What a partition shows: the day's totals, why it waits, and checks that follow the facts."""

import logging
from datetime import timedelta

import pytest
from dagster import AssetKey, build_sensor_context

from retention_assets.admin.holds import add_hold
from retention_assets.graph.names import Names
from retention_assets.graph.recorder import Recorder
from retention_assets.run.partition import archive_and_purge_partition, gate_partition
from tests.graph.support import CHECKS
from tests.support.site import DAY1, DAY2, DAY3, TODAY, at
from tests.support.tamper import flip_byte

pytestmark = pytest.mark.slow

GREEN = ["SUCCEEDED"] * len(CHECKS)


def purge_asset(graph):
    return graph.definitions.resolve_asset_graph().get(AssetKey(["log", "purge"]))


def test_only_days_that_are_due_have_a_purge_partition(site, graph):
    month = (TODAY - timedelta(10)).replace(day=1)
    site.configure(start_date=month - timedelta(2), purge={"keep_days": 10}).install_log(rows=0)
    assert purge_asset(graph).partitions_def.get_last_partition_key() == str(TODAY - timedelta(11))
    site.configure(purge={"policy": "monthly"})
    due = [str(month - timedelta(back)) for back in (2, 1)]
    assert purge_asset(graph).partitions_def.get_partition_keys() == due
    site.configure(start_date=DAY3)
    assert purge_asset(graph).partitions_def.get_partition_keys() == []


def test_a_purge_with_no_archive_fails_and_arms_nothing(site, graph):
    site.install_log(days=[DAY1, DAY2])
    (fault,) = graph.faults(graph.materialize(DAY2, "log/purge"))
    assert "no archive" in fault.message
    assert (site.entry(DAY2).waiting, site.entry(DAY2).error) == (False, None)
    assert graph.materialize(DAY1).success
    assert site.ids() == list(range(31, 61))


def test_a_run_names_every_day_that_it_purges(site, graph):
    site.install_log(days=[DAY1, DAY2])
    assert graph.day(DAY2).success
    assert [each["not_purged"] for each in graph.observed("log/purge", DAY2)] == ["blocked"]
    said = "\n".join(graph.log(graph.day(DAY1), logging.INFO))
    assert f"Also purging log {DAY2}" in said
    assert all(f"log {day} is purged: deleted 30 rows of log" in said for day in (DAY1, DAY2))
    assert graph.shown("log/archive", DAY2)["purge"] == "Purged."


def test_figures_are_the_days_totals_with_children_apart(site, graph):
    audit = {"final_when": "actor_id <> 'open'"}
    site.install_example(rows=10, days=[DAY1])
    site.configure(sources={"audit": site.settings["sources"]["audit"] | audit})
    site.sql("update tb_audit_event set actor_id = 'open' where id <= 4")
    graph.day(source="audit")
    site.sql("update tb_audit_event set actor_id = 'done' where id <= 3")

    for _ in range(2):
        assert graph.materialize().success
        archive, purge = graph.facts("audit/archive"), graph.facts("audit/purge")
        assert (archive["rows"], archive["child_rows"], archive["rows_pending"]) == (10, 20, 1)
        assert (purge["rows_purged"], purge["child_rows_purged"]) == (9, 18)
        assert purge["rows_purged_by_table"] == {"tb_audit_event": 9, "tb_audit_event_resource": 18}
        manifests = site.manifests(source="audit")
        assert archive["bytes"] == sum(each["compressed_bytes"] for each in manifests)
        assert archive["uncompressed_bytes"] == sum(e["uncompressed_bytes"] for e in manifests)

    (origin,) = archive["dagster/column_lineage"].deps_by_column["resources[].resource_id"]
    assert origin.asset_key == AssetKey(["audit", "table", "tb_audit_event_resource"])
    assert origin.column_name == "resource_id"


def test_all_checks_with_no_day_chosen_check_the_newest(site, graph):
    site.configure(purge={"keep_days": 1}).install_log(days=[DAY1, DAY2])
    assert graph.gate(None).success
    assert graph.gate(DAY3).success
    site.archive(last=DAY2)

    assert graph.gate(None).success
    assert graph.checks(DAY2, names=CHECKS) == GREEN

    flip_byte(site.files(DAY2, kind="jsonl.gz")[0])
    (fault,) = graph.faults(graph.gate(None))
    assert (fault.day, graph.checks(DAY2)[0]) == (DAY2, "FAILED")
    assert len(site.ids()) == 60


def test_the_pending_rows_of_a_purged_day_warn_once_they_are_old(site, graph):
    site.install_log().sql("update log set state = 'pending' where id = 4")
    for age, shown in (("30d", "SUCCEEDED"), ("1d", "FAILED"), ("30d", "SUCCEEDED")):
        site.configure(alerts={"pending_age": age})
        assert graph.catch_up().success
        assert graph.checks(names=["pending_age"]) == [shown]
    assert (site.ids(), site.entry().revision) == ([4], 1)


@pytest.mark.parametrize(
    ("job", "config", "kind"),
    [("reverify", {"days": 1}, "jsonl.gz"), ("verify", {"first": str(DAY2)}, "manifest.json")],
)
def test_every_check_is_green_again_once_a_damaged_file_is_put_back(site, graph, job, config, kind):
    site.install_log(rows=2, days=[DAY1, DAY2]).run(last=DAY2)
    (file,) = site.files(DAY2, kind=kind)
    sound = file.read_bytes()
    flip_byte(file)
    assert not graph.materialize(DAY2).success
    assert [fault.day for fault in graph.faults(graph.launch(job, **config))] == [DAY2]

    file.write_bytes(sound)
    assert graph.launch(job, **config).success

    assert graph.checks(DAY2, names=CHECKS) == GREEN
    assert (site.entry(DAY2).error, site.entry(DAY2).revision) == (None, 1)


def test_a_partition_says_why_it_waits_now(site, graph):
    def reason_after(action):
        assert action.success
        observed = graph.shown("log/purge")
        assert graph.shown("log/archive")["purge"] in (
            f"Not purged: {observed['why']}.",
            "Due, and not purged yet.",
        )
        return observed["not_purged"]

    site.configure(purge={"keep_days": 5}).install_log()
    assert reason_after(graph.catch_up()) == "young"
    assert reason_after(graph.launch("hold", first=str(DAY1), reason="case 7")) == "held"
    assert "case 7" in graph.shown("log/archive")["purge"]
    site.configure(purge={"keep_days": 2})
    assert reason_after(graph.catch_up()) == "held"
    assert reason_after(graph.launch("release", first=str(DAY1))) == "due"
    site.configure(purge={"enabled": False})
    assert reason_after(graph.catch_up()) == "off"
    assert (graph.days("log/purge"), len(site.ids())) == ([], 30)

    site.configure(purge={"enabled": True})
    graph.catch_up()
    site.configure(purge={"enabled": False})
    assert graph.day().success
    assert "not_purged" not in graph.shown("log/purge")
    assert graph.shown("log/archive")["purge"] == "Purged."


def test_a_sensor_shows_a_hold_that_was_made_elsewhere(site, graph):
    def tick(cursor=None):
        sensor = graph.definitions.resolve_sensor_def("retention_waiting_days")
        result = sensor.evaluate_tick(build_sensor_context(graph.instance, cursor=cursor))
        for event in result.asset_events:
            graph.instance.report_runless_asset_event(event)
        return result

    site.configure(purge={"keep_days": 5}).install_log()
    graph.day()
    quiet = tick()
    assert quiet.asset_events == []
    assert "has changed" in tick(quiet.cursor).skip_message
    with site.services() as services:
        add_hold(services, "log", DAY1, DAY1, "case 7")
    tick(quiet.cursor)
    assert graph.shown("log/archive")["purge"] == "Not purged: it is on hold (case 7)."


def test_days_done_where_dagster_did_not_see_it_are_not_left_missing(site, graph):
    site.configure(purge={"keep_days": 2}).install_log(days=[DAY1, DAY2]).run()
    assert graph.catch_up().success
    assert (graph.days("log/archive"), graph.days("log/purge")) == ([DAY1, DAY2, DAY3], [DAY1])
    assert graph.facts("log/purge")["rows_purged"] == 30


def test_a_lost_file_shows_on_its_day_until_it_is_back_and_so_does_the_journal(site, graph):
    site.configure(start_date=DAY3).install_log(rows=2, days=[DAY3])
    graph.catch_up()
    (file,) = site.files(DAY3, kind="jsonl.gz")
    file.rename(aside := site.file.with_name("aside"))
    assert not graph.catch_up().success
    assert graph.checks(DAY3)[0] == "FAILED"

    aside.rename(file)
    said = graph.log(graph.launch("verify"), logging.INFO)

    assert graph.checks(DAY3, names=CHECKS) == GREEN
    assert f"its head is {graph.facts('log/archive', DAY3)['journal_head']}" in said[-1]


def test_an_expired_day_says_so_and_stays_purged(site, graph):
    """A run cannot be given a later clock, so this records a run's outcomes by hand."""
    site.configure(start_date=DAY3, store={"expire_after": "1d"}).install_log(rows=2, days=[DAY3])
    graph.catch_up()
    for file in site.files(DAY3, kind="*"):
        file.unlink()

    with site.services(clock=lambda: at(TODAY + timedelta(3))) as services:
        recorder = Recorder(graph.instance, logging.getLogger(), services, Names())
        for step in (archive_and_purge_partition, gate_partition):
            for outcome in step(services, "log", DAY3):
                for event in recorder.record(outcome):
                    graph.instance.report_runless_asset_event(event)

    assert recorder.faults == []
    assert graph.shown("log/archive", DAY3)["purge"] == "Purged. Its archive has expired."
    assert "not_purged" not in graph.shown("log/purge", DAY3)


def test_a_purge_shows_what_stays_and_why_no_space_came_back(site, graph):
    site.install_log(rows=3, truncate_partitions=True)
    site.sql("create table task (log_id bigint references log); insert into task values (2)")
    assert graph.day().success
    facts = graph.facts("log/purge")
    assert (facts["rows_purged"], facts["rows_referred"], facts["bytes_freed"]) == (2, 1, 0)
    assert list(facts["not_truncated"]) == ["log"]
    assert "1 record stays, still referred to through task_" in graph.shown("log/archive")["purge"]
