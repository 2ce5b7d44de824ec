"""With truncate_partitions, a partition of proven rows gives its disk space back."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import psycopg
import pytest

from retention_assets import read_archive
from retention_assets.run.outcomes import Failed, Gated, NotPurged, Purged
from tests.partitions.conftest import (
    COLUMNS,
    add_partitions,
    add_rows,
    create_log,
    files,
    install,
    truncated,
)
from tests.support.site import DAY1, DAY2, DAY3, TODAY, at, at_step, only, until


def run(site, **request):
    """The leaves that were truncated, and the reasons given for the others."""
    before = files(site)
    outcomes = site.run(**request)
    assert not only(outcomes, Failed)
    reasons = {k: why for each in only(outcomes, Purged) for k, why in each.not_truncated.items()}
    return truncated(site, before), reasons


def hold(site, day, verb="add"):
    days = ("--source", "log", "--from", day, "--to", day, "--reason", "audit")
    assert site.cli("hold", verb, *days).returncode == 0


def test_a_days_partition_is_emptied_and_its_pending_rows_stay(daily):
    daily.sql("insert into log values (999, now())")
    staying = daily.sql("select log::text from log where id in (5, 999) order by id")
    size = "select pg_total_relation_size('log_1')"
    before, nodes = daily.value(size), files(daily)

    purged = only(daily.run(), Purged)

    assert truncated(daily, nodes) == ["log_0", "log_1", "log_2"]
    assert daily.sql("select log::text from log order by id") == staying
    assert [(p.deleted, p.not_truncated) for p in purged] == [
        ({"log": n}, {}) for n in (47, 48, 48)
    ]
    assert purged[1].freed_bytes == daily.entry(DAY2).freed_bytes == before - daily.value(size) > 0
    assert daily.value("select count(*) from tb_log_archive_event") == 3
    assert not daily.run()

    daily.sql("update log set state = 'done' where id = 5")
    assert run(daily) == (["log_0"], {})
    history = pd.concat(read_archive("log", DAY1, DAY3, config=daily.file))
    assert (sorted(history["id"]), set(history["state"])) == (list(range(1, 145)), {"done"})


def test_pending_rows_come_back_with_the_same_values_for_older_snapshots_too(site):
    odd = """serial bigint generated always as identity,
             twice text generated always as (note || note) stored,
             raw bytea default '\\x00ff', doc json default '{"a":  1,\n"a": 2}',
             ratio float8 default 0.1::float8 + 0.2, price money default 1.5, gone int"""
    create_log(site, f"{COLUMNS}, {odd}")
    add_partitions(site, "log")
    site.sql("alter table log drop gone")
    add_rows(site)
    site.sql("update log set note = %s where id = 5", "\t\\N\n\\.\n" + "long é" * 50_000)
    row = "select log::text from log where id = 5"
    pending = install(site).sql(row)
    with psycopg.connect(site.url) as report:
        report.execute("set transaction isolation level repeatable read; select 1")
        assert run(site, last=DAY1) == (["log_0"], {})
        assert report.execute(row).fetchall() == site.sql(row) == pending


def test_a_partition_of_several_days_goes_with_its_last(site):
    create_log(site)
    add_partitions(site, "log", days=2)
    add_rows(site)
    leaves, reasons = run(install(site), last=DAY1)
    assert (leaves, site.ids()) == ([], [5, *range(49, 145)])
    assert "later days" in reasons["log_0"]

    assert run(site) == (["log_0"], {"log_1": "today's rows can be inserted into it"})
    assert site.ids() == [5]


def test_a_held_day_keeps_its_partition_until_it_is_released(site):
    create_log(site)
    add_partitions(site, "log", days=3)
    add_rows(site)
    hold(install(site), DAY2)
    leaves, reasons = run(site)
    assert (leaves, reasons) == ([], {"log_0": "it has other rows, which stay"})
    assert site.ids() == [5, *range(49, 97)]
    hold(site, DAY2, "release")
    assert (run(site), site.ids()) == ((["log_0"], {}), [5])


def test_bounds_in_another_zone(site):
    create_log(site)
    add_partitions(site, "log", offset=8)
    add_rows(site)
    assert run(install(site), last=DAY2)[0] == ["log_0", "log_before"]
    assert site.ids() == [5, *range(97, 145)]


@pytest.mark.parametrize("today_has_its_own", [True, False])
def test_a_default_partition_is_truncated_unless_it_takes_todays_rows(site, today_has_its_own):
    create_log(site)
    site.sql("create table rest partition of log default")
    if today_has_its_own:
        bounds = f"from ('{at(TODAY, 0)}') to (maxvalue)"
        site.sql(f"create table recent partition of log for values {bounds}")
    add_rows(site)
    assert (run(install(site))[0], site.ids()) == (["rest"] * today_has_its_own, [5])


def test_sub_partitions_go_together(site):
    create_log(site)
    add_partitions(site, "log", sub="partition by hash (id)")
    for n in range(3):
        for half in range(2):
            bound = f"for values with (modulus 2, remainder {half})"
            site.sql(f"create table log_{n}_{half} partition of log_{n} {bound}")
    add_rows(site)
    assert run(install(site), last=DAY1) == (["log_0_0", "log_0_1"], {})
    assert site.ids() == [5, *range(49, 145)]


@pytest.mark.parametrize(
    ("change", "leaves", "reason"),
    [
        ("select", ["item_0", "log_0"], None),
        ("insert into item select 999, 999, min(at) from log", ["log_0"], "other rows"),
        (
            "alter table item add foreign key (log_id, made) references log on delete cascade",
            ["item_0"],
            "foreign key item_log_id_made_fkey",
        ),
    ],
)
def test_children_that_are_partitioned_alike(daily, change, leaves, reason):
    daily.sql("create table item (id int, log_id int8, made timestamptz) partition by range (made)")
    add_partitions(daily, "item")
    daily.sql("insert into item select id, id, at from log; create index on item (log_id)")
    daily.sql(change)
    items = {"table": "item", "join": {"log_id": "id", "made": "at"}}
    found, reasons = run(install(daily, children={"items": items}), last=DAY1)
    assert (found, [reason in why for why in reasons.values()]) == (leaves, [True] * bool(reason))
    assert daily.ids() == [5, *range(49, 145)]
    assert daily.ids("item") == daily.ids() + [999] * ("999" in change)


BROKEN_DEFERRED_KEY = """create table other (id int8 primary key);
    alter table log_0 add foreign key (id) references other initially deferred not valid"""
TRIGGER = """create function nothing() returns trigger language plpgsql as 'begin return null; end';
             create trigger watch {} execute function nothing()"""


@pytest.mark.parametrize(
    ("change", "settings", "reason"),
    [
        (TRIGGER.format("before truncate on log"), {}, "trigger watch"),
        (TRIGGER.format("after insert on log for each row"), {}, "trigger watch"),
        (TRIGGER.format("after delete on log_0"), {"allow_triggers": "watch"}, "trigger watch"),
        ("create publication feed for table log_0", {}, "publication feed"),
        ("create publication feed for all tables with (publish_via_partition_root)", {}, "feed"),
        ("select", {"where": "id > 0"}, "`where`"),
        ("select", {"omit_columns": "note"}, "omitted columns"),
        ("alter table log add check (id <> 5) not valid", {}, "rolled back"),
        (BROKEN_DEFERRED_KEY, {}, "rolled back"),
        ("""alter table log add doc xml default '<?xml version="1.0"?><a/>'""", {}, "xml"),
    ],
)
def test_where_it_is_unsafe_the_rows_go_by_delete(daily, change, settings, reason):
    daily.sql(change)
    pending = daily.sql("select log::text from log where id = 5")
    leaves, reasons = run(install(daily, **settings), last=DAY1)
    assert (leaves, daily.sql("select log::text from log where id <= 48")) == ([], pending)
    assert reason in reasons["log_0"]


def test_a_value_that_would_not_come_back_the_same_stops_the_truncate(daily):
    double = "create or replace function f(int8) returns int8 immutable return $1 * {}"
    daily.sql(double.format(2))
    daily.sql("alter table log add derived int8 generated always as (f(id)) stored")
    daily.sql(double.format(3))
    assert "same values" in run(daily, last=DAY1)[1]["log_0"]
    assert daily.sql("select derived from log_0") == [(10,)]


def test_a_plain_table_is_never_rewritten(site):
    node = "select pg_relation_filenode('log')"
    before = site.install_log(truncate_partitions=True).value(node)
    assert run(site) == ([], {"log": "it is not partitioned"})
    assert (site.ids(), site.value(node)) == ([], before)


def change_under_the_lock(site, statement):
    """Commits just as the purge waits for the leaf's lock, after it has chosen the leaf."""
    application = psycopg.connect(site.url)

    def commit_when_waited_for():
        until(site.blocked_sessions)
        application.commit()
        application.close()

    def begin():
        application.execute(statement)
        threading.Thread(target=commit_when_waited_for).start()

    site.configure(limits={"lock_timeout": "10s"})
    return site.work_on(archive=True, purge=True, after={Gated: begin})


@pytest.mark.parametrize(
    ("statement", "stay", "fails"),
    [
        ("insert into log select 999, at from log where id = 7", [5, 999], False),
        ("update log set state = 'done' where id = 5", [5], False),
        ("update log set note = note where id = 7", [5], False),
        ("update log set note = 'edited' where id = 7", [7], True),
        ("delete from log where id = 7; insert into log select 999, min(at) from log", [999], True),
    ],
)
def test_a_write_that_commits_just_before_the_lock_is_not_lost(daily, statement, stay, fails):
    outcomes = change_under_the_lock(daily, statement)
    assert bool(only(outcomes, Failed)) == fails
    left = daily.ids("log_0")
    assert set(stay) <= set(left) if fails else left == stay


def test_a_publication_that_is_made_just_before_the_lock_is_seen(daily):
    before = files(daily)
    assert not only(change_under_the_lock(daily, "create publication feed for table log_0"), Failed)
    assert (truncated(daily, before), daily.ids("log_0")) == ([], [5])


def test_a_row_that_a_corrupt_index_hides_is_not_truncated(daily):
    ready = "update pg_index set indisready = %s where indrelid = 'log_0'::regclass"
    daily.archive()
    daily.sql(ready, False)
    daily.sql("insert into log values (999, %s)", at(DAY1))
    daily.sql(ready, True)
    daily.purge(last=DAY1)
    assert daily.sql("select id from log_0 where id + 0 = 999") == [(999,)]


def test_a_hold_that_comes_after_the_gate_stops_the_truncate(site):
    create_log(site)
    add_partitions(site, "log", offset=8)
    add_rows(site)
    after_the_deletes = at_step("purge", lambda: hold(site, DAY1), after=38)
    (waiting,) = only(install(site).run(last=DAY1, progress=after_the_deletes), NotPurged)
    assert (waiting.reason, site.ids("log_before")) == ("held", list(range(1, 11)))


def test_a_lock_that_cannot_be_had_makes_nobody_wait(daily):
    with psycopg.connect(daily.url) as report, ThreadPoolExecutor() as pool:
        report.execute("select from log_0")
        daily.sql("set lock_timeout = '3s'")
        purging = pool.submit(daily.run, last=DAY1)
        while not purging.done():
            daily.sql("update log set note = 'x' where id = 144")
        (purged,) = only(purging.result(), Purged)
    assert purged.not_truncated == {"log_0": "another session kept it locked"}
    assert daily.ids("log_0") == [5]


def test_a_slow_count_gives_way_to_a_waiting_writer_and_never_holds_up_todays_inserts(site):
    create_log(site)
    site.sql(f"""create table log_0 partition of log for values from (minvalue) to ('{at(DAY2, 0)}')
                     partition by hash (id);
                 create table rest partition of log default""")
    for n in range(6):
        bound = f"for values with (modulus 6, remainder {n})"
        site.sql(f"create table log_0_{n} partition of log_0 {bound}")
    add_rows(site, days=1)
    locked = """from pg_locks
                where mode = 'ShareRowExclusiveLock' and relation = 'public.log_0_0'::regclass"""
    site.sql(f"""create function slow_under_the_lock() returns bool language sql as $$
                 select pg_sleep(0.04 * count(*)) is not null {locked} $$""")
    site.configure(limits={"workers": 1})
    install(site, final_when="state = 'done' and slow_under_the_lock()")
    sleeping = "select count(*) from pg_stat_activity where wait_event = 'PgSleep'"
    with ThreadPoolExecutor() as pool:
        purging = pool.submit(run, site, last=DAY1)
        until(lambda: site.value(f"select ({sleeping}) * (select count(*) {locked})"))
        site.sql("set lock_timeout = '1ms'; insert into log values (999, now())")
        site.sql("set lock_timeout = '3s'; update log set note = 'x' where id = 999")
        leaves, reasons = purging.result()
    assert "waiting" in reasons["log_0_0"]
    assert (site.ids(), len(leaves)) == ([5, 999], 6)


def test_a_rule_that_cannot_be_asked_of_a_leaf_leads_to_delete(daily):
    leaves, reasons = run(install(daily, final_when="public.log.state = 'done'"), last=DAY1)
    assert (leaves, list(reasons), daily.ids("log_0")) == ([], ["log"], [5])


def test_our_own_truncate_does_not_outdate_the_next_days_inspection(daily):
    daily.sql("create table item (log_id int8, made timestamptz) partition by range (made)")
    add_partitions(daily, "item")
    daily.sql("insert into item select id, at from log; create index on item (log_id)")
    items = {"table": "item", "join": {"log_id": "id", "made": "at"}}
    every_leaf = "state = 'done' and not exists (select from item where log_id = -log.id)"
    install(daily, children={"items": items}, final_when=every_leaf)
    assert (len(run(daily)[0]), daily.ids()) == (6, [5])


def test_an_edited_time_is_an_edit_though_it_is_part_of_the_key(daily):
    daily.archive(last=DAY1)
    daily.sql("update log set at = at - interval '1 minute', note = 'other' where id = 9")
    (failed,) = only(daily.run(last=DAY1), Failed)
    assert ("1 archived record was edited" in str(failed.error), len(daily.ids())) == (True, 144)


def test_a_partition_that_is_attached_between_two_days_is_inspected_on_the_retry(daily):
    daily.sql("""alter table log add cause int8, add cause_at timestamptz,
                 add foreign key (cause, cause_at) references log; create index on log (cause)""")
    bounds = f"from ('{at(TODAY, 240)}') to (maxvalue)"
    attach = (
        f"create table new (like log); alter table log attach partition new for values {bounds}"
    )
    daily.configure(limits={"attempts": 3})
    assert not only(daily.run(progress=at_step("purge", lambda: daily.sql(attach), 47)), Failed)
    assert daily.ids() == [5]


def test_a_pending_row_that_finishes_with_another_time_has_not_vanished(daily):
    daily.run(last=DAY1)
    daily.sql("update log set state = 'done', at = at + interval '1 minute' where id = 5")
    assert (run(daily, last=DAY1), daily.entry().vanished_count) == ((["log_0"], {}), 0)


def test_in_a_series_a_deleted_row_and_a_late_one_are_no_edit(daily):
    daily.sql("update log set id = 1")
    daily.archive(last=DAY1)
    daily.sql("delete from log where note = 'note 9'")
    daily.sql("insert into log select 1, max(at) + '1 s' from log_0")
    assert (run(daily, last=DAY1), daily.entry().vanished_count) == ((["log_0"], {}), 1)


def test_a_proven_block_goes_though_many_late_pending_rows_come_before_its_own(daily):
    daily.sql("delete from log where id = 1")
    daily.configure(limits={"batch_rows": 100}).archive(last=DAY1)
    late = (
        "insert into log (id, at, state) select n, %s, 'pending' from generate_series(1000, 2100) n"
    )
    daily.sql(late, at(DAY1, 0))
    daily.sql("cluster log_0 using log_0_at_idx")
    assert not only(daily.purge(last=DAY1), Failed)
    assert daily.ids("log_0") == [5, *range(1000, 2101)]


def test_with_a_standby_a_locked_partition_fails_no_other_day(standby_site):
    create_log(standby_site)
    add_partitions(standby_site, "log")
    add_rows(standby_site)
    install(standby_site).archive(last=DAY2)
    with psycopg.connect(standby_site.url) as other:
        other.execute("lock table log_0")
        assert not only(standby_site.archive(), Failed)
    assert standby_site.entry(DAY3).state == "archived"
