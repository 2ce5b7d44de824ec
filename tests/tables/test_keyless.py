"""Tables with no unique key, or with one on their partitions only."""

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
