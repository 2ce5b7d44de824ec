"""python -m benchmarks [CASE ...] [--rounds N] [--scale FRACTION]"""

import argparse
import tempfile
from pathlib import Path

from benchmarks import cases, conditions, reading
from benchmarks.rig import POSTGRES_SETTINGS, Rig
from retention_assets.demo.postgres import throwaway_postgres
from retention_assets.demo.processes import find_program
from tests.support import fixtures, servers

CASES = {
    case.__name__: case
    for case in (
        *(cases.incident, cases.audit, cases.wide, cases.narrow, cases.uuid),
        *(cases.export, cases.restore, cases.verify, cases.page),
        *(reading.query, reading.query_year, reading.query_growth, reading.parquet),
        *(conditions.webserver, conditions.growth, conditions.history, conditions.latency),
        *(conditions.catch_up, conditions.writers),
    )
}

parser = argparse.ArgumentParser(usage=__doc__, epilog=f"Cases: {' '.join(CASES)}")
parser.add_argument("cases", nargs="*", metavar="CASE", help="all, if none is named")
parser.add_argument("--rounds", type=int, default=3, help="the median of these is reported")
parser.add_argument("--scale", type=float, default=1, help="of each case's full number of rows")
arguments = parser.parse_args()
if unknown := set(arguments.cases) - set(CASES):
    parser.error(f"there is no case {', '.join(unknown)}")
if missing := [
    name for name in ("psql", "pigz", "aws", "openssl", "jq", "time") if not find_program(name)
]:
    parser.error(f"the benchmarks need {', '.join(missing)}; install them first")

fixtures.pytest_configure()  # an environment that leads only to the throwaway servers
with (
    throwaway_postgres(**POSTGRES_SETTINGS) as postgres,
    servers.minio() as s3,
    tempfile.TemporaryDirectory() as folder,
):
    rig = Rig(postgres, s3, Path(folder), arguments.scale, arguments.rounds)
    for name in arguments.cases or CASES:
        print(f"{name}: {CASES[name].__doc__}", flush=True)
        for line in CASES[name](rig):
            print(f"    {line}", flush=True)
