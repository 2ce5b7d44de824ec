import logging

from dagster import DefaultScheduleStatus, build_schedule_context

from tests.support.site import DAY1, DAY2, DAY3
from tests.support.tamper import flip_byte

JOB = "retention_reverify"


def test_stored_days_are_read_back_in_turn_and_damage_fails_its_day(site, graph):
    site.install_log(days=[DAY1, DAY2, DAY3])
    graph.catch_up()
    flip_byte(site.files(DAY3, kind="jsonl.gz")[0])
    schedule = graph.definitions.resolve_schedule_def(f"{JOB}_schedule")
    assert schedule.default_status == DefaultScheduleStatus.RUNNING
    (request,) = schedule.evaluate_tick(build_schedule_context()).run_requests

    first, second = graph.run(JOB, request.run_config), graph.run(JOB, request.run_config)

    def results(run):
        return [(each.partition, each.passed) for each in run.get_asset_check_evaluations()]

    assert first.success
    assert results(first) == [(str(DAY1), True), (str(DAY2), True)]
    assert results(second) == [(str(DAY3), False), (str(DAY1), True)]
    assert [(fault.day, fault.step) for fault in graph.faults(second)] == [(DAY3, "verify")]
    assert graph.checks(DAY3)[0] == "FAILED"


def test_damage_to_a_revision_that_was_replaced_in_time_is_only_logged(site, graph):
    site.install_log().archive()
    flip_byte(site.files(kind="jsonl.gz")[0])
    graph.catch_up()
    result = graph.run(JOB)
    assert result.success
    assert "history does not need it" in graph.log(result, logging.WARNING)[0]
