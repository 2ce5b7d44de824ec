"""One scan notes where a whole backlog lies. What happens to the rows after it loses nothing."""

import re

import psycopg
import pytest
from typer.testing import CliRunner

from retention_assets.cli.main import app
from retention_assets.run.outcomes import Archived, Failed
from tests.support.site import DAY1, DAY2, at, at_step, only


@pytest.fixture
def backlog(site):
    """Rows 1 to 30 are of DAY1, and 31 to 60 of DAY2."""
    site.install_log(days=(DAY1, DAY2)).sql("drop index log_at_idx")
    return site


def run_with(site, change):
    """The change comes after the scan, and before DAY2's turn."""
    return site.run(last=DAY2, progress=at_step("purge", change))


def add_late_row(site):
    site.sql("insert into log (at) values (%s)", at(DAY2))


def test_a_row_that_comes_after_the_scan_stays_for_the_next_run(backlog):
    assert not only(run_with(backlog, lambda: add_late_row(backlog)), Failed)
    assert backlog.ids() == [61]
    assert not only(backlog.run(last=DAY2), Failed)
    assert (backlog.ids(), backlog.entry(DAY2).day_count) == ([], 31)


def test_a_late_row_among_the_noted_ones_is_archived_before_it_goes(site):
    site.install_log(days=(DAY1, DAY2)).sql("drop index log_at_idx; delete from log where id = 45")
    site.configure(limits={"batch_rows": 100}).sql("delete from log where id <= 20")
    site.sql("insert into log (id, at) select n, %s from generate_series(100, 300) n", at(DAY2))
    site.sql("vacuum log")
    late = "insert into log (id, at) select n, %s from generate_series(400, 430) n"
    assert not only(run_with(site, lambda: site.sql(late, at(DAY2))), Failed)
    assert not only(site.run(last=DAY2), Failed)
    assert (site.ids(), site.entry(DAY2).day_count) == ([], 29 + 201 + 31)


@pytest.mark.parametrize(
    "scripts",
    [
        ["update log set note = note where id > 40"],
        # Row 40 moves, and a new row takes its place.
        [
            "update log set note = note where id = 40",
            "vacuum log",
            "insert into log (at) select at from log where id > 30",
        ],
    ],
    ids=["moved", "its place is taken"],
)
def test_rows_that_move_after_the_scan_have_not_vanished(backlog, scripts):
    backlog.archive(last=DAY2)
    outcomes = run_with(backlog, lambda: [backlog.sql(script) for script in scripts])
    assert not only(outcomes, Failed)
    assert {each.vanished for each in only(outcomes, Archived)} == {0}
    assert backlog.ids() == []


def test_an_edit_after_the_scan_is_reported(backlog):
    backlog.archive(last=DAY2)
    outcomes = run_with(backlog, lambda: backlog.sql("update log set note = '' where id = 40"))
    assert "1 archived record was edited" in str(only(outcomes, Failed)[0].error)
    assert backlog.ids() == list(range(31, 61))


def test_a_row_that_another_run_archives_after_the_scan_has_not_vanished(backlog):
    def another_run():
        add_late_row(backlog)
        backlog.archive(first=DAY2, last=DAY2)

    outcomes = run_with(backlog, another_run)
    assert [(each.reused, each.vanished) for each in only(outcomes, Archived)][1] == (True, 0)
    assert backlog.ids() == []


def test_rows_that_are_restored_after_the_scan_have_not_vanished(backlog):
    backlog.run(last=DAY2)
    for day in (DAY1, DAY2):
        backlog.sql("insert into log (at) values (%s)", at(day))

    def restore():
        which = ["--source", "log", "--from", str(DAY1), "--to", str(DAY1), "--live"]
        result = CliRunner().invoke(app, ["restore", *which, "--config", str(backlog.file)])
        assert result.exit_code == 0, result.output

    # A changed later day is archived first, so this happens between the scan and DAY1's turn.
    outcomes = backlog.run(last=DAY2, progress=at_step("archive", restore, after=1))
    assert {each.vanished for each in only(outcomes, Archived)} == {0}
    assert len(backlog.records(DAY1)) == 31


def test_a_lock_on_another_days_partition_holds_no_day_back(site):
    site.sql(f"""
        create table log (id int, at timestamptz) partition by range (at);
        create table early partition of log for values from (minvalue) to ('{at(DAY2, 0)}');
        create table late partition of log default;
        insert into log values (1, '{at(DAY1)}'), (2, '{at(DAY2)}')""")
    site.configure(limits={"attempts": 2}).install(log={"table": "log", "time_column": "at"})
    with psycopg.connect(site.url) as other:
        other.execute("lock table late")
        assert [each.day for each in only(site.run(last=DAY2), Failed)] == [DAY2]
    assert site.ids() == [2]


def test_doctor_estimates_the_backlog(backlog):
    def said():
        result = CliRunner().invoke(app, ["doctor", "--config", str(backlog.file)])
        return " ".join(result.output.split())

    backlog.run(last=DAY1)
    assert "2 days to archive or purge, with 30 rows" in said()
    backlog.sql("alter table log set (fillfactor = 10)")
    backlog.sql(
        "insert into log (at, note) select %s, repeat('x', 500) from generate_series(1, 5000)",
        at(DAY2),
    )
    estimate = re.search(r"about ([\d,]+) rows and ([\d.]+) MB.*2 to 4 times", said())
    assert int(estimate[1].replace(",", "")) == pytest.approx(5030, rel=0.1)
    assert float(estimate[2]) == pytest.approx(2.6, rel=0.15)
