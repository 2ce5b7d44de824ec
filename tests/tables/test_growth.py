"""Cost follows the work. It is measured by PostgreSQL's counters, at a size and ten times that."""

from datetime import timedelta

import psycopg
import pytest

from retention_assets.archive.writer import BLOCK_BYTES
from retention_assets.run.outcomes import Failed
from tests.support.site import DAY1, only, until
from tests.tables.tables import child, with_instants

pytestmark = pytest.mark.slow

ANY_TIME = "$noon + n * interval '1 ms'"


def fill(site, script):
    """In a session of its own, which has reported its counters by the time that it is gone."""
    with psycopg.connect(site.url) as session:
        session.execute(with_instants(script))


def counters(site, name):
    """Rows and pages read, of the tables whose names begin with `name`."""
    others = """select count(*) from pg_stat_activity where pid <> pg_backend_pid()
                and datname = current_database() and backend_type = 'client backend'"""
    until(lambda: not site.value(others))
    query = """select sum(seq_tup_read) + coalesce(sum(entries), 0),
                      sum(heap_blks_hit + heap_blks_read)
               from pg_stat_user_tables t join pg_statio_user_tables using (relid), lateral (
                   select sum(idx_tup_read) as entries from pg_stat_user_indexes i
                   where i.relid = t.relid) i
               where starts_with(t.relname, %s)"""
    return site.sql(query, name)[0]


def cost_of_run(site, name, *sources, **request):
    before = counters(site, name)
    assert not only(site.run(*sources, **request), Failed)
    return [int(after - first) for first, after in zip(before, counters(site, name), strict=True)]


def test_a_backlog_with_no_time_index_is_scanned_no_more_often_than_a_day(site):
    costs = []
    with psycopg.connect(site.url.rpartition("/")[0] + "/postgres") as older:
        older.execute("select pg_current_xact_id()")  # an open write transaction elsewhere
        for name, days in (("few", 2), ("many", 20)):
            fill(
                site,
                f"""create table {name} (id int primary key, tenant int, at timestamptz not null,
                                         filler char(300)) with (autovacuum_enabled = false);
                    create index on {name} (tenant, at);
                    insert into {name}
                    select n, n % 5, {ANY_TIME} - n % {days} * interval '1 day', ''
                    from generate_series(1, {days * 200}) n order by md5(n::text)""",
            )
            first = DAY1 - timedelta(days - 1)
            site.configure(limits={"batch_rows": 100}, start_date=first)
            source = {"table": name, "time_column": "at", "where": "id > 0"}
            site.install(**{name: source, f"{name}_too": source | {"where": "id < 0"}})
            costs.append(cost_of_run(site, name, name, last=DAY1))
            assert site.ids(name) == []
    # Ten times the days also scatter a day over more pages, up to one for each row.
    assert costs[1][0] <= costs[0][0] * 11
    assert costs[1][0] <= 4 * 20 * 200
    assert costs[1][1] <= 14 * 20 * 200


@pytest.mark.parametrize(
    ("columns", "rest", "time"),
    [
        ("id uuid primary key, at date", "; create index on {t} (at)", "$noon"),
        ("id uuid primary key, at timestamptz", "; create index on {t} (at)", "$noon"),
        ("id uuid primary key, at timestamptz", "", "$noon + n % 3 * interval '1 s'"),
        ("id uuid, at timestamptz", "; create index on {t} (at)", "$noon"),
        (
            "id uuid, at date, primary key (id, at)",
            """partition by range (at); create table {t}_all partition of {t} default;
               create index on {t} (at)""",
            "$noon",
        ),
    ],
    ids=["date", "one time", "no index", "no key", "partitioned"],
)
def test_rows_that_share_a_time_cost_no_more_each_when_there_are_more(site, columns, rest, time):
    costs = []
    for name, rows in (("few", 2000), ("many", 20_000)):
        fill(
            site,
            f"""create table {name} ({columns}) {rest.format(t=name)};
                insert into {name} select md5(n::text)::uuid, {time}
                from generate_series(1, {rows}) n""",
        )
        site.configure(limits={"batch_rows": 500})
        site.install(**{name: {"table": name, "time_column": "at"}})
        costs.append(cost_of_run(site, name, last=DAY1))
        assert site.ids(name) == []
        assert len(site.manifests(source=name)[0]["blocks"]) >= rows / 1000
    assert costs[1][0] <= costs[0][0] * 13
    assert costs[1][1] <= 12 * 20_000


def test_a_child_joined_on_a_tenant_and_an_id_costs_the_same_under_more_history(site):
    costs = []
    for name, days in (("few", 2), ("many", 20)):
        fill(
            site,
            f"""create table {name} (tenant int, id int, at timestamptz not null,
                                     primary key (tenant, id));
                create table {name}_part (tenant int, log_id int);
                create index on {name} (at); create index on {name}_part (tenant, log_id);
                insert into {name} select n % 3, n, {ANY_TIME} + n / 500 * interval '1 day'
                from generate_series(0, {days * 500 - 1}) n;
                insert into {name}_part select tenant, id from {name}, generate_series(1, 2)
                order by id; analyze {name}, {name}_part""",
        )
        children = {"parts": child(f"{name}_part", {"tenant": "tenant", "log_id": "id"})}
        site.configure(limits={"batch_rows": 100})
        site.install(**{name: {"table": name, "time_column": "at", "children": children}})
        costs.append(cost_of_run(site, name, last=DAY1))
        assert site.value(f"select count(*) from {name}_part") == (days - 1) * 1000
    assert all(0 < more <= less * 1.3 for less, more in zip(*costs, strict=True)), costs


@pytest.mark.parametrize(
    ("kind", "large", "size", "layout"),
    [
        ("text", "n = 1", 20, "create index on log (at)"),
        ("text", "n <= 100", 0.5, "create index on log (at)"),
        ("text", "n <= 100", 0.5, ""),
        ("jsonb", "n between 3000 and 3011", 3, "create index on log (at)"),
        ("text", "n between 3000 and 3011", 3, "alter table log drop id"),
    ],
    ids=["one first", "many first", "no index", "a run", "identical"],
)
def test_blocks_stay_near_their_size_wherever_large_rows_lie(site, kind, large, size, layout):
    fill(
        site,
        f"""create table log (id int primary key, at timestamptz not null, body {kind}); {layout};
            insert into log select {"" if "drop" in layout else "n,"}
                $noon + {"n / 100" if "drop" in layout else "n"} * interval '1 ms',
                to_jsonb(repeat('x', case when {large} then {int(size * 2**20)} else 9 end))
            from generate_series(1, 10000) n""",
    )
    site.configure(limits={"batch_rows": 5000}).install(log={"table": "log", "time_column": "at"})
    assert not only(site.run(last=DAY1), Failed)
    assert site.value("select count(*) from log") == 0
    (manifest,) = site.manifests()
    assert manifest["record_count"] == 10_000
    assert len(manifest["blocks"]) <= manifest["uncompressed_bytes"] / BLOCK_BYTES * 1.5 + 12
    for block in manifest["blocks"]:
        assert block["final_bytes"] <= 3 * BLOCK_BYTES or block["final_counts"] == [1]


def test_changed_rows_with_no_time_index_cost_no_scan_for_each_block(site):
    fill(
        site,
        f"""create table log (id int primary key, at timestamptz not null, note text)
                with (autovacuum_enabled = false);
            insert into log select n, {ANY_TIME} from generate_series(1, 1000) n;
            insert into log select n, now() from generate_series(1001, 5000) n""",
    )
    site.configure(limits={"batch_rows": 50})
    site.install(log={"table": "log", "time_column": "at", "rows_may_change": True})
    site.archive(last=DAY1)
    fill(site, "update log set note = 'x' where id % 50 = 7 and id <= 1000")
    rows_read, _ = cost_of_run(site, "log", archive=False, last=DAY1)
    assert (rows_read < 12 * 5000, len(site.ids())) == (True, 4020)
