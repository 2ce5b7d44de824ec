"""Tables with no unique key, or with one on their partitions only."""

import pytest
from typer.testing import CliRunner

from retention_assets.cli.main import app
from retention_assets.format.lines import LineSet
from retention_assets.run.outcomes import Archived, Failed, Gated
from tests.support.site import DAY1, only
from tests.tables.tables import child

KEYLESS = """
create table log (at timestamptz, due bool, body json, spot point, state text default 'done');
insert into log select $noon + (n % 7) * interval '1 s', true, json_build_array(n % 2), '(1,2)'
from generate_series(1, 42) n;
insert into log values ($end, false, '[0]', '(1,2)');"""
"""Each row of DAY1 is there three times. PostgreSQL can sort neither json nor point."""


def test_identical_rows_are_each_archived_and_purged(both_ways):
    both_ways.create(KEYLESS).configure().assert_purges()
    assert both_ways.site.manifests()[0]["tables"][0]["key"] == []


def test_a_key_on_the_partitions_only_needs_no_new_index(both_ways):
    both_ways.create("""
        create table log (id int, at timestamptz, due bool) partition by range (at);
        create table early partition of log (primary key (id)) for values from ($start) to ($noon);
        create table late partition of log (primary key (id)) default;
        insert into log select n % 12, $start + n * interval '1 hour', n < 24
        from generate_series(0, 23) n;
        insert into log values (99, $end, false)""")
    both_ways.configure().assert_purges()


COPIES = """
create table log (at timestamptz, due bool, body json, state text default 'done');
{index}
insert into log select $noon, true, json_build_array(case when n % 3 = 0 then n else 0 end)
from generate_series(1, 150) n;"""
"""All rows share one time, and 100 of them are identical."""
EITHER_WAY = pytest.mark.parametrize("index", ["", "create index on log (at);"], ids=["", "index"])


def history(site):
    """The rows of DAY1, as a restore gives them back."""
    which = ("--source", "log", "--from", DAY1, "--to", DAY1, "--config", site.file)
    result = runner("restore", *which, "--into", "back")
    assert result.exit_code == 0, result.output
    return site.texts("back.log")


@EITHER_WAY
def test_many_copies_fill_bounded_blocks_and_survive_any_rewrite(tables, index):
    site = tables.create(COPIES.format(index=index)).configure().site
    site.archive(last=DAY1)
    assert max(block["final_counts"][0] for block in site.manifests()[0]["blocks"]) <= 20
    for rewrite in (
        "vacuum full log",
        """create table dump as select * from log; truncate log;
           insert into log select * from dump order by md5(ctid::text); drop table dump""",
    ):
        site.sql(rewrite)
        assert [each.reused for each in only(site.archive(last=DAY1, reverify=True), Archived)] == [
            True
        ]
    tables.assert_purges()
    assert len(site.manifests()) == 1


@EITHER_WAY
@pytest.mark.parametrize("late", [0, 35])
def test_copies_are_stored_once_each_after_a_killed_purge_and_late_ones(tables, index, late):
    site = tables.create(COPIES.format(index=index)).configure().site
    site.configure(limits={"workers": 1})
    expected = site.texts()
    copy = next(row for row in expected if "[0]" in row)

    def stop_among_the_copies(source, day, step, done, total):
        if step == "purge" and site.texts().count(copy) <= 60:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        site.run(last=DAY1, progress=stop_among_the_copies)
    assert 0 < site.texts().count(copy) <= 60
    tables.create(f"insert into log select $noon, true, '[0]' from generate_series(1, {late})")
    site.sql("vacuum full log")
    outcomes = site.run(last=DAY1)
    assert not only(outcomes, Failed)
    assert [(each.reused, each.vanished) for each in only(outcomes, Archived)] == [(not late, 0)]
    assert site.texts() == []
    assert history(site) == sorted([*expected, *[copy] * late])


@pytest.mark.parametrize(
    ("change", "edited", "vanished"),
    [("body = '[-1]'", 1, 0), ("at = at + interval '1 s'", 0, 1)],
)
def test_a_changed_copy_is_reported(tables, change, edited, vanished):
    site = tables.create(COPIES.format(index="")).configure().site
    site.archive(last=DAY1)
    site.sql(f"update log set {change} where ctid = '(0,1)'")
    assert only(site.purge(last=DAY1), Failed)
    assert len(site.texts()) == 150
    site.run(last=DAY1)
    (found,) = site.manifests()[-1]["changes"]
    assert (len(LineSet.parse(found["edited"])), len(LineSet.parse(found["vanished"]))) == (
        edited,
        vanished,
    )


@EITHER_WAY
def test_copies_that_are_rewritten_during_the_purge_are_no_change(tables, index):
    site = tables.create(COPIES.format(index=index)).configure().site
    expected = site.texts()
    site.archive(last=DAY1)
    site.configure(limits={"batch_rows": 40})  # so that several blocks share a transaction
    rewrite = {Gated: lambda: site.sql("update log set due = due")}
    assert only(site.work_on(purge=True, after=rewrite), Failed) == []
    assert (site.texts(), history(site), len(site.manifests())) == ([], expected, 1)


def test_a_pending_row_that_finishes_is_no_change_to_report(tables):
    site = tables.create(COPIES.format(index="")).configure(final_when="state = 'done'").site
    site.sql("update log set state = 'open' where body::text like '%5]'")
    site.archive(last=DAY1)
    site.sql("update log set state = 'done' where state = 'open'")
    assert not only(site.purge(last=DAY1), Failed)
    assert len(site.texts()) == 5
    outcomes = site.run(last=DAY1)
    assert not only(outcomes, Failed)
    assert [(each.edited, each.vanished) for each in only(outcomes, Archived)] == [(0, 0)]
    assert site.texts() == []


def test_children_need_a_join_that_gives_each_one_parent(tables):
    tables.create("""
        create table log (at timestamptz, due bool, trace int);
        insert into log select $noon, true, nullif(n, 30) from generate_series(1, 30) n;
        insert into log values ($noon, true, null), ($noon, true, 1);
        create table part (trace int, due bool);
        insert into part select n / 2, true from generate_series(2, 41) n""")
    tables.configure(children={"parts": child("part", {"trace": "trace"})})
    tables.assert_refuses("part belong to several rows of log")
    tables.create("update log set trace = 99 where ctid = '(0,32)'").assert_purges()


def test_init_and_doctor_ask_for_no_key(tables):
    site = tables.create(KEYLESS).configure().site
    starter = site.file.with_name("starter.yaml")
    assert (
        runner("init", "--database-url", site.url, "--table", "log", "--config", starter).exit_code
        == 0
    )
    assert "key:" not in starter.read_text()
    assert runner("doctor", "--config", site.file).exit_code == 0


def runner(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))
