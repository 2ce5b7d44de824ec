"""Rows that were never rendered, and whose transaction id looks older than the horizon."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import psycopg
import pytest

from retention_assets.archive.day import archive_day
from retention_assets.demo.postgres import throwaway_postgres
from retention_assets.proof.gate import gate_day
from retention_assets.purge.day import purge_day
from retention_assets.run.outcomes import Failed, Gated
from tests.support.servers import standby
from tests.support.site import DAY1, Site, at, only, until
from tests.support.tcp import Relay

ALL = list(range(1, 31))
CHANGE = "update log set note = 'note XX' where id = 15 returning xmin::text::int8"


def prove(services):
    """Without writing to the ledger, as on the day that an older revision comes to be purged."""
    assert archive_day(services, "log", DAY1).reused
    assert isinstance(gate_day(services, "log", DAY1), Gated)


def test_a_row_that_a_trigger_of_our_own_delete_rewrites_is_not_deleted(site):
    site.install_log(allow_triggers=["meddle"])
    site.sql("""create function meddle() returns trigger language plpgsql as $$ begin
                    update log set note = 'note XX' where id = old.id + 14 and old.id = 1;
                    return old;
                exception when unique_violation then return old; end $$;
                create trigger meddle after delete on log for each row execute function meddle()""")
    site.archive(last=DAY1)
    assert only(site.configure(limits={"workers": 1, "batch_rows": 30}).run(last=DAY1), Failed)
    assert site.ids() == ALL


@pytest.mark.parametrize("partitioned", [True, False])
def test_an_old_row_of_a_table_that_joins_in_the_middle_of_a_batch_stays(site, partitioned):
    columns = "(id int, tenant int, at timestamptz not null, note text, primary key (id, tenant))"
    if partitioned:
        site.sql(f"""create table log {columns} partition by list (tenant);
                     create table first partition of log for values in (1)""")
    else:
        site.sql(f"create table log {columns}")
    site.sql("create index on log (at); create table late (like log including all)")
    rows = "select n, 1, %s + n * interval '1 s' from generate_series(1, 30) n"
    site.sql(f"insert into log {rows}", at(DAY1))
    site.sql("insert into late values (99, 2, %s + interval '15.5 s')", at(DAY1))
    site.install(log={"table": "log", "time_column": "at"}).archive(last=DAY1)
    site.configure(limits={"workers": 1, "batch_rows": 30, "lock_timeout": "20s"})
    with site.services() as services, ThreadPoolExecutor() as pool:
        prove(services)
        site.sql(CHANGE)  # so that the count comes out right
        with psycopg.connect(site.url) as other:
            other.execute("select from log where id = 1 for update")
            purging = pool.submit(list, purge_day(services, "log", DAY1))
            until(site.blocked_sessions)
            attach = "alter table log attach partition late for values in (2)"
            site.sql(attach if partitioned else "alter table late inherit log")
        assert only(purging.result(), Failed)
    assert site.ids() == [*ALL, 99]


def test_a_promoted_standby_that_hands_out_old_transaction_ids_is_proven_afresh(tmp_path):
    with throwaway_postgres(fsync="off") as primary, Relay(primary.port) as relay:
        site = Site(primary.url, tmp_path).install_log()
        site.archive(last=DAY1)
        url = replace(primary, port=relay.port).url
        site.configure(database={"url": url}, limits={"attempts": 2})
        with (
            site.db,
            standby(primary) as replica,
            psycopg.connect(replica.url, autocommit=True) as heir,
            site.services() as services,
        ):
            heir.execute("select pg_promote()")
            changed_by = heir.execute(CHANGE).fetchone()[0]
            until(lambda: site.value("select pg_current_xact_id()::text::int8") > changed_by)
            prove(services)
            relay.target_port = replica.port
            relay.cut()
            assert only(purge_day(services, "log", DAY1), Failed)
            assert heir.execute("select count(*) from log").fetchone() == (30,)


def test_a_server_that_hands_out_old_transaction_ids_after_a_crash_is_proven_afresh(tmp_path):
    with throwaway_postgres(fsync="off", wal_writer_delay="10s", bgwriter_lru_maxpages=0) as server:
        site = Site(server.url, tmp_path).configure(limits={"attempts": 2}).install_log()
        site.archive(last=DAY1)
        with site.services() as services:
            for _ in range(50):  # their WAL is not flushed, so recovery does not learn of them
                site.sql("begin; select pg_current_xact_id(); rollback")
            prove(services)
            os.kill(site.db.info.backend_pid, signal.SIGKILL)
            until(lambda: "automatic recovery in progress" in server.log.read_text())
            until(server.accepts_connections)
            site.db.close()
            site.db = psycopg.connect(server.url, autocommit=True)
            with site.db:
                assert site.value(CHANGE) < services.proofs["log", DAY1].horizon
                assert only(purge_day(services, "log", DAY1), Failed)
                assert site.ids() == ALL
