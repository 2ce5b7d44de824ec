import gzip
import hashlib
import logging
import os
import subprocess
import sys
from datetime import timedelta

import pytest
from dagster import AssetCheckSeverity, DagsterInstance, DagsterUnknownPartitionError

from retention_assets.demo import data
from retention_assets.demo.ui import dagster_home
from retention_assets.graph.events import is_ours
from retention_assets.graph.names import Names
from tests.graph.support import Graph, evaluation, values
from tests.support.site import DAY1, DAY2, DAY3, TODAY, at
from tests.support.tamper import flip_byte
from tests.support.tcp import Relay

PASSED = ["SUCCEEDED"] * 3
ALL = list(range(1, 31))


def test_a_partition_is_archived_proven_and_purged_but_for_its_pending_rows(site, graph):
    site.configure(purge={"audit_sql": data.AUDIT_SQL}).install_example(pending=3)
    site.sql("create table access_log as select %s::timestamptz as created_at", at(DAY1))
    staying = site.sql(
        "select t::text from tb_integration_log t where result = 'pending' or created_at >= %s",
        at(DAY2, 0),
    )

    result = graph.materialize(DAY1)

    assert result.success
    assert site.texts("tb_integration_log") == sorted(text for (text,) in staying)
    assert site.ids("tb_audit_event")[:60] == list(range(31, 91))
    assert site.value("select count(*) from tb_audit_event_resource") == 120
    assert len(site.texts("access_log")) == 1
    assert all(len(record["resources"]) == 2 for record in site.records(source="audit"))
    for source in data.SOURCES:
        assert graph.days(f"{source}/archive") == graph.days(f"{source}/purge") == [DAY1]
        assert graph.checks(source=source) == PASSED
        assert site.entry(source=source).state == "purged"
    events = site.sql(
        "select metadata->>'source', metadata->>'period', created_at > %s from tb_audit_event "
        "where actor_id = 'retention_worker' order by 1",
        at(TODAY, 0),
    )
    assert events == [("audit", str(DAY1), True), ("integration", str(DAY1), True)]

    stored = site.files(source="integration", kind="jsonl.gz")[0].read_bytes()
    facts = graph.facts("integration/archive")
    assert facts["sha256"] == hashlib.sha256(stored).hexdigest()
    assert facts["dagster/partition_row_count"] == gzip.decompress(stored).count(b"\n") == 30
    assert (facts["bytes"], facts["revision"], facts["rows_pending"]) == (len(stored), 1, 3)
    assert (
        facts["dagster/uri"]
        == f"{site.store.as_uri()}/source=integration/instance=primary/date={DAY1}/"
    )
    columns = graph.facts("audit/archive")["dagster/column_schema"].columns
    assert ("resources[].resource_id", "text") in [(each.name, each.type) for each in columns]
    assert graph.facts("integration/purge")["rows_purged"] == 27
    assert is_ours(graph.instance, result.dagster_run, Names(), data.SOURCES)
    assert not is_ours(graph.instance, result.dagster_run, Names(("other",)), data.SOURCES)


def test_a_run_evaluates_each_check_once(site, graph):
    site.install_log()
    assert len(graph.materialize().get_asset_check_evaluations()) == 6


def test_an_empty_day_is_materialized_and_today_is_no_partition(site, graph):
    site.install_log(days=[TODAY])
    assert graph.materialize().success
    assert site.manifests()[0]["record_count"] == graph.facts("log/archive")["rows"] == 0
    with pytest.raises(DagsterUnknownPartitionError):
        graph.materialize(TODAY)
    assert site.ids() == ALL


def test_an_unchanged_day_keeps_its_revision_and_a_changed_one_gets_the_next(site, graph):
    site.install_log()
    graph.materialize(DAY1, "log/archive")
    first = {path: path.read_bytes() for path in site.files(kind="*")}
    graph.materialize(DAY1, "log/archive")
    assert graph.facts("log/archive")["reused"]
    assert site.files(kind="*") == list(first)

    site.sql("update log set note = 'edited' where id = 7")
    graph.materialize(DAY1, "log/archive")
    assert graph.facts("log/archive")["revision"] == 2
    assert all(path.read_bytes() == content for path, content in first.items())
    assert site.ids() == ALL


def test_a_purged_day_run_again_changes_nothing(site, graph):
    site.install_log()
    graph.materialize()

    def everything():
        return site.files(kind="*"), *(site.texts(f"tb_log_archive_{t}") for t in ("run", "event"))

    before = everything()
    assert graph.materialize().success
    assert everything() == before
    assert graph.facts("log/archive")["dagster/partition_row_count"] == 30
    assert graph.facts("log/purge")["rows_purged"] == 30


@pytest.mark.parametrize("launch", ["checks", "purge alone", "purge without checks"])
def test_no_way_of_launching_gets_round_the_gate(site, graph, launch):
    site.install_log()
    graph.materialize(DAY1, "log/archive")
    flip_byte(site.files(kind="jsonl.gz")[0])

    if launch == "checks":
        result = graph.gate()
    else:
        result = graph.materialize(DAY1, "log/purge", checks=launch == "purge alone")

    assert not result.success
    assert site.ids() == ALL
    assert graph.days("log/purge") == []
    assert graph.checks() == ["FAILED", "SUCCEEDED", "SUCCEEDED"]
    assert "Nothing more is deleted" in graph.log(result, logging.CRITICAL)[0]


def test_a_run_without_checks_is_gated_all_the_same(site, graph):
    site.install_log()
    assert graph.materialize(checks=False).success
    assert graph.checks() == PASSED
    assert site.ids() == []


def test_a_failed_check_says_what_and_where_and_the_next_run_mends_it(site, graph):
    site.install_log()
    graph.materialize(DAY1, "log/archive")
    site.sql("update log set note = 'tampered' where id = 17")

    result = graph.materialize(DAY1, "log/purge")

    assert site.ids() == ALL
    (fault,) = graph.faults(result)
    (check,) = fault.checks
    assert (fault.source, fault.day, fault.step, fault.outage) == ("log", DAY1, "gate", False)
    assert check.name == "online_sha256"
    assert check.expected != check.found
    assert f"{DAY1}T12:00:1" in check.period
    shown = {"expected": check.expected, "found": check.found, "period": check.period}
    assert values(evaluation(result, "online_sha256")) == shown

    assert graph.materialize().success
    assert (site.ids(), graph.checks(), site.entry().revision) == ([], PASSED, 2)


def test_an_unusable_manifest_leaves_no_check_showing_as_passed(site, graph):
    site.install_log()
    graph.materialize(DAY1, "log/archive")
    site.files()[0].unlink()
    result = graph.materialize(DAY1, "log/purge")
    assert graph.checks() == ["FAILED"] * 3
    assert [check.name for check in graph.faults(result)[0].checks] == ["stored_object"]
    assert site.ids() == ALL


def test_one_sources_failure_leaves_the_other_purged(site, graph):
    site.install_example(days=[DAY1]).sql("alter table tb_audit_event rename created_at to at")
    result = graph.materialize()
    assert [(fault.source, fault.step) for fault in graph.faults(result)] == [("audit", "archive")]
    assert (site.ids("tb_audit_event"), site.ids("tb_integration_log")) == (ALL, [])
    assert (graph.days("audit/purge"), graph.days("integration/purge")) == ([], [DAY1])


def test_a_failed_day_blocks_later_purges_but_not_their_archives(site, graph):
    site.install_log(days=[DAY1, DAY2])
    graph.materialize(DAY1, "log/archive")
    flip_byte(site.files(kind="jsonl.gz")[0])
    graph.gate(DAY1)

    assert graph.materialize(DAY2).success

    assert (graph.days("log/archive"), graph.days("log/purge")) == ([DAY1, DAY2], [])
    assert f"{DAY1} has failed" in graph.observed("log/purge", DAY2)[0]["why"]
    assert site.ids() == list(range(1, 61))


def test_days_run_newest_first_all_end_purged_each_on_its_own_partition(site, graph):
    site.install_log(days=[DAY1, DAY2, DAY3, TODAY])
    assert all(graph.materialize(day).success for day in (DAY3, DAY2, DAY1))
    assert graph.days("log/purge") == [DAY1, DAY2, DAY3]
    assert [graph.checks(day) for day in (DAY1, DAY2, DAY3)] == [PASSED] * 3
    assert site.ids() == list(range(91, 121))


@pytest.mark.parametrize(
    ("purge", "reason"), [({"enabled": False}, "off"), ({"keep_days": 5}, "young")]
)
@pytest.mark.parametrize("launch", ["asset", "days job"])
def test_a_day_that_waits_never_shows_as_purged_and_says_why(site, graph, purge, reason, launch):
    site.configure(purge=purge).install_log()
    result = graph.materialize(DAY1, "log/archive") if launch == "asset" else graph.day()
    assert result.success
    assert graph.days("log/purge") == []
    (observed,) = graph.observed("log/purge")
    assert (observed["not_purged"], observed["would_delete"]) == (reason, 30)
    assert observed["why"] in graph.shown("log/archive")["purge"]
    assert any(observed["why"] in line for line in graph.log(result, logging.INFO))
    assert site.ids() == ALL


@pytest.mark.parametrize(("limit", "passed"), [("1d", False), ("30d", True)])
def test_old_pending_rows_warn_and_block_nothing(site, graph, limit, passed):
    site.configure(alerts={"pending_age": limit}).install_log()
    site.sql("update log set state = 'pending' where id in (4, 9)")
    result = graph.materialize()
    check = evaluation(result, "pending_age")
    assert (check.passed, check.severity) == (passed, AssetCheckSeverity.WARN)
    assert values(check)["pending"] == 2
    assert result.success
    assert site.ids() == [4, 9]


def test_vanished_rows_warn_and_the_day_goes_on(site, graph):
    site.install_log()
    graph.materialize(DAY1, "log/archive")
    site.sql("delete from log where id < 5")
    result = graph.materialize()
    check = evaluation(result, "vanished_rows")
    assert (check.passed, check.severity) == (False, AssetCheckSeverity.WARN)
    assert values(check) == {"vanished": 4}
    assert result.success
    assert site.ids() == []


def test_the_store_goes_down_and_comes_back(site, graph, s3, bucket):
    with Relay(s3.port) as relay:
        site.use_bucket(s3, bucket).configure(limits={"attempts": 2})
        site.configure(store={"endpoint_url": f"http://127.0.0.1:{relay.port}"}).install_log()
        relay.down()

        result = graph.materialize()

        assert [fault.outage for fault in graph.faults(result)] == [True]
        assert "trying again" in graph.log(result, logging.WARNING)[0]
        assert "unreachable" in site.entry().error
        assert (graph.days("log/archive"), site.ids()) == ([], ALL)
        relay.up()
        assert graph.materialize().success
    assert (site.ids(), site.entry().error) == ([], None)
    assert graph.facts("log/archive")["dagster/uri"].startswith(f"s3://{bucket}/logs/source=log/")


def test_no_password_reaches_the_run(site, graph, postgres):
    site.install_log()
    site.configure(database={"url": postgres.url_for("postgres", password="hunter2")})
    result = graph.materialize()
    assert "password authentication failed" in graph.faults(result)[0].message
    snapshot = graph.instance.get_job_snapshot(result.dagster_run.job_snapshot_id)
    assert "hunter2" not in repr(
        [graph.instance.all_logs(result.run_id), result.dagster_run, snapshot]
    )


def test_a_month_is_purged_by_one_partition_once_no_row_is_pending(site, graph):
    last = (TODAY - timedelta(3)).replace(day=1) - timedelta(1)
    first = last - timedelta(1)
    site.configure(start_date=first, purge={"policy": "monthly"}).install_log(days=[first, last])
    site.sql("update log set state = 'pending' where id = 60")

    result = graph.day(first)

    assert "has 1 pending row" in graph.faults(result)[0].message
    assert (graph.days("log/purge"), len(site.ids())) == ([], 60)
    site.sql("update log set state = 'done'")
    assert graph.day(first).success
    assert (graph.days("log/purge"), site.ids()) == ([first, last], [])
    assert graph.checks(last) == PASSED


@pytest.mark.slow
def test_days_run_in_parallel_all_end_purged_and_no_run_fails(site, pool):
    site.install_log(days=[DAY1, DAY2, DAY3, TODAY])
    command = [sys.executable, "-m", "dagster", "asset", "materialize", "--select", "log/archive+"]
    with dagster_home(pool) as home, DagsterInstance.from_config(str(home)) as instance:
        runs = [
            subprocess.Popen(
                [*command, "-m", "retention_assets.definitions", "--partition", str(day)],
                env=os.environ | {"DAGSTER_HOME": str(home), "RETENTION_CONFIG": str(site.file)},
            )
            for day in (DAY3, DAY2, DAY1)
        ]
        assert [run.wait(120) for run in runs] == [0, 0, 0]
        assert Graph(site, instance).days("log/purge") == [DAY1, DAY2, DAY3]
    assert site.ids() == list(range(91, 121))
    assert site.value("select count(*) from tb_log_archive_event") == 3
