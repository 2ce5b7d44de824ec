import shutil

import pandas as pd
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from psycopg import sql

from retention_assets import read_archive
from retention_assets.errors import ConfigError, Refused
from retention_assets.run.outcomes import Failed
from tests.query.support import assert_readers_are_exact
from tests.restore.support import archive, restore, run
from tests.restore.values import TYPES, VALUES, add_columns, add_every_value, insert
from tests.support.site import DAY1, DAY3, at, only

ODD_SETTINGS = {
    "timezone": "Asia/Kathmandu",
    "datestyle": "SQL, DMY",
    "intervalstyle": "sql_standard",
    "extra_float_digits": "-5",
    "bytea_output": "escape",
    "search_path": "Odd Schema",
    "array_nulls": "off",
    "standard_conforming_strings": "off",
    "quote_all_identifiers": "on",
    "client_encoding": "LATIN1",
}


def assert_round_trip(site, tables=("log",)):
    before = [site.texts(table) for table in tables]
    run(site)
    assert [site.texts(table) for table in tables] == [[] for _ in tables]
    restore(site)
    assert [site.texts(f"back.{table}") for table in tables] == before
    restore(site, into=None)
    assert [site.texts(table) for table in tables] == before


@pytest.fixture
def every_value(site):
    site.install_log(rows=0).sql(TYPES)
    add_every_value(site, at(DAY1))
    return site


def test_every_kind_of_value_survives_here_and_in_an_empty_database(every_value, new_site):
    assert_round_trip(every_value)
    empty = new_site()
    for _ in range(2):
        assert restore(empty).notes == (
            "back.log.of regclass was regclass, and is restored as text.",
        )
        assert empty.texts("back.log") == every_value.texts()
    frame = pd.concat(read_archive("log", DAY1, DAY3, every_value.file))
    assert frame["id"].tolist() == every_value.ids()
    assert frame["of text"].dropna().tolist() == VALUES["text"]


def test_the_settings_of_the_role_change_neither_digest_nor_restore(every_value):
    site = every_value
    archive(site)
    (plain,) = site.manifests()
    database = sql.Identifier(site.db.info.dbname)
    for name, value in ODD_SETTINGS.items():
        alter = sql.SQL("alter role current_user in database {} set {} = {}")
        site.sql(alter.format(database, sql.SQL(name), value))
    site.configure(instance_id="odd", store={"url": (site.store / "odd").as_uri()})
    site.store /= "odd"
    assert_round_trip(site)
    (odd,) = site.manifests()
    assert odd["content_sha256"] == plain["content_sha256"]
    assert (odd["tables"], odd["types"]) == (plain["tables"], plain["types"])


@pytest.mark.slow
def test_a_value_of_50_mb_survives(site):
    site.install_log(rows=2)
    site.sql(r"update log set note = repeat(E'0123456\n\\' || '\"', 5000000) where id = 1")
    digests = "select id, length(note), md5(t::text) from {} t order by id"
    before = site.sql(digests.format("log"))
    assert before[0][1] >= 50_000_000
    run(site)
    restore(site)
    assert site.sql(digests.format("back.log")) == before


def test_a_table_of_many_columns_survives(site):
    site.install_log(rows=2)
    kinds = ["int default 7", "json default 'null'", "text", "int[] default '[0:0]={1}'"]
    site.sql("alter table log " + ", ".join(f"add c{n} {kinds[n % 4]}" for n in range(200)))
    assert_round_trip(site)


def test_a_json_null_survives_in_a_domain_that_is_not_null(site):
    site.install_log(rows=1)
    site.sql("create domain doc as jsonb not null; alter table log add doc doc default 'null'")
    assert_round_trip(site)


@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
def test_a_database_that_is_not_utf8_gives_utf8_and_takes_it_back(new_site, encoding):
    site = new_site(encoding).install_log(rows=0)
    add_columns(site, "log", {"né": "json", "b": "jsonb"})
    insert(site, "log", 1, at(DAY1), "done", "café \x01", '["é", "\\u4e2d"]', '["é\\u0001"]')
    assert_round_trip(site)
    assert site.records()[0]["note"] == "café \x01"
    other = new_site()
    restore(other)
    assert other.texts("back.log") == site.texts()


def test_bytes_that_are_no_text_stop_the_day_and_stay_online(new_site):
    site = new_site("SQL_ASCII").install_log(rows=2)
    site.sql(r"update log set note = convert_from('\x736563726574e9', 'SQL_ASCII') where id = 1")
    failed = only(site.run(), Failed)[0]
    assert "cannot be converted to UTF-8" in str(failed.error)
    assert "secret" not in str(failed.error)
    assert site.ids() == [1, 2]


def test_names_that_postgresql_would_cut_short_are_refused(new_site):
    site = new_site("LATIN1").install_log(rows=1)
    add_columns(site, "log", {"é" * 40: "int default 7"})
    assert_round_trip(site)
    with pytest.raises(Refused, match="too long in this database's encoding"):
        restore(new_site())
    children = {"x" * 64: {"table": "log", "join": {"id": "id"}}}
    with pytest.raises(ConfigError, match="over 63 bytes"):
        site.install(log={"table": "log", "time_column": "at", "children": children})


TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=12)
JSON_STRING = st.lists(
    st.sampled_from([r"\\", r"\ud83d", r"\uDE00", r"\u0000", r"\u0041", r"\"", "u0000", "é", r"\n"])
).map(lambda parts: f'"{"".join(parts)}"')
SPACE = st.sampled_from(["", "", " ", "\n", "\t", "\r\n"])
JSON = st.recursive(
    JSON_STRING | st.sampled_from(["null", "1.0", "-0", "true"]),
    lambda inner: (
        st.tuples(SPACE, inner, SPACE).map("".join)
        | st.tuples(inner, inner).map(lambda pair: "[{},{}]".format(*pair))
        | st.tuples(JSON_STRING, inner).map(lambda pair: "{{{0}:{1},{0}:2}}".format(*pair))
    ),
    max_leaves=4,
)
RANDOM = {
    "text": TEXT,
    "json": JSON,
    "bigint": st.integers(-(2**63), 2**63 - 1).map(str),
    "numeric": st.decimals(allow_nan=False).map(str),
    "double precision": st.floats().map(repr),
    "bytea": st.binary(max_size=8).map(lambda value: "\\x" + value.hex()),
    "timestamptz": st.datetimes().map(str),
}
NAMES = st.sampled_from(["c0", "x", "t", "line", "select", "%s", "{v}", "$1", 'a"b']) | TEXT.filter(
    lambda name: name not in ("", "id", "at", "up", "children", "$exact")
)


@st.composite
def tables(draw):
    """Each column's definition, and some rows."""
    kinds = st.sampled_from(list(RANDOM)) | st.sampled_from(list(VALUES))
    columns = draw(st.dictionaries(NAMES, st.tuples(kinds, st.booleans()), min_size=1, max_size=8))
    values = [
        st.sampled_from(VALUES[kind] + [None] * nullable) | RANDOM.get(kind, st.nothing())
        for kind, nullable in columns.values()
    ]
    definitions = {
        n: kind + " not null" * (not nullable) for n, (kind, nullable) in columns.items()
    }
    return definitions, draw(st.lists(st.tuples(*values), min_size=1, max_size=12))


@pytest.fixture
def typed(site):
    site.sql(TYPES)
    return site.configure(start_date=DAY3, limits={"batch_rows": 4})


@settings(
    max_examples=10,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],  # shrinking through a database takes minutes
    suppress_health_check=list(HealthCheck),
)
@given(parent=tables(), child=tables(), keyed=st.booleans())
def test_any_table_comes_back_as_it_was(typed, parent, child, keyed):
    site = typed
    shutil.rmtree(site.store, ignore_errors=True)
    site.sql(f"""
        drop schema if exists back, ledger cascade; drop table if exists child, log;
        create table log (id int primary key, at timestamptz);
        create table child (up int references log {", id int primary key" * keyed});
        create index on child (up)""")
    add_columns(site, "log", parent[0])
    add_columns(site, "child", child[0])
    for n, row in enumerate(parent[1]):
        insert(site, "log", n, at(DAY3), *row)
    for n, row in enumerate(child[1] * 2):
        insert(site, "child", n // 3 % len(parent[1]), *[n] * keyed, *row)
    children = {"children": {"table": "child", "join": {"up": "id"}}}
    site.configure(database={"ledger_schema": "ledger"})
    site.install(log={"table": "log", "time_column": "at", "children": children})
    assert_round_trip(site, ("log", "child"))
    assert_readers_are_exact(site, "log", "child")
