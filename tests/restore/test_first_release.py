"""Every release must verify and restore what the first one stored, and take over its ledger."""

import json
import shutil
from datetime import date
from pathlib import Path

import psycopg
import pytest
import yaml

from retention_assets import read_archive
from retention_assets.admin.setup import set_up
from tests.restore.support import add_late_row, restore, run, verified

FIXTURE = Path(__file__).parents[1] / "fixtures" / "archive-v1"
FIRST, LAST = date(2025, 8, 17), date(2025, 8, 19)
EXPECTED = json.loads((FIXTURE / "expected.json").read_bytes())


@pytest.fixture
def old(site):
    shutil.copytree(FIXTURE / "store", site.store)
    settings = yaml.safe_load((FIXTURE / "settings.yaml").read_bytes())
    return site.configure(**settings, database={"ledger_schema": "ledger"})


def assert_sound(site):
    with site.services() as services:
        days = [day for source in ("log", "odd") for day in verified(services, source, FIRST, LAST)]
    assert [day.findings for day in days] == [()] * 6
    assert [len(day.revisions) for day in days] == [2, 1, 1, 1, 1, 1]


def test_its_archives_verify_restore_and_read_from_the_store_alone(old):
    assert_sound(old)
    for source in ("log", "odd"):
        restore(old, FIRST, LAST, source=source)
        assert sum(map(len, read_archive(source, FIRST, LAST, old.file))) == len(EXPECTED[source])
    assert {table: old.texts(f"back.{table}") for table in EXPECTED} == EXPECTED


def test_its_ledger_opens_after_setup_and_its_chain_goes_on(old):
    with psycopg.connect(old.url) as connection:
        for name in ("tables.sql", "ledger.sql"):
            connection.execute((FIXTURE / name).read_bytes())
    with old.services() as services:
        set_up(services, moved=True)
    entry = old.entry(FIRST)
    assert (entry.state, entry.revision, entry.day_count) == ("purged", 2, 12)
    assert_sound(old)
    assert old.entry(FIRST).verified_at is not None

    add_late_row(old, FIRST)
    (late,) = old.texts()
    run(old, last=LAST)
    assert (old.entry(FIRST).revision, old.ids()) == (3, [])
    for source in ("log", "odd"):
        restore(old, FIRST, LAST, source=source, into=None)
    with_late = EXPECTED | {"log": sorted([*EXPECTED["log"], late])}
    assert {table: old.texts(table) for table in EXPECTED} == with_late
