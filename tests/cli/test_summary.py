"""What a run prints: progress, the summary, and a dry run's forecast."""

import os
import re
from datetime import timedelta

import pytest

from retention_assets.admin.holds import add_hold
from retention_assets.cli.report import Report
from retention_assets.run.catch_up import Request, run
from retention_assets.run.dry_run import dry_run
from retention_assets.run.outcomes import (
    Archived,
    Failed,
    NotPurged,
    Purged,
    WouldArchive,
    WouldPurge,
)
from retention_assets.run.summary import Summary
from tests.support.site import DAY1, DAY2, DAY3, TODAY, at, only
from tests.support.terminal import on_a_terminal

DAYS = (DAY1, DAY2, DAY3)


def hold(site, day, reason="case 7"):
    with site.services() as services:
        add_hold(services, "log", day, day, reason)


def summary_of(site, outcomes):
    summary = Summary(site.config)
    for outcome in outcomes:
        summary.add(outcome)
    return str(summary)


def test_a_backlog_gets_a_summary_and_no_line_for_each_day(site):
    first = DAY1 - timedelta(7)
    site.configure(start_date=first, purge={"keep_days": 2}).install_log(rows=4, days=DAYS)
    site.sql("update log set state = 'open' where id = 1")
    hold(site, first)
    done = site.cli("run")
    stored = sum(path.stat().st_size for path in site.store.rglob("*.jsonl.gz"))
    assert (done.returncode, done.stderr) == (0, "")
    assert re.sub(r"In [\d.]+ s", "In N s", done.stdout).splitlines() == [
        "log:",
        f"  Archived 10 days ({first} to {DAY3}): 12 records, {stored} bytes stored.",
        f"  Purged 7 days ({first + timedelta(1)} to {DAY1}): 3 records.",
        "  DELETE frees no disk space. After VACUUM, the table reuses it for new rows.",
        f"  1 pending record stays online, in 1 day ({DAY1}).",
        f"  1 day ({first}) is on hold (case 7).",
        f"  2 days are within keep_days. The oldest is due on {TODAY + timedelta(1)}.",
        f"In N s: 12 records archived, 3 purged, {stored} bytes stored.",
    ]

    site.configure(purge={"keep_days": 1})
    shown = on_a_terminal(site.command("run", "--verbose"), TERM="xterm", COLUMNS="120")
    assert "1 of 1 day done" in shown
    assert re.search(rf"log {DAY2}  purged 4 of \S*log; 0 pending", shown), shown


def test_the_summary_names_failures_children_and_what_purging_would_delete(site):
    site.configure(purge={"enabled": False}).install_example(rows=5)
    assert f"Purging is off. It would delete 15 records, of 3 days ({DAY1} to {DAY3})." in (
        summary_of(site, site.run())
    )
    children = site.value("select count(*) from tb_audit_event_resource")
    site.configure(purge={"enabled": True})
    site.sql("update tb_integration_log set provider = 'x' where id = 1")
    said = summary_of(site, site.purge())
    assert f"15 records and {children} child rows." in said
    assert f"The gate FAILED for 1 day ({DAY1})." in said
    assert f"2 days ({DAY2} to {DAY3}) wait: the earlier day {DAY1} has failed" in said
    assert said.endswith(", 1 failure.")
    assert summary_of(site, site.run("audit")) == "Nothing is due."


def test_without_a_terminal_progress_is_a_line_a_minute(site, capsys):
    site.install_log(rows=3, days=DAYS).archive()
    now = [0]
    with (
        Report(Summary(site.config), verbose=False, clock=lambda: now[0]) as report,
        site.services(progress=report.progress) as services,
    ):
        for outcome in run(services, Request()):
            now[0] += 50 * isinstance(outcome, Purged)
    assert capsys.readouterr().out.splitlines()[:-1] == ["2 of 3 days done, about 50 s left"]


def test_a_dry_run_changes_nothing_and_needs_no_connection_that_writes(site, tmp_path):
    audit_sql = "insert into log (at) values (now())"
    site.configure(purge={"audit_sql": audit_sql}, parquet={"url": "lake"})
    site.install_log(rows=3, days=DAYS)
    site.sql(f"alter database {site.db.info.dbname} set default_transaction_read_only = on")
    before = sorted(tmp_path.rglob("*"))
    done = site.cli("run", "--dry-run", env=os.environ | {"DAGSTER_HOME": str(tmp_path)})
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.splitlines()[:3] == [
        "log:",
        f"  Would archive 3 days ({DAY1} to {DAY3}): 9 records.",
        f"  Would purge 3 days ({DAY1} to {DAY3}): 9 records.",
    ]
    assert (sorted(tmp_path.rglob("*")), len(site.ids())) == (before, 9)


def gist(outcomes):
    found = set()
    for each in outcomes:
        match each:
            case Archived(reused=False):
                found.add((each.day, "archive", each.manifest.record_count))
            case WouldArchive():
                found.add((each.day, "archive", each.records))
            case Purged():
                found.add((each.day, "purge", sum(each.deleted.values()), each.pending))
            case WouldPurge():
                found.add((each.day, "purge", each.records, each.pending))
            case NotPurged():
                found.add((each.day, each.reason))
            case Failed():
                found.add((each.day, "failed"))
    return found


def forecast(site, **request):
    def everything():
        tables = site.sql("select relname from pg_stat_user_tables order by 1")
        return [site.texts(name) for (name,) in tables], sorted(site.store.rglob("*"))

    before = everything()
    with site.services() as services:
        foreseen = list(dry_run(services, Request(**request)))
    assert everything() == before
    return foreseen


def assert_foreseen(site, **request):
    foreseen = gist(forecast(site, **request))
    assert foreseen and foreseen == gist(site.run(**request))


def test_a_dry_run_says_what_the_real_one_then_does(site):
    site.install_log(rows=3, days=DAYS).sql("update log set state = 'open' where id in (1, 7)")
    assert_foreseen(site, first=DAY3)  # an earlier day is missing
    assert_foreseen(site, archive=False)
    hold(site, DAY2)
    assert_foreseen(site, first=DAY2, last=DAY2)
    assert_foreseen(site, purge=False)
    site.sql("insert into log (at) values (%s)", at(DAY1, 20))
    assert_foreseen(site, archive=False)  # the late row fails the gate
    assert_foreseen(site)
    site.sql("update log set state = 'done' where state = 'open'")
    assert_foreseen(site)
    assert site.ids() == [4, 5, 6]


def test_records_that_are_still_referred_to_are_foreseen_and_summed_up(site):
    site.install_log(rows=3)
    site.sql(
        "create table other (id bigint primary key references log); insert into other select 2"
    )
    for said in (summary_of(site, forecast(site)), summary_of(site, site.run())):
        assert f"{DAY3}): 2 records." in said
        assert re.search("1 record stays, still referred to through .*other_id_fkey", said)


def test_a_dry_run_finds_a_lost_file(site):
    site.install_log(rows=2, days=DAYS).run(last=DAY1)
    site.files(kind="jsonl.gz")[0].unlink()
    assert_foreseen(site)
    assert site.ids() == [3, 4, 5, 6]


def test_a_dry_run_of_a_month_finds_the_pending_row_in_its_way(site):
    last = DAY1.replace(day=1) - timedelta(1)
    site.configure(start_date=last - timedelta(1), purge={"policy": "monthly"})
    site.install_log(rows=2, days=[last]).sql("update log set state = 'open' where id = 1")
    assert_foreseen(site, last=last)
    site.sql("update log set state = 'done'")
    assert_foreseen(site, last=last)
    assert site.ids() == []


@pytest.mark.parametrize("enabled", [True, False])
def test_a_dry_run_says_what_would_be_refused(site, enabled, caplog):
    site.configure(purge={"enabled": enabled}).install_log(rows=3)
    site.sql("create table other (id bigint primary key references log on delete cascade)")
    foreseen = forecast(site)
    assert (len(only(foreseen, Failed)), only(foreseen, WouldPurge)) == (enabled, [])
    assert "other_id_fkey" in caplog.text
