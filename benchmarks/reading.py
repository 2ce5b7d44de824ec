"""The cases that read an archive. It is in a directory, so that the baselines can read it too."""

import sys
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from functools import partial
from shutil import rmtree

from benchmarks import datasets
from benchmarks.cases import versus
from benchmarks.costs import timed
from benchmarks.datasets import DAY, INCIDENT_ROWS, MILLION

_QUESTION = """select provider, count(*) as calls, sum(duration_ms) as ms from {}
               where result = 'failure' group by all order by all"""
_JQ = """reduce (inputs | select(.result == "failure")) as $r ({};
             .[$r.provider] |= [.[0] + 1, .[1] + $r.duration_ms])
         | "provider,calls,ms",
           (to_entries | sort_by(.key)[] | [.key, (.value[] | tostring)] | join(","))"""
_DUCKDB = """import sys, duckdb
offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
duck = duckdb.connect(config=offline)
duck.execute("set enable_progress_bar = false")
print("provider,calls,ms")
for row in duck.sql(sys.argv[1]).fetchall():
    print(*row, sep=",")"""


@contextmanager
def _archived(rig, rows, days=1):
    """A store with these days in it, and a way to run a command on them."""
    first = DAY - timedelta(days // 2)
    with rig.copy(datasets.integration(rows, pending=min(458, rows // 100), days=days)) as copy:
        store = rig.folder / f"{copy.file.stem}-archive"

        copy.configure(start_date=first, store={"url": str(store)})

        def command(*arguments):
            return copy.retention(*arguments, "--from", first, "--to", first + timedelta(days - 1))

        try:
            command("archive")
            yield store, command
        finally:
            rmtree(store, ignore_errors=True)


def _medians(rig, *actions):
    rounds = [[action() for action in actions] for _ in range(rig.rounds)]
    return [sorted(costs)[len(costs) // 2] for costs in zip(*rounds, strict=True)]


def _against_others(rig, rows, days):
    with _archived(rig, rows, days) as (store, command):
        files = f"{store}/*/*/date=*/*.jsonl.gz"
        ours, duckdb, jq = _medians(
            rig,
            lambda: command("query", _QUESTION.format("bench")),
            lambda: timed(sys.executable, "-c", _DUCKDB, _QUESTION.format(f"read_json('{files}')")),
            lambda: timed("bash", "-o", "pipefail", "-c", f'zcat {files} | jq -nr "$0"', _JQ),
        )
    if duckdb.output != jq.output or not ours.output.startswith(f"{jq.output}\n"):
        raise SystemExit(f"The answers differ:\n{ours.output}\n{duckdb.output}\n{jq.output}")
    yield versus(ours, jq, "zcat | jq")
    yield versus(ours, duckdb, "DuckDB's read_json")


def query(rig):
    """A filter and an aggregate over 3.14M rows"""
    return _against_others(rig, rig.rows(INCIDENT_ROWS), days=1)


def query_year(rig):
    """The same over 365 days of 5,000 rows"""
    return _against_others(rig, max(2, int(5000 * rig.scale)), days=365)


def query_growth(rig):
    """The memory of that query, and of writing every row to a file, at 10M against 1M rows"""
    tasks = {"an aggregate": (_QUESTION.format("bench"),)} | {
        f"all as {kind}": ("from bench", "--output", rig.folder / f"all.{kind}")
        for kind in ("csv", "parquet")
    }
    found = []
    for rows in (10 * MILLION, MILLION):
        with _archived(rig, rig.rows(rows)) as (_, command):
            found.append([_medians(rig, partial(command, "query", *t))[0] for t in tasks.values()])
    for name, large, small in zip(tasks, *found, strict=True):
        yield (
            f"{name}: {large.megabytes / small.megabytes:.2f} times the memory, "
            f"{large.megabytes:.0f} MB against {small.megabytes:.0f} MB"
        )


def parquet(rig):
    """Writing 3.14M archived rows as Parquet, against archiving them"""
    dataset = datasets.integration(rig.rows(INCIDENT_ROWS))

    def trial(copy):
        archiving, again = copy.on_the_day("archive"), copy.on_the_day("archive")
        copy.configure(parquet={"url": f"{copy.prefix}-lake"})
        cost = copy.on_the_day("archive")
        if "Parquet" not in cost.output:
            raise SystemExit(f"No Parquet was written:\n{cost.output}")
        # Naming a day proves it again first, which is no part of writing Parquet.
        return replace(cost, seconds=cost.seconds - again.seconds, steps=(archiving, again))

    (cost,) = rig.medians((dataset, trial))
    archiving, again = cost.steps
    yield versus(cost, archiving, "archiving")
    yield f"besides {again.seconds:.1f} s to start and to prove the day again"
