"""An edit of an archived row, on each way of starting a run."""

import pytest
from dagster import DagsterRunStatus

from tests.graph.support import CHECKS, values
from tests.support.site import DAY1, DAY2, at

ALL = list(range(1, 31))
EDIT = "update log set note = 'edited' where id in (14, 17)"
BACKFILL = {"dagster/backfill": "one"}
NIGHT = {"retention/through": str(DAY1)}

LAUNCHES = {
    "catch-up": lambda graph, tags=None: graph.run("retention_catch_up", tags=tags),
    "assets": lambda graph, tags=None: graph.materialize(tags=tags),
    "days job": lambda graph, tags=None: graph.day(tags=tags),
}


def edited_rows(graph, day=DAY1):
    return graph.checks(day, names=["edited_rows"])[0]


@pytest.mark.parametrize("launch", LAUNCHES.values(), ids=LAUNCHES)
def test_an_edit_is_reported_once_and_keeps_its_day_online_for_that_run(
    site, graph, watcher, launch
):
    site.install_log().archive()
    site.sql(EDIT)

    result = launch(graph)

    assert (result.success, site.ids(), graph.days("log/purge")) == (False, ALL, [])
    assert edited_rows(graph) == "FAILED"
    (failed,) = [each for each in result.get_asset_check_evaluations() if not each.passed]
    assert (failed.partition, values(failed)["found"]) == (str(DAY1), "2 edited records")
    assert values(failed)["period"].startswith(f"[{DAY1}T12:00:1")
    (alert,) = watcher.tick("run")
    assert (alert["kind"], alert["check"]) == ("check_failed", "edited_rows")
    assert (alert["day"], alert["found"]) == (str(DAY1), "2 edited records")
    assert values(failed)["period"] in alert["detail"]

    assert launch(graph).success
    assert (site.ids(), edited_rows(graph), watcher.tick("run")) == ([], "SUCCEEDED", [])


@pytest.mark.parametrize("launch", LAUNCHES.values(), ids=LAUNCHES)
def test_late_and_finished_rows_are_quiet_and_vanished_ones_warn(site, graph, watcher, launch):
    site.install_log().sql("update log set state = 'pending' where id = 4")
    site.archive()
    site.sql("update log set state = 'done' where id = 4; delete from log where id = 5")
    site.sql("insert into log (at) values (%s)", at(DAY1))

    assert launch(graph).success

    shown = dict(zip(CHECKS, graph.checks(names=CHECKS), strict=True))
    assert shown == dict.fromkeys(CHECKS, "SUCCEEDED") | {"vanished_rows": "FAILED"}
    assert (site.ids(), watcher.tick("run")) == ([], [])


def test_a_row_that_comes_between_the_runs_of_a_backfill_is_quiet_and_stays(site, graph, watcher):
    site.install_log()
    graph.materialize(DAY1, "log/archive", tags=BACKFILL)
    site.sql("insert into log (at) values (%s)", at(DAY1))
    assert graph.materialize(DAY1, "log/purge", tags=BACKFILL).success
    assert (site.ids(), watcher.tick("run")) == ([31], [])


@pytest.mark.parametrize("tags", [BACKFILL, NIGHT])
def test_another_run_of_the_same_launch_leaves_the_day_online(site, graph, watcher, tags):
    site.install_log().archive()
    site.sql(EDIT)
    assert not graph.materialize(DAY1, "log/archive", tags=tags).success

    assert graph.materialize(DAY1, "log/purge", tags=tags).success
    assert graph.day(tags=tags).success

    assert (site.ids(), edited_rows(graph)) == (ALL, "FAILED")
    assert graph.shown("log/purge")["not_purged"] == "edited"
    assert len(watcher.tick("run")) == 1
    assert graph.materialize(DAY1, "log/purge", tags={"dagster/backfill": "two"}).success
    assert site.ids() == []


def test_an_edit_that_the_gate_found_is_kept_online_and_told_once_too(site, graph, watcher):
    site.install_log().archive()
    site.sql(EDIT)
    assert not graph.materialize(DAY1, "log/purge", tags=BACKFILL).success
    assert graph.day(tags=BACKFILL).success
    (alert,) = watcher.tick("run")
    assert "2 records were edited" in alert["detail"]
    assert site.ids() == ALL


def test_an_edit_alerts_though_its_run_never_fails(site, graph, watcher):
    site.install_log(days=[DAY1, DAY2]).archive()
    site.sql("update log set note = 'edited' where id in (1, 31)")
    result = graph.catch_up()
    # What a run that is still going, or was cancelled, has in its log.
    unfinished = graph.instance.create_run_for_job(
        graph.definitions.resolve_job_def("retention_catch_up"), status=DagsterRunStatus.STARTED
    )
    checks = [e for e in graph.instance.all_logs(result.run_id) if e.asset_check_evaluation]
    graph.instance.delete_run(result.run_id)
    for entry in checks:
        graph.instance.store_event(entry._replace(run_id=unfinished.run_id))

    (alert,) = [each for each in watcher.tick("run") if each["run_id"] == unfinished.run_id]

    assert (alert["day"], alert["last_day"], alert["day_count"]) == (str(DAY1), str(DAY2), 2)
    assert watcher.tick("run") == []
