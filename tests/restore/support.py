"""Steps that the tests of reading archives share."""

import hashlib
import json
from contextlib import contextmanager

import duckdb
import pandas as pd

from retention_assets import read_archive
from retention_assets.restore.restore import restore as restore_range
from retention_assets.run.outcomes import Failed
from tests.support.docs import example
from tests.support.site import DAY1, DAY3, at, only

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


@contextmanager
def duckdb_recipe(site, source="log"):
    """A connection, and the documented SQL with this site's paths and names in it."""
    recipe = example("docs/reading-archives.md", "sql")
    names = {"'archive/": f"'{site.store}/", "2026-08-*": "*"}
    if source == "log":
        names |= {"integration": "log", "created_at": '"at"', "result": "state"}
        names |= {"request: 'json'": "note: 'text'", "<> 'pending'": "= 'done'"}
    for documented, ours in names.items():
        recipe = recipe.replace(documented, ours)
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with duckdb.connect(config=offline) as duck:
        yield duck, recipe


def notes_three_ways(site):
    """Each id and note, on which restore, the frames and the DuckDB recipe must agree."""
    query = "select id, note from {} order by id"
    restore(site)
    restored = site.sql(query.format("back.log"))
    assert sorted(read(site)[["id", "note"]].itertuples(index=False)) == restored
    with duckdb_recipe(site) as (duck, recipe):
        assert duck.execute(recipe).execute(query.format("log")).fetchall() == restored
    return restored


def add_late_row(site, day=DAY1):
    site.sql("insert into log (at, note) values (%s, 'late')", at(day, 20))


def reseal(path, edit):
    """Edits a manifest, and gives it the checksum that goes with the edit."""
    fields = json.loads(path.read_bytes())
    del fields["checksum"]
    edit(fields)
    canonical = json.dumps(fields, sort_keys=True, separators=(",", ":")).encode()
    path.write_text(json.dumps(fields | {"checksum": hashlib.sha256(canonical).hexdigest()}))
