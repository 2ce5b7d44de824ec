"""Backfills and automatic retries, driven by the daemon's own code without its pauses."""

import logging
from contextlib import contextmanager
from datetime import timedelta

import pytest
from dagster import DagsterRunStatus, instance_for_test
from dagster._core.remote_origin import InProcessCodeLocationOrigin
from dagster._core.test_utils import (
    InProcessTestWorkspaceLoadTarget,
    create_test_daemon_workspace_context,
)
from dagster._core.types.loadable_target_origin import LoadableTargetOrigin
from dagster._daemon.auto_run_reexecution.auto_run_reexecution import (
    consume_new_runs_for_automatic_reexecution,
)
from dagster._daemon.backfill import execute_backfill_iteration
from dagster_graphql.test.utils import execute_dagster_graphql

from tests.graph.support import Graph
from tests.support.site import DAY1, DAY2, DAY3, TODAY, at

pytestmark = pytest.mark.slow

LAUNCH = """mutation($what: LaunchBackfillParams!) {
  launchPartitionBackfill(backfillParams: $what) {
    ... on LaunchBackfillSuccess { backfillId } ... on PythonError { message } } }"""
IN_TURN = {
    "run_retries": {"enabled": True, "max_retries": 0},
    "run_launcher": {
        "module": "dagster._core.launcher.sync_in_memory_run_launcher",
        "class": "SyncInMemoryRunLauncher",
    },
    "run_coordinator": {
        "module": "dagster._core.run_coordinator",
        "class": "DefaultRunCoordinator",
    },
}
DEFINITIONS = """
from dagster import Definitions, in_process_executor
from retention_assets import build_definitions
defs = Definitions.merge(build_definitions({file!r}), Definitions(executor=in_process_executor))
"""
RUN = """mutation($what: ExecutionParams!) { launchRun(executionParams: $what) { __typename } }"""
PLACE = {"repositoryLocationName": "here", "repositoryName": "__repository__"}
DAYS = [DAY1, DAY2, DAY3]
SUCCEEDED, FAILED = "COMPLETED_SUCCESS", "COMPLETED_FAILED"


@pytest.fixture
def graph(site):
    with instance_for_test(IN_TURN) as instance:
        yield Graph(site, instance)


@contextmanager
def workspace_of(site, graph):
    module = site.file.with_name(f"definitions_{site.file.parent.name}.py")
    module.write_text(DEFINITIONS.format(file=str(site.file)))
    origin = LoadableTargetOrigin(python_file=str(module))
    target = InProcessTestWorkspaceLoadTarget(
        InProcessCodeLocationOrigin(origin, location_name="here")
    )
    with create_test_daemon_workspace_context(target, graph.instance) as workspace:
        yield workspace


@pytest.fixture
def backfill(site, graph):
    def launch(days, job=None, between=lambda: None):
        """Of the days job, or of both assets as from the graph. Returns how it ended."""
        with workspace_of(site, graph) as workspace:
            context = workspace.create_request_context()
            what = {"partitionNames": [str(day) for day in days]}
            if job:
                name = f"{job}_partition_set"
                what["selector"] = {"partitionSetName": name, "repositorySelector": PLACE}
            else:
                what["assetSelection"] = [{"path": ["log", name]} for name in ("archive", "purge")]
            answer = execute_dagster_graphql(context, LAUNCH, {"what": what}).data
            backfill_id = answer["launchPartitionBackfill"]["backfillId"]
            for _ in range(8):
                for error in execute_backfill_iteration(workspace, logging.getLogger("daemon")):
                    assert not error, error.to_string()
                if (status := graph.instance.get_backfill(backfill_id).status.value) != "REQUESTED":
                    return status
                between()
                between = lambda: None  # noqa: E731
        raise AssertionError("the backfill never ended")

    return launch


def failed_runs(graph):
    return [run for run in graph.instance.get_runs() if run.status != DagsterRunStatus.SUCCESS]


def test_missed_days_succeed_under_keep_days_though_a_row_comes_late(site, graph, backfill):
    site.configure(purge={"keep_days": 2}).install_log(rows=2, days=DAYS)

    def late():
        site.sql("insert into log (at) values (%s)", at(DAY1))

    assert backfill(DAYS, between=late) == SUCCEEDED
    assert (graph.days("log/archive"), graph.days("log/purge")) == (DAYS, [DAY1])
    assert (site.ids(), failed_runs(graph)) == ([3, 4, 5, 6, 7], [])
    assert f"kept online until {TODAY + timedelta(1)}" in graph.shown("log/archive", DAY2)["purge"]


def test_missed_days_succeed_with_purging_off(site, graph, backfill):
    site.configure(purge={"enabled": False}).install_log(rows=2)
    assert backfill([DAY1]) == SUCCEEDED
    assert (graph.days("log/archive"), graph.days("log/purge"), site.ids()) == ([DAY1], [], [1, 2])
    assert graph.shown("log/purge")["would_delete"] == 2
    assert graph.materialize(DAY2).success
    assert [each["not_purged"] for each in graph.observed("log/purge", DAY2)] == ["off"]


def test_missed_days_succeed_under_the_monthly_policy(site, graph, backfill):
    this_month = DAY3.replace(day=1)
    before, last = this_month - timedelta(2), this_month - timedelta(1)
    site.configure(start_date=before, purge={"policy": "monthly", "keep_days": 1})
    site.install_log(rows=2, days=[before, last, this_month])
    assert backfill([last, this_month]) == SUCCEEDED
    assert (graph.days("log/purge"), site.ids()) == ([before, last], [5, 6])


def test_a_held_day_is_left_missing_and_only_the_days_job_calls_that_success(site, graph, backfill):
    site.install_log(rows=2, days=[DAY1, DAY2])
    graph.launch("hold", first=str(DAY1), reason="case 7")

    assert backfill([DAY1, DAY2], job="retention_log_days") == SUCCEEDED
    assert backfill([DAY1]) == FAILED

    assert (graph.days("log/purge"), site.ids(), failed_runs(graph)) == ([DAY2], [1, 2], [])
    assert graph.shown("log/purge")["why"] == "it is on hold (case 7)"
    runs = graph.instance.get_runs()
    warned = [run for run in runs if "mark this backfill" in str(graph.log(run, logging.WARNING))]
    assert warned == runs[:1]


def test_an_edit_keeps_its_day_online_for_the_whole_backfill(site, graph, backfill):
    site.configure(purge={"keep_days": 2}).install_log(rows=2).archive(last=DAY1)
    site.sql("update log set note = 'edited' where id = 1")

    assert backfill([DAY1]) == FAILED

    assert (site.ids(), graph.days("log/purge"), len(failed_runs(graph))) == ([1, 2], [], 1)
    assert graph.checks(names=["edited_rows"]) == ["FAILED"]
    assert graph.shown("log/purge")["not_purged"] == "edited"


def test_an_automatic_retry_leaves_an_edited_day_online(site, graph):
    site.configure(start_date=DAY3).install_log(rows=2, days=[DAY3]).archive()
    site.sql("update log set note = 'edited' where id = 1")
    what = {
        "selector": PLACE | {"jobName": "retention_catch_up"},
        "executionMetadata": {"tags": [{"key": "dagster/max_retries", "value": "1"}]},
    }
    with workspace_of(site, graph) as workspace:
        execute_dagster_graphql(workspace.create_request_context(), RUN, {"what": what})
        failed = graph.instance.get_run_records()
        list(consume_new_runs_for_automatic_reexecution(workspace, failed, logging.getLogger()))

    retry, first = graph.instance.get_runs()
    assert (first.is_failure, retry.is_success, retry.parent_run_id) == (True, True, first.run_id)
    assert (site.ids(), graph.shown("log/purge", DAY3)["not_purged"]) == ([1, 2], "edited")
    assert graph.catch_up().success
    assert site.ids() == []
