import json
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import psycopg
import pytest
from psycopg import sql

from retention_assets.online import Archived, Online
from tests.support.docs import example
from tests.support.site import DAY1, DAY2, DAY3, ZONE, at, until

PAGE = "docs/application.md"
TABLE = "tb_integration_log"


def guard(site, *arguments):
    """True, or the SQLSTATE."""
    try:
        return site.value("select retention_assert_online(%s, %s, %s)", *arguments)
    except psycopg.Error as error:
        return error.sqlstate


def statements(heading):
    code = example(PAGE, "sql", heading)
    for name, bound in (("from", at(DAY1, 0)), ("to", at(DAY3, 0))):
        code = code.replace(f":'{name}'", sql.Literal(bound).as_string())
    return [statement for statement in code.split(";") if statement.strip()]


def test_each_source_has_its_own_boundary(site):
    site.install_example(rows=3)
    assert guard(site, "audit", None, None) is True
    site.run("audit", last=DAY1)
    boundary = at(DAY2, 0)
    before = boundary - timedelta(microseconds=1)
    assert sorted(site.sql(example(PAGE, "sql", "The SQL guard"))) == [
        ("audit", boundary, boundary, ZONE),
        ("integration", None, None, ZONE),
    ]
    for arguments, expected in [
        (("audit", boundary, at(DAY3)), True),
        (("audit", boundary, None), True),
        (("audit", before, at(DAY3)), "RT001"),
        (("audit", at(DAY1), before), "RT001"),
        (("audit", at(DAY3), before), "RT001"),
        (("audit", None, at(DAY3)), "RT001"),
        (("audit", None, None), "RT001"),
        (("integration", at(DAY1), None), True),
        (("Audit", boundary, None), "RT002"),
        ((None, boundary, None), "RT002"),
    ]:
        assert guard(site, *arguments) == expected, arguments
    with pytest.raises(psycopg.Error) as caught:
        site.sql("select retention_assert_online('audit', null, null)")
    window = json.loads(caught.value.diag.message_detail)
    assert (datetime.fromisoformat(window["online_from"]), window["timezone"]) == (boundary, ZONE)


def test_the_boundary_moves_before_the_first_delete_commits(site):
    site.install_log(rows=5).configure(limits={"lock_timeout": "30s"}).archive()
    assert guard(site, "log", at(DAY1), None) is True
    with ThreadPoolExecutor() as pool, psycopg.connect(site.url) as holder:
        holder.execute("select from log where id = 5 for update")
        purge = pool.submit(site.purge, last=DAY1)
        until(site.blocked_sessions)
        assert site.ids() == [1, 2, 3, 4, 5]
        assert guard(site, "log", at(DAY1), None) == "RT001"
    purge.result()
    assert site.ids() == []


def test_purging_an_older_day_does_not_move_the_boundary_back(site):
    site.install_log(rows=2, days=(DAY1, DAY2)).run(last=DAY2)
    site.sql("insert into log (at) values (%s)", at(DAY1))
    site.run(last=DAY1)
    assert site.ids() == []
    assert site.value("select online_from from retention_window") == at(DAY3, 0)


@pytest.mark.parametrize(
    ("heading", "outcomes"),
    [
        ("After the query", ["RT001", "RT001", "whole"]),
        ("First in a snapshot", ["RT001", "RT001", "whole", "whole"]),
    ],
)
def test_a_purge_between_any_two_statements_gives_no_partial_answer(site, heading, outcomes):
    site.install_example(rows=3)
    steps, seen = statements(heading), []
    site.sql(f"create table original as table {TABLE}")
    for moment in range(len(outcomes)):
        seen.append(race(site, steps, moment))
        site.sql(f"""
            insert into {TABLE} overriding system value table original on conflict do nothing;
            update tb_log_archive_source set online_from = null""")
    assert seen == outcomes


def race(site, steps, moment):
    """A real purge of the first day, just before statement number `moment`."""
    with psycopg.connect(site.url, autocommit=True) as reader:
        try:
            for number, step in enumerate([*steps, "select"]):
                if number == moment:
                    site.run("integration", last=DAY1)
                    assert site.ids(TABLE) == [4, 5, 6, 7, 8, 9]
                result = reader.execute(step)
                if "select id" in step:
                    found = sorted(row[0] for row in result)
        except psycopg.Error as error:
            return error.sqlstate
    return "whole" if found == [1, 2, 3, 4, 5, 6] else found


def test_the_unsafe_places_do_give_partial_answers(site):
    site.install_example(rows=3)
    assert race(site, statements("After the query")[::-1], 1) == [4, 5, 6]
    site.run("integration", last=DAY2)
    in_where = f"""select id from {TABLE} where created_at < %s
                   and retention_assert_online('integration', created_at, null)"""
    assert site.sql(in_where, at(DAY3, 0)) == []
    site.sql("create table parted (at timestamptz) partition by range (at)")
    assert (
        site.sql("select 1 from parted where retention_assert_online('integration', null, null)")
        == []
    )


def test_a_purge_in_the_middle_of_a_python_query_leaves_it_whole(site):
    site.sql("""create function paused() returns bool language plpgsql as $$ begin
        if current_setting('application_name') = 'reader' then
            perform pg_advisory_xact_lock_shared(1);
        end if;
        return true; end $$""")
    site.install_log(rows=25, where="paused()")
    online = Online(site.file)
    with (
        psycopg.connect(site.url, application_name="reader") as reader,
        ThreadPoolExecutor() as pool,
    ):
        with psycopg.connect(site.url) as holder:
            holder.execute("select pg_advisory_xact_lock(1)")
            answer = pool.submit(online.page, reader, "log", start=at(DAY1, 0))
            until(site.blocked_sessions)
            site.run(last=DAY1)
            assert site.ids() == []
        page = answer.result()
        assert (len(page.items), page.retention.online_from) == (25, None)
        with pytest.raises(Archived):
            online.page(reader, "log", start=at(DAY1, 0))
