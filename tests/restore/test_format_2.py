"""Every later release must verify and restore what 0.3.0 stored, and take over its ledger."""

import json
import shutil
from datetime import date
from pathlib import Path

import psycopg
import pytest
import yaml

from retention_assets import query
from retention_assets.admin.setup import set_up
from tests.restore.support import add_late_row, restore, run

FIXTURE = Path(__file__).parents[1] / "fixtures" / "archive-v2"
FIRST, LAST = date(2025, 8, 17), date(2025, 8, 19)
EXPECTED = json.loads((FIXTURE / "expected.json").read_bytes())


@pytest.fixture
def stored(site):
    shutil.copytree(FIXTURE / "store", site.store)
    settings = yaml.safe_load((FIXTURE / "settings.yaml").read_bytes())
    return site.configure(**settings, database={"ledger_schema": "ledger"})


def test_its_archives_verify_restore_and_answer_queries_from_the_store_alone(stored):
    assert stored.cli("verify", "--from", FIRST, "--to", LAST).returncode == 0
    restored = [restore(stored, FIRST, LAST, source=name) for name in ("log", "odd", "twins")]
    assert [each.vanished for each in restored] == [1, 0, 0]
    assert {table: stored.texts(f"back.{table}") for table in EXPECTED} == EXPECTED | {
        "twins": [text.replace(",)", ")") for text in EXPECTED["twins"]]
    }
    counts = query("select count(*), (select count(*) from twins) from log", config=stored.file)
    assert counts.frame.values.tolist() == [[24, 45]]


def test_its_ledger_opens_and_its_days_go_on(stored):
    with psycopg.connect(stored.url) as connection:
        connection.execute((FIXTURE / "database.sql").read_bytes())
    with stored.services() as services:
        set_up(services, moved=True)
    first, last = stored.entry(FIRST), stored.entry(LAST)
    assert (first.state, first.revision, first.purged_count, last.hold) == (
        "purged",
        3,
        11,
        "restored",
    )

    add_late_row(stored, FIRST)
    run(stored, last=LAST)
    restore(stored, FIRST, LAST)
    assert (stored.ids(), stored.ids("back.log")) == (list(range(13, 25)), list(range(1, 26)))
