"""A purge shares the database with an application that must not notice it."""

import logging
import uuid
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from retention_assets.demo.postgres import throwaway_postgres
from retention_assets.run.outcomes import Failed, NotPurged
from tests.support.servers import pgbouncer, standby
from tests.support.site import DAY1, DAY2, TODAY, Site, at, only, until


def test_a_locked_row_holds_up_its_own_block_only(site):
    site.install_log()
    with psycopg.connect(site.url) as other:
        other.execute("select from log where id = 15 for update")
        (failed,) = only(site.run(last=DAY1), Failed)
    assert "lock" in str(failed.error)
    assert site.ids() == list(range(11, 21))
    assert not only(site.run(), Failed)
    assert (site.ids(), len(site.manifests())) == ([], 1)


def test_a_writer_of_todays_rows_never_waits(site):
    site.configure(limits={"lock_timeout": "20s", "workers": 1}).install_log(days=(DAY1, TODAY))
    with ThreadPoolExecutor() as pool, psycopg.connect(site.url) as other:
        other.execute("select from log where id = 15 for update")
        purging = pool.submit(site.run)
        until(site.blocked_sessions)  # it is now in the middle of a delete
        site.sql("set lock_timeout = 1")
        site.sql("insert into log (at) values (%s)", at(TODAY))
        site.sql("update log set note = 'written' where id > 30")
    assert not only(purging.result(), Failed)
    assert site.ids() == list(range(31, 62))


def test_the_time_budget_ends_a_run_and_the_next_goes_on(site):
    site.configure(limits={"rows_per_second": 1, "time_budget": "200ms"})
    site.install_log(days=(DAY1, DAY2))
    outcomes = site.run(last=DAY2)
    assert [each.reason for each in only(outcomes, NotPurged)] == ["paused", "paused"]
    assert (site.ids(), site.entry().state) == (list(range(11, 61)), "purging")
    assert site.sql("table tb_log_archive_event") == []

    site.configure(limits={"rows_per_second": None, "time_budget": None}).run()
    assert (site.ids(), len(site.manifests())) == ([], 1)


def test_the_roles_own_short_timeouts_do_not_stop_it(site, postgres):
    role = f"hasty_{uuid.uuid4().hex[:8]}"
    site.sql(f"create role {role} superuser login password 'hasty'")
    for setting in ("statement_timeout", "lock_timeout", "idle_in_transaction_session_timeout"):
        site.sql(f"alter role {role} set {setting} = '100ms'")
    site.sql(f"alter role {role} set default_transaction_isolation = serializable")
    url = postgres.url_for(site.db.info.dbname, user=role, password="hasty")
    slow = "pg_sleep(case when id = 1 then 0.15 else 0 end) is not null"
    site.configure(database={"url": url}).install_log(final_when=slow)
    assert not only(site.run(last=DAY1), Failed)
    assert site.ids() == []


def test_it_works_through_pgbouncer_in_transaction_mode(site, postgres):
    with pgbouncer(postgres) as pooler:
        site.configure(database={"url": pooler.url_for(site.db.info.dbname)})
        site.install_example(pending=2).sql("drop index tb_audit_event_created_at_idx")
        with ThreadPoolExecutor() as pool:
            runs = [pool.submit(site.run) for _ in range(2)]
        assert not [failed for run in runs for failed in only(run.result(), Failed)]
        left = "select count(*) from pg_locks where locktype = 'advisory' and database = %s"
        own = site.value("select oid from pg_database where datname = current_database()")
        assert site.value(left, own) == 0
    assert site.ids("tb_audit_event") == []
    assert site.ids("tb_integration_log") == [15, 30, 45, 60, 75, 90]


def test_it_pauses_while_a_standby_is_behind(tmp_path, caplog):
    caplog.set_level(logging.WARNING)
    with throwaway_postgres(fsync="off") as primary, standby(primary) as replica:
        site = Site(primary.url, tmp_path).configure(limits={"max_replica_lag": "200ms"})
        site.install_log().archive()
        with site.db, psycopg.connect(replica.url, autocommit=True) as follower:
            follower.execute("select pg_wal_replay_pause()")

            def is_behind():
                site.sql("insert into log (at) values (now())")
                return site.value("select replay_lag > '400ms' from pg_stat_replication")

            until(is_behind)
            with ThreadPoolExecutor() as pool:
                purging = pool.submit(site.purge)
                until(lambda: "Pausing the purge" in caplog.text)
                old_rows = site.value("select count(*) from log where id <= 30")
                follower.execute("select pg_wal_replay_resume()")
            assert old_rows == 30
            assert not only(purging.result(), Failed)
            assert min(site.ids()) == 31


def test_a_lifecycle_rule_that_will_delete_the_archive_stops_the_purge(site, s3, bucket):
    if s3.kind != "minio":
        pytest.skip("moto does not announce an object's expiry")
    rule = {"ID": "tidy", "Status": "Enabled", "Filter": {}, "Expiration": {"Days": 30}}
    s3.client().put_bucket_lifecycle_configuration(
        Bucket=bucket, LifecycleConfiguration={"Rules": [rule]}
    )
    site.use_bucket(s3, bucket).install_log()
    assert "lifecycle rule" in str(only(site.run(last=DAY1), Failed)[0].error)
    assert len(site.ids()) == 30
    site.configure(store={"accept_expiry": True}).run(last=DAY1)
    assert site.ids() == []


def test_a_locked_row_keeps_one_block_of_its_batch(site):
    site.install_log().archive(last=DAY1)
    with psycopg.connect(site.url) as other:
        other.execute("select from log where id = 15 for update")
        assert only(site.configure(limits={"batch_rows": 30}).purge(last=DAY1), Failed)
    assert site.ids() == list(range(11, 21))
