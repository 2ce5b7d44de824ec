from datetime import date

import pytest

from tests.support.site import DAY1, DAY2

# The last moment before the day, its first, some within it, its last, and the first after it.
EDGES = """
create table log (id serial primary key, at {type} not null, due bool);
insert into log (at, due) values ({start} - {tick}, false), ({start}, true),
                                 ({end} - {tick}, true), ({end}, false);
insert into log (at, due) select {start} + n * {tick}, true from generate_series(1, 25) n"""


@pytest.mark.parametrize(
    ("kind", "value", "tick", "settings"),
    [
        ("timestamptz", "@", "interval '1 us'", {}),
        ("moment", "@", "interval '1 ms'", {}),
        (
            "timestamp",
            "(@ at time zone 'America/St_Johns')",
            "interval '1 us'",
            {"time_zone": "America/St_Johns"},
        ),
        ("int", "extract(epoch from @)", "1", {"time_unit": "s"}),
        ("bigint", "extract(epoch from @) * 1e3", "1", {"time_unit": "ms"}),
        ("bigint", "extract(epoch from @) * 1e6", "1", {"time_unit": "us"}),
        ("bigint", "extract(epoch from @) * 1e9", "1", {"time_unit": "ns"}),
        ("numeric", "extract(epoch from @)", "0.001", {"time_unit": "s"}),
        ("float8", "extract(epoch from @)", "0.0001", {"time_unit": "s"}),
    ],
)
def test_a_day_ends_exactly_at_midnight(both_ways, kind, value, tick, settings):
    start, end = (value.replace("@", instant) for instant in ("$start", "$end"))
    both_ways.create("create domain moment as timestamptz(3)")
    both_ways.create(EDGES.format(type=kind, start=start, end=end, tick=tick))
    both_ways.configure(**settings).assert_purges()


def test_a_date_is_its_own_day(both_ways):
    both_ways.create(f"""
        create table log (id int primary key, at date, due bool);
        insert into log select n, date '{DAY1}' + n % 3 - 1, n % 3 = 1
        from generate_series(1, 90) n""")
    both_ways.configure().assert_purges()


@pytest.mark.parametrize(
    ("zone", "day"),
    [
        ("Europe/Berlin", date(2025, 3, 30)),
        ("Europe/Berlin", date(2025, 10, 26)),
        ("America/Havana", date(2025, 3, 9)),  # there is no midnight
        ("America/Havana", date(2025, 11, 2)),  # there are two
    ],
)
def test_naive_times_on_a_day_when_the_clocks_change(both_ways, zone, day):
    both_ways.site.configure(timezone=zone, start_date=day)
    both_ways.create(f"""
        create table log (id serial primary key, at timestamp, due bool);
        insert into log (at, due)
        select t at time zone '{zone}', date(t at time zone '{zone}') = '{day}'
        from generate_series(timestamptz '{day}' - interval '1 day', '{day}'::date + 2, '30 min') t
        """)
    both_ways.configure(time_zone=zone).assert_purges(day)


def test_a_repeated_hour_at_the_end_of_a_day_puts_each_row_in_one_day(tables):
    """The day ends at 01:00 UTC, just when the clocks of the column go back."""
    site, first, last = tables.site, date(2025, 10, 25), date(2025, 10, 26)
    site.configure(timezone="Atlantic/Cape_Verde", start_date=first)
    tables.create("""
        create table log (id serial primary key, at timestamp);
        insert into log (at) select t at time zone 'Europe/Berlin'
        from generate_series(timestamptz '2025-10-25 22:00Z', '2025-10-26 04:00Z', '15 min') t""")
    tables.configure(time_zone="Europe/Berlin").run(last)
    assert sorted(r["id"] for day in (first, last) for r in site.records(day)) == [*range(1, 26)]
    assert site.ids() == []


@pytest.mark.parametrize(
    ("column", "settings", "words"),
    [
        ("naive", {}, "Set time_zone"),
        ("epoch", {}, "Set time_unit"),
        ("at", {"time_zone": "UTC"}, "takes no time_zone"),
        ("at", {"time_unit": "s"}, "not an epoch"),
        ("words", {}, "must be a timestamp"),
        ("absent", {}, "no column absent"),
    ],
)
def test_a_zone_or_a_unit_is_never_guessed(tables, column, settings, words):
    tables.create("""
        create table log (id int primary key, at timestamptz, naive timestamp, epoch bigint,
                          words text, due bool);
        insert into log values (1, $noon, $noon, extract(epoch from $noon), $noon, false)""")
    tables.configure(time_column=column, **settings).assert_refuses(column, words)


def test_rows_that_belong_to_no_day_stay_and_are_reported(tables, caplog):
    tables.create("""
        create table log (id serial primary key, at timestamptz, due bool default false);
        insert into log (at, due) values ($noon, true);
        insert into log (at) values (null), (null), ('infinity'), ('-infinity'), ('infinity'),
            ('0044-03-15 BC'), ('12000-01-01'), (now()), (now() + interval '1 month');
        insert into log (at) select $start - n * interval '1 us' from generate_series(1, 3) n""")
    tables.configure().assert_purges()
    assert "log has 2 rows with a NULL at" in caplog.text
    assert "log has 3 rows with an infinite at" in caplog.text
    assert f"log has 4 rows with a time before start_date ({DAY1})" in caplog.text
    assert "log has 1 row with a time over a year ahead" in caplog.text


@pytest.mark.parametrize(("unit", "words"), [("s", "over a year ahead"), ("us", "before start")])
def test_a_wrong_epoch_unit_purges_nothing_and_is_reported(tables, caplog, unit, words):
    tables.create("""
        create table log (id int primary key, at bigint);
        insert into log values (1, extract(epoch from $noon) * 1000)""")
    tables.configure(time_unit=unit).run(DAY2)
    assert tables.site.ids() == [1]
    assert words in caplog.text
