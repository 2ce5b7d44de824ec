import gzip
import json
from datetime import date, timedelta

import pytest
from isal import igzip_lib

from retention_assets.errors import ConfigError
from retention_assets.run.outcomes import Archived, Failed, Gated
from tests.support.site import DAY1, DAY2, TODAY, at, only


def test_a_record_holds_its_children_and_pending_rows_are_archived_too(site):
    site.install_example(rows=25, pending=3, days=[DAY1])
    assert not only(site.archive(), Failed)

    events = site.records(source="audit")
    assert [event["id"] for event in events] == site.ids("tb_audit_event")
    assert [r["id"] for e in events for r in e["resources"]] == site.ids("tb_audit_event_resource")
    assert all(r["audit_event_id"] == e["id"] for e in events for r in e["resources"])
    assert site.manifests(source="audit")[0]["child_counts"] == {"resources": 50}
    archived = sorted(site.records(source="integration"), key=lambda record: record["id"])
    site.sql("set timezone = 'UTC'")
    online = site.sql("select to_jsonb(t) from tb_integration_log t order by id")
    assert archived == [row[0] for row in online]
    assert site.manifests(source="integration")[0]["pending_count"] == 3


def test_a_day_runs_from_midnight_to_midnight_in_the_zone(site):
    site.install_log(rows=0)
    tick = timedelta(microseconds=1)
    for instant in (at(DAY1, 0) - tick, at(DAY1, 0), at(DAY2, 0) - tick, at(DAY2, 0)):
        site.sql("insert into log (at) values (%s)", instant)
    site.archive()
    assert [record["id"] for record in site.records(DAY1)] == [2, 3]
    assert [record["id"] for record in site.records(DAY2)] == [4]


@pytest.mark.parametrize(("day", "hours"), [(date(2025, 3, 30), 23), (date(2025, 10, 26), 25)])
def test_a_day_on_which_the_clocks_change_is_whole(site, day, hours):
    site.configure(timezone="Europe/Berlin", start_date=day).install_log(rows=0)
    site.sql(
        "insert into log (at) select generate_series(%s::timestamptz, %s, '1 hour')",
        day - timedelta(2),
        day + timedelta(2),
    )
    site.archive(last=day)
    assert len(site.records(day)) == hours


@pytest.mark.parametrize("day", [TODAY, TODAY + timedelta(1)])
def test_today_and_later_days_are_refused(site, day):
    site.install_log(days=[TODAY])
    with pytest.raises(ConfigError, match="is not over"):
        site.run(first=day)
    assert len(site.ids()) == 30
    assert not site.store.exists()


def test_an_empty_day_gets_a_manifest_and_a_valid_object(site):
    site.install_log(rows=0).archive()
    assert site.manifests()[0]["record_count"] == 0
    assert gzip.decompress(site.files(kind="jsonl.gz")[0].read_bytes()) == b""


def test_an_unchanged_day_reuses_its_revision_and_adds_no_fact(site):
    site.install_log().archive()
    site.sql("update log set note = note where id = 4")
    site.archive(reverify=True)
    before = site.sql("select r::text from tb_log_archive_run r order by 1"), site.files(kind="*")

    outcomes = site.archive(reverify=True)

    assert [archived.reused for archived in only(outcomes, Archived)] == [True] * 3
    after = site.sql("select r::text from tb_log_archive_run r order by 1"), site.files(kind="*")
    assert after == before
    assert len(site.manifests()) == 1


@pytest.mark.parametrize(
    "change",
    [
        "update log set note = 'edited' where id = 17",
        "update log set note = 'edited' where id = 5",
        "update log set state = 'done' where id = 5",
        "insert into log (at) select at from log where id = 17",
        "delete from log where id = 17",
    ],
)
def test_other_content_makes_a_new_revision_and_the_old_one_stays(site, change):
    site.install_log().sql("update log set state = 'pending' where id = 5")
    site.archive()
    first = {path: path.read_bytes() for path in site.files(kind="*")}
    site.sql(change)

    site.archive()

    one, two = site.manifests()
    assert (one["revision"], two["revision"]) == (1, 2)
    assert site.store / two["previous_manifest_key"] == site.files()[0]
    assert all(path.read_bytes() == content for path, content in first.items())
    archived = sorted((r["id"], r["state"], r["note"]) for r in site.records())
    assert archived == site.sql("select id, state, note from log order by id")


def test_rows_that_share_one_time_are_still_cut_into_blocks(site):
    site.install_log(rows=0)
    site.sql("insert into log (at) select %s from generate_series(1, 200)", at(DAY1))
    site.sql("insert into log (at) values (%s), (%s)", at(DAY1, 1), at(DAY1, 20))
    assert not only(site.run(), Failed)
    assert max(block["final_counts"][0] for block in site.manifests()[0]["blocks"]) <= 20
    assert sorted(record["id"] for record in site.records()) == list(range(1, 203))
    assert site.ids() == []


def test_blocks_are_bounded_in_bytes_even_when_wide_rows_come_late(site):
    site.configure(limits={"batch_rows": 5000}).install_log(rows=300)
    site.sql("update log set note = repeat('x', 1000000) where id > 270")
    assert not only(site.run(), Failed)
    blocks = site.manifests()[0]["blocks"]
    assert max(block["final_bytes"] for block in blocks) <= 12 * 2**20
    assert [record["id"] for record in site.records()] == list(range(1, 301))


def test_the_ledger_holds_no_content(site):
    site.install_log().sql("update log set note = 'the secret'")
    site.run()
    tables = site.sql("select tablename from pg_tables where tablename like 'tb_log_archive%'")
    assert "secret" not in json.dumps([site.texts(table) for (table,) in tables])
    assert site.entry().record_count == 30


def test_lines_follow_time_and_key_wherever_the_rows_lie(site):
    site.install_log(rows=5).sql("update log set note = note where id = 1")
    site.archive()
    assert [record["id"] for record in site.records()] == [1, 2, 3, 4, 5]


def test_a_join_between_types_that_compare_differently_is_refused(site):
    site.sql("""create extension citext;
                create table log (id text primary key, at timestamptz not null);
                create table item (id int primary key, log_id citext)""")
    children = {"items": {"table": "item", "join": {"log_id": "id"}}}
    with pytest.raises(ConfigError, match=r"item cannot be joined to log.*citext"):
        site.install(log={"table": "log", "time_column": "at", "children": children})


def test_a_compressor_that_alters_a_line_leaves_no_revision(site, monkeypatch):
    compress = igzip_lib.compress
    monkeypatch.setattr(
        igzip_lib, "compress", lambda lines, *rest: compress(lines.replace(b"15", b"51"), *rest)
    )
    (failed,) = only(site.install_log().run(last=DAY1), Failed)
    assert "compressed and inflated" in str(failed.error)
    assert (len(site.ids()), site.files(kind="*")) == (30, [])


@pytest.mark.parametrize("indexed", [True, False])
@pytest.mark.parametrize("workers", [3, 32])
def test_workers_share_out_a_day_without_gap_or_overlap(site, indexed, workers):
    site.configure(limits={"workers": workers, "batch_rows": 100}).install_log(rows=0)
    every_minute = "select %s + n * interval '1 minute' from generate_series(-1, 1440) n"
    site.sql(f"insert into log (at) {every_minute}", at(DAY1, 0))
    site.sql("update log set state = 'pending' where id in (100, 1400)")
    if not indexed:
        site.sql("drop index log_at_idx")
    (gated,) = only(site.run(last=DAY1), Gated)
    assert (gated.pending, gated.oldest_pending) == (2, at(DAY1, 98 / 60))
    assert (site.ids(), len(site.records())) == ([1, 100, 1400, 1442], 1440)


def test_a_long_line_among_short_ones_is_archived_with_them(site):
    site.configure(limits={"batch_rows": 50_000}).install_log(rows=300)
    site.sql("update log set note = repeat('long ', 20000) where id = 250")
    assert not only(site.run(last=DAY1), Failed)
    assert [len(record["note"]) for record in site.records()][248:251] == [8, 100_000, 8]
