"""No session waits long behind a lock of ours. A `lock_timeout` on the waiter proves it."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext

import psycopg
import pytest
from psycopg.sql import SQL

from retention_assets.config import Limits
from retention_assets.config.values import Secret
from retention_assets.errors import GaveWay
from retention_assets.online import AttemptLog
from retention_assets.postgres.database import Database
from tests.support.s3_proxy import s3_proxy
from tests.support.servers import pgbouncer
from tests.support.site import DAY1, until

LOCK = SQL("lock table log in access share mode")
ALTER = "set lock_timeout = '10s'; alter table log add x int"
IDLE_IN_TRANSACTION = """select count(*) from pg_stat_activity
                         where datname = current_database() and state = 'idle in transaction'"""


def database_at(url, lock_timeout=0.1):
    return closing(Database(Secret.of(url), Limits(lock_timeout=lock_timeout)))


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize(
    ("role", "mode", "ours", "theirs"),
    [
        ("url", "snapshot", LOCK, ALTER),
        ("purge_url", "delete", SQL("delete from log"), "update log set note = 'x' where id = 1"),
    ],
)
def test_either_role_lets_go_while_its_thread_is_busy_elsewhere(
    site, postgres, use_least_privileges, pooled, role, mode, ours, theirs
):
    site.install_log().sql("set lock_timeout = '10s'")
    with pgbouncer(postgres) if pooled else nullcontext(postgres) as server:
        use_least_privileges(server.url_for(site.db.info.dbname))
        with database_at(site.settings["database"][role]) as database:
            with pytest.raises(GaveWay, match="gave way"), database.held(mode) as transaction:
                transaction.raw(ours)
                site.sql(theirs)
            assert database.read(SQL("select count(*) from log")) == [(30,)]


def test_it_lets_go_though_blocked_sessions_fill_the_pool(site, postgres):
    site.install_log()
    with pgbouncer(postgres, default_pool_size=4) as pooler, ThreadPoolExecutor(6) as pool:
        url = pooler.url_for(site.db.info.dbname)

        def execute(statement):
            with psycopg.connect(url) as application:
                application.execute(statement)

        with (
            database_at(url, lock_timeout=1) as database,
            pytest.raises(GaveWay),
            database.held("snapshot") as transaction,
        ):
            transaction.raw(LOCK)
            until(lambda: site.value(IDLE_IN_TRANSACTION) == 2)  # the watcher has connected
            migration = pool.submit(execute, ALTER)
            until(lambda: site.blocked_sessions() or migration.done())
            inserts = [pool.submit(execute, "insert into log (at) values (now())") for _ in "12345"]
            for statement in (migration, *inserts):
                statement.result()
    assert len(site.ids()) == 35


def test_a_reader_of_the_snapshot_never_returns_what_it_read_without_the_lock(site):
    site.install_log()
    with (
        database_at(site.url) as database,
        pytest.raises(GaveWay),
        database.held("snapshot", [LOCK]) as holder,
    ):
        name = holder.value(SQL("select pg_export_snapshot()"))
        shared = [SQL("set transaction snapshot {}").format(name)]
        with pytest.raises(GaveWay), database.transaction("snapshot", shared) as reader:
            reader.flush()
            site.sql("set lock_timeout = '10s'; alter table log alter id type int")
            reader.value(SQL("select count(*) from log"))  # the rewritten table looks empty
        with pytest.raises(GaveWay), database.transaction("snapshot"):
            pytest.fail("another reader began")


@pytest.mark.parametrize(
    ("statement", "is_ours"),
    [
        ("lock table log", True),
        ("select pg_advisory_xact_lock(1)", False),
        ("create index concurrently on log (note)", False),
    ],
)
def test_some_waits_are_left_alone(site, statement, is_ours):
    site.install_log()

    def wait():
        if is_ours:
            other = Database(Secret.of(site.url), Limits(lock_timeout=60))
            with closing(other), other.transaction() as transaction:
                transaction.raw(SQL(statement))
        else:
            with psycopg.connect(site.url, autocommit=True) as other:
                other.execute(statement)

    with ThreadPoolExecutor() as pool, database_at(site.url) as database:
        with database.held("snapshot", [LOCK]) as transaction:
            transaction.raw(SQL("select pg_advisory_xact_lock(1)"))
            waiting = pool.submit(wait)
            until(site.blocked_sessions)
            time.sleep(0.4)
            assert not waiting.done()
        waiting.result()


def test_an_application_gets_no_watcher(site):
    site.sql("create table calls (id serial primary key, result text)")
    before = set(threading.enumerate())
    with closing(AttemptLog(site.url, "calls", state_column="result")) as log, log.attempt():
        assert "give-way" not in {thread.name for thread in set(threading.enumerate()) - before}
    with database_at(site.url) as database, database.transaction():
        assert "give-way" in {thread.name for thread in set(threading.enumerate()) - before}


def test_a_run_gives_way_while_the_store_hangs_and_goes_on_after_the_migration(
    site, s3, bucket, use_least_privileges, caplog
):
    site.install_log()
    use_least_privileges()
    hanging, answer = threading.Event(), threading.Event()

    def hang(request, forward):
        hanging.set()
        answer.wait(60)
        return forward(request)

    with s3_proxy(s3) as proxy, ThreadPoolExecutor() as pool:
        proxy.play(hang, on="PutObject", key=".jsonl.gz", times=1)
        run = pool.submit(site.use_bucket(proxy, bucket).run, last=DAY1)
        try:
            assert hanging.wait(60)
            with psycopg.connect(site.url) as migration:
                migration.execute(ALTER)
                answer.set()
                # The site allows one attempt, and this migration outlasts two.
                until(lambda: caplog.text.count("trying again") >= 2 or run.done())
        finally:
            answer.set()
        run.result()
    assert "gave way" in caplog.text
    assert site.ids() == []


def test_a_live_restore_gives_way_and_then_finishes(site):
    site.configure(limits={"lock_timeout": "200ms"}).install_log().run(last=DAY1)
    site.sql("""create sequence calls;
                create function slow_once() returns bool language sql as $$
                    select pg_sleep(60 * (nextval('public.calls') = 1)::int) is not null $$;
                alter table log add check (slow_once())""")
    with ThreadPoolExecutor() as pool:
        days = ("--from", DAY1, "--to", DAY1)
        restore = pool.submit(site.cli, "restore", "--source", "log", *days, "--live")
        until(lambda: site.value("select is_called from calls") or restore.done())
        site.sql("set lock_timeout = '10s'; create index on log (note)")
    assert restore.result().returncode == 0, restore.result().stderr
    assert "gave way" in restore.result().stderr
    assert len(site.ids()) == 30
