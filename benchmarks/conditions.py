"""The cases that set us against ourselves, under other conditions. Each yields its lines."""

import json
import time
import urllib.request
from datetime import UTC, datetime, timedelta
from statistics import median

from benchmarks import datasets
from benchmarks.costs import Cost
from benchmarks.datasets import DAY, INCIDENT_ROWS, MILLION, ZONE
from benchmarks.rig import Copy, checked
from retention_assets.days import day_of
from retention_assets.demo import data
from retention_assets.demo.ui import LOCATION, dagster_ui
from tests.support.tcp import Relay

_LAUNCH = """mutation ($run: ExecutionParams!) {
  launchRun(executionParams: $run) { ... on LaunchRunSuccess { run { runId } } } }"""
_ENDED = "query ($id: ID!) { runOrError(runId: $id) { ... on Run { endTime } } }"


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
            job = {"jobName": "retention_bench_days", "repositoryName": "__repository__"}
            run = {
                "selector": job | {"repositoryLocationName": LOCATION},
                "executionMetadata": {"tags": [{"key": "dagster/partition", "value": str(DAY)}]},
            }
            began = time.time()
            run_id = ask(_LAUNCH, run=run)["run"]["runId"]
            while not (ended := ask(_ENDED, id=run_id)["endTime"]):
                time.sleep(2)  # each answer takes CPU from the run
            return Cost(ended - began)

    dataset = datasets.integration(rig.rows(INCIDENT_ROWS))
    web, cli = rig.medians((dataset, checked(launched)), (dataset, checked(Copy.one_run)))
    yield f"{web.seconds - cli.seconds:+.1f} s: {web.seconds:.1f} s, the CLI {cli.seconds:.1f} s"


def growth(rig):
    """10M against 1M rows in a day"""
    sizes = [datasets.integration(rig.rows(rows)) for rows in (10 * MILLION, MILLION)]
    large, small = rig.medians(*((dataset, checked(Copy.one_run)) for dataset in sizes))
    yield (
        f"{large.seconds / 10 / small.seconds:.2f} times the time per row: {large.seconds:.1f} s "
        f"and {large.megabytes:.0f} MB, against {small.seconds:.1f} s and {small.megabytes:.0f} MB"
    )


def history(rig):
    """A day of 100,000 rows among 100 such days, against that day alone"""
    tables = [datasets.integration(rig.rows(100_000), days=days) for days in (100, 1)]
    among, alone = rig.medians(*((dataset, checked(Copy.one_run)) for dataset in tables))
    yield f"{among.seconds / alone.seconds:.2f} times: {among.seconds:.2f} s, {alone.seconds:.2f} s"


def latency(rig):
    """The incident with 20 ms added to each round trip, against the same relays with none"""
    trial, costs = (datasets.integration(rig.rows(INCIDENT_ROWS)), checked(Copy.one_run)), []
    for one_way in (10, 0):
        with Relay(rig.postgres.port, one_way) as database, Relay(rig.s3.port, one_way) as store:
            costs += rig.medians(trial, database_port=database.port, store_port=store.port)
    far, near = costs
    yield f"{far.seconds / near.seconds:.2f} times: {far.seconds:.1f} s, {near.seconds:.1f} s"


def idle(rig):
    """Commands with nothing due, over five years of two sources"""
    today = day_of(datetime.now(UTC), ZONE)
    dataset, _ = datasets.backlog(today, rig.days(365))
    with rig.copy(dataset) as copy:
        copy.configure(sources=data.SOURCES, start_date=today - timedelta(rig.days(5 * 365)))
        copy.retention("run")
        copy.require_done()
        for command in ("status", "run", "--help"):
            seconds = median(copy.retention(command).seconds for _ in range(5))
            yield f"{seconds:.2f} s for `retention {command}`"
