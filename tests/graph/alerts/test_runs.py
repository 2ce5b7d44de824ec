import json
from datetime import timedelta

import pytest
from dagster import Definitions, asset, define_asset_job, job, op

from retention_assets.alerts.muting import MOST_ALERTS
from retention_assets.demo.processes import LOOPBACK
from retention_assets.graph.build import build_definitions
from retention_assets.graph.s3 import ArchiveS3Resource
from tests.support.site import DAY1, DAY2, DAY3, TODAY
from tests.support.tamper import flip_byte
from tests.support.tcp import Relay

pytestmark = pytest.mark.slow


def test_a_failed_check_alerts_once_and_again_only_after_the_interval(site, graph, watcher):
    site.install_log().archive()
    site.sql("delete from log where id = 3")
    run = graph.materialize(DAY1, "log/purge")

    (alert,) = watcher.tick("run")

    assert (alert["kind"], alert["source"], alert["day"]) == ("check_failed", "log", str(DAY1))
    assert (alert["check"], alert["expected"], alert["found"]) == ("online_counts", "30", "29")
    assert "Also online_sha256" in alert["detail"]
    assert f"retention run --source log --from {DAY1}" in alert["action"]
    assert alert["url"] == f"https://dagster.example/runs/{run.run_id}"
    assert watcher.tick("run") == []

    watcher.wait(hours=23)
    graph.materialize(DAY1, "log/purge")
    assert watcher.tick("run") == []
    watcher.wait(hours=2)
    assert watcher.tick("run") == []
    again = graph.materialize(DAY1, "log/purge")
    assert [alert["run_id"] for alert in watcher.tick("run")] == [again.run_id]


def test_a_failed_check_on_another_day_is_news_but_only_a_few_times(site, graph, watcher):
    days = [TODAY - timedelta(n) for n in range(1, MOST_ALERTS + 2)]
    site.configure(start_date=days[-1]).install_log(rows=1, days=days).archive()
    told = []
    for day in days:
        flip_byte(site.files(day, kind="jsonl.gz")[0])
        assert not graph.materialize(day, "log/purge").success
        told += [(alert["day"], alert["check"]) for alert in watcher.tick("run")]
    assert told == [(str(day), "stored_object") for day in days[:MOST_ALERTS]]


def test_a_store_outage_over_a_backfill_is_one_alert(site, graph, watcher, s3, bucket):
    with Relay(s3.port) as relay:
        relay.down()
        endpoint = f"http://{LOOPBACK}:{relay.port}"
        site.configure(store={"url": f"s3://{bucket}", "endpoint_url": endpoint}).install_log()
        graph.materialize(DAY2, "log/archive")
        graph.materialize(DAY1, "log/archive")
        (alert,) = watcher.tick("run")
        assert not graph.materialize(DAY3, "log/archive").success
    assert (alert["kind"], alert["summary"]) == ("step_failed", "the archive failed")
    assert (alert["day"], alert["last_day"], alert["day_count"]) == (str(DAY1), str(DAY2), 2)
    assert watcher.tick("run") == []


def test_a_day_that_waits_for_an_earlier_one_is_no_alert(site, graph, watcher):
    site.install_log(rows=2, days=[DAY1, DAY2])
    graph.materialize(DAY2, "log/archive", "log/purge")
    assert site.ids() == [1, 2, 3, 4]
    assert watcher.tick("run") == []


def test_a_refused_month_says_why_and_another_cause_is_told_too(site, graph, watcher):
    last = TODAY.replace(day=1) - timedelta(1)
    site.configure(start_date=last, purge={"policy": "monthly"}).install_log(days=[last])
    site.sql("update log set state = 'open' where id = 1")
    graph.catch_up(last=str(last))
    (alert,) = watcher.tick("run")
    assert f"Nothing of {last:%Y-%m} is purged" in alert["detail"]
    assert f"log {last} has 1 pending row" in alert["detail"]

    site.sql("insert into log (at, state) select at, state from log where id = 1")
    graph.catch_up(last=str(last))
    assert watcher.tick("run") == []

    site.sql("alter table log rename to gone")
    graph.catch_up(last=str(last))
    assert [alert["kind"] for alert in watcher.tick("run")] == ["step_failed"]


@pytest.mark.parametrize("tags", [{}, {"dagster/partition": "2026-02-30"}])
def test_a_run_that_died_without_saying_why_alerts(site, graph, watcher, tags):
    site.install_log()
    catch_up = graph.definitions.resolve_job_def("retention_catch_up")
    run = graph.instance.create_run_for_job(catch_up, tags=tags)
    graph.instance.report_run_failed(run, "The pod was evicted.")
    (alert,) = watcher.tick("run")
    assert (alert["kind"], alert["run_id"]) == ("run_failed", run.run_id)


def test_only_this_prefix_s_own_runs_alert(site, graph, watcher):
    @op
    def theirs():
        raise RuntimeError("not ours")

    @job
    def other():
        theirs()

    site.install_log().archive()
    site.sql("delete from log where id = 3")
    other.execute_in_process(instance=graph.instance, raise_on_error=False)
    graph.options["key_prefix"] = "eu"
    run = graph.materialize(DAY1, "eu/log/purge")

    assert watcher.tick("run") == watcher.tick("run", ["us"]) == []
    (alert,) = watcher.tick("run", ["eu"])
    assert (alert["run_id"], alert["key_prefix"]) == (run.run_id, ["eu"])


def test_in_a_team_s_job_only_our_steps_alert_and_a_crash_is_not_quoted(
    site, graph, watcher, s3, bucket
):
    class Vault(ArchiveS3Resource):
        def get_client(self, *_):
            raise RuntimeError("the key hunter2 has expired")

    @asset
    def theirs():
        raise RuntimeError("not ours")

    def run(**options):
        own = Definitions([theirs], jobs=[define_asset_job("nightly", ["theirs", "log/archive"])])
        both = Definitions.merge(build_definitions(site.config, **options), own)
        result = both.resolve_job_def("nightly").execute_in_process(
            instance=graph.instance, partition_key=str(DAY1), raise_on_error=False
        )
        assert not result.success

    site.use_bucket(s3, bucket).install_log()
    run()
    assert watcher.tick("run") == []

    run(s3=Vault())
    (alert,) = watcher.tick("run")
    assert (alert["kind"], alert["source"], alert["day"]) == ("run_failed", "log", str(DAY1))
    assert alert["detail"] == "The step retention_log_archive ended with RuntimeError."
    assert "hunter2" not in json.dumps(alert)


def test_a_failed_check_is_closed_only_when_it_passes_on_that_day(site, graph, watcher):
    site.install_log(rows=2, days=[DAY1, DAY2]).archive()
    file = site.files(DAY2, kind="jsonl.gz")[0]
    sound = file.read_bytes()
    flip_byte(file)
    assert not graph.materialize(DAY2, "log/purge").success
    (alert,) = watcher.tick("run")

    assert graph.materialize(DAY1, "log/archive", "log/purge").success
    assert watcher.tick("run") == []

    file.write_bytes(sound)
    assert graph.materialize(DAY2, "log/archive", "log/purge").success
    (closing,) = watcher.tick("run")
    assert (closing["kind"], closing["resolves"]) == ("resolved", alert["id"])
    assert (closing["day"], closing["check"]) == (str(DAY2), "stored_object")
    assert watcher.tick("run") == []


def test_an_error_is_closed_once_its_days_are_done_and_alerts_again_at_once(site, graph, watcher):
    def fail(*days):
        site.sql("alter table log rename to gone")
        assert not any(graph.materialize(day, "log/archive").success for day in days)
        site.sql("alter table gone rename to log")
        return [alert["kind"] for alert in watcher.tick("run")]

    site.install_log(rows=1)
    assert fail(DAY1, DAY2) == ["step_failed"]
    assert watcher.tick("run") == []
    graph.materialize(DAY1, "log/archive")
    assert watcher.tick("run") == []
    graph.materialize(DAY2, "log/archive")
    assert [(each["kind"], each["day_count"]) for each in watcher.tick("run")] == [("resolved", 2)]
    assert fail(DAY3) == ["step_failed"]
