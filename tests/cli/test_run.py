import os
import shutil
import signal
import subprocess
from datetime import timedelta

import pytest
from dagster import DagsterInstance, DagsterRunStatus

from retention_assets.demo.processes import free_port
from retention_assets.demo.ui import dagster_home
from tests.graph.support import Graph
from tests.support.docs import ROOT
from tests.support.site import DAY1, DAY2, DAY3, until
from tests.support.tamper import flip_byte

ALL = list(range(1, 31))


def plain(done, status):
    """Standard error, which must be short and free of Dagster's own output."""
    assert done.returncode == status, done.stderr
    assert len(done.stderr.splitlines()) <= 3, done.stderr
    assert "Traceback" not in done.stderr
    return done.stderr


@pytest.fixture
def shipped_home(tmp_path):
    shutil.copy(ROOT / "dagster.yaml", tmp_path)
    return os.environ | {"DAGSTER_HOME": str(tmp_path)}


def test_archive_deletes_nothing_purge_writes_no_revision_and_run_does_both(site):
    site.install_log()
    assert plain(site.cli("archive"), 0) == ""
    assert (site.ids(), len(site.files())) == (ALL, 1)
    flip_byte(site.files(kind="jsonl.gz")[0])
    assert plain(site.cli("purge"), 1).startswith("CRITICAL: log")
    assert (site.ids(), len(site.files())) == (ALL, 1)
    plain(site.cli("run"), 0)
    assert (site.ids(), len(site.files())) == ([], 2)


@pytest.mark.parametrize(
    ("trouble", "status", "said"),
    [
        ("key", 2, "unknown key"),
        ("table", 2, "logs"),
        ("column", 2, "created"),
        ("ledger", 2, "retention setup"),
        ("database", 1, "refused"),
        ("bucket", 1, "the bucket does not exist"),
    ],
)
def test_trouble_gets_a_short_message_and_deletes_nothing(
    site, postgres, s3, trouble, status, said
):
    site.install_log()
    nowhere = site.url.replace(f":{postgres.port}/", f":{free_port()}/")
    changes = {
        "key": {"purge": {"enable": True}},
        "table": {"sources": {"log": {"table": "logs", "time_column": "at"}}},
        "column": {"sources": {"log": {"table": "log", "time_column": "created"}}},
        "ledger": {"database": {"ledger_schema": "elsewhere"}},
        "database": {"database": {"url": nowhere}},
        "bucket": {"store": {"url": "s3://absent", "endpoint_url": s3.endpoint_url}},
    }
    message = plain(site.configure(**changes[trouble]).cli("run"), status)
    assert said in message
    assert postgres.password not in message
    assert site.ids() == ALL


def test_a_run_is_recorded_in_run_storage_given_by_a_plain_url(site, shipped_home, monkeypatch):
    site.install_log()
    monkeypatch.setenv("DAGSTER_POSTGRES_URL", site.url)
    assert plain(site.cli("run", env=os.environ | shipped_home), 0) == ""
    with DagsterInstance.from_config(shipped_home["DAGSTER_HOME"]) as instance:
        assert [run.status for run in instance.get_runs()] == [DagsterRunStatus.SUCCESS]
        assert Graph(site, instance).days("log/purge") == [DAY1, DAY2, DAY3]
        assert Graph(site, instance).checks() == ["SUCCEEDED"] * 3


@pytest.mark.slow
def test_run_storage_that_is_not_there_gets_a_short_message(site, shipped_home):
    site.install_log()
    assert "DAGSTER_POSTGRES_URL" in plain(site.cli("run", env=shipped_home), 2)
    nowhere = {"DAGSTER_POSTGRES_URL": f"postgresql://me:hunter2@127.0.0.1:{free_port()}/dagster"}
    message = plain(site.cli("run", env=shipped_home | nowhere), 1)
    assert "Cannot reach Dagster's run storage" in message
    assert "hunter2" not in message
    assert site.ids() == ALL


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_a_purge_ended_half_way_resumes_without_a_new_revision(site, pool, ending):
    first = DAY1 - timedelta(11)  # enough for a second process to store the events
    site.configure(start_date=first, limits={"rows_per_second": 10}).install_log(rows=300)
    site.sql("update log set state = 'pending' where id = 150")
    with dagster_home(pool) as home, DagsterInstance.from_config(str(home)) as instance:
        with subprocess.Popen(
            site.command("run"),
            env=os.environ | {"DAGSTER_HOME": str(home)},
            stderr=subprocess.PIPE,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as command:
            until(lambda: len(site.ids()) < 300)
            command.send_signal(ending)
            assert b"Traceback" not in command.stderr.read()
        assert command.returncode == (130 if ending == signal.SIGINT else -ending)
        assert instance.get_runs()[0].is_finished == (ending == signal.SIGINT)
        assert 1 < len(site.ids()) < 300
        until(lambda: Graph(site, instance).checks(DAY1) == ["SUCCEEDED"] * 3)

        site.configure(limits={"rows_per_second": None})
        assert Graph(site, instance).catch_up().success

    assert (site.ids(), len(site.files())) == ([150], 1)
    assert site.value("select count(*) from tb_log_archive_event") == 1
    assert site.entry().purged_count == 299


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_a_run_that_is_not_recorded_stops_cleanly_too(site, ending):
    site.configure(limits={"rows_per_second": 10}).install_log(rows=300)
    with subprocess.Popen(
        site.command("run"),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as command:
        until(lambda: len(site.ids()) < 300)
        command.send_signal(ending)
        printed, complaints = command.communicate()
    assert (command.returncode, complaints.strip()) == (130, "")
    assert "The run was stopped" in printed
    assert 0 < len(site.ids()) < 300
