"""Days that release 0.2.0 stored before there was a journal."""

import shutil
from datetime import UTC, datetime, timedelta

import psycopg
import pytest
import yaml

from retention_assets.admin.setup import set_up
from retention_assets.history.records import range_history
from retention_assets.run.catch_up import Request, run
from tests.journal.support import boundary, entry_files, errors, findings, verified
from tests.restore.test_first_release import FIRST, FIXTURE, LAST

NO_DATABASE = {"url": {"env": "RETENTION_TEST_UNSET_URL"}}


@pytest.fixture
def old(site):
    """As just after the upgrade: the ledger is migrated, and no run has been made."""
    shutil.copytree(FIXTURE / "store", site.store)
    settings = yaml.safe_load((FIXTURE / "settings.yaml").read_bytes())
    site.configure(**settings, database={"ledger_schema": "ledger"})
    with psycopg.connect(site.url) as connection:
        for name in ("tables.sql", "ledger.sql"):
            connection.execute((FIXTURE / name).read_bytes())
    site.sql("set search_path = public, ledger")
    site.sql("""update tb_log_archive_source set database_id = (
                select system_identifier || '/' || current_database() from pg_control_system())""")
    with site.services() as services:
        set_up(services)
    return site


def test_the_first_run_refuses_another_store_and_then_enters_every_day(old, tmp_path):
    old.configure(store={"url": (tmp_path / "mistyped").as_uri()})
    assert "is not the store that holds" in errors(old.run("log", last=LAST))[0]

    old.configure(store={"url": old.store.as_uri()})
    assert errors(old.run("log", last=LAST)) == []
    assert (len(entry_files(old)), findings(old)) == (1, [])

    shutil.rmtree(old.files(LAST)[0].parent)
    assert "is missing" in errors(old.run("log", last=LAST))[0]
    assert [day for day, _ in findings(old.configure(database=NO_DATABASE))] == [LAST]


def test_its_days_expire_too(old):
    written = old.entry(LAST).key.taken_at
    then = {"clock": lambda: max(written, datetime.now(UTC)) + timedelta(11)}
    old.configure(store={"expire_after": "10d"})
    for path in (*old.files(FIRST)[0].parent.glob("r000001*"), *old.files(LAST, kind="jsonl.gz")):
        path.unlink()
    with old.services(**then) as services:
        assert errors(list(run(services, Request(("log",), last=LAST)))) == []
    with old.services(**then) as services:
        assert range_history(services.archive("log")).expired == [FIRST, LAST]
    assert [day.day for day in verified(old, **then)[1] if day.expired] == [FIRST, LAST]
    assert findings(old, **then) == []


@pytest.mark.parametrize("purging", [True, False])
def test_with_the_ledger_lost_too_only_purging_moves_the_boundary(old, purging):
    old.sql("drop schema ledger cascade")
    with old.configure(purge={"enabled": purging}).services() as services:
        set_up(services, moved=True)
    assert old.entry(LAST).doubtful
    assert (boundary(old) is not None) == purging
