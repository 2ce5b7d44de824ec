import pytest

from retention_assets.run.outcomes import Failed
from tests.support.site import only
from tests.tables.tables import ANY_CASE, LOG, PARTS, child


@pytest.mark.parametrize("action", ["restrict", "cascade"])
def test_children_three_deep_go_with_their_record(both_ways, action):
    both_ways.create(f"""{LOG}
        update log set state = 'pending', due = false where id = 7;
        create table a (id int primary key, up int references log on delete {action}, due bool);
        create table b (id int primary key, up int references a on delete {action}, due bool);
        create table c (id int primary key, up int references b on delete {action}, due bool);
        create table d (id int primary key, up int references log on delete {action}, due bool);
        insert into a select id * 2 + n, id, due from log, generate_series(0, 1) n where id % 4 > 0;
        insert into b select id * 2 + n, id, due from a, generate_series(0, 1) n where id % 3 > 0;
        insert into c select id, id, due from b;
        insert into d select id, id, due from log""")
    up = {"up": "id"}
    children = {"a": child("a", up, b=child("b", up, c=child("c", up))), "d": child("d", up)}
    both_ways.configure(final_when="state = 'done'", children=children).assert_purges()


def test_a_child_needs_no_key_foreign_key_or_index_and_keeps_its_duplicates(both_ways):
    both_ways.create(f"""{LOG}
        create table part (log_id bigint, tag text, due bool);
        insert into part select id, (array['b', 'a', null])[n % 3 + 1], due
        from log, generate_series(1, 6) n;
        insert into part values (null, 'loose', false), (99, 'orphan', false)""")
    both_ways.configure(children=PARTS).assert_purges()


@pytest.mark.parametrize("index", ["unique index", "index"])
def test_a_child_may_join_on_a_column_that_is_not_the_key(both_ways, index):
    both_ways.create(f"""{LOG}
        alter table log add trace varchar(9);
        update log set trace = 't' || id where id % 5 > 0;
        create {index} on log (trace);
        create table part (trace text, due bool);
        create index on part (trace);
        insert into part select trace, due and trace is not null from log""")
    both_ways.configure(children={"parts": child("part", {"trace": "trace"})}).assert_purges()


def test_a_composite_join_takes_only_rows_that_match_in_every_column(both_ways):
    both_ways.create(f"""{LOG}
        alter table log add x int, add y int, add unique (x, y);
        update log set x = id % 6, y = id / 6;
        create table part (b int, a int, due bool, foreign key (a, b) references log (x, y));
        create index on part (a, b);
        insert into part select y, x, due from log""")
    both_ways.configure(children={"parts": child("part", {"a": "x", "b": "y"})}).assert_purges()


def test_a_join_that_ignores_case_takes_every_spelling(both_ways):
    both_ways.create(f"""{LOG} create extension citext;
        alter table log add name citext unique;
        update log set name = 'Ab' || id;
        create table part (name citext references log (name) on delete cascade, due bool);
        create index on part (name);
        insert into part select upper(name), due from log union all select lower(name), due from log
        """)
    both_ways.configure(children={"parts": child("part", {"name": "name"})}).assert_purges()


def test_a_child_that_a_later_row_shares_is_refused(both_ways):
    both_ways.create(f"""{LOG}
        alter table log add trace int;
        update log set trace = case id when 30 then 3 else id end;
        create table part (trace int, due bool);
        insert into part values (3, false)""")
    both_ways.configure(children={"parts": child("part", {"trace": "trace"})})
    both_ways.assert_refuses("part belong to several rows of log", "trace")


@pytest.mark.parametrize(
    ("ours", "theirs", "words"),
    [
        ("text", "int", "operator does not exist"),
        ('text collate "C"', 'text collate "en-x-icu"', "collation"),
        ("text", "text collate any_case", "collation"),
        ("text collate any_case", "text", "collation"),
    ],
)
def test_a_join_between_columns_that_compare_differently_is_refused(tables, ours, theirs, words):
    tables.create(f"""{LOG} {ANY_CASE}
        alter table log add name {theirs} unique;
        update log set name = id;
        create table part (name {ours}, due bool);
        insert into part values (1, false)""")
    tables.configure(children={"parts": child("part", {"name": "name"})})
    tables.assert_refuses("sources.log", "part", words)


@pytest.mark.parametrize(
    ("children", "words"),
    [
        ({"state": child("part", {"log_id": "id"})}, "also a column"),
        ({"a.b": child("part", {"log_id": "id"})}, "may not contain a dot"),
        ({"parts": child("part", {"id": "log_id"})}, "part has no column id"),
        ({"parts": child("Part", {"log_id": "id"})}, "Did you mean public.part?"),
        ({"again": child("log", {"id": "id"})}, "twice"),
    ],
)
def test_a_child_that_does_not_fit_is_refused(tables, children, words):
    tables.create(f"{LOG} create table part (log_id int)")
    tables.configure(children=children).assert_refuses(words)


def test_a_large_child_is_refused_until_it_has_the_index_that_the_error_names(tables):
    tables.create(f"""{LOG}
        create table part (log_id int, due bool, filler char(1000))
            with (fillfactor = 10, autovacuum_enabled = false);
        insert into part select id, due from log;
        insert into part select null, false, '' from generate_series(1, 8400);
        delete from part where filler is not null""")
    message = tables.configure(children=PARTS).assert_refuses("too large to join without an index")
    tables.site.sql(message.partition("Run: ")[2])
    tables.assert_purges()


def test_a_bad_child_name_fails_its_own_source_and_no_other(site):
    site.install_log()
    site.sql("create table job (like log including all); create table part (job_id int)")
    children = {"a.b": child("part", {"job_id": "id"})}
    job = {"table": "job", "time_column": "at", "children": children}
    site.configure(sources=site.settings["sources"] | {"job": job})
    assert [failed.source for failed in only(site.run(), Failed)] == ["job"]
    assert site.ids() == []
