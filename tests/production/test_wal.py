"""A purge writes little WAL, and slows down for the application's commits."""

import logging
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from retention_assets.demo.postgres import throwaway_postgres
from tests.support.fixtures import new_database
from tests.support.site import DAY1, DAY2, until

SLOWING = "Slowing the purge"


@pytest.fixture(scope="module")
def server():
    """Only a session that asks for it waits for the synchronous standby, which never comes."""
    waiting = {"synchronous_standby_names": "absent", "synchronous_commit": "local"}
    with throwaway_postgres(fsync="off", **waiting) as postgres:
        yield postgres


@pytest.fixture
def database_url(server):
    with new_database(server) as url:
        yield url


def test_it_slows_down_while_a_commit_waits_and_still_finishes(site, caplog):
    caplog.set_level(logging.INFO)
    site.install_log(days=(DAY1, DAY2)).run(last=DAY1)
    assert SLOWING not in caplog.text

    stuck = "from pg_stat_activity where wait_event = 'SyncRep'"
    with psycopg.connect(site.url, autocommit=True) as application, ThreadPoolExecutor() as pool:
        insert = "set synchronous_commit = on; insert into log (at) values (now())"
        pool.submit(application.execute, insert)
        try:
            until(lambda: site.sql(f"select pid {stuck}"))
            site.run()
        finally:
            site.sql(f"select pg_cancel_backend(pid) {stuck}")
    assert (caplog.text.count(SLOWING), site.ids()) == (1, [61])


def test_the_wal_is_compressed_unless_the_administrator_has_chosen(site):
    if site.db.info.server_version < 150000:
        pytest.skip("PostgreSQL 14 has no lz4 for WAL")
    site.install_log(rows=500, days=(DAY1, DAY2)).configure(limits={"batch_rows": 500})
    site.sql("update log set note = repeat('note ', 300)")
    site.sql("vacuum full log")
    site.archive()

    def wal_of_purging(day):
        site.sql("checkpoint")
        before = site.value("select pg_current_wal_insert_lsn()")
        site.purge(last=day)
        return site.value("select pg_current_wal_insert_lsn() - %s::pg_lsn", before)

    by_default = wal_of_purging(DAY1)
    site.sql(f"alter database {site.db.info.dbname} set wal_compression = off")
    assert by_default * 3 < wal_of_purging(DAY2)
