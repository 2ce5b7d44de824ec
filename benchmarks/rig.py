"""The servers, fresh copies of the data, and the ways to archive and purge a copy."""

import itertools
import os
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import psycopg
import yaml
from isal import igzip

from benchmarks.costs import Cost, core_seconds, timed
from benchmarks.datasets import DAY, ZONE, Dataset
from tests.support import servers

BUCKET = "bench"
RETENTION = Path(sys.executable).with_name("retention")
HERE = Path(__file__).parent
# WAL files are recycled, as on a server that has been running for a while.
POSTGRES_SETTINGS = {
    "shared_buffers": "4GB",
    "min_wal_size": "8GB",
    "max_wal_size": "32GB",
    "wal_keep_size": "1GB",
    "checkpoint_timeout": "1d",
    "autovacuum": "off",
}

_GAUGES = """
select (pg_current_wal_insert_lsn() - '0/0')::int8, sum(pg_total_relation_size(oid))::int8
from pg_class where relnamespace = 'public'::regnamespace and relkind = 'r'
                and relname !~ '^tb_log_archive'"""


@dataclass
class Copy:
    """A fresh database with one dataset, and a configuration that has only the defaults."""

    rig: Rig
    dataset: Dataset
    name: str
    url: str
    endpoint_url: str

    @property
    def prefix(self):
        return f"s3://{BUCKET}/{self.name}"

    @property
    def file(self):
        return self.rig.folder / f"{self.name}.yaml"

    @property
    def read_url(self):
        return self.rig.replication and self.rig.replication.standby.url_for(self.name)

    def configure(self, **changes):
        settings = {
            "timezone": ZONE,
            "start_date": DAY,
            "database": {"url": self.url, "read_url": self.read_url},
            "store": {"url": self.prefix, "endpoint_url": self.endpoint_url},
            "purge": {"enabled": True, "keep_days": 0},
            "sources": {"bench": self.dataset.source},
        }
        self.file.write_text(yaml.safe_dump(settings | changes))

    def measured(self, *command, **variables):
        """The standby's CPU includes replaying the command's WAL."""
        before = self._gauges()
        cost = timed(*command, **variables)
        after = self._gauges()
        used = {name: after[name] - before[name] for name in ("primary", "standby", "wal")}
        return replace(cost, **used, size_before=before["size"], size_after=after["size"])

    def retention(self, *arguments, **variables):
        return self.measured(RETENTION, *arguments, "--config", self.file, **variables)

    def on_the_day(self, command, *arguments):
        return self.retention(command, "--from", DAY, "--to", DAY, *arguments)

    def shell(self, *arguments, **variables):
        places = {"DATABASE_URL": self.url, "ENDPOINT_URL": self.endpoint_url}
        places["READ_URL"] = self.read_url or self.url
        return self.measured("bash", "-o", "pipefail", *arguments, **places, **variables)

    # Each of these archives and purges the day.

    def one_run(self):
        return self.on_the_day("run")

    def nightly(self):
        return Cost.of_steps(self.on_the_day("archive"), self.on_the_day("purge"))

    def multiprocess(self):
        """A partition's run under Dagster's default executor, which has a process for each step."""
        job = ["--python-file", HERE / "multiprocess.py", "--job", "retention_bench_days"]
        tags = ["--tags", f'{{"dagster/partition": "{DAY}"}}']
        with tempfile.TemporaryDirectory() as home:
            Path(home, "dagster.yaml").write_text("telemetry: {enabled: false}")
            cost = self.measured(
                *(RETENTION.with_name("dagster"), "job", "execute", *job, *tags),
                DAGSTER_HOME=home,
                RETENTION_CONFIG=str(self.file),
            )
        if "using multiprocess executor" not in cost.output:
            raise SystemExit(f"Another executor ran the job:\n{cost.output}")
        return cost

    def pipeline(self):
        return self._script(self.dataset.deletes)

    def truncating_script(self):
        return self._script(self.dataset.truncates)

    def _script(self, deletes):
        sql = {"EXPORT": self.dataset.export, "DELETES": deletes}
        return self.shell(HERE / "pipeline.sh", OBJECT=f"{self.prefix}/day.jsonl.gz", **sql)

    def require_done(self):
        """Just the right rows are left, and the store has a line for every record."""
        self.require(self.dataset.remains)
        self.require_stored()

    def require_stored(self):
        get = self.rig.s3.client().get_object
        self.require_lines(get(Bucket=BUCKET, Key=key)["Body"] for key in self.objects())

    def require_lines(self, files):
        lines = 0
        for file in files:
            with igzip.open(file) as text:
                while chunk := text.read(2**22):
                    lines += chunk.count(b"\n")
        if lines != self.dataset.rows:
            raise SystemExit(f"The store has {lines} lines, and should have {self.dataset.rows}")

    def require(self, query):
        if not self._row(query)[0]:
            raise SystemExit(f"The work was not done, since this is false: {query}")

    def objects(self):
        listing = self.rig.s3.client().get_paginator("list_objects_v2")
        pages = listing.paginate(Bucket=BUCKET, Prefix=f"{self.name}/")
        return [key for key in pages.search("Contents[].Key") if key and key.endswith(".gz")]

    def _row(self, query):
        with psycopg.connect(self.rig.postgres.url_for(self.name)) as connection:
            return connection.execute(query).fetchone()

    def _gauges(self):
        wal, size = self._row(_GAUGES)
        primary, standby = core_seconds(self.rig.postgres), 0
        if replication := self.rig.replication:
            replication.catch_up()
            standby = core_seconds(replication.standby)
        return {"primary": primary, "standby": standby, "wal": wal, "size": size}


class Rig:
    def __init__(self, postgres, s3, folder, scale, rounds):
        self.postgres, self.s3, self.folder = postgres, s3, folder
        self.scale, self.rounds = scale, rounds
        self.replication = None
        self._admin = psycopg.connect(postgres.url, autocommit=True)
        self._loaded = set()
        self._measured = {}
        self._numbers = itertools.count()
        s3.client().create_bucket(Bucket=BUCKET)

    def rows(self, full_size):
        return max(1000, int(full_size * self.scale))

    def days(self, full_size):
        return max(3, int(full_size * self.scale))

    @contextmanager
    def standby(self, *datasets, **settings):
        """Meanwhile, both sides read on a standby. It copies every dataset that is loaded."""
        for dataset in datasets:
            self._load(dataset)
        with servers.standby(self.postgres, **settings) as server:
            self.replication = servers.Replication(self.postgres, server)
            try:
                yield
            finally:
                self.replication = None

    @contextmanager
    def copy(self, dataset, database_port=None, store_port=None):
        self._load(dataset)
        name = f"copy_{next(self._numbers)}"
        self._clone(dataset.name, name)
        copy = Copy(
            self,
            dataset,
            name,
            replace(self.postgres, port=database_port or self.postgres.port).url_for(name),
            replace(self.s3, port=store_port or self.s3.port).endpoint_url,
        )
        copy.configure()
        copy.retention("setup")
        os.sync()  # or the trial would pay for writing out what came before it
        try:
            yield copy
        finally:
            self._admin.execute(f"drop database {name} with (force)")

    def medians(self, *trials, **ports):
        """Each trial is a dataset and what to time on a copy of it. They take turns."""
        costs = [[] for _ in trials]
        for _ in range(self.rounds):
            for (dataset, action), found in zip(trials, costs, strict=True):
                with self.copy(dataset, **ports) as copy:
                    found.append(action(copy))
        return [sorted(found)[len(found) // 2] for found in costs]

    def purging(self, dataset, way):
        """The cost of one way to archive and purge. Cases that ask for the same one share it."""
        key = (dataset.name, way, bool(self.replication))
        if key not in self._measured:
            (self._measured[key],) = self.medians((dataset, checked(way)))
        return self._measured[key]

    def _clone(self, template, name):
        self._admin.execute(f"create database {name} template {template} strategy file_copy")

    def _load(self, dataset):
        if dataset.name in self._loaded:
            return
        self._loaded.add(dataset.name)
        if dataset.base:
            self._load(dataset.base)
        self._clone(dataset.base.name if dataset.base else "template0", dataset.name)
        with psycopg.connect(self.postgres.url_for(dataset.name), autocommit=True) as connection:
            connection.execute("set maintenance_work_mem = '1GB'")
            dataset.load(connection)
            connection.execute("vacuum analyze")


def checked(way):
    def trial(copy):
        cost = way(copy)
        copy.require_done()
        return cost

    return trial
