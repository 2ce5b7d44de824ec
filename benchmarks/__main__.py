"""python -m benchmarks [CASE ...] [--rounds N] [--scale FRACTION]"""

import argparse
import tempfile
import time
from pathlib import Path

from benchmarks import cases, conditions, purging, reading
from benchmarks.rig import POSTGRES_SETTINGS, Rig
from retention_assets.demo.postgres import throwaway_postgres
from retention_assets.demo.processes import find_program
from tests.support import fixtures, servers

# Those with a standby come early, since it copies every dataset that has been loaded.
PURGING = (
    *(purging.year, purging.incident, purging.standby, purging.partitions, purging.writers),
    *(purging.uuid, purging.audit, purging.wide, purging.narrow),
)
OTHERS = (
    *(cases.export, cases.restore, cases.verify, cases.page),
    *(reading.query, reading.query_year, reading.query_growth, reading.parquet),
    *(conditions.webserver, conditions.growth, conditions.history, conditions.latency),
    conditions.idle,
)
CASES = {case.__name__: (case,) for case in PURGING + OTHERS} | {"all": PURGING + OTHERS}

parser = argparse.ArgumentParser(usage=__doc__, epilog=f"Cases: {' '.join(CASES)}")
parser.add_argument("cases", nargs="*", metavar="CASE", help="by default, year to narrow")
parser.add_argument("--rounds", type=int, default=1, help="the median of these is reported")
parser.add_argument("--scale", type=float, default=1, help="of each case's full number of rows")
arguments = parser.parse_args()
if unknown := set(arguments.cases) - set(CASES):
    parser.error(f"there is no case {', '.join(unknown)}")
if missing := [
    name for name in ("psql", "pigz", "aws", "openssl", "jq", "time") if not find_program(name)
]:
    parser.error(f"the benchmarks need {', '.join(missing)}; install them first")

failed = []
fixtures.isolate_environment()
with (
    throwaway_postgres(**POSTGRES_SETTINGS) as postgres,
    servers.minio() as s3,
    tempfile.TemporaryDirectory() as folder,
):
    rig = Rig(postgres, s3, Path(folder), arguments.scale, arguments.rounds)
    for case in [case for name in arguments.cases for case in CASES[name]] or PURGING:
        began = time.monotonic()
        print(f"{case.__name__}: {case.__doc__}", flush=True)
        try:
            for line in case(rig):
                print(f"    {line}", flush=True)
        except SystemExit as failure:  # the other cases are still worth their figures
            print(f"    FAILED: {failure}", flush=True)
            failed.append(case.__name__)
        print(f"    ({time.monotonic() - began:.0f} s in all)", flush=True)
if failed:
    raise SystemExit(f"Failed: {', '.join(failed)}")
