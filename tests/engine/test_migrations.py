"""Release 0.2.0's ledger, migrated, is a fresh ledger with everything that it held."""

import subprocess
from datetime import date
from pathlib import Path

import psycopg
import pytest

from retention_assets.admin.holds import add_hold
from retention_assets.ledger.installation import install
from retention_assets.run.outcomes import Failed
from tests.support.site import DAY1, only

FIXTURE = Path(__file__).parents[1] / "fixtures" / "archive-v1"
FIRST = date(2025, 8, 17)

HOLDS = """
insert into ledger.tb_log_archive_hold (source, instance_id, archive_date, reason, released_at)
values ('log', 'primary', '2025-08-17', 'restored 4 records after revision 1', now()),
       ('log', 'primary', '2025-08-17', 'lawsuit', null),
       ('log', 'primary', '2025-08-18', 'restored 9 records after revision 1', null),
       ('log', 'primary', '2025-08-19', 'over', now() + interval '1 second')"""


@pytest.fixture
def old(site):
    with psycopg.connect(site.url) as connection:
        connection.execute((FIXTURE / "ledger.sql").read_bytes())
        connection.execute(HOLDS)
    site.sql("create table log (id int primary key, at timestamptz not null)")
    sources = {"log": {"table": "log", "time_column": "at"}}
    return site.configure(database={"ledger_schema": "ledger"}, sources=sources)


def migrate(site):
    with site.services() as services, services.database.transaction() as transaction:
        install(transaction, "ledger")


def schema_of(site, postgres):
    command = [postgres.bin / "pg_dump", "--schema-only", "--schema=ledger", site.url]
    dump = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return [line for line in dump.splitlines() if "restrict" not in line]


def test_it_equals_a_fresh_one(old, postgres):
    migrate(old)
    migrated = schema_of(old, postgres)
    old.sql("drop schema ledger cascade")
    migrate(old)
    assert schema_of(old, postgres) == migrated


def test_holds_boundary_and_counts_are_intact_however_often_setup_runs(old):
    boundary = old.sql("table ledger.retention_window")
    ((purged,),) = old.sql("""select sum(deleted[1]) from ledger.tb_log_archive_checkpoint
                              where source = 'log' and archive_date = '2025-08-17'""")
    for _ in range(2):
        migrate(old)
        assert old.sql("table ledger.retention_window") == boundary
        entry = old.entry(FIRST)
        assert (entry.state, entry.hold, entry.purged_count) == ("purged", "lawsuit", purged - 4)
        assert old.sql("select records, after_revision from ledger.tb_log_archive_restore") == [
            (4, 1)
        ]
        reasons = old.sql("select reason from ledger.tb_log_archive_hold order by id")
        assert reasons == [("lawsuit",), ("restored 9 records after revision 1",), ("over",)]


@pytest.mark.parametrize("command", ["run", "status", "doctor"])
def test_a_command_on_an_old_ledger_says_what_to_do(old, command):
    refused = old.cli(command)
    assert refused.returncode != 0
    assert "has version 1" in refused.stdout + refused.stderr
    assert "retention setup" in refused.stdout + refused.stderr


def test_a_server_whose_md5_raises_works(site):
    site.sql("""create or replace function pg_catalog.md5(text) returns text immutable
                language plpgsql as $$ begin raise internal_error; end $$;
                create or replace function pg_catalog.md5(bytea) returns text immutable
                language plpgsql as $$ begin raise internal_error; end $$""")
    site.install_log()
    with site.services() as services:
        add_hold(services, "log", FIRST, FIRST, "lawsuit")
    assert not only(site.run(last=DAY1), Failed)
    assert site.ids() == []
