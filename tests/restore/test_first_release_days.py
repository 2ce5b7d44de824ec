"""Days that release 0.2.0 left revised, half purged or restored. The fixture's script has each."""

import json
import shutil
from datetime import date
from pathlib import Path

import psycopg
import pytest

from retention_assets.admin.holds import release_hold
from retention_assets.admin.setup import set_up
from retention_assets.errors import Refused
from tests.restore.support import read, restore, run, verified
from tests.restore.test_diff import changes

FIXTURE = Path(__file__).parents[1] / "fixtures" / "archive-v1-eventful"
FIRST, LAST = date(2025, 8, 1), date(2025, 8, 7)
RESTORED = json.loads((FIXTURE / "restored.json").read_bytes())
"""What that release itself restored."""


@pytest.fixture
def old(site):
    shutil.copytree(FIXTURE / "store", site.store)
    source = {"table": "log", "time_column": "at", "final_when": "state = 'done'"}
    site.sql("set timezone = 'UTC'")
    return site.configure(start_date=FIRST, sources={"log": source})


@pytest.fixture
def upgraded(old):
    with psycopg.connect(old.url) as connection:
        connection.execute((FIXTURE / "database.sql").read_bytes())
    with old.services() as services:
        set_up(services, moved=True)
    return old


def assert_history(site, expected):
    with site.services() as services:
        assert [day.findings for day in verified(services, "log", FIRST, LAST)] == [()] * 7
    assert restore(site, FIRST, LAST).vanished == 1
    assert site.texts("back.log") == expected
    assert sorted(read(site, FIRST, LAST)["id"]) == site.ids("back.log")
    for path in (FIXTURE / "store").rglob("*.*"):
        assert (site.store / path.relative_to(FIXTURE / "store")).read_bytes() == path.read_bytes()


def purge_everything(site):
    with site.services() as services:
        release_hold(services, "log", FIRST, LAST)
    site.run(last=LAST)  # which reports the edit
    run(site, last=LAST)
    assert site.ids() == [703]


def with_the_unarchived_edit(rows):
    return [row.replace("first", "edited") if row.startswith("(505,") else row for row in rows]


def test_they_read_as_before_from_the_store_alone(old):
    assert_history(old, RESTORED)
    found = [(c["key"]["id"], c["change"]) for c in changes(old, first=FIRST, last=LAST)]
    assert found == [(101, "edited"), (102, "vanished"), (309, "edited"), (405, "edited")]


def test_they_go_on_in_format_2(upgraded):
    purge_everything(upgraded)
    assert_history(upgraded, with_the_unarchived_edit(RESTORED))
    counts = [upgraded.entry(FIRST.replace(day=n)).purged_count for n in range(1, 8)]
    assert counts == [11, 9, 15, 9, 9, 10, 8]


def test_a_live_restore_finds_what_is_missing_from_each(upgraded):
    expected = with_the_unarchived_edit(RESTORED)
    for _ in range(2):
        done = restore(upgraded, FIRST, LAST, into=None)
        assert (done.left_out, done.vanished) == ({}, 1)
        assert upgraded.texts() == [row for row in expected if not row.startswith("(102,")]
    purge_everything(upgraded)
    assert_history(upgraded, expected)


@pytest.mark.parametrize("kind", ["manifest.json", "jsonl.gz"])
def test_only_a_revision_that_nothing_was_purged_under_may_be_lost(old, kind):
    first, second, *_ = old.files(FIRST, kind=kind)
    first.unlink()
    assert sorted(read(old, FIRST, FIRST)["id"]) == [101, *range(103, 113)]
    second.unlink()
    with pytest.raises(Refused, match=r"r000002.* is missing"):
        read(old, FIRST, FIRST)
