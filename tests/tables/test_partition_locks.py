"""A day locks its own partitions only, and notices what happens to them."""

import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from retention_assets.postgres.catalog.inspect import inspect_source
from retention_assets.run.outcomes import Failed, Gated
from tests.support.site import DAY1, DAY2, at_step, only, until
from tests.tables.tables import child

DAILY = """
create table log (id int, at timestamptz, due bool, primary key (id, at)) partition by range (at);
create table part (log_id int, at timestamptz, due bool) partition by range (at);
create index on log (at); create index on part (log_id, at);
do $$ begin for n in 0..19 loop
    execute format('create table log_%1$s partition of log for values from (%2$L) to (%3$L);
                    create table part_%1$s partition of part for values from (%2$L) to (%3$L)',
                   n, $start + n * interval '24 h', $start + (n + 1) * interval '24 h');
end loop; end $$;
alter table part add foreign key (log_id, at) references log on delete cascade;
insert into log select n, $noon + n / 30 * interval '24 h' + n * interval '1 s', n < 30
from generate_series(0, 89) n;
insert into part select id, at, due from log; analyze log, part;"""
PARTS = {"parts": child("part", {"log_id": "id", "at": "at"})}

HALVES = """
create table log (id int, at timestamptz, due bool) partition by range (at);
create table early partition of log for values from ($start) to ($noon);
create index on log (at);
insert into log select n, $start + n * interval '1 s', true from generate_series(1, 30) n;
create table late (like log); insert into late values (99, $noon, true);"""


def test_a_day_is_archived_and_purged_while_every_other_partition_is_locked(tables):
    site = tables.create(DAILY).configure(children=PARTS).site
    tables.use_printed_roles()
    with psycopg.connect(site.url) as other:
        others = ", ".join(f"log_{n}, part_{n}" for n in range(1, 20))
        other.execute(f"lock table {others}")
        outcomes = site.run(last=DAY1)
    assert not only(outcomes, Failed), only(outcomes, Failed)[0].error
    assert site.ids() == list(range(30, 90))
    assert site.value("select count(*) from part") == 60


def test_a_purged_days_locked_partition_holds_back_no_other_day(tables, caplog):
    tables.create(f"{DAILY} create table rest partition of log default")
    site = tables.configure(children=PARTS).site
    site.run(last=DAY2)
    tables.create("insert into log values (900, $noon), (901, $noon + interval '24 h')")
    with psycopg.connect(site.url) as other:
        other.execute("lock table log_1, rest")
        assert not only(site.run(), Failed)
    assert site.ids() == [901]
    assert f"log {DAY2}: another session has locked its partition" in caplog.text


def test_among_many_partitions_stray_rows_are_looked_for_in_few(tables, caplog):
    site = tables.create("""
        create table log (id int, at timestamptz, due bool) partition by range (at);
        do $$ begin for n in 0..101 loop
            execute format('create table log_%s partition of log for values from (%L) to (%L)',
                           n, $start - n * interval '24 h', $end - n * interval '24 h');
        end loop; end $$;
        insert into log values (1, $noon), (2, $noon - interval '24 h'); analyze log""").site
    tables.configure()
    with psycopg.connect(site.url) as other:
        other.execute("lock table log_8, log_101")
        assert not only(site.run(last=DAY1), Failed)
    assert site.ids() == [2]
    assert "at least 1 row with a time before start_date" in caplog.text


def test_inspecting_keeps_no_lock_on_a_partition(tables):
    site = tables.create(DAILY).configure(children=PARTS).site
    with site.services() as services, services.database.transaction("read") as transaction:
        inspect_source(transaction, site.config, "log")
        locked = "select count(*) from pg_locks join pg_inherits on inhrelid = relation"
        assert site.value(locked) == 0


def test_a_trigger_that_a_partition_gets_while_the_delete_waits_for_it_rolls_that_back(tables):
    site = tables.create(HALVES).configure().site
    site.configure(limits={"lock_timeout": "20s", "workers": 1})
    site.sql("create function react() returns trigger language plpgsql as 'begin return old; end'")
    begun = threading.Event()
    with psycopg.connect(site.url) as other, ThreadPoolExecutor(1) as beside:

        def add_trigger():
            other.execute("""create trigger on_gone after delete on early
                             for each row execute function react()""")
            begun.set()

        run = beside.submit(site.work_on, archive=True, purge=True, after={Gated: add_trigger})
        until(lambda: begun.is_set() and site.blocked_sessions())
        other.commit()
        assert "definition of log" in str(only(run.result(), Failed)[0].error)
    assert len(site.ids()) == 30
    tables.assert_refuses("on_gone")


@pytest.mark.parametrize("step", ["archive", "purge"])
def test_rows_of_a_partition_attached_in_mid_run_go_only_once_they_are_archived(tables, step):
    site = tables.create(HALVES).configure().site
    site.configure(limits={"workers": 1, "attempts": 2})
    attach = "alter table log attach partition late for values from ($noon) to ($end)"
    site.run(last=DAY1, progress=at_step(step, lambda: tables.create(attach)))
    archived = {r["id"] for n in range(len(site.files())) for r in site.records(revision=n)}
    assert archived | set(site.ids()) == {*range(1, 31), 99}
    assert not only(site.run(last=DAY1), Failed)
    assert site.ids() == []
    assert site.entry().day_count == 31


def test_a_partition_detached_in_mid_purge_keeps_its_rows(tables):
    site = tables.create(HALVES).configure().site
    site.configure(limits={"workers": 1})
    detach = at_step("purge", lambda: site.sql("alter table log detach partition early"))
    assert only(site.run(last=DAY1, progress=detach), Failed)
    assert site.ids("early") == list(range(11, 31))
    assert site.entry().purged_count == 10
