"""A record stays online while a row that stays refers to it, and holds back nothing else."""

import json
import random
from datetime import timedelta

import pytest
from typer.testing import CliRunner

from retention_assets.cli.main import app
from retention_assets.run.outcomes import Failed, Gated, Purged
from retention_assets.run.partition import purge_partition
from tests.support.site import DAY1, DAY2, DAY3, at, at_step, only, until
from tests.tables.tables import ANY_CASE, LOG, PARTS, child

PART = """
create table part (id int primary key, log_id int references log on delete cascade, due bool);
create index on part (log_id);
insert into part select id, id, due from log;"""
LATER = [*range(26, 31)]
TASK = """
create table task (id int primary key, at timestamptz not null,
                   log_id int constraint task_log references log {action});
insert into task select id, at, id from log;"""


def cause(action=""):
    return f"""alter table log add cause int constraint log_cause references log {action};
               create index on log (cause);"""


def referred(outcomes):
    """What the run said last of each day. It must not have failed."""
    assert not only(outcomes, Failed), only(outcomes, Failed)[0].error
    last = {(each.source, each.day): each.referred for each in only(outcomes, Purged)}
    return {day: keys for (_, day), keys in last.items() if keys}


def cli(site, *arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--config", str(site.file)])
    assert result.exit_code == 0, result.output
    return result.output


def restored(site, table="log"):
    site.sql("drop schema if exists back cascade")
    cli(site, "restore", "--source", table, "--from", DAY1, "--to", DAY3, "--into", "back")
    return site.texts(f"back.{table}")


def two_sources(tables, **settings):
    site = tables.configure().site
    sources = {name: {"table": name, "time_column": "at"} for name in ("log", "task")}
    return site.configure(sources=sources, **settings)


def test_a_record_that_is_referred_to_stays_alone_until_it_is_free(both_ways, caplog):
    site = both_ways.site
    both_ways.create(f"""{LOG} {PART}
        alter table log add token text, add unique (token, id);
        update log set token = 'secret' || id;
        create table note (about text, log_id int, part_id int,
            constraint note_log foreign key (about, log_id) references log (token, id)
                deferrable initially deferred,
            constraint note_part foreign key (part_id) references part on delete restrict);
        insert into note values ('secret13', 13, null), ('secret13', 13, 2), ('secret5', null, 24)
    """).configure(children=PARTS)
    everything = site.texts()
    outcomes = both_ways.run(DAY3)
    assert referred(outcomes) == {DAY1: {"note_log of note": 1, "note_part of note": 2}}
    assert site.ids() == site.ids("part") == [2, 13, 24]
    assert "secret" not in f"{only(outcomes, Purged)} {caplog.text} {site.entry()}"
    assert site.run() == []

    site.sql("delete from note where log_id = 13")
    assert referred(both_ways.run(DAY3)) == {DAY1: {"note_part of note": 1}}
    assert site.ids() == site.ids("part") == [24]
    site.sql("alter table note drop constraint note_part")
    assert referred(both_ways.run(DAY3)) == {}
    assert site.ids() == site.ids("part") == []
    assert len(site.manifests()) == 1
    assert restored(site) == everything


def test_what_stays_is_reported_and_is_in_the_history_once_through_new_revisions(tables):
    site = tables.site
    tables.create(f"""{LOG}
        create table note (about int constraint note_about references log);
        insert into note values (7), (8)""").configure()
    everything = site.texts()
    told = "2 records stay, still referred to through note_about of note (2)"
    assert told in cli(site, "run")
    assert told in " ".join(cli(site, "status").split())
    (status,) = json.loads(cli(site, "status", "--json"))["sources"].values()
    assert (status["records"]["referred"], status["referred"]) == (2, {"note_about of note": 2})
    assert restored(site) == everything

    tables.create("insert into log values (31, $noon, true); insert into note values (31)")
    everything = sorted({*everything, *site.texts()})
    assert referred(site.run()) == {DAY1: {"note_about of note": 3}}
    tables.create("delete from note; alter table log add extra int")
    assert referred(site.run()) == {}
    assert (site.ids(), len(site.manifests()), site.entry().day_count) == ([], 3, 26)
    assert restored(site) == sorted(text[:-1] + ",)" for text in everything)


@pytest.mark.parametrize("action", ["restrict", "cascade", "set default"])
def test_pending_and_newer_rows_keep_what_they_lead_to_and_nothing_is_edited(tables, action):
    site = tables.site
    tables.create(f"""{LOG} {cause(f"on delete {action}")}
        update log set cause = 14 where id = 30;
        update log set cause = 3 where id = 14;
        update log set cause = 22, state = 'pending' where id = 5;
        update log set cause = 25 where id = 1;
        update log set cause = 2 where id = 15""")
    tables.configure(final_when="state = 'done'", allow_set_null="log_cause")
    everything = site.texts()
    site.archive()
    assert referred(site.run(last=DAY1)) == {DAY1: {"log_cause of log": 3}}
    assert site.ids() == [3, 5, 14, 22, *LATER]
    assert referred(site.run()) == {DAY1: {"log_cause of log": 1}}
    assert site.ids() == [5, 22]
    assert restored(site) == everything
    assert [len(site.manifests(day)) for day in (DAY1, DAY2)] == [1, 1]


def test_a_link_between_archived_rows_is_cut_only_where_rows_may_change(tables):
    site = tables.site
    tables.create(f"{LOG} {cause('on delete set null')} update log set cause = 3 where id = 30")
    tables.configure(allow_set_null="log_cause", rows_may_change=True)
    assert referred(tables.run()) == {}
    assert site.sql("select id, cause from log where id in (3, 30)") == [(30, None)]


def test_a_second_cascade_keeps_a_record_only_while_it_would_reach_a_row_that_stays(tables):
    site = tables.site
    tables.create(f"""{LOG} {PART}
        alter table part add up int constraint part_up references part on delete cascade,
                         add other int constraint part_other references log on delete cascade;
        update part set up = id, other = 26 - id where id < 26 and id not in (3, 23);
        update part set up = 3 where id = 30;
        insert into part values (31, null, false, null, 23)""").configure(children=PARTS)
    assert referred(tables.run()) == {DAY1: {"part_up of part": 1, "part_other of part": 1}}
    assert (site.ids(), site.ids("part")) == ([3, 23, *LATER], [3, 23, *LATER, 31])
    site.run()
    assert (site.ids(), site.ids("part")) == ([23], [23, 31])


def test_a_cycle_across_days_goes_once_all_of_it_is_due_and_free(tables):
    site = tables.site
    tables.create(f"""{LOG} {PART} {cause("on delete restrict")}
        update log set at = at + interval '1 day' where id = 30;
        update log set cause = next
        from (values (2, 24), (24, 27), (27, 30), (30, 2), (4, 19), (19, 4)) v (n, next)
        where id = n;
        create table note (about int references log);
        insert into note values (27)""").configure(children=PARTS)
    everything = site.texts()
    assert list(referred(site.run())) == [DAY1, DAY2, DAY3]
    assert site.ids() == [2, 24, 27, 30]
    site.sql("delete from note")
    cli(site, "hold", "add", "--source", "log", "--from", DAY3, "--to", DAY3, "--reason", "case")
    assert site.run() == site.run(last=DAY2) == []
    site.sql("update tb_log_archive_hold set released_at = now()")
    purged = {each.day: each.deleted for each in only(site.run(), Purged)}
    assert purged == {day: {"log": n, "part": n} for day, n in [(DAY1, 2), (DAY2, 1), (DAY3, 1)]}
    assert site.ids() == []
    assert restored(site) == everything


@pytest.mark.parametrize("seed", range(2))
def test_exactly_the_records_that_can_be_reached_from_outside_stay(tables, seed):
    site, pick = tables.site, random.Random(seed)
    tables.create("""
        create table log (id int, at timestamptz, a int, a_at timestamptz, b int, b_at timestamptz,
            primary key (id, at), foreign key (a, a_at) references log on delete restrict,
            foreign key (b, b_at) references log on delete cascade) partition by range (at);
        create table early partition of log for values from (minvalue) to ($noon);
        create table late partition of log default;
        create table note (id int, at timestamptz, foreign key (id, at) references log)
            partition by hash (id);
        create table note_0 partition of note for values with (modulus 2, remainder 0);
        create table note_1 partition of note for values with (modulus 2, remainder 1)""")
    times = [at(DAY1, pick.uniform(0, 72)) for _ in range(90)]
    links = [(n, key, pick.randrange(90)) for n in range(90) for key in "ab" if pick.random() < 0.5]
    noted = pick.sample(range(90), 4)
    for n, time in enumerate(times):
        site.sql("insert into log values (%s, %s)", n, time)
    for n, key, other in links:
        site.sql(f"update log set {key} = %s, {key}_at = %s where id = %s", other, times[other], n)
    site.sql("insert into note select id, at from log where id = any(%s)", noted)
    for n in noted:
        noted += {other for each, _, other in links if each == n} - {*noted}
    everything = site.texts()
    kept = referred(tables.configure().site.run())
    assert site.ids() == sorted(noted)
    assert sum(n for keys in kept.values() for n in keys.values()) == len(noted)
    site.sql("delete from note")
    assert (referred(site.run()), site.ids()) == ({}, [])
    assert restored(site) == everything


@pytest.mark.parametrize("order", ["n", "md5(n::text)"], ids=["in time", "shuffled over days"])
def test_a_chain_goes_in_one_run_and_ten_times_the_rows_cost_ten_times_the_reads(site, order):
    def reads(name, rows):
        site.sql(f"""
            create table {name} (id int primary key, at timestamptz, cause int);
            insert into {name}
            select n, '{at(DAY1, 0)}'::timestamptz
                      + (rank() over (order by {order}) - 1) * interval '2 days' / {rows},
                   nullif(n - 1, 0) from generate_series(1, {rows}) n;
            create index on {name} (at); create index on {name} (cause);
            alter table {name} add foreign key (cause) references {name}""")
        site.configure(limits={"batch_rows": 100})
        site.install(**{name: {"table": name, "time_column": "at"}})
        assert referred(site.run()) == {}
        counters = f"""select n_tup_del, seq_tup_read + idx_tup_fetch
                       from pg_stat_user_tables where relname = '{name}'"""
        until(lambda: site.sql(counters)[0][0] == rows)
        assert site.ids(name) == []
        return site.sql(counters)[0][1]

    assert reads("long", 4000) < 15 * reads("short", 400)


@pytest.mark.parametrize("action", ["restrict", "cascade", "set null"])
def test_a_reference_that_is_made_during_the_purge_keeps_its_record(tables, action):
    site = tables.site
    tables.create(LOG + cause(f"on delete {action}")).configure()
    site.configure(limits={"workers": 1})
    refer = at_step("purge", lambda: site.sql("update log set cause = 23 where id = 30"))
    assert referred(site.run(last=DAY1, progress=refer)) == {DAY1: {"log_cause of log": 1}}
    assert site.ids() == [23, *LATER]
    assert site.value("select cause from log where id = 30") == 23


def test_a_late_row_keeps_what_it_refers_to_until_it_is_archived_too(tables):
    site = tables.site
    tables.create(LOG + cause("on delete cascade")).configure()
    late = {Gated: lambda: tables.create("insert into log values (31, $noon, true, 'done', 23)")}
    assert referred(site.work_on(archive=True, purge=True, after=late))
    assert site.ids() == [23, *LATER, 31]
    assert (referred(site.run()), site.ids()) == ({}, [])
    assert len(restored(site)) == 31


def test_a_record_that_was_edited_while_it_stayed_is_reported_before_it_goes(tables):
    site = tables.site
    tables.create(
        f"{LOG} create table note (about int references log); insert into note values (7)"
    )
    tables.configure().run()
    site.sql("update log set state = 'forged' where id = 7; delete from note")
    (failed,) = only(tables.run(), Failed)
    assert "1 archived record was edited" in str(failed.error)
    assert site.ids() == [7, *LATER]
    assert (referred(tables.run()), site.ids()) == ({}, LATER)


@pytest.mark.parametrize("action", ["", "on delete cascade", "on delete set null"])
def test_the_source_that_refers_goes_first(tables, action):
    site = two_sources(tables.create(LOG + TASK.format(action=action)))
    purged = only(site.run(), Purged)
    assert [each.source for each in purged] == ["task"] * 3 + ["log"] * 3
    assert not any(each.referred for each in purged)
    assert site.ids() == site.ids("task") == []


def test_sources_that_refer_to_each_other_take_turns_within_one_run(tables):
    tables.create(f"""{LOG} {TASK.format(action="")}
        alter table log add task_id int references task;
        update log set task_id = id - 1 where id in (2, 3, 26)""")
    site = two_sources(tables)
    assert referred(site.run()) == {}
    assert site.ids() == site.ids("task") == []


def test_partitions_can_be_purged_in_any_order(tables):
    site = two_sources(tables.create(LOG + TASK.format(action="")))
    site.archive()
    with site.services() as services:
        first = list(purge_partition(services, "log", DAY1, may_archive=False))
        assert referred(first) == {DAY1: {"task_log of task": 25}}
        assert referred(list(purge_partition(services, "task", DAY1, may_archive=False))) == {}
    assert site.ids() == site.ids("task") == LATER


def test_freed_records_stay_while_their_source_has_lost_a_file(tables):
    site = two_sources(tables.create(LOG + TASK.format(action="")))
    site.sql("insert into log (id, at) values (100, %s)", at(DAY2))
    site.archive(), site.purge("log")
    kept = site.ids()
    site.files(DAY2, kind="jsonl.gz")[0].unlink()
    with site.services() as services:
        assert referred(list(purge_partition(services, "task", DAY1, may_archive=False))) == {}
    assert (site.ids(), site.ids("task")) == (kept, LATER)


def test_the_monthly_policy_purges_the_source_that_refers_first(tables):
    last = DAY1.replace(day=1) - timedelta(1)
    tables.create(f"""{LOG} update log set at = '{at(last)}'; {TASK.format(action="")}
        update task set at = now() where id = 9""")
    site = two_sources(tables, start_date=last, purge={"policy": "monthly"})
    purged = only(site.run(last=last), Purged)
    assert [(each.source, each.referred) for each in purged] == [
        ("task", {}),
        ("log", {"task_log of task": 1}),
    ]
    site.sql("delete from task")
    assert (referred(site.run(last=last)), site.ids()) == ({}, [])


def test_the_printed_roles_see_the_columns_that_refer_and_no_others(tables):
    site = tables.site
    tables.create(f"""{LOG} {PART}
        alter table log add token text unique;
        update log set token = 'secret' || id;
        create schema app;
        create table app.note (about text constraint note_about references log (token), body text);
        insert into app.note values ('secret13')""")
    tables.configure(omit_columns="token", children={"parts": child("part", {"log_id": "id"})})
    roles = tables.use_printed_roles()
    may_read = "select has_column_privilege(%s, 'app.note', %s, 'select')"
    assert not site.value(may_read, roles.archiver, "body")
    assert not site.value(may_read, roles.purger, "about")
    assert "note_about of note refers" not in cli(site, "doctor")

    site.sql(f"revoke select on app.note from {roles.archiver}")
    assert "note_about of note refers" in " ".join(cli(site, "doctor").split())
    (failed,) = only(tables.run(), Failed)
    assert "note_about" in str(failed.error)
    assert "retention doctor" in str(failed.error)
    site.sql(f"grant select (about) on app.note to {roles.archiver}")
    assert referred(tables.run()) == {DAY1: {"note_about of note": 1}}
    assert site.ids() == [13, *LATER]


def test_a_cycle_across_days_takes_its_children_from_each_day_s_partition(tables):
    site = tables.site
    tables.create("""
        create table log (id int, at timestamptz, primary key (id, at)) partition by range (at);
        create table part (log_id int, at timestamptz, other int, other_at timestamptz,
            foreign key (other, other_at) references log on delete cascade) partition by range (at);
        create table log_1 partition of log for values from (minvalue) to ($end);
        create table part_1 partition of part for values from (minvalue) to ($end);
        create table log_2 partition of log default;
        create table part_2 partition of part default;
        insert into log values (1, $noon), (2, $end);
        insert into part values (1, $noon, 2, $end), (2, $end, 1, $noon)""")
    tables.configure(children={"parts": child("part", {"log_id": "id", "at": "at"})})
    assert referred(site.run()) == {}
    assert site.texts() == site.texts("part") == []


def test_a_backlog_with_no_time_index_is_not_scanned_for_each_day(site):
    def scans(name, days):
        site.sql(f"""
            create table {name} (id int primary key, at timestamptz, cause int references {name});
            create index on {name} (cause);
            insert into {name} select n, '{at(DAY3)}'::timestamptz - n / 4 * interval '1 day',
                                      case n % 4 when 1 then n - 1 end
            from generate_series(0, {days} * 4 - 1) n""")
        site.configure(start_date=DAY3 - timedelta(days - 1))
        source = {"table": name, "time_column": "at"}
        site.install(
            **{name: source | {"where": "id >= 0"}, f"{name}_2": source | {"where": "id < 0"}}
        )
        assert referred(site.run(name)) == {}
        counters = f"select n_tup_del, seq_scan from pg_stat_user_tables where relname = '{name}'"
        until(lambda: site.sql(counters)[0][0] == days * 4)
        return site.sql(counters)[0][1]

    assert scans("long", 12) < scans("short", 2) + 5


def test_a_key_compares_as_postgresql_does_whatever_its_types_and_collations(tables):
    tables.create(f"""{LOG} {ANY_CASE} create schema ext; create extension citext schema ext;
        alter table log add a text collate "C" unique, add b text collate any_case unique,
                        add c ext.citext unique, add d numeric unique;
        update log set a = 'x' || id, b = 'x' || id, c = 'x' || id, d = id;
        create table note (a varchar collate "POSIX" references log (a),
                           b text collate any_case references log (b),
                           c ext.citext references log (c), d smallint references log (d));
        insert into note values ('x1', 'X2', 'X3', 4)""").configure()
    tables.use_printed_roles()
    assert len(referred(tables.run())[DAY1]) == 4
    assert tables.site.ids() == [1, 2, 3, 4, *LATER]
