"""Things that happen between the gate and the delete, or in the middle of one."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pytest
from psycopg.sql import SQL

from retention_assets.admin.holds import add_hold
from retention_assets.errors import DatabaseError, DatabaseUnavailable
from retention_assets.run.outcomes import Archived, Failed, Gated, NotPurged, Purged
from tests.support.site import DAY1, at, at_step, only, until
from tests.support.tamper import flip_byte


@pytest.fixture
def log(site):
    """Three blocks, deleted one at a time."""
    return site.configure(limits={"workers": 1, "lock_timeout": "20s"}).install_log()


def after_the_gate(site, action, archive=True):
    return site.work_on(archive=archive, purge=True, after={Gated: action})


def after_first_block(site, action):
    return site.run(last=DAY1, progress=at_step("purge", action))


@contextmanager
def purge_blocked_by(site, statement):
    """Purges while `statement` is uncommitted, and commits it once the purge waits for it."""
    outcomes = []
    with ThreadPoolExecutor() as pool:
        with psycopg.connect(site.url) as other:
            purging = pool.submit(after_the_gate, site, lambda: other.execute(statement))
            until(site.blocked_sessions)
            yield outcomes, pool
        outcomes += purging.result()


@pytest.mark.parametrize("indexed", [True, False])
@pytest.mark.parametrize(
    "change",
    [
        "update log set note = 'note XX' where id = 15",
        "update log set id = 99 where id = 15",
        "delete from log where id = 15",
    ],
)
def test_a_change_after_the_gate_stops_the_purge_at_its_block(log, change, indexed):
    if not indexed:
        log.sql("drop index log_at_idx")
    rest = []

    def interfere():
        log.sql(change)
        rest.extend(log.sql("select t::text from log t order by id"))

    (failed,) = only(after_first_block(log, interfere), Failed)

    assert [check.name for check in failed.checks] == ["online_sha256"]
    assert log.sql("select t::text from log t order by id") == rest
    assert not only(log.run(), Failed)
    assert log.ids() == []
    assert log.value("select details -> 'counts' -> 'log' from tb_log_archive_event") == 10 + len(
        rest
    )


def test_a_row_that_arrives_after_the_gate_waits_for_the_next_run(log):
    after_first_block(log, lambda: log.sql("insert into log (at) values (%s)", at(DAY1, 23)))
    left = [31]
    assert log.ids() == left
    log.run()
    assert (log.ids(), [record["id"] for record in log.records()]) == ([], left)


@pytest.mark.parametrize("indexed", [True, False])
def test_a_row_rewritten_with_the_same_content_is_proven_again_and_goes(log, indexed):
    if not indexed:
        log.sql("drop index log_at_idx")
    outcomes = after_first_block(log, lambda: log.sql("update log set note = note"))
    assert only(outcomes, Purged)[0].deleted == {"log": 30}
    assert (log.ids(), len(log.manifests())) == ([], 1)


def test_a_change_between_archive_and_gate_of_one_run_deletes_nothing(log):
    after = {Archived: lambda: log.sql("update log set note = 'note XX' where id = 25")}
    assert only(log.work_on(archive=True, purge=True, after=after), Failed)
    assert len(log.ids()) == 30


def test_an_object_damaged_between_archive_and_gate_of_one_run_deletes_nothing(log):
    after = {Archived: lambda: flip_byte(log.files(kind="jsonl.gz")[0])}
    assert only(log.work_on(archive=True, purge=True, after=after), Failed)
    assert len(log.ids()) == 30


def test_an_update_that_commits_while_the_delete_waits_for_it_survives(log):
    with purge_blocked_by(log, "update log set note = 'note XX' where id = 15") as (outcomes, _):
        pass
    assert only(outcomes, Failed)
    assert log.ids() == list(range(11, 31))


def test_a_child_that_commits_while_the_delete_waits_is_not_cascaded_away(site):
    site.configure(limits={"workers": 1, "lock_timeout": "20s"}).install_log()
    site.sql(
        "create table item (id serial primary key, log_id int8 references log on delete cascade)"
    )
    children = {"items": {"table": "item", "join": {"log_id": "id"}}}
    site.install(log=site.settings["sources"]["log"] | {"children": children})
    with purge_blocked_by(site, "insert into item (log_id) values (15)") as (outcomes, _):
        pass
    assert only(outcomes, Failed)
    assert (site.ids("item"), site.ids()) == ([1], list(range(11, 31)))


def test_a_column_added_in_the_middle_of_a_purge_is_not_lost(log):
    after_first_block(log, lambda: log.sql("alter table log add column extra int default 7"))
    assert log.ids() == list(range(11, 31))
    log.run()
    assert (log.ids(), {record["extra"] for record in log.records()}) == ([], {7})


@pytest.mark.parametrize(
    "ddl",
    [
        "alter table note add foreign key (log_id) references log on delete cascade",
        "alter table log add column extra int default 7",
    ],
)
def test_ddl_that_commits_while_the_delete_waits_for_its_lock_is_seen(log, ddl):
    log.sql("create table note (id int, log_id int8); insert into note values (1, 15)")
    with ThreadPoolExecutor() as pool, psycopg.connect(log.url) as other:
        purging = pool.submit(after_first_block, log, lambda: other.execute(ddl))
        until(log.blocked_sessions)
    assert "changed while we worked" in str(only(purging.result(), Failed)[0].error)
    assert (log.ids("note"), log.ids()) == ([1], list(range(11, 31)))


def test_a_hold_stops_a_purge_that_is_under_way(log):
    def hold():
        with log.services() as services:
            add_hold(services, "log", DAY1, DAY1, "lawsuit")

    assert only(after_first_block(log, hold), NotPurged)[0].reason == "held"
    assert log.ids() == list(range(11, 31))


def test_no_row_goes_after_adding_a_hold_has_returned(log):
    def hold():
        with log.services() as services:
            add_hold(services, "log", DAY1, DAY1, "lawsuit")
        return log.ids()

    with purge_blocked_by(log, "select from log where id = 15 for update") as (_, pool):
        holding = pool.submit(hold)
        until(lambda: log.blocked_sessions() == 2)
    assert holding.result() == log.ids() == list(range(21, 31))


def test_a_worker_that_lost_its_lease_deletes_nothing_more(log):
    (failed,) = only(after_first_block(log, log.end_leases), Failed)
    assert "lost its lease" in str(failed.error)
    assert log.ids() == list(range(11, 31))


def test_a_write_to_the_ledger_needs_the_lease_and_no_other_error_is_taken_for_its_loss(log):
    with log.services() as services:
        with services.lease("log", DAY1) as day:
            waiting = day.ledger.purge_requested(DAY1)
            with pytest.raises(DatabaseError, match="DivisionByZero"):
                day.lease.write(waiting, SQL("select 1 / 0"))
        with pytest.raises(DatabaseUnavailable, match="lost its lease"):
            day.lease.write(waiting)
    assert not log.entry().waiting


def test_a_worker_that_is_alive_keeps_its_lease_for_longer_than_the_limit(log):
    with log.configure(limits={"lease": "1s"}).services() as services:
        with services.lease("log", DAY1):
            pass  # one that ends before its first beat
        with services.lease("log", DAY1) as day:
            log.sql("select pg_sleep(1.5)")
            day.lease.write(day.ledger.purge_requested(DAY1))
    assert log.entry().waiting


def test_the_boundary_has_moved_by_the_time_the_first_rows_are_gone(log):
    seen = []
    after_first_block(
        log, lambda: seen.append(log.value("select online_from from retention_window"))
    )
    assert seen == [at(DAY1, 24)]


def test_a_proof_of_an_older_revision_is_not_used(log):
    """Restore prefers the newest revision, so a row may go only if that one has its content."""

    def another_run_archives():
        log.end_leases()
        log.sql("update log set note = 'other' where id = 5")
        log.archive(last=DAY1)
        log.sql("update log set note = 'note 5' where id = 5")

    assert only(after_the_gate(log, another_run_archives), Failed)
    assert len(log.ids()) == 30


def test_duplicate_runs_share_one_revision_and_one_event(log):
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(log.run) for _ in range(4)]
    assert not [failed for run in runs for failed in only(run.result(), Failed)]
    assert (log.ids(), len(log.manifests())) == ([], 1)
    assert log.sql("select details -> 'counts' from tb_log_archive_event") == [({"log": 30},)]


@pytest.mark.parametrize("step", ["archive", "gate", "purge"])
@pytest.mark.parametrize("rewrite", [False, True])
def test_a_pending_row_that_finishes_during_the_run_blocks_nothing(log, step, rewrite):
    log.sql("update log set state = 'pending' where id in (25, 26)")

    def finish():
        log.sql("update log set state = 'done', note = 'finished' where id = 25")
        log.sql("update log set note = note where %s", rewrite)

    assert not only(log.run(progress=at_step(step, finish)), Failed)
    assert log.ids() == [25, 26]
    log.run()
    assert (log.ids(), log.records()[0]["note"]) == ([26], "finished")


def test_other_content_in_the_very_place_of_a_proven_row_is_not_deleted(log):
    place = "select ctid from log where id = 15"
    proven = log.value(place)

    def rewritten_in_place():
        ((instant,),) = log.sql("delete from log where id = 15 returning at")
        log.sql("vacuum log")
        log.sql("insert into log values (15, %s, 'done', 'note XX')", instant)
        return log.value(place) == proven

    assert only(after_the_gate(log, lambda: until(rewritten_in_place)), Failed)
    assert log.ids() == list(range(11, 31))


def test_an_old_row_that_takes_anothers_place_in_the_scope_is_not_deleted(site):
    site.sql("create table excluded as select 15 as id")
    site.configure(limits={"workers": 1}).install_log(where="id not in (table excluded)")
    assert only(after_first_block(site, lambda: site.sql("update excluded set id = 16")), Failed)
    assert site.ids() == list(range(11, 31))


@pytest.mark.parametrize("same_run", [True, False])
def test_a_changed_pending_row_that_takes_a_final_ones_place_is_not_deleted(site, same_run):
    site.sql("create table unfinished as select 15 as id")
    site.configure(limits={"workers": 1}).install_log(final_when="id not in (table unfinished)")
    after = {
        Archived: lambda: site.sql("update log set note = 'note XX' where id = 15"),
        Gated: lambda: site.sql("update unfinished set id = 16"),
    }
    if not same_run:
        site.archive(last=DAY1)
        after[Archived]()
    assert only(site.work_on(archive=same_run, purge=True, after=after), Failed)
    assert site.ids() == list(range(11, 31))


def test_a_long_transaction_elsewhere_does_not_stop_the_purge(site):
    with psycopg.connect(site.url) as other:
        other.execute("select pg_current_xact_id()")
        assert not only(site.install_log().run(), Failed)
    assert site.ids() == []


def test_blocks_that_share_a_transaction_are_each_proven_and_roll_back_together(log):
    log.archive(last=DAY1)
    log.configure(limits={"batch_rows": 30})
    edit = "update log set note = 'note XX' where id = 15"
    assert only(after_the_gate(log, lambda: log.sql(edit), archive=False), Failed)
    assert len(log.ids()) == 30
    log.sql("update log set note = 'note 15' where id = 15")
    assert only(log.purge(last=DAY1), Purged)[0].deleted == {"log": 30}


def test_a_hold_that_commits_while_the_delete_waits_for_it_is_seen(log):
    adding = f"""lock table tb_log_archive_hold;
                 insert into tb_log_archive_hold (source, instance_id, archive_date, reason)
                 values ('log', 'primary', '{DAY1}', 'lawsuit')"""
    with ThreadPoolExecutor() as pool, psycopg.connect(log.url) as other:
        purging = pool.submit(after_first_block, log, lambda: other.execute(adding))
        until(log.blocked_sessions)
    assert only(purging.result(), NotPurged)[0].reason == "held"
    assert log.ids() == list(range(11, 31))
