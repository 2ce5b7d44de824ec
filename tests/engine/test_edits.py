"""A new revision tells late, finished, edited and vanished records apart."""

import threading
from contextlib import suppress

import psycopg
import pytest

from retention_assets.proof.checks import CheckFailed
from retention_assets.proof.gate import gate
from retention_assets.run.outcomes import Archived, Failed, Gated, Purged
from tests.restore.support import restore
from tests.support.s3_proxy import s3_proxy
from tests.support.site import DAY1, DAY2, at, only

ALL = list(range(1, 31))
EDIT = "update log set note = 'the secret' where id = 15"


@pytest.fixture
def family(site):
    """Archived, and still online. Record 5 is pending, and each record has one item."""
    site.install_log().sql("""
        update log set state = 'pending' where id = 5;
        create table item (id serial primary key, log_id int8, sku text);
        insert into item (log_id, sku) select id, 'sku' from log order by id""")
    children = {"items": {"table": "item", "join": {"log_id": "id"}}}
    site.install(log=site.settings["sources"]["log"] | {"children": children}).archive()
    return site


def edits(outcomes):
    checks = [check for failed in only(outcomes, Failed) for check in failed.checks]
    return [check.found for check in checks if check.name == "edited_rows"]


def test_an_edit_fails_a_check_keeps_the_day_and_is_reported_once(site):
    site.configure(purge={"keep_days": 30}).install_log().run()
    site.sql(EDIT)
    site.configure(purge={"keep_days": 1})

    reported = site.cli("run")

    assert (reported.returncode, site.ids()) == (1, ALL)
    period = f"[{DAY1}T12:00:11+08:00, {DAY1}T12:00:21+08:00)"
    assert f"1 archived record was edited in {period}" in reported.stderr
    assert "secret" not in reported.stdout + reported.stderr + str(site.texts("tb_log_archive_run"))
    assert (site.cli("run").returncode, site.ids()) == (0, [])
    assert [site.records(revision=n)[14]["note"] for n in (0, 1)] == ["note 15", "the secret"]


def test_an_edit_of_a_young_day_is_found_by_the_next_run(site):
    site.configure(purge={"keep_days": 30}).install_log().run()
    site.sql(EDIT)
    assert [edits(site.run()) for _ in range(2)] == [["1 edited record"], []]


@pytest.mark.parametrize(
    ("change", "edited", "vanished"),
    [
        ("update log set note = 'x' where id in (1, 15, 30)", 3, 0),
        ("update log set at = at + interval '1 hour' where id = 1", 1, 0),
        ("update log set at = at + interval '1 day' where id = 1", 1, 0),
        ("update log set state = 'pending' where id = 7", 1, 0),
        ("update item set sku = 'x' where log_id = 7", 1, 0),
        ("delete from item where log_id = 7", 1, 0),
        ("insert into item (log_id) values (7)", 1, 0),
        ("update item set log_id = 25 where log_id = 7", 2, 0),
        ("alter table log add extra int default 1; update log set note = 'x' where id = 1", 1, 0),
        ("alter table log alter note type varchar(20) using left(note, 6)", 21, 0),
        ("delete from log where id = 7; insert into log (at) select at from log limit 1", 0, 1),
        ("delete from log where id = 5", 0, 1),
        ("update log set id = 99 where id = 7", 0, 1),
        ("insert into log (at) select at from log", 0, 0),
        ("update log set state = 'done', note = 'x' where id = 5", 0, 0),
        ("update log set state = 'done', at = at + interval '1 day' where id = 5", 0, 0),
        ("update item set sku = 'x' where log_id = 5", 0, 0),
        ("update log set note = note; update item set sku = sku", 0, 0),
        ("alter table log add extra int default 1; alter table item drop sku", 0, 0),
        ("alter table log alter id type numeric(20, 2), alter note type char(20)", 0, 0),
    ],
)
def test_each_kind_of_change_is_told_apart(family, change, edited, vanished):
    if "type numeric" in change:
        family.sql("alter table log alter id drop identity")
    family.sql(change)
    outcomes = family.run(last=DAY1)
    assert (only(outcomes, Archived)[0].edited, family.entry().vanished_count) == (edited, vanished)
    assert bool(only(outcomes, Failed)) == bool(edited) != bool(only(outcomes, Purged))
    assert not only(family.run(last=DAY1), Failed)


@pytest.mark.parametrize(
    ("kind", "key", "widened"),
    [
        ("jsonb", "jsonb_build_object('a', n, 'b', n::text)", None),
        ("jsonb", "to_jsonb('k' || n)", None),
        ("int", "n", "bigint"),
        ("int", "n", "numeric(20, 2)"),
        ("int", "n", "text"),
        ("varchar(5)", "'k' || n", "varchar(9)"),
    ],
)
def test_a_move_is_told_from_a_delete_whatever_the_type_of_the_key(site, kind, key, widened):
    site.sql(f"create table log (k {kind} primary key, id int, at timestamptz not null)")
    site.sql(f"insert into log select {key}, n, %s from generate_series(1, 5) n", at(DAY1))
    site.install(log={"table": "log", "time_column": "at"}).archive(last=DAY1)
    if widened:
        site.sql(f"alter table log alter k type {widened}")
    site.sql("delete from log where id = 2; update log set at = at + interval '1 day' where id = 3")
    assert (edits(site.run(last=DAY1)), site.entry().vanished_count) == (["1 edited record"], 1)


def test_a_key_that_its_type_no_longer_takes_has_vanished(site):
    site.sql("create type k as enum ('a'); create table log (id k primary key, at timestamptz)")
    site.sql("insert into log values ('a', %s)", at(DAY1))
    site.install(log={"table": "log", "time_column": "at"}).archive(last=DAY1)
    site.sql("alter type k rename value 'a' to 'b'")
    assert not only(site.run(last=DAY1), Failed)
    assert (site.ids(), site.entry().vanished_count) == ([], 1)


def test_a_row_that_is_moved_back_to_a_day_that_is_due_is_an_edit(site):
    site.install_log(days=(DAY1, DAY2)).archive()
    site.sql("update log set at = at - interval '1 day' where id = 45")
    (failed,) = only(site.run(), Failed)
    assert (failed.day, edits([failed])) == (DAY2, ["1 edited record"])
    assert site.entry(DAY2).vanished_count == 0


@pytest.mark.parametrize("during_the_purge", [False, True])
@pytest.mark.parametrize(
    ("then", "reported"),
    [
        ("insert into log (at) select at from log; update log set note = note", []),
        ("update log set note = 'x' where id = 15", ["1 edited record"]),
        ("update log set note = 'x' where id = 16", ["2 edited records"]),
    ],
)
def test_an_edit_that_a_gate_has_reported_is_not_reported_again_but_another_is(
    site, during_the_purge, then, reported
):
    site.install_log().archive(last=DAY1)
    after = {Gated: lambda: site.sql(EDIT)} if during_the_purge else site.sql(EDIT)
    assert "record was edited" in str(only(site.work_on(purge=True, after=after), Failed)[0].error)
    site.sql(then)
    assert [edits(site.run(last=DAY1)) for _ in range(2)] == [reported, []]
    assert site.ids() == []


@pytest.mark.parametrize("beside", ["a late row", "a deleted row"])
def test_a_gate_names_an_edit_though_another_check_fails_first(site, beside):
    site.install_log().archive(last=DAY1)
    late = "insert into log (at) select min(at) from log"
    site.sql(f"{EDIT}; {late if 'late' in beside else 'delete from log where id = 1'}")
    (failed,) = only(site.purge(last=DAY1), Failed)
    for told in (str(failed.error), site.entry().error):
        assert "final rows of this day" in told and "1 record was edited" in told


def test_an_edit_is_reported_even_if_the_run_that_found_it_dies(site):
    site.install_log().archive()
    site.sql(EDIT)

    def die():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        site.work_on(archive=True, after={Archived: die})
    assert (edits(site.purge()), site.ids()) == (["1 edited record"], ALL)


def test_only_blocks_that_differ_are_read_for_the_comparison(site, s3, bucket):
    with s3_proxy(s3) as proxy:
        site.use_bucket(proxy, bucket).install_log(rows=200).archive(last=DAY1)
        site.sql("insert into log (at) values (%s)", at(DAY1, 1))
        proxy.requests.clear()
        assert not only(site.work_on(archive=True, gate=False), Failed)
        reads = [r for r in proxy.requests if r.operation == "GetObject" and r.key.endswith(".gz")]
    # Only the first of 20 blocks, in the old object and in the new.
    assert {r.headers["range"].partition("-")[0] for r in reads} == {"bytes=0"}


def test_where_rows_may_change_an_edit_is_archived_quietly(site):
    site.install_log(rows_may_change=True).archive()
    site.sql(EDIT)
    assert not only(site.run(), Failed)
    assert (site.ids(), site.records()[14]["note"]) == ([], "the secret")


@pytest.mark.parametrize("step", [Archived, Gated])
def test_where_rows_may_change_a_record_that_keeps_changing_holds_back_no_other(site, step):
    site.install_log(rows_may_change=True)
    outcomes = site.work_on(archive=True, purge=True, after={step: lambda: site.sql(EDIT)})
    assert (only(outcomes, Purged)[0].deleted, site.ids()) == ({"log": 29}, [15])
    assert not only(site.run(), Failed)
    assert (site.ids(), [record["note"] for record in site.records()]) == ([], ["the secret"])
    assert site.manifests()[1]["earlier"][0]["purged"] == "1-14,16-30"


@pytest.mark.parametrize("indexed", [True, False])
@pytest.mark.parametrize("separately", [True, False])
def test_many_pending_rows_that_keep_finishing_hold_back_no_final_row(site, indexed, separately):
    site.configure(limits={"batch_rows": 2000}).install_log(rows=24_000)
    site.sql("update log set state = 'pending' where mod(id, 2) = 0")
    if not indexed:
        site.sql("drop index log_at_idx")
    done = threading.Event()

    def finish():
        with psycopg.connect(site.url, autocommit=True) as application:
            for n in range(12_000):
                application.execute(
                    "update log set state = 'done' where id = %s", [n * 7918 % 24_000]
                )
                if done.wait(0.01):
                    return

    finishing = threading.Thread(target=finish)
    finishing.start()
    try:
        outcomes = site.archive(last=DAY1) + site.purge(last=DAY1) if separately else site.run()
    finally:
        done.set()
        finishing.join()
    assert not only(outcomes, Failed)
    assert site.value("select count(*) from log where mod(id, 2) = 1") == 0
    assert len(site.manifests()) == 1
    archived = {record["id"] for record in site.records() if record["state"] == "done"}
    assert set(range(1, 24_001)) - set(site.ids()) == archived


@pytest.mark.parametrize(
    "growth",
    [
        "insert into log (at) select at from log, generate_series(1, 1100) where id = 5",
        "update log set state = 'done', note = repeat('x', 18000000) where id = 5",
    ],
)
def test_a_block_that_outgrows_one_rendering_waits_and_raises_no_alarm(site, growth):
    site.install_log().sql("update log set state = 'pending' where id = 5")
    outcomes = site.work_on(archive=True, purge=True, after={Archived: lambda: site.sql(growth)})
    assert (only(outcomes, Failed), site.ids()[:10]) == ([], ALL[:10])
    site.configure(limits={"batch_rows": 1000}).sql("update log set note = 'x' where id = 3")
    assert edits(site.run(last=DAY1)) == ["1 edited record"]


def test_an_edit_that_was_reported_and_undone_does_not_cover_the_next(site):
    site.install_log().archive(last=DAY1)
    site.sql(EDIT)
    assert only(site.purge(last=DAY1), Failed)
    site.sql("update log set note = 'note 15' where id = 15")
    assert not only(site.archive(last=DAY1), Failed)
    site.sql(EDIT)
    assert edits(site.run(last=DAY1)) == ["1 edited record"]


def test_an_edit_is_reported_even_if_the_gate_that_found_it_dies(site):
    site.install_log().archive(last=DAY1)
    site.sql(EDIT)
    with site.services() as services, services.lease("log", DAY1) as day, suppress(CheckFailed):
        gate(day)
    assert edits(site.run(last=DAY1)) == ["1 edited record"]


def test_a_row_that_moves_on_during_the_purge_is_in_the_history_once(site):
    site.install_log(rows_may_change=True)
    move = {Gated: lambda: site.sql("update log set at = %s where id = 3", at(DAY2))}
    outcomes = site.work_on(archive=True, purge=True, after=move)
    assert not only(outcomes + site.run(first=DAY2) + site.run(), Failed)
    assert (restore(site).vanished, site.ids("back.log")) == (0, ALL)
    assert not site.run()


def test_a_key_that_gets_another_collation_loses_no_row_between_the_blocks(site):
    site.sql("""create table log (id text collate "C" primary key, at timestamptz not null);
                create index on log (at)""")
    letters = "chr(a + n) from unnest(array[65, 97]) a, generate_series(0, 25) n"
    site.sql(f"insert into log (at, id) select %s, {letters}", at(DAY1))
    site.install(log={"table": "log", "time_column": "at"}).archive(last=DAY1)
    site.sql('alter table log alter id type text collate "und-x-icu"')
    assert not only(site.run(last=DAY1), Failed)
    assert (site.ids(), site.entry().vanished_count) == ([], 0)
