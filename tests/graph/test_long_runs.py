"""Runs that are long enough for a second process to store their events."""

import logging
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from dagster import (
    AssetCheckEvaluation,
    AssetKey,
    AssetMaterialization,
    AssetObservation,
    DagsterInstance,
    op,
)

from retention_assets.days import days_between
from retention_assets.demo.ui import dagster_home
from retention_assets.errors import Unavailable
from retention_assets.graph.event_writer import EventWriter
from retention_assets.graph.steps import job_of
from tests.graph.support import CHECKS, QUIET, Graph
from tests.support.site import DAY1, DAY2, DAY3, until

DAYS = days_between(DAY1 - timedelta(11), DAY3)


@pytest.fixture
def graph(site, pool):
    site.configure(start_date=DAYS[0]).install_log(rows=2, days=DAYS)
    with dagster_home(pool) as home, DagsterInstance.from_config(str(home)) as instance:
        yield Graph(site, instance)


def writers():
    """The process ids of those that this process has started."""
    command = ["pgrep", "-P", str(os.getpid()), "-f", "graph[.]event_writer"]
    return [int(pid) for pid in subprocess.run(command, capture_output=True).stdout.split()]


def test_late_days_are_recorded_as_early_ones_are_and_a_failure_comes_in_its_turn(site, graph):
    in_the_way = site.store / f"source=log/instance=primary/date={DAY2}"
    in_the_way.parent.mkdir(parents=True)
    in_the_way.touch()

    result = graph.catch_up()

    assert [fault.day for fault in graph.faults(result)] == [DAY2]
    assert writers() == []
    assert graph.days("log/purge") == DAYS[:-2]
    assert all(graph.checks(day, names=CHECKS) == ["SUCCEEDED"] * 6 for day in DAYS if day != DAY2)
    assert graph.shown("log/archive", DAY1).keys() == graph.shown("log/archive", DAYS[0]).keys()
    assert graph.shown("log/archive", DAY1)["purge"] == "Purged."
    events = [
        (event.partition, entry.dagster_event_type, entry.step_key)
        for entry in graph.instance.all_logs(result.run_id)
        if (event := entry.asset_materialization or entry.asset_observation)
    ]
    assert events == sorted(events, key=lambda event: event[0])
    early, late = ([e[1:] for e in events if e[0] == str(day)] for day in (DAYS[0], DAY1))
    assert early == late
    log = graph.instance.all_logs(result.run_id)
    for day in (DAYS[0], DAY1):
        (line,) = [n for n, e in enumerate(log) if f"log {day} is purged" in e.user_message]
        assert (log[line].level, log[line].step_key) == (logging.INFO, "retention_catch_up")
        assert log[line - 1].asset_check_evaluation.partition == str(day)
        assert log[line + 1].asset_materialization.partition == str(day)
    stored_here = {e.partition for e in result.get_asset_materialization_events()}
    assert str(DAY1) not in stored_here


def test_a_writer_that_dies_fails_the_run_and_the_next_shows_every_day(site, graph):
    def kill_the_writer():
        until(writers)
        os.kill(writers()[0], signal.SIGKILL)

    with ThreadPoolExecutor(1) as beside:
        killing = beside.submit(kill_the_writer)
        result = graph.catch_up()
        killing.result()

    (fault,) = graph.faults(result)
    assert "did not take this run's events" in fault.message
    assert graph.catch_up().success
    assert (graph.days("log/archive"), graph.days("log/purge"), site.ids()) == (DAYS, DAYS, [])


def test_a_writer_leaves_what_dagster_would_and_one_that_is_stuck_is_ended(graph):
    asset = AssetKey(["log", "archive"])

    def check(day, passed):
        return AssetCheckEvaluation(asset, "stored_object", passed, partition=str(day))

    @op
    def record(context):
        context.log_event(AssetMaterialization(asset, partition=str(DAY1)))
        context.log_event(check(DAY1, True))
        writer = EventWriter(context)
        for day in (DAY2, DAY3):
            writer.send([AssetMaterialization(asset, partition=str(day)), check(day, True)])
        writer.send([check(DAY1, False), AssetObservation(asset, partition=str(DAY1))])
        writer.finish()

        too_much = [AssetObservation(asset, "." * 2**20)]
        for wait in (EventWriter.finish, lambda stuck: stuck.send(too_much)):
            writer = EventWriter(context, patience=0.1)
            os.kill(writers()[0], signal.SIGSTOP)
            with pytest.raises(Unavailable, match=r"did not take this run's events within 0\.1 s"):
                wait(writer)
            assert writers() == []
            writer.end()

    job_of(record).execute_in_process(QUIET, graph.instance)

    shown = [graph.checks(day, names=["stored_object"]) for day in (DAY1, DAY2, DAY3)]
    assert shown == [["FAILED"], ["SUCCEEDED"], ["SUCCEEDED"]]
    (stored,) = graph.instance.get_asset_records([asset])
    (newest,) = graph.instance.fetch_materializations(asset, 1).records
    assert stored.asset_entry.last_materialization_record == newest
    assert newest.partition_key == str(DAY3)
