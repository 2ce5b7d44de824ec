import gzip
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from retention_assets.errors import DatabaseUnavailable, Refused
from retention_assets.online import Online
from retention_assets.postgres.catalog.inspect import inspect_source
from retention_assets.run.outcomes import Failed
from tests.restore.support import archive, read, restore, run
from tests.support.site import DAY1, DAY2, only, until
from tests.tables.tables import LOG, PARTS

SECRETS = f"""{LOG}
alter table log add token text default 'fresh'; update log set token = 'hush' || id;
create table part (id int primary key, log_id int references log, "Pass word" text, due bool);
create index on part (log_id);
insert into part select id, id, 'hush', due from log;"""
LATER = [26, 27, 28, 29, 30]


def omitting(tables, of_log=("token",), of_part=("Pass word",), **settings):
    parts = PARTS["parts"] | {"omit_columns": list(of_part)}
    return tables.configure(omit_columns=list(of_log), children={"parts": parts}, **settings)


def test_column_grants_are_enough_and_no_value_is_stored(both_ways):
    site = both_ways.site
    roles = omitting(both_ways.create(SECRETS)).use_printed_roles()
    for role in (roles.application, roles.archiver, roles.purger):
        with psycopg.connect(both_ways.url_of(role), autocommit=True) as connection:
            for query in ("select token from log", 'select "Pass word" from part'):
                with pytest.raises(psycopg.errors.InsufficientPrivilege):
                    connection.execute(query)
    assert site.cli("doctor").returncode == 0
    assert only(both_ways.run(), Failed) == []
    assert site.ids() == site.ids("part") == LATER
    with psycopg.connect(both_ways.url_of(roles.application)) as connection:
        page = Online(site.file).page(connection, "log")
    assert page.items
    assert "hush" not in str(page)
    (manifest,) = site.manifests()
    assert [table["omitted"] for table in manifest["tables"]] == [["token"], ["Pass word"]]
    lines = gzip.decompress((site.store / manifest["object_key"]).read_bytes())
    assert (lines.count(b"\n"), lines.count(b"hush"), lines.count(b"token")) == (25, 0, 0)


def test_a_rule_may_read_an_omitted_column(tables):
    omitting(tables.create(SECRETS), final_when="TOKEN <> 'hush3' -- not \"Pass word\"")
    roles = tables.use_printed_roles()
    tables.run()
    assert tables.site.ids() == [3, *LATER]
    may_read = "select has_column_privilege(%s, 'part', 'Pass word', 'select')"
    assert not tables.site.value(may_read, roles.archiver)


@pytest.mark.parametrize(
    ("of_log", "of_part", "words"),
    [
        (["at"], [], "log.at is the time column"),
        (["id"], [], "log.id is a key column"),
        ([], ["id"], "part.id is a key column"),
        ([], ["log_id"], "part.log_id is a join column"),
        (["Token"], [], "log has no column Token"),
        ([], ["token"], "part has no column token"),
        (["token"], [], "log.hint is generated from the omitted column token"),
    ],
)
def test_what_cannot_be_omitted_is_refused(tables, of_log, of_part, words):
    tables.create(f"{SECRETS} alter table log add hint text generated always as (token) stored")
    omitting(tables, of_log, of_part).assert_refuses(words)
    tables.assert_doctor_says(words)
    assert tables.site.manifests() == []


def test_a_restore_says_that_the_values_are_gone(tables):
    site = tables.site
    tables.create(f"{SECRETS} alter table log add hint text generated always as (token) stored")
    omitting(tables, ["token", "hint"]).run()
    for into in ("back", None):
        notes = restore(site, DAY1, DAY1, into=into).notes
        assert [note.partition(" was in")[0] for note in notes] == [
            "log.token",
            "log.hint",
            "part.Pass word",
        ]
        assert all(f"{DAY1}, so those values are gone" in note for note in notes)
    assert len(site.ids("back.part")) == 25
    assert site.sql("select token, hint, count(*) from log where due group by 1, 2") == [
        ("fresh", "fresh", 25)
    ]


@pytest.mark.parametrize("change", ["set not null", "type strict_too"])
def test_a_live_restore_needs_a_default_for_a_column_that_is_not_null(tables, change):
    site = tables.site
    tables.create(f"""{SECRETS}
        create domain strict_text as text not null; create domain strict_too as strict_text;
        alter table part alter "Pass word" {change}""")
    omitting(tables).run()
    with pytest.raises(Refused, match=r"part\.Pass word.*NOT NULL and no default"):
        restore(site, DAY1, DAY1, into=None)
    assert (site.ids(), site.sql("table tb_log_archive_hold")) == (LATER, [])
    site.sql("""alter table part alter "Pass word" set default ''""")
    assert restore(site, DAY1, DAY1, into=None).inserted == {"log": 25, "part": 25}


@pytest.mark.parametrize("omitted_day", [DAY1, DAY2])
def test_the_list_can_change_between_days(tables, omitted_day):
    site = tables.create(SECRETS).site
    for day in (DAY1, DAY2):
        omitting(tables, ["token"] * (day == omitted_day), [])
        run(site, last=day)
    assert site.ids() == []
    kept = LATER if omitted_day == DAY1 else list(range(1, 26))
    assert sorted(read(site, DAY1, DAY2).dropna(subset="token")["id"]) == kept
    for into in ("back", None):
        (note,) = [n for n in restore(site, DAY1, DAY2, into=into).notes if "gone" in n]
        assert f"rows of {omitted_day}," in note
        query = f"select id from {into or 'public'}.log where token = 'hush' || id order by id"
        assert [row[0] for row in site.sql(query)] == kept


def test_a_column_that_leaves_the_list_is_archived_before_it_is_purged(tables):
    site = tables.create(SECRETS + 'alter table part alter "Pass word" set not null').site
    before = site.texts(), site.texts("part")
    archive(omitting(tables).site, last=DAY1)
    omitting(tables, [], [])
    assert only(site.purge(last=DAY1), Failed)
    assert len(site.ids()) == 30
    run(site, last=DAY1)
    assert site.ids() == LATER
    assert restore(site, DAY1, DAY1, into=None).notes == ()
    assert (site.texts(), site.texts("part")) == before


def test_a_column_that_joins_the_list_is_missing_from_the_next_revision(tables):
    site = tables.create(SECRETS).site
    archive(omitting(tables, [], []).site, last=DAY1)
    run(omitting(tables).site, last=DAY1)
    assert site.ids() == LATER
    assert ["token" in site.records(revision=n)[0] for n in (0, 1)] == [True, False]


def test_a_rewrite_between_the_snapshot_and_the_lock_is_noticed(tables):
    site = omitting(tables.create(SECRETS)).site.configure(limits={"lock_timeout": "30s"})
    with site.services() as services, ThreadPoolExecutor(1) as pool:
        with services.database.transaction("read") as transaction:
            source = inspect_source(transaction, services.config, "log")

        def count():
            opening = [source.lock("access share")]
            with services.database.transaction("snapshot", opening) as transaction:
                return transaction.value(psycopg.sql.SQL("select count(*) from part"))

        with psycopg.connect(site.url) as other:
            other.execute("alter table part alter due type text")
            counted = pool.submit(count)
            until(site.blocked_sessions)
        with pytest.raises(DatabaseUnavailable):
            counted.result()
        assert count() == 30
