import os
import signal

import psycopg

from retention_assets.demo.postgres import throwaway_postgres
from retention_assets.postgres.replicas import replicas
from tests.support.servers import standby
from tests.support.site import Site, until


def test_a_frozen_standby_counts_as_behind_even_after_the_primary_drops_it(tmp_path):
    with throwaway_postgres(fsync="off") as primary, standby(primary) as replica:
        site = Site(primary.url, tmp_path)
        site.configure(limits={"max_replica_lag": "1s", "time_budget": "300ms"})
        site.install_log().archive()
        with site.db, psycopg.connect(replica.url) as follower, site.services() as services:

            def lags():
                return [each.lag for each in replicas(services.database)]

            until(lambda: lags() == [0])
            (receiver,) = follower.execute("select pid from pg_stat_wal_receiver").fetchone()
            os.kill(receiver, signal.SIGSTOP)
            try:
                site.sql("insert into log (at) values (now())")
                until(lambda: lags()[0] > 1)
                site.purge()
                assert len(site.ids()) == 31
                assert "so a purge would pause" in site.cli("doctor").stdout
                site.sql("select pg_terminate_backend(pid) from pg_stat_replication")
                until(lambda: not site.sql("select from pg_stat_replication"))
                assert lags()[0] > 1
            finally:
                os.kill(receiver, signal.SIGCONT)
            until(lambda: lags() == [0])
            site.configure(limits={"time_budget": None}).purge()
            assert site.ids() == [31]
