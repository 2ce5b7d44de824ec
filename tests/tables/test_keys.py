import pytest

from tests.tables.tables import ANY_CASE, LOG

MIXED = "(array['a', 'B', 'é', ' ', '''', '\\', '{,%s', 'Z'])[n % 8 + 1] || n"


@pytest.mark.parametrize(
    ("columns", "key", "values"),
    [
        ("id uuid", "id", "md5(n::text)::uuid"),
        ("id text", "id", MIXED),
        ('id text collate "en-x-icu"', "id", MIXED),
        ("id text collate any_case", "id", MIXED),
        ("id ext.citext", "id", MIXED),
        ("id char(12)", "id", MIXED),
        ("id bytea", "id", "sha256(int4send(n))"),
        ("tenant mood, id int", "tenant, id", "(enum_range(null::mood))[n % 2 + 1], n / 2"),
        ("id int", "id, at", "n"),
    ],
)
def test_rows_that_share_a_time_are_cut_into_blocks_by_any_key(both_ways, columns, key, values):
    prelude = {
        "any_case": ANY_CASE,
        "citext": "create schema ext; create extension citext schema ext;",
        "mood": "create type mood as enum ('up', 'down');",
    }
    both_ways.create(f"""
        {"".join(script for word, script in prelude.items() if word in columns)}
        create table log ({columns}, at timestamptz, due bool, primary key ({key}));
        insert into log select {values}, case when n % 5 > 0 then $noon else $end end, n % 5 > 0
        from generate_series(1, 50) n""")
    both_ways.configure().assert_purges()
    assert len(both_ways.site.manifests()[0]["blocks"]) >= 4


def test_a_unique_index_serves_as_the_key(both_ways):
    both_ways.create(f"""{LOG} alter table log drop constraint log_pkey;
                         create unique index on log (id) include (state)""")
    both_ways.configure(key="id").assert_purges()


@pytest.mark.parametrize(
    ("script", "key", "words"),
    [
        ("create index on log (id)", "id", "not unique"),
        ("create unique index on log (id) where due", "id", "not unique"),
        ("create unique index on log (id, at)", "id", "not unique"),
        ("create unique index on log (id, lower(state))", "id", "not unique"),
        (
            "create unique index on log (id); alter table log alter id drop not null",
            "id",
            "nullable",
        ),
        ("", "uid", "no column uid"),
    ],
)
def test_a_key_that_may_repeat_is_refused(tables, script, key, words):
    tables.create(f"{LOG} alter table log drop constraint log_pkey; {script}")
    tables.configure(key=key).assert_refuses(words)
