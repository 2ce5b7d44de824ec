import json
import pickle
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from importlib.util import find_spec

import psycopg
import pytest
from psycopg import IsolationLevel
from psycopg.pq import TransactionStatus
from psycopg.rows import dict_row, scalar_row

from retention_assets.demo import data
from retention_assets.errors import ConfigError
from retention_assets.online import Archived, InvalidCursor, InvalidQuery, Online
from retention_assets.online.reader import _encode_cursor
from tests.support.site import DAY1, DAY2, DAY3, ZONE, at


def ids(page):
    return [item["id"] for item in page.items]


def walk(read, *arguments, **options):
    items, cursor = [], None
    while True:
        page = read(*arguments, cursor=cursor, **options)
        assert page.items
        items += page.items
        if not (cursor := page.next_cursor):
            return items


@pytest.fixture
def online(site):
    """Ids 1 to 15, five a day. Id 2 is pending."""
    site.install_log(rows=5, days=(DAY1, DAY2, DAY3))
    site.sql("update log set state = null where id = 2")
    return Online(site.file)


def test_answers_start_at_the_boundary_and_carry_it(site, online):
    before = online.page(site.db, "log")
    assert ids(before) == list(range(15, 0, -1))
    assert before.retention.online_from is None
    assert online.pending(site.db, "log").items == []

    site.run(last=DAY1)

    window = {"online_from": at(DAY2, 0), "archived_before": at(DAY2, 0), "timezone": ZONE}
    page, overview = online.page(site.db, "log"), online.overview(site.db, "log")
    timeline = online.timeline(site.db, "log", {"note": "note 2"})
    empty = online.page(site.db, "log", where={"note": None})
    assert ids(page) == list(range(15, 5, -1))
    assert ids(timeline) == [7, 12]
    assert (overview.total, overview.pending, overview.groups) == (10, 0, [])
    assert (empty.items, empty.next_cursor) == ([], None)
    assert online.overview(site.db, "log", where={"id": 0}, by="note").groups == []
    for answer in (page, overview, timeline, empty):
        assert answer.retention.model_dump() == window
        assert set(json.loads(answer.model_dump_json())["retention"]) == set(window)
    assert ids(online.page(site.db, "log", start=at(DAY2, 0), end=at(DAY3, 0))) == [10, 9, 8, 7, 6]


def test_a_range_before_or_across_the_boundary_is_archived(site, online):
    site.run(last=DAY1)
    boundary = at(DAY2, 0)
    ranges = [
        {"start": at(DAY1, 0), "end": boundary},
        {"start": boundary - timedelta(microseconds=1)},
        {"start": at(DAY1), "end": at(DAY3)},
        {"end": boundary},
    ]
    for bounds in ranges:
        for read, more in (
            (online.page, ()),
            (online.overview, ()),
            (online.timeline, [{"id": 2}]),
        ):
            with pytest.raises(Archived) as caught:
                read(site.db, "log", *more, **bounds)
            assert caught.value.retention.online_from == boundary
    body = pickle.loads(pickle.dumps(caught.value)).body()
    assert body["code"] == "archived"
    assert datetime.fromisoformat(body["retention"]["online_from"]) == boundary


def test_a_cursor_that_a_purge_has_overtaken_is_archived(site, online):
    behind = online.page(site.db, "log", limit=3, newest_first=False).next_cursor
    ahead = online.page(site.db, "log", limit=7, newest_first=False).next_cursor
    downwards = online.page(site.db, "log", limit=11).next_cursor
    site.run(last=DAY1)
    with pytest.raises(Archived):
        online.page(site.db, "log", cursor=behind, newest_first=False)
    with pytest.raises(Archived):
        online.page(site.db, "log", cursor=downwards)
    assert ids(online.page(site.db, "log", cursor=ahead, newest_first=False, limit=2)) == [8, 9]


def test_bad_input_is_refused_and_the_transaction_goes_on(site, online):
    good = online.page(site.db, "log", limit=1).next_cursor
    other_order = online.page(site.db, "log", limit=1, newest_first=False).next_cursor
    made_up = _encode_cursor("log ('at', 'id') True", ["'); select 1; --", "x"])
    with site.db.transaction():
        site.sql("update log set note = 'mine' where id = 1")
        for cursor in ("", "!", "é", 7, good[:-2], good[1:], good + "A", other_order):
            with pytest.raises(InvalidCursor):
                online.page(site.db, "log", cursor=cursor)
        for message, options in [
            ("time zone", {"start": datetime(2026, 1, 1)}),
            ("time zone", {"end": DAY1}),
            ("is after", {"start": at(DAY2), "end": at(DAY1)}),
            *(("1 to 1000", {"limit": limit}) for limit in (0, 1001, "5", None)),
            ("no column 'nope'", {"where": {"nope": 1}}),
            *(
                ("does not fit", {"where": {"id": v}})
                for v in ("x", "\0", "\ud800", object(), True)
            ),
            ("does not fit", {"cursor": made_up}),
        ]:
            with pytest.raises(InvalidQuery, match=message):
                online.page(site.db, "log", **options)
        with pytest.raises(InvalidQuery):
            online.timeline(site.db, "log", {})
        with pytest.raises(ConfigError, match="no source 'nope'"):
            online.page(site.db, "nope")
        assert online.page(site.db, "log", where={"note": "' or true -- {x} %s \\"}).items == []
        assert ids(online.page(site.db, "log", where={"note": "mine"})) == [1]
    assert site.value("select note from log where id = 1") == "mine"


def test_pending_rows_behind_the_boundary_have_their_own_listing(site, online):
    site.sql("update log set state = 'open' where id in (4, 8, 14)")
    site.run(last=DAY2)
    whole = walk(online.pending, site.db, "log", limit=2)
    assert [item.row["id"] for item in whole] == [2, 4, 8]
    first = online.pending(site.db, "log", keys_only=True).items[0]
    assert first.model_dump() == {
        "time": at(DAY1) + timedelta(seconds=2),
        "key": {"id": "2"},
        "row": None,
    }


def test_a_timeline_matches_one_child_row_and_nests_them_all(site):
    site.install_example(rows=4, pending=1, days=(DAY1,))
    site.sql("""insert into tb_audit_event_resource (audit_event_id, resource_type, resource_id)
                values (3, 'order', 'order-1'), (3, 'order', 'order-1'), (4, 'note', 'order-1')""")
    online = Online(site.config)
    order = {"resources.resource_type": "order", "resources.resource_id": "order-1"}
    page = online.timeline(site.db, "audit", order)
    assert [(item["id"], len(item["resources"])) for item in page.items] == [(1, 2), (3, 4)]
    assert online.overview(site.db, "audit", where=order).total == 2
    counts = online.overview(site.db, "integration", by="result")
    assert (counts.total, counts.pending) == (4, 1)
    groups = [(group.value, group.total, group.pending) for group in counts.groups]
    assert groups == [("success", 2, 0), ("failure", 1, 0), ("pending", 1, 1)]


TIMES = {
    "timestamptz": ("t", {}),
    "timestamp": ("t at time zone 'America/New_York'", {"time_zone": "America/New_York"}),
    "date": (f"t at time zone '{ZONE}'", {}),
    "int4": ("extract(epoch from t)", {"time_unit": "s"}),
    "int8": ("extract(epoch from t) * 1e9 + 1", {"time_unit": "ns"}),
    "numeric": ("extract(epoch from t) * 1e3 + 0.000000000000001", {"time_unit": "ms"}),
    "float8": ("extract(epoch from t) + 0.1234567", {"time_unit": "s"}),
}


def test_every_kind_of_time_pages_through_ties_by_a_composite_key(site):
    site.sql('create schema "Odd {s}"')
    sources = {}
    for kind, (value, settings) in TIMES.items():
        table = f'"Odd {{s}}"."T % {kind}"'
        site.sql(f"""
            create table {table} ("when" {kind}, "group" text, id int, primary key ("group", id));
            insert into {table} select {value}, g, d * 10 + n
            from unnest(array['{at(DAY1)}', '{at(DAY2)}', '{at(DAY3)}', null]::timestamptz[])
                 with ordinality days (t, d), unnest(array['a''"', 'b', 'other']) g,
                 generate_series(1, 2) n""")
        sources[kind] = settings | {
            "table": f"Odd {{s}}.T % {kind}",
            "time_column": "when",
            "where": "\"group\" not like 'oth%' -- {scope}",
            "final_when": "id <> 12",
        }
    site.configure(database={"ledger_schema": "Odd {s}"}).install(**sources).run(last=DAY1)
    expected = [(g, d + n) for d in (20, 30) for g in ("a'\"", "b") for n in (1, 2)]
    online = Online(site.file)
    site.sql("set timezone = 'Asia/Kathmandu'; set extra_float_digits = -3")
    for kind in TIMES:
        if kind != "timestamptz":  # which psycopg reads in the ISO style only
            site.sql("set datestyle = 'SQL, DMY'")
        for newest_first in (False, True):
            items = walk(online.page, site.db, kind, limit=3, newest_first=newest_first)
            found = [(item["group"], item["id"]) for item in items]
            assert found == (expected[::-1] if newest_first else expected), kind
        assert online.overview(site.db, kind, end=at(DAY3, 0)).total == 4
        left = walk(online.pending, site.db, kind, limit=1, keys_only=True)
        assert [item.key for item in left] == [{"group": g, "id": "12"} for g in ("a'\"", "b")]
        assert at(DAY1, 0) <= left[0].time < at(DAY2, 0)


def test_the_connection_is_left_as_it_was_found(site):
    site.sql("create function wanted(text) returns bool return $1 <> 'note 1'")
    site.install_log(rows=3, where="wanted(note)")
    state = "select array[current_setting('search_path'), current_setting('extra_float_digits')]"
    factories = [
        {"row_factory": dict_row, "cursor_factory": psycopg.ClientCursor},
        {"row_factory": scalar_row, "cursor_factory": psycopg.RawCursor, "prepare_threshold": 0},
    ]
    states = [(True, None), (False, None), *((False, level) for level in IsolationLevel)]
    for options in factories:
        for autocommit, level in states:
            with psycopg.connect(site.url, autocommit=True, **options) as connection:
                connection.execute("set search_path = nowhere")
                connection.execute("set extra_float_digits = 0")
                connection.autocommit, connection.isolation_level = autocommit, level
                if level:
                    connection.execute(
                        "insert into public.log (id, at, note) values (9, now(), '')"
                    )
                page = Online(site.file).page(connection, "log")
                assert ids(page) == ([9, 3, 2] if level else [3, 2])
                status = TransactionStatus.INTRANS if level else TransactionStatus.IDLE
                assert connection.info.transaction_status == status
                assert connection.autocommit == autocommit
                assert {name: getattr(connection, name) for name in options} == options
                cursor = connection.cursor(row_factory=scalar_row)
                assert cursor.execute(state).fetchone() == ["nowhere", "0"]
                assert site.ids() == [1, 2, 3]
                connection.rollback()


def test_an_older_snapshot_gets_its_own_window_and_all_its_rows(site, online):
    with psycopg.connect(site.url) as old:
        old.isolation_level = IsolationLevel.REPEATABLE_READ
        old.execute("select")
        site.run(last=DAY1)
        assert online.overview(site.db, "log").total == 10
        seen = online.overview(old, "log")
        assert (seen.total, seen.retention.online_from) == (15, None)


def test_a_deep_page_reads_few_rows(site):
    data.create_tables(site.db)
    data.add_integration_rows(site.db, DAY1, ZONE, 3000)
    site.install(**data.SOURCES).sql("analyze tb_integration_log")
    online = Online(site.file)
    cursor = online.page(site.db, "integration", limit=1000).next_cursor
    read = """select seq_tup_read + idx_tup_fetch from pg_stat_xact_user_tables
              where relname = 'tb_integration_log'"""
    with site.db.transaction():
        before = site.value(read)
        page = online.page(site.db, "integration", cursor=cursor, limit=10)
        assert ids(page) == list(range(2000, 1990, -1))
        assert 10 <= site.value(read) - before < 100


def test_no_secret_is_needed_and_a_missing_ledger_is_named(site, online):
    unset = {"env": "NOT_SET_ANYWHERE"}
    site.configure(database={"url": unset, "purge_url": unset}, store={"url": unset})
    assert Online(site.file).overview(site.db, "log", end=datetime.now(UTC)).total == 15
    for damage in ("delete from tb_log_archive_source", "drop view retention_window"):
        site.sql(damage)
        with pytest.raises(ConfigError, match="retention setup"):
            online.page(site.db, "log")


def test_importing_brings_in_nothing_heavy_and_nothing_that_deletes():
    code = "import sys, retention_assets.online; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    modules = ("store", "purge", "graph", "proof")
    ours = {f"retention_assets.{name}" for name in modules}
    assert all(map(find_spec, ours))
    assert "retention_assets.online.reader" in loaded
    assert not loaded & {"dagster", "boto3", "botocore", "pandas", "numpy", *ours}


@pytest.mark.parametrize("omitted", [[], ["secret"]])
def test_pages_of_a_table_with_no_key_skip_no_row_that_shares_its_time(site, omitted):
    site.sql("""create table log (at timestamptz, n int, secret text) partition by list (n);
                create table log_1 partition of log for values in (1);
                create table log_2 partition of log default""")
    for day in (DAY1, DAY2):
        site.sql("insert into log select %s, unnest(array[1, 1, 1, 2, 2, 3, 4])", at(day))
    source = {"table": "log", "time_column": "at", "final_when": "n = 4", "omit_columns": omitted}
    site.install(log=source).run(last=DAY1)
    online = Online(site.file)

    for newest_first in (True, False):
        items = walk(online.page, site.db, "log", limit=2, newest_first=newest_first)
        assert sorted(item["n"] for item in items) == [1, 1, 1, 2, 2, 3, 4]
        assert set(items[0]) == {"at", "n", "secret"} - set(omitted)
    pending = walk(online.pending, site.db, "log", limit=2)
    assert sorted(item.row["n"] for item in pending) == [1, 1, 1, 2, 2, 3]
    assert len(walk(online.pending, site.db, "log", limit=2, keys_only=True)) == 6
