"""Whatever happens around the steps of a TRUNCATE's proof, only proven rows go."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import psycopg
import pytest

from retention_assets.archive.revision import archive_day
from retention_assets.config.values import Secret
from retention_assets.demo.postgres import throwaway_postgres
from retention_assets.errors import DatabaseUnavailable, LockedOut
from retention_assets.postgres.catalog.leaves import read_leaves
from retention_assets.postgres.database import Database
from retention_assets.proof.gate import gate
from retention_assets.proof.truncate import NotTruncated, Truncation
from retention_assets.run.outcomes import Failed
from tests.partitions.conftest import add_partitions, add_rows, create_log, install
from tests.support import servers
from tests.support.site import DAY1, DAY2, Site, at, only, until
from tests.support.tcp import Relay

SWAP = """savepoint s; delete from log where id = 7;
          insert into log select 999, min(at) from log"""
WAITING_FOR_A_STANDBY = "from pg_stat_activity where wait_event = 'SyncRep'"


def demand_a_standby(site):
    """A synchronous one, which never comes."""
    site.sql("alter system set synchronous_standby_names = 'absent'")
    site.sql("select pg_reload_conf()")
    until(lambda: site.value("show synchronous_standby_names"))
    site.sql("checkpoint")  # the checkpointer is the one to announce that setting


@contextmanager
def after_the_gate(site):
    """Gives a function that plans to truncate DAY1's leaves, and to keep what is pending then."""
    with site.services() as services, services.lease("log", DAY1) as day:
        archive_day(day, day.entry())
        verified = gate(day)
        oids = {oid for proof in verified.blocks for oid in proof.versions.final_by_partition}
        with services.database.transaction("read") as transaction:
            leaves = read_leaves(transaction, day.source, oids)

        def plan(staying="log where state = 'pending'", purger=services.database):
            ctids = site.sql(f"select tableoid, array_agg(ctid::text) from {staying} group by 1")
            return Truncation(verified, purger, leaves, dict(ctids))

        yield plan


@contextmanager
def proven(site):
    """What the block does must stop the TRUNCATE."""
    with after_the_gate(site) as plan:
        truncation = plan()
        truncation.prove()
        yield
        with pytest.raises(NotTruncated):
            truncation.carry_out()


def test_a_row_of_another_day_stops_it(site):
    create_log(site)
    add_partitions(site, "log", days=2)
    add_rows(site)
    with after_the_gate(install(site)) as plan, pytest.raises(NotTruncated, match="other rows"):
        plan().prove()


def test_a_rewrite_cannot_put_a_proven_row_in_the_place_of_one_that_stays(site):
    create_log(site)
    add_partitions(site, "log", offset=-8)
    site.sql("insert into log select n, %s from generate_series(1, 9) n", at(DAY1))
    site.sql("insert into log values (0, %s)", at(DAY1, -1))
    with after_the_gate(install(site)) as plan:
        truncation = plan("log where id = 0")
        truncation.prove()
        site.sql("cluster log_0 using log_0_pkey")
        with pytest.raises(NotTruncated):
            truncation.carry_out()
    assert site.ids() == list(range(10))


def test_a_new_row_cannot_stand_in_for_a_proven_one_before_the_count(daily):
    with after_the_gate(daily) as plan:
        daily.sql(f"begin; {SWAP}; commit")
        with pytest.raises(NotTruncated, match="rows changed"):
            plan().prove()


def test_nor_after_the_proof_even_from_a_transaction_that_began_before_it(daily):
    with psycopg.connect(daily.url) as application:
        application.execute("select pg_current_xact_id()")
        with proven(daily):
            application.execute(SWAP.replace("savepoint s;", ""))
            application.commit()
    assert 999 in daily.ids("log_0")


def test_nor_during_the_count(site):
    create_log(site)
    add_partitions(site, "log", offset=8)
    add_rows(site, days=1)
    site.sql("""create function wait_in_the_count() returns bool language sql as $$
                select case when current_query() ~ 'age.xmin.'
                            then pg_advisory_xact_lock_shared(7) is not null else true end $$""")
    site.configure(limits={"workers": 1, "lock_timeout": "20s"})
    install(site, final_when="state = 'done' and wait_in_the_count()")
    with after_the_gate(site) as plan, ThreadPoolExecutor() as pool:
        site.sql("select pg_advisory_lock(7)")
        proving = pool.submit(plan().prove)
        until(site.blocked_sessions)  # in the first leaf, so the second is still to be counted
        site.sql("update log set id = 999 where id = 40; select pg_advisory_unlock(7)")
        with pytest.raises(NotTruncated, match="rows changed"):
            proving.result()


@pytest.mark.parametrize(
    "change",
    [
        f"begin; {SWAP}; commit",
        "delete from log where id = 7",
        "insert into disputed values (7)",
        "vacuum full log_0",
        "alter table log detach partition log_0",
    ],
)
def test_a_change_between_the_proof_and_the_lock(daily, change):
    daily.sql("create table disputed (log_id int8); delete from log where id = 1")
    install(daily, final_when="state = 'done' and log.id not in (table disputed)")
    with proven(daily):
        daily.sql(change)
    assert {5, 8} < set(daily.ids("log_0"))


def test_a_rule_is_asked_under_the_lock_unless_it_plainly_reads_just_its_row(daily):
    daily.sql("""create function note(int8) returns bool return true;
                 create function same(text, text) returns bool return $1 = $2;
                 create operator === (function = same, leftarg = text, rightarg = text)""")
    plain = {
        "log.state <> 'unknown' and (note is not null or \"id\" in (1, 2))": True,
        "not note(id)": False,
        "not (id).note": False,
        "true /* /* */ ' */ and note(id) -- '": False,
        "state === 'done'": False,
        "at < 'today'": False,
        "at < current_date": False,
        "id not in (select 1)": False,
    }
    for text, expected in plain.items():
        with install(daily, final_when=text).services() as services:
            assert services.inspect("log").source.final_by_row_alone == expected, text


def test_a_record_that_gains_a_child_after_the_proof_stays(daily):
    daily.sql("create table item (id int primary key, log_id int8); create index on item (log_id)")
    with proven(install(daily, children={"items": {"table": "item", "join": {"log_id": "id"}}})):
        daily.sql("insert into item values (1, 7)")
    assert 7 in daily.ids()


def test_a_child_that_gains_a_pending_parent_cannot_stand_in_for_a_new_row(daily):
    daily.sql("create table item (id int, log_id int8, made timestamptz) partition by range (made)")
    add_partitions(daily, "item")
    daily.sql("insert into item select id, id, at from log; create index on item (log_id)")
    install(daily, children={"items": {"table": "item", "join": {"log_id": "id"}}})
    staying = """(select tableoid, ctid from log where state = 'pending'
                  union all select tableoid, ctid from item where log_id = 7) rows"""
    with after_the_gate(daily) as plan:
        daily.sql("""delete from item where id = 5; update log set id = 7 where id = 5;
                     insert into item select 999, 999, min(at) from log""")
        with pytest.raises(NotTruncated):
            plan(staying).prove()


def test_a_row_that_only_the_standby_shows_cannot_stand_in_for_an_unarchived_one(tmp_path):
    with servers.replication() as pair, ThreadPoolExecutor() as pool:
        site = Site(pair.primary.url, tmp_path).use_standby(pair)
        create_log(site)
        add_partitions(site, "log", days=2)
        add_rows(site, days=1)
        install(site).sql("insert into log values (777, %s)", at(DAY2))
        site.sql("alter system set synchronous_commit = local")
        demand_a_standby(site)
        with site.db, psycopg.connect(site.url, autocommit=True) as application:
            application.execute("set synchronous_commit = on")
            pool.submit(application.execute, "insert into log values (500, %s)", [at(DAY1)])
            try:
                until(lambda: site.sql(f"select pid {WAITING_FOR_A_STANDBY}"))
                with after_the_gate(site) as plan, pytest.raises(LockedOut):
                    plan().prove()
                assert 500 in [record["id"] for record in site.records()]
            finally:
                site.sql(f"select pg_cancel_backend(pid) {WAITING_FOR_A_STANDBY}")


@pytest.mark.parametrize("index", ["text_pattern_ops", "text_ops"])
def test_a_child_of_two_records_cannot_stand_in_for_an_orphan(site, index):
    site.sql("create extension citext")
    create_log(site, "id bigint, at timestamptz not null, state text default 'done', note citext")
    site.sql("create table item (ref citext, made timestamptz) partition by range (made)")
    for table in ("log", "item"):
        add_partitions(site, table)
    site.sql(f"""insert into log select n, '{at(DAY1)}', 'done', 'r' || n
                 from generate_series(1, 200) n;
                 update log set note = 'R1' where id = 200;
                 create unique index on log (note {index}, at); create index on item (ref, made);
                 insert into item values ('r1', '{at(DAY1)}'), ('orphan', '{at(DAY1)}')""")
    install(site, children={"items": {"table": "item", "join": {"ref": "note", "made": "at"}}})
    assert "belong to several rows" in str(only(site.run(last=DAY1), Failed)[0].error)
    assert len(site.texts("item")) == 2


def test_its_commit_does_not_keep_the_lock_for_a_synchronous_standby(tmp_path):
    with throwaway_postgres(fsync="off") as postgres:
        site = Site(postgres.url, tmp_path)
        create_log(site)
        add_partitions(site, "log")
        add_rows(site, days=1)
        with site.db, after_the_gate(install(site)) as plan, ThreadPoolExecutor() as pool:
            truncation = plan()
            truncation.prove()
            demand_a_standby(site)
            truncating = pool.submit(truncation.carry_out)
            until(lambda: truncating.done() or site.sql(f"select pid {WAITING_FOR_A_STANDBY}"))
            waiting = site.sql(f"select pid {WAITING_FOR_A_STANDBY}")
            site.sql("alter system reset synchronous_standby_names")
            site.sql("select pg_reload_conf()")
            assert (waiting, site.ids()) == ([], [5])


def test_pages_are_counted_only_on_the_server_that_has_the_lease(daily):
    with pytest.raises(DatabaseUnavailable, match="terminating"), after_the_gate(daily) as plan:
        daily.end_leases()
        with pytest.raises(DatabaseUnavailable, match="lease"):
            plan().prove()


def test_the_count_under_the_lock_is_not_taken_from_another_server(standby_site, replication):
    site, port = standby_site, replication.primary.port
    create_log(site)
    add_partitions(site, "log")
    add_rows(site, days=1)
    with Relay(port) as relay, after_the_gate(install(site)) as plan:
        url = site.url.replace(f":{port}/", f":{relay.port}/")
        with closing(Database(Secret.of(url), site.config.limits)) as purger:
            truncation = plan(purger=purger)
            truncation.prove()
            relay.target_port = replication.standby.port  # for the next connection
            with pytest.raises(NotTruncated, match="lease"):
                truncation.carry_out()


def test_a_row_far_into_a_large_partition_is_counted(site):
    create_log(site)
    bounds = f"from (minvalue) to ('{at(DAY2, 0)}')"
    site.sql(f"create table log_0 partition of log for values {bounds} with (fillfactor = 10)")
    fill = "insert into log select n, %s, 'done', repeat('x', 900) from generate_series(1, 8300) n"
    site.sql(fill, at(DAY1))
    with proven(install(site.configure(limits={"batch_rows": 5000}))):
        site.sql("insert into log values (0, %s, 'done', repeat('x', 900))", at(DAY1))
    assert site.value("select ctid > '(8192,0)' from log where id = 0")


def test_a_transaction_older_than_the_rows_does_not_stop_the_truncate(daily):
    with psycopg.connect(daily.url) as older:
        older.execute("select pg_current_xact_id()")
        daily.sql("update log set note = 'newer'")
        assert not only(daily.run(last=DAY1), Failed)
    assert daily.value("select ctid = '(0,1)' from log_0")
