"""database.read_url, with real standbys."""

import threading
from contextlib import ExitStack, closing

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from retention_assets.admin.doctor import examine
from retention_assets.demo.postgres import throwaway_postgres
from retention_assets.demo.processes import free_port
from retention_assets.errors import DatabaseUnavailable, GaveWay
from retention_assets.run.outcomes import Failed
from tests.support import servers
from tests.support.site import DAY1, Site, at, at_step, only, until
from tests.support.tcp import Relay

ALL = list(range(1, 31))


def errors(outcomes):
    return " ".join(str(failed.error) for failed in only(outcomes, Failed))


def read_from(site, url, **changes):
    return site.configure(database={"read_url": make_conninfo(url, **changes)})


def read_url(site):
    return site.settings["database"]["read_url"]


def diagnosis(site):
    return [(f.level, f.text) for f in examine(site.config) if f.subject == "database.read_url"]


def burn_xids(connection, up_to):
    while connection.execute("select txid_current()").fetchone()[0] < up_to:
        pass


@pytest.fixture
def site(standby_site, replication):
    yield standby_site
    replication.resume()


def test_the_standby_reads_the_rows_and_the_primary_only_deletes(
    site, replication, use_least_privileges
):
    site.install_example(pending=2)
    roles = use_least_privileges()
    site.sql(f"alter role {roles.archiver} set log_statement = 'all'")
    read_from(site, read_url(site), user=roles.archiver, password="open")
    replication.catch_up()
    assert diagnosis(site) == [("ok", "a physical standby that follows database.url")]
    logs = [replication.primary.log, replication.standby.log]
    starts = [log.stat().st_size for log in logs]

    with psycopg.connect(site.url) as application:  # a transaction that runs all the while
        application.execute("select txid_current()")
        assert errors(site.archive()) == errors(site.purge()) == ""

    on_primary, on_standby = (log.read_bytes()[n:] for log, n in zip(logs, starts, strict=True))
    for reading in (b"string_agg(line", b"xidsend(", b"hash_record_extended"):
        assert reading in on_standby
        assert reading not in on_primary
    assert site.sql("select result, count(*) from tb_integration_log group by 1") == [
        ("pending", 6)
    ]
    assert site.ids("tb_audit_event") == []
    assert len(site.records(source="audit")) == 30


def test_a_standby_that_is_behind_is_waited_for_within_a_bound(site, replication):
    site.install_log().archive()
    replication.pause()
    site.sql("insert into log (at) values (%s)", at(DAY1))
    site.configure(limits={"standby_wait": "200ms"})
    assert "database.read_url: we waited 0.2 s" in errors(site.run())
    assert site.ids() == [*ALL, 31]

    site.configure(limits={"standby_wait": "60s"})
    threading.Timer(0.5, replication.resume).start()
    assert errors(site.run()) == ""
    assert (len(site.records()), site.ids()) == (31, [])


def test_a_snapshot_on_a_standby_that_is_behind_has_all_that_was_committed(site, replication):
    site.install_log()
    replication.catch_up()
    replication.pause()
    site.sql("insert into log (at) values (%s)", at(DAY1))
    threading.Timer(1, replication.resume).start()
    site.work_on(archive=True, gate=False)
    assert len(site.records()) == 31


def test_a_server_that_is_not_the_standby_is_named_and_nothing_goes(site, replication, postgres):
    site.install_log().archive()
    for url, changes, cause in (
        (read_url(site), {"port": free_port()}, "Cannot reach"),
        (read_url(site), {"dbname": "postgres"}, "leads to the database"),
        (postgres.url, {}, "leads to the database"),
        (site.url, {}, "is not a standby"),
    ):
        read_from(site, url, **changes)
        ((level, text),) = diagnosis(site)
        assert level == "problem"
        for message in (text, errors(site.run()), errors(site.work_on(purge=True))):
            assert cause in message
            assert "database.read_url" in message
        assert site.ids() == ALL


def test_a_load_balancer_is_named_and_a_pooler_works(site, replication):
    class Balancer(Relay):
        async def _serve(self, *streams):
            self.target_port = ports.pop() if ports else replication.primary.port
            await super()._serve(*streams)

    site.install_log()
    direct, ports = read_url(site), [replication.standby.port]
    with Balancer(0) as balancer:
        read_from(site, direct, port=balancer.port)
        assert "read_url leads to more than one server" in errors(site.work_on(archive=True))
    assert (site.files(), site.ids()) == ([], ALL)

    with servers.pgbouncer(replication.standby) as pooled:
        read_from(site, direct, port=pooled.port)
        assert errors(site.run()) == ""
    assert site.ids() == []


def test_workers_never_share_a_snapshot_that_has_lost_its_running_transactions(site, replication):
    site.install_log().configure(limits={"standby_wait": "500ms"})
    with psycopg.connect(site.url) as application:
        application.execute("update log set note = 'new' where id = 1")
        for _ in range(70):
            application.execute("savepoint s; insert into log (at) values (now()); release s")
        assert "over 64 savepoints" in errors(site.run())
        assert site.files() == []
    assert errors(site.run()) == ""
    assert {record["id"]: record["note"] for record in site.records()}[1] == "new"
    assert len(site.ids()) == 70


def test_vacuum_on_the_primary_neither_cancels_us_nor_stalls_the_replay(site, replication):
    def vacuum():
        site.sql("delete from busy")
        site.sql("vacuum busy")
        replication.catch_up()

    assert replication.on_standby("show hot_standby_feedback") == [("off",)]
    site.sql("create table busy as select generate_series(1, 1000)")
    assert errors(site.install_log().run(progress=at_step("archive", vacuum))) == ""
    assert site.ids() == []


def test_a_partition_is_locked_on_the_primary_while_the_standby_reads_it(site):
    def lock():
        with pytest.raises(psycopg.errors.LockNotAvailable):
            site.sql("do $$ begin lock table leaf nowait; end $$")
        tried.append(True)

    site.sql(f"""
        create table log (id int, at timestamptz, primary key (id, at)) partition by range (at);
        create table leaf partition of log for values from ('{at(DAY1, 0)}') to ('{at(DAY1, 24)}');
        create index on log (at);
        insert into log select generate_series(1, 30), '{at(DAY1)}'""")
    site.install(log={"table": "log", "time_column": "at", "truncate_partitions": True})
    tried = []
    assert errors(site.run(progress=at_step("archive", lock))) == ""
    assert (tried, len(site.records())) == ([True], 30)
    assert site.value("select pg_relation_size('leaf')") == 0


def test_old_markers_are_removed(site):
    site.install_log().archive()
    site.sql("update tb_log_archive_marker set created_at = '2000-01-01'")
    site.purge()
    assert site.value("select min(created_at) > '2001-01-01' from tb_log_archive_marker")


@pytest.mark.parametrize("conflict", ["lock", "pin"])
def test_we_give_way_to_the_replay(site, replication, conflict):
    site.install_log()
    site.sql("create table other as select generate_series(1, 9) n")
    site.sql("delete from other where n > 5")
    with (
        site.services() as services,
        pytest.raises(GaveWay),
        services.snapshot("log") as snapshot,
    ):
        snapshot.transaction.connection.execute("declare c cursor for table other; fetch 1 from c")
        site.sql("vacuum (truncate off) other" if conflict == "pin" else "truncate other")
        replication.catch_up()


def test_a_recovery_conflict_is_retried(tmp_path):
    def conflict():
        # Without our snapshot on the primary, VACUUM removes rows that the standby's can see.
        site.sql("""select pg_terminate_backend(pid, 5000) from pg_locks
                    where relation = 'log'::regclass and pid <> pg_backend_pid()""")
        site.sql("delete from busy")
        site.sql("vacuum (truncate off) busy")
        pair.catch_up()

    with servers.replication(max_standby_streaming_delay=0) as pair:
        site = Site(pair.primary.url, tmp_path).use_standby(pair)
        with site.db:
            site.sql("create table busy as select generate_series(1, 1000)")
            site.configure(limits={"attempts": 2}).install_log(rows=100)
            assert errors(site.run(progress=at_step("archive", conflict))) == ""
            assert "conflict with recovery" in pair.standby.log.read_text()
            assert (len(site.files()), len(site.records()), site.ids()) == (1, 100, [])


def test_neither_a_promoted_standby_nor_its_follower_is_believed(tmp_path):
    with ExitStack() as stack:
        pair = stack.enter_context(servers.replication())
        follower = stack.enter_context(servers.standby(pair.standby))
        site = Site(pair.primary.url, tmp_path).configure(limits={"standby_wait": "2s"})
        stack.enter_context(site.db)
        copy = stack.enter_context(psycopg.connect(pair.standby.url, autocommit=True))
        site.sql("create type mood as enum ('true')")
        site.install_log(rows=100).sql("alter table log add mood mood default 'true'")
        before = site.ids()

        def diverge():
            pair.promote()
            copy.execute("alter type mood rename value 'true' to 'false'")  # no snapshot hides this

        # Both are in the middle of a snapshot when the first is promoted.
        with (
            read_from(site, follower.url).services() as services,
            pytest.raises(DatabaseUnavailable, match="does not follow this primary"),
            services.snapshot("log"),
        ):
            site.use_standby(pair)
            assert "was promoted" in errors(site.run(progress=at_step("archive", diverge)))
        assert (site.files(), site.ids()) == ([], before)

        # The same ctid and xmin, with other content.
        xid, versions = site.value("select txid_current()") + 20, []
        for connection, note in ((site.db, "real"), (copy, "fake")):
            burn_xids(connection, xid)
            update = "update log set note = %s where id = 100 returning ctid::text, xmin::text"
            versions += connection.execute(update, [note]).fetchall()
        assert versions[0] == versions[1]
        site.configure(limits={"standby_wait": "200ms"})
        for server in (pair.standby, follower):
            read_from(site, server.url)
            assert "database.read_url" in errors(site.work_on(archive=True, purge=True))
            assert (site.files(), site.ids()) == ([], before)

        assert errors(site.configure(database={"read_url": None}).run()) == ""
        assert (site.records()[-1]["note"], site.records()[-1]["mood"]) == ("real", "true")


def test_a_promotion_during_the_gate_deletes_nothing(tmp_path):
    with servers.replication() as pair:
        site = Site(pair.primary.url, tmp_path).use_standby(pair)
        # The gate's first reading of a row waits for a lock that exists only on the standby.
        rule = "state = 'done' and pg_advisory_xact_lock_shared(7)::text = ''"
        site.configure(limits={"lock_timeout": "30s"}).install_log(final_when=rule).archive()
        with site.db, psycopg.connect(pair.standby.url, autocommit=True) as blocker:

            def promote():
                with closing(blocker):
                    until(lambda: pair.on_standby("select from pg_locks where not granted"))
                    pair.promote()

            blocker.execute("select pg_advisory_lock(7)")
            threading.Thread(target=promote).start()
            assert "was promoted" in errors(site.work_on(purge=True))
            assert site.ids() == ALL


def test_a_copy_that_follows_by_logical_replication_is_not_believed(tmp_path):
    with ExitStack() as stack:
        blue = stack.enter_context(throwaway_postgres(fsync="off", wal_level="logical"))
        site = Site(blue.url, tmp_path).install_log()
        stack.enter_context(site.db)
        green = stack.enter_context(servers.standby(blue))
        servers.Replication(blue, green).promote()
        site.sql("create publication everything for all tables")
        with psycopg.connect(green.url, autocommit=True) as connection:
            connection.execute(f"""create subscription s connection '{blue.url}'
                                   publication everything with (copy_data = false)""")
        read_from(site, stack.enter_context(servers.standby(green)).url)
        assert "by logical replication" in errors(site.work_on(archive=True, purge=True))
        assert (site.files(), site.ids()) == ([], ALL)
