import logging
from datetime import timedelta

import pytest

from tests.support.site import DAY1, DAY2, DAY3, TODAY
from tests.support.tamper import flip_byte

DAYS = [DAY1, DAY2, DAY3]


def test_one_run_records_every_day_on_its_own_partition(site, graph):
    site.install_log(days=[*DAYS, TODAY])
    assert graph.catch_up().success
    assert graph.days("log/archive") == graph.days("log/purge") == DAYS
    assert [graph.checks(day) for day in DAYS] == [["SUCCEEDED"] * 3] * 3
    assert site.ids() == list(range(91, 121))


def test_a_day_left_with_pending_rows_is_done_until_one_finishes(site, graph):
    site.install_log().sql("update log set state = 'pending' where id in (4, 9)")
    graph.catch_up()
    assert graph.catch_up().get_asset_materialization_events() == []

    site.sql("update log set state = 'done' where id = 4")
    assert len(graph.catch_up().get_asset_materialization_events()) == 2
    assert (site.ids(), graph.facts("log/purge")["revision"]) == ([9], 2)


def test_a_fault_fails_the_run_at_its_end_on_the_right_day(site, graph):
    site.install_example()
    graph.catch_up(purge=False)
    flip_byte(site.files(DAY2, "audit", "jsonl.gz")[0])

    result = graph.catch_up(archive=False)

    assert [(fault.source, fault.day) for fault in graph.faults(result)] == [("audit", DAY2)]
    assert [graph.checks(day, "audit")[0] for day in DAYS] == ["SUCCEEDED", "FAILED", "SUCCEEDED"]
    assert (graph.days("audit/purge"), graph.days("integration/purge")) == ([DAY1], DAYS)
    assert graph.observed("audit/purge", DAY3)[0]["not_purged"] == "blocked"
    assert (site.ids("tb_audit_event"), site.ids("tb_integration_log")) == (list(range(31, 91)), [])


def test_days_that_only_go_on_waiting_are_not_observed_again(site, graph):
    site.configure(purge={"enabled": False}).install_log(days=DAYS)
    graph.catch_up()
    again = graph.catch_up()
    assert [len(graph.observed("log/purge", day)) for day in DAYS] == [1, 1, 1]
    (summary,) = graph.log(again, logging.INFO)
    assert "Purging is off. It would delete 90 records, of 3 days" in summary


def test_the_config_narrows_the_run(site, graph):
    site.install_example()
    assert graph.catch_up(sources=["audit"], first=str(DAY1), last=str(DAY2)).success
    assert (graph.days("audit/purge"), graph.days("integration/archive")) == ([DAY1, DAY2], [])
    assert site.ids("tb_audit_event") == list(range(61, 91))


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ({"first": "3.4.2026"}, "YYYY-MM-DD"),
        ({"last": str(TODAY)}, "is not over"),
        ({"sources": ["logs"]}, "Use one of: log"),
    ],
)
def test_a_senseless_config_fails_with_a_plain_message(site, graph, config, said):
    site.install_log()
    (fault,) = graph.faults(graph.catch_up(**config))
    assert said in fault.message
    assert len(site.ids()) == 30


def test_one_pending_row_keeps_its_month_online_in_every_source(site, graph):
    last = (TODAY - timedelta(3)).replace(day=1) - timedelta(1)
    days = [last - timedelta(1), last]
    site.configure(start_date=days[0], purge={"policy": "monthly"})
    site.install_example(rows=5, pending=1, days=days)

    result = graph.catch_up(last=str(last))

    assert "1 pending row" in graph.faults(result)[0].message
    assert graph.observed("audit/purge", last)[0]["not_purged"] == "month"
    assert len(site.ids("tb_audit_event")) == len(site.ids("tb_integration_log")) == 10
    site.sql("update tb_integration_log set result = 'success' where result = 'pending'")
    assert graph.catch_up(last=str(last)).success
    assert graph.days("audit/purge") == graph.days("integration/purge") == days
    assert site.ids("tb_audit_event") == site.ids("tb_integration_log") == []
