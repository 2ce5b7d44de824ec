"""Exporting, restoring, verifying and paging, each against another way. Each yields its lines."""

import sys
from pathlib import Path

from benchmarks import datasets, online_page
from benchmarks.costs import timed
from benchmarks.datasets import DAY, INCIDENT_ROWS, MILLION, OF_DAY
from benchmarks.rig import BUCKET
from retention_assets.config import load_config

_S3_CAT = 'aws --endpoint-url "$ENDPOINT_URL" s3 cp --quiet "$OBJECT" -'
_LOAD = r"""
psql "$DATABASE_URL" --no-psqlrc --quiet --set ON_ERROR_STOP=1 \
  --command 'create schema restored' \
  --command 'create table restored.tb_integration_log (like tb_integration_log)' \
  --command 'create temporary table lines (line json)' \
  --command "copy lines from stdin (format csv, quote e'\x01', delimiter e'\x02')" \
  --command 'insert into restored.tb_integration_log
             select r.* from lines, json_populate_record(null::tb_integration_log, line) r' \
  --command 'alter table restored.tb_integration_log add primary key (id)'"""


def versus(ours, baseline, name):
    return (
        f"{baseline.seconds / ours.seconds:.2f}x {name}: {ours.seconds:.1f} s against "
        f"{baseline.seconds:.1f} s, {ours.megabytes:.0f} MB resident"
    )


def export(rig):
    """`retention archive` of 1M rows, its gate included"""
    dataset = datasets.integration(rig.rows(MILLION))

    def with_pandas(copy):
        script = Path(__file__).with_name("export_pandas.py")
        query = f"select * from tb_integration_log where {OF_DAY}"
        file = rig.folder / "pandas.jsonl.gz"
        cost = timed(sys.executable, script, copy.url, query, file)
        with file.open("rb") as stored:
            copy.require_lines([stored])
        return cost

    def ours(copy):
        cost = copy.on_the_day("archive")
        copy.require_stored()
        return cost

    costs = rig.medians((dataset, ours), (dataset, with_pandas))
    yield versus(*costs, "pandas")


def _on_an_archive(rig, rows, ours, script):
    """Both sides read the object that we wrote."""
    dataset = datasets.integration(rig.rows(rows))

    def archived(action):
        def trial(copy):
            copy.on_the_day("archive")
            (key,) = copy.objects()
            return action(copy, f"s3://{BUCKET}/{key}")

        return dataset, trial

    return rig.medians(archived(lambda copy, _: ours(copy)), archived(script))


def restore(rig):
    """1M rows into a new table with its primary key"""

    def loaded(copy, cost):
        copy.require(f"select count(*) = {copy.dataset.rows} from restored.tb_integration_log")
        return cost

    def ours(copy):
        return loaded(copy, copy.on_the_day("restore", "--source", "bench", "--into", "restored"))

    def script(copy, stored):
        return loaded(copy, copy.shell("-c", f"{_S3_CAT} | zcat | {_LOAD.strip()}", OBJECT=stored))

    yield versus(*_on_an_archive(rig, MILLION, ours, script), "zcat into COPY")


def verify(rig):
    """3.14M rows"""

    def script(copy, stored):
        return copy.shell("-c", f"{_S3_CAT} | pigz -d | openssl dgst -sha256", OBJECT=stored)

    costs = _on_an_archive(rig, INCIDENT_ROWS, lambda copy: copy.on_the_day("verify"), script)
    yield versus(*costs, "aws | pigz | openssl")


def page(rig):
    """A page of 100 from 3.14M rows, through retention_assets.online"""
    with rig.copy(datasets.integration(rig.rows(INCIDENT_ROWS))) as copy:
        copy.configure(sources={"integration": copy.dataset.source}, start_date=DAY)
        copy.retention("setup")
        ours, by_hand = online_page.measure(copy.url, load_config(copy.file))
    yield f"{ours / by_hand:.2f} times plain SQL: {ours * 1e3:.2f} ms, {by_hand * 1e3:.2f} ms"
