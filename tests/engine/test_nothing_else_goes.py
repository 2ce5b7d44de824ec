"""A purge transaction commits only if the proven rows are all that it deleted."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import psycopg
import pytest

from retention_assets.run.catch_up import Request, run
from retention_assets.run.outcomes import Failed, Purged
from tests.support.site import DAY1, DAY2, DAY3, at, only, until

ALL = list(range(1, 31))

TRIGGER = """
create table other as select 1 as id;
create function meddle() returns trigger language plpgsql as $$ begin {body}; return old; end $$;
create {kind} trigger meddle after delete on log {when} for each row execute function meddle()"""


@pytest.mark.parametrize("deferred", [False, True])
@pytest.mark.parametrize("victim", ["other", "log where at > now()"])
def test_a_trigger_that_deletes_another_row_rolls_the_batch_back(site, victim, deferred):
    site.install_log(allow_triggers=["meddle"])
    site.sql("insert into log (at) values (now() + interval '1 hour')")
    kind, when = ("constraint", "initially deferred") if deferred else ("", "")
    site.sql(TRIGGER.format(body=f"delete from {victim}", kind=kind, when=when))
    (failed,) = only(site.run(last=DAY1), Failed)
    assert "would have removed 11" in str(failed.error)
    assert (site.ids(), site.ids("other")) == ([*ALL, 31], [1])


def test_a_row_that_a_trigger_of_our_own_delete_rewrites_is_not_deleted(site):
    site.install_log(allow_triggers=["meddle"])
    body = "update log set note = 'note XX' where id = old.id + 14 and old.id = 1"
    site.sql(TRIGGER.format(body=body, kind="", when=""))
    site.archive(last=DAY1)
    assert only(site.configure(limits={"workers": 1, "batch_rows": 30}).run(last=DAY1), Failed)
    assert site.ids() == ALL


def test_a_server_that_counts_no_deletes_is_refused(site):
    site.install_log().sql(f"alter database {site.db.info.dbname} set track_counts = off")
    assert "track_counts" in str(only(site.run(last=DAY1), Failed)[0].error)
    assert site.ids() == ALL


@pytest.mark.parametrize("partitioned", [True, False])
def test_a_row_of_a_table_that_joins_in_the_middle_of_a_batch_stays(site, partitioned):
    columns = "(id int, tenant int, at timestamptz not null, note text, primary key (id, tenant))"
    if partitioned:
        site.sql(f"""create table log {columns} partition by list (tenant);
                     create table first partition of log for values in (1)""")
    else:
        site.sql(f"create table log {columns}")
    site.sql("create index on log (at); create table late (like log including all)")
    rows = "select n, 1, %s + n * interval '1 s' from generate_series(1, 30) n"
    site.sql(f"insert into log {rows}", at(DAY1))
    site.sql("insert into late values (99, 2, %s + interval '15.5 s')", at(DAY1))
    site.install(log={"table": "log", "time_column": "at"}).archive(last=DAY1)
    site.configure(limits={"workers": 1, "batch_rows": 30, "lock_timeout": "20s"})

    with ThreadPoolExecutor() as pool, psycopg.connect(site.url) as other:
        other.execute("select from log where id = 1 for update")
        pool.submit(site.purge, last=DAY1)
        until(site.blocked_sessions)
        attach = "alter table log attach partition late for values in (2)"
        site.sql(attach if partitioned else "alter table late inherit log")

    assert site.ids("late") == [99]
    assert partitioned or site.value("select xmax::text from late") == "0"  # it was never tried


def test_a_worker_whose_clock_runs_ahead_purges_no_day_early(site):
    site.configure(purge={"keep_days": 2}).install_log(days=(DAY1, DAY2, DAY3))
    with site.services(clock=lambda: datetime.now(UTC) + timedelta(40)) as services:
        outcomes = list(run(services, Request()))
    assert [purged.day for purged in only(outcomes, Purged)] == [DAY1]
    assert (site.ids(), only(outcomes, Failed)) == (list(range(31, 91)), [])
    assert site.value("select max(archive_date) from tb_log_archive_run") == DAY3


def test_all_statements_of_a_batch_share_one_snapshot(site):
    site.install_log(allow_triggers=["meddle"])
    body = "assert current_setting('transaction_isolation') = 'repeatable read'"
    site.sql(TRIGGER.format(body=body, kind="", when=""))
    assert (only(site.run(last=DAY1), Failed), site.ids()) == ([], [])


def test_a_child_that_has_gained_a_second_parent_stays(site):
    site.install_log().sql("create table item as select id, note from log")
    items = {"table": "item", "join": {"note": "note"}}
    site.install(log=site.settings["sources"]["log"] | {"children": {"items": items}}).archive()
    site.sql("insert into log (at, note) values (now(), 'note 7')")
    assert "belong to several rows" in str(only(site.purge(last=DAY1), Failed)[0].error)
    assert site.ids("item") == ALL
