from datetime import UTC, date, datetime, timedelta
from itertools import takewhile
from zoneinfo import ZoneInfo

import pytest
from dagster import (
    DagsterRunStatus,
    DefaultScheduleStatus,
    build_schedule_context,
    instance_for_test,
)
from dagster._utils.schedules import schedule_execution_time_iterator

from retention_assets.demo.processes import free_port
from tests.graph.support import Graph
from tests.support.site import DAY1, DAY2, DAY3, TODAY, at

JOB = "retention_catch_up"


@pytest.fixture
def graph(site):
    """A schedule's context needs an instance that persists."""
    with instance_for_test() as instance:
        yield Graph(site, instance)


def schedule_of(graph):
    return graph.definitions.resolve_schedule_def(f"{JOB}_schedule")


def tick(graph, when):
    """The tick's run request, or why it was skipped."""
    with build_schedule_context(instance=graph.instance, scheduled_execution_time=when) as context:
        data = schedule_of(graph).evaluate_tick(context)
    return data.skip_message or data.run_requests[0]


def launch(graph, request):
    return graph.run(JOB, request.run_config, request.tags)


def test_it_catches_up_to_the_last_settled_day_once(site, graph):
    site.configure(schedule={"settle": "90m"}).install_log(days=[DAY1, DAY2, DAY3])
    assert schedule_of(graph).cron_schedule == "30 * * * *"
    assert schedule_of(graph).default_status == DefaultScheduleStatus.RUNNING

    assert launch(graph, tick(graph, at(DAY3, 1.5))).success

    assert site.ids() == list(range(61, 91))
    assert "have had their run" in tick(graph, at(TODAY, 0.5))
    assert launch(graph, tick(graph, at(TODAY, 1.5))).success
    assert site.ids() == []


def test_a_tick_is_skipped_until_the_ledger_shows_work(site, graph):
    site.configure(purge={"keep_days": 1}).install_log(days=[DAY1, DAY3])
    site.run()
    assert tick(graph, at(TODAY, 0.25)) == f"Nothing is due up to {DAY3}."
    site.sql("insert into log (at, state) values (%s, 'pending')", at(DAY1))
    site.run()
    site.sql("update log set state = 'done'")
    assert launch(graph, tick(graph, at(TODAY, 1.25))).success
    assert site.ids() == list(range(31, 61))


def test_a_tick_reads_no_source_and_its_run_finds_late_and_edited_rows(site, graph):
    site.configure(purge={"keep_days": 2}).install_log(days=[DAY1, DAY2, DAY3])
    site.run(last=DAY2)
    site.sql("insert into log (at) values (%s)", at(DAY1))
    site.sql("update log set note = 'edited' where id = 31")

    with site.db.transaction():  # any read of the table would now fail, and so start a run
        site.sql("lock table log")
        assert tick(graph, at(DAY3, 0.25)) == f"Nothing is due up to {DAY2}."
        request = tick(graph, at(TODAY, 0.25))
    result = launch(graph, request)

    assert [(f.day, f.checks[0].name) for f in graph.faults(result)] == [(DAY2, "edited_rows")]
    assert graph.facts("log/purge", DAY1)["rows_purged"] == 31
    assert site.ids() == list(range(31, 91))


def test_an_outage_is_tried_again_ever_later(site, graph):
    site.configure(schedule={"settle": 0}).install_log()
    site.use_port(free_port())
    request = tick(graph, at(DAY3, 0))
    now = datetime.now(UTC)
    # Ticks in the hours from now that still have the same last day.
    for failures, hours in ((1, 1), (2, 2), (3, 4), (4, 4)):
        assert not launch(graph, request).success
        for later, skipped in ((hours - 1, True), (hours, False)):
            when = now + timedelta(hours=later)
            site.configure(schedule={"settle": (when - at(DAY3, 0)).total_seconds()})
            assert isinstance(tick(graph, when), str) == skipped, (failures, later)
    site.configure(database={"url": site.url})
    assert launch(graph, tick(graph, when)).success
    assert site.ids() == []


def test_a_failed_gate_waits_for_the_next_night(site, graph):
    site.install_log().sql("update log set state = 'pending' where id = 4")
    site.run(last=DAY1)
    site.files()[0].unlink()
    site.sql("delete from log")
    result = launch(graph, tick(graph, at(DAY3, 0.25)))
    assert {fault.step for fault in graph.faults(result)} == {"gate"}
    assert "not on an outage" in tick(graph, at(DAY3, 20.25))
    assert tick(graph, at(TODAY, 0.25)).tags["retention/through"] == str(DAY3)


def test_runs_do_not_overlap_but_a_killed_one_does_not_stop_the_schedule(site, graph):
    site.install_log()
    job, now = graph.definitions.resolve_job_def(JOB), datetime.now(UTC)
    run = graph.instance.create_run_for_job(job, status=DagsterRunStatus.STARTED)
    graph.instance.report_engine_event("at work", run)
    assert "still catching up" in tick(graph, now)
    assert not isinstance(tick(graph, now + timedelta(hours=3)), str)
    graph.instance.create_run_for_job(job, status=DagsterRunStatus.STARTING)
    assert "about to start" in tick(graph, now + timedelta(hours=3))


@pytest.mark.parametrize(
    ("zone", "day"), [("America/Santiago", date(2025, 9, 7)), ("America/Havana", date(2025, 11, 2))]
)
def test_a_midnight_that_is_skipped_or_repeated_loses_no_day(site, graph, zone, day):
    site.configure(timezone=zone, start_date=day - timedelta(5)).install_log(rows=0)
    schedule = schedule_of(graph)
    midnight = datetime(day.year, day.month, day.day, tzinfo=ZoneInfo(zone)).timestamp()
    ticks = schedule_execution_time_iterator(midnight - 3600, schedule.cron_schedule, zone)
    asked = [
        tick(graph, when).tags["retention/through"]
        for when in takewhile(lambda when: when.timestamp() < midnight + 7200, ticks)
    ]
    assert asked == [str(day - timedelta(back)) for back in (2, 1, 1)]
