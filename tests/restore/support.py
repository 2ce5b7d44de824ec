"""Steps that the tests of reading archives share."""

import hashlib
import json
import subprocess
from contextlib import contextmanager

import pandas as pd

from retention_assets import read_archive
from retention_assets.admin.holds import release_hold
from retention_assets.history.verify import verify
from retention_assets.run.outcomes import Failed
from retention_assets.run.restore import restore as restore_range
from tests.support.site import DAY1, DAY3, at, only, until

FAMILY = {
    "table": "log",
    "time_column": "at",
    "final_when": "state = 'done'",
    "children": {
        "items": {
            "table": "item",
            "join": {"log_id": "id"},
            "children": {"tags": {"table": "tag", "join": {"item_id": "id"}}},
        }
    },
}
FAMILY_TABLES = ("log", "item", "tag")


def install_family(site, rows=25, days=(DAY1,)):
    """Each record has two items, and each item the same keyless tag twice."""
    site.install_log(rows, days)
    site.sql("""
        create table item (id int primary key, log_id bigint not null references log, sku text);
        create table tag (item_id int not null, tag text);
        create index on item (log_id);
        create index on tag (item_id);
        insert into item select id * 10 + n, id, 'sku ' || n from log, generate_series(1, 2) n;
        insert into tag select id, 'twice' from item, generate_series(1, 2)""")
    return site.install(log=FAMILY)


def family(site, schema="public"):
    return [site.texts(f"{schema}.{table}") for table in FAMILY_TABLES]


def run(site, **request):
    assert only(site.run(**request), Failed) == []


def archive(site, **request):
    run(site, purge=False, **request)


def restore(site, first=DAY1, last=DAY3, into="back", source="log", **options):
    with site.services() as services:
        return restore_range(services, source, first, last, into=into, **options)


def read(site, first=DAY1, last=DAY3, **options):
    return pd.concat(read_archive("log", first, last, site.file, **options), ignore_index=True)


def notes_both_ways(site):
    """Each id and note, on which restore and the frames must agree."""
    restore(site)
    restored = sorted(site.sql("select id, note from back.log"))
    assert sorted(read(site)[["id", "note"]].itertuples(index=False)) == restored
    return restored


def release(site):
    with site.services() as services:
        release_hold(services, "log", DAY1, DAY3)


@contextmanager
def stalling(site, table, condition):
    """Inserts of the rows that meet the condition wait, until the block has ended."""
    site.sql(f"""
        create function public.stall() returns trigger language plpgsql
            as 'begin perform pg_advisory_xact_lock_shared(7); return null; end';
        create trigger stall after insert on {table} for each row when ({condition})
            execute function public.stall();
        select pg_advisory_lock(7)""")
    yield
    site.sql("select pg_advisory_unlock(7)")


def kill_restore(site, table, condition, *options):
    """Kills a restore in the middle of the block that has such a row."""
    days = ("--from", DAY1, "--to", DAY3)
    site.configure(limits={"lock_timeout": "60s", "workers": 1})
    with stalling(site, table, condition):
        process = subprocess.Popen(site.command("restore", "--source", "log", *days, *options))
        until(lambda: site.blocked_sessions() or process.poll() is not None)
        process.kill()
        assert process.wait() == -9


def add_late_row(site, day=DAY1):
    site.sql("insert into log (at, note) values (%s, 'late')", at(day, 20))


def reseal(path, edit):
    """Edits a manifest, and gives it the checksum that goes with the edit."""
    fields = json.loads(path.read_bytes())
    del fields["checksum"]
    edit(fields)
    canonical = json.dumps(fields, sort_keys=True, separators=(",", ":")).encode()
    path.write_text(json.dumps(fields | {"checksum": hashlib.sha256(canonical).hexdigest()}))


def verified(services, source, first, last):
    archive, ledger = services.archive(source), services.ledger(source)
    return list(verify(archive, ledger, first, last))
