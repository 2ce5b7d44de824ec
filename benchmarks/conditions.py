"""The cases that set us against ourselves, under other conditions. Each yields its lines."""

import json
import signal
import subprocess
import time
import urllib.request
from datetime import UTC, datetime, timedelta
from statistics import median, quantiles

import psycopg

from benchmarks import datasets
from benchmarks.cases import INCIDENT_ROWS, MILLION
from benchmarks.datasets import DAY, ZONE
from benchmarks.rig import RETENTION, Copy, Cost, timed
from retention_assets.days import day_of
from retention_assets.demo import data
from retention_assets.demo.ui import LOCATION, dagster_home, dagster_ui
from tests.support.tcp import Relay

_LAUNCH = """mutation ($run: ExecutionParams!) {
  launchRun(executionParams: $run) { ... on LaunchRunSuccess { run { runId } } } }"""
_ENDED = "query ($id: ID!) { runOrError(runId: $id) { ... on Run { endTime } } }"
_WRITE = "insert into tb_integration_log (tenant_id, provider, operation) values (1, 'p', 'o');"
_LOCK_WAITS = "select count(*) from pg_stat_activity where wait_event_type = 'Lock'"


def webserver(rig):
    """The incident as a partition's run, launched through the webserver"""

    def launched(copy):
        copy.configure(schedule={"enabled": False})
        with dagster_ui(rig.postgres, copy.file) as ui:

            def ask(query, **variables):
                body = json.dumps({"query": query, "variables": variables}).encode()
                request = urllib.request.Request(
                    f"{ui.url}/graphql", body, {"Content-Type": "application/json"}
                )
                with urllib.request.urlopen(request) as reply:
                    return next(iter(json.load(reply)["data"].values()))

            time.sleep(8)  # until the three servers have finished starting
            job = {"jobName": "__ASSET_JOB", "repositoryName": "__repository__"}
            run = {
                "selector": job | {"repositoryLocationName": LOCATION},
                "executionMetadata": {"tags": [{"key": "dagster/partition", "value": str(DAY)}]},
            }
            began = time.time()
            run_id = ask(_LAUNCH, run=run)["run"]["runId"]
            while not (ended := ask(_ENDED, id=run_id)["endTime"]):
                time.sleep(2)  # each answer takes CPU from the run
            return copy.purged(Cost(ended - began))

    dataset = datasets.integration(rig.rows(INCIDENT_ROWS))
    web, cli = rig.medians((dataset, launched), (dataset, Copy.ours))
    yield f"{web.seconds - cli.seconds:+.1f} s: {web.seconds:.1f} s, the CLI {cli.seconds:.1f} s"


def growth(rig):
    """10M against 1M rows in a day"""
    sizes = [datasets.integration(rig.rows(rows)) for rows in (10 * MILLION, MILLION)]
    large, small = rig.medians(*((dataset, Copy.ours) for dataset in sizes))
    yield (
        f"{large.seconds / 10 / small.seconds:.2f} times the time per row: {large.seconds:.1f} s "
        f"and {large.megabytes:.0f} MB, against {small.seconds:.1f} s and {small.megabytes:.0f} MB"
    )


def history(rig):
    """A day of 100,000 rows among 100 such days, against that day alone"""
    tables = [datasets.integration(rig.rows(100_000), days=days) for days in (100, 1)]
    among, alone = rig.medians(*((dataset, Copy.ours) for dataset in tables))
    yield f"{among.seconds / alone.seconds:.2f} times: {among.seconds:.2f} s, {alone.seconds:.2f} s"


def latency(rig):
    """The incident with 20 ms added to each round trip, against the same relays with none"""
    trial, costs = (datasets.integration(rig.rows(INCIDENT_ROWS)), Copy.ours), []
    for one_way in (10, 0):
        with Relay(rig.postgres.port, one_way) as database, Relay(rig.s3.port, one_way) as store:
            costs += rig.medians(trial, database_port=database.port, store_port=store.port)
    far, near = costs
    yield f"{far.seconds / near.seconds:.2f} times: {far.seconds:.1f} s, {near.seconds:.1f} s"


def catch_up(rig):
    """A missed year of two sources, recorded in PostgreSQL; then `status` over five years"""
    today = day_of(datetime.now(UTC), ZONE)

    def load(connection):
        data.create_tables(connection)
        for back in range(365, 0, -1):
            data.add_integration_rows(connection, today - timedelta(back), ZONE, 200, pending=1)
            data.add_audit_events(connection, today - timedelta(back), ZONE, 100)

    year = datasets.Dataset("year", load, data.SOURCES["integration"], 365 * 200, 365, "", "")
    with rig.copy(year) as copy, dagster_home(rig.postgres) as home:
        copy.configure(sources=data.SOURCES, start_date=today - timedelta(365))
        cost = copy.purged(timed(RETENTION, "run", "--config", copy.file, DAGSTER_HOME=str(home)))
        yield f"{cost.seconds:.1f} s for 730 days"
        copy.configure(sources=data.SOURCES, start_date=today - timedelta(5 * 365))
        copy.retention("run")
        for command in ("status", "run", "--help"):
            seconds = median(copy.retention(command).seconds for _ in range(5))
            yield f"{seconds:.2f} s for `retention {command}` with nothing due"


def writers(rig):
    """pgbench writes 500 of today's rows a second, alone and during the incident's run"""
    dataset = datasets.integration(rig.rows(INCIDENT_ROWS))
    # The first purge is not reported: it also has to create the server's WAL files.
    for name, rate in (("", None), ("defaults", None), ("rows_per_second=100000", 100_000)):
        with rig.copy(dataset) as copy:
            copy.configure(limits={"rows_per_second": rate})
            alone = _writing(rig, copy, "sleep", "5")
            day = ["--from", str(DAY), "--to", str(DAY), "--config", copy.file]
            during = _writing(rig, copy, RETENTION, "run", *day)
        if name:
            yield f"{name}: alone, {alone}; during the run, {during}"


def _writing(rig, copy, *command):
    """The latency of pgbench, and how often anyone waits for a lock, while `command` runs."""
    (rig.folder / "write.sql").write_text(_WRITE)
    options = ["-n", "-c", "4", "-R", "500", "-T", "600", "-l", "-f", "write.sql"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "cwd": rig.folder}
    waits = []
    with (
        psycopg.connect(copy.url, autocommit=True) as watcher,
        subprocess.Popen([rig.postgres.bin / "pgbench", *options, copy.url], **quiet) as pgbench,
        subprocess.Popen(command, **quiet) as other,
    ):
        while other.poll() is None:
            waits.append(watcher.execute(_LOCK_WAITS).fetchone()[0])
            time.sleep(0.02)
        pgbench.send_signal(signal.SIGALRM)  # as when its time is up
    if other.returncode:
        raise SystemExit(f"{command} failed")
    log = (rig.folder / f"pgbench_log.{pgbench.pid}").read_text()
    p99 = quantiles([int(line.split()[2]) for line in log.splitlines()], n=100)[98] / 1000
    return f"p99 {p99:.1f} ms and {sum(waits)} lock waits in {len(waits)} looks"
