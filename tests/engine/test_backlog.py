"""In a backlog of small days, the next one is archived while this one is purged."""

import threading
from contextlib import closing, contextmanager
from datetime import timedelta

import pytest

from retention_assets.days import days_between
from retention_assets.run.catch_up import Request, run
from retention_assets.run.outcomes import Archived, Failed, Gated, Purged
from tests.support.site import DAY3, at, only, until

DAYS = days_between(DAY3 - timedelta(9), DAY3)
LEASES = """select count(*) from pg_locks join pg_database d on d.oid = database
            where locktype = 'advisory' and datname = current_database()"""


def install(site, **settings):
    site.configure(start_date=DAYS[0]).install_log(rows=2, days=DAYS, **settings)


@contextmanager
def running(site):
    with site.services() as services, closing(run(services, Request())) as outcomes:
        yield outcomes


def archived_days(site):
    """Once no thread is at it."""
    until(lambda: all(thread.name != "ahead" for thread in threading.enumerate()))
    query = "select archive_date from tb_log_archive_run where revision > 0 order by 1"
    return [day for (day,) in site.sql(query)]


def test_small_days_overlap_a_large_one_has_the_run_to_itself_and_purges_keep_their_order(site):
    install(site)
    large = DAYS[4]
    site.sql("insert into log (at) select %s from generate_series(1, 30)", at(large))
    seen, overlapped = [], []

    with running(site) as outcomes:
        for outcome in outcomes:
            seen.append((outcome.day, type(outcome)))
            if isinstance(outcome, Archived):
                overlapped += [day for day in archived_days(site) if day > outcome.day]
                online = site.value("select count(*) from log where at >= %s", at(outcome.day))
                assert online == len(site.ids()) >= 2 * len(days_between(outcome.day, DAY3))

    assert seen == [(day, kind) for day in DAYS for kind in (Archived, Gated, Purged)]
    assert overlapped == DAYS[1:4] + DAYS[6:]
    assert site.ids() == []


@pytest.mark.parametrize(
    "change",
    [
        "drop index log_at_idx",
        "alter table log add cause int8 references log; create index on log (cause)",
        "update log set note = repeat('.', 1500000) where id <= 2; "
        "insert into log (at) select at from log, generate_series(1, 4) where id = 3",
        {"workers": 1},
    ],
    ids=["no time index", "a key to its own table", "wide rows", "one worker"],
)
def test_some_days_do_not_overlap(site, change):
    install(site)
    site.sql(change) if isinstance(change, str) else site.configure(limits=change)

    with running(site) as outcomes:
        assert isinstance(next(outcomes), Archived)
        assert archived_days(site) == DAYS[:1]


def test_a_run_that_is_stopped_does_not_wait_for_the_next_day_and_purges_none_of_it(site):
    install(site)

    with site.services() as other, other.lease("log", DAYS[1]), running(site) as outcomes:
        assert [type(next(outcomes)) for _ in range(3)] == [Archived, Gated, Purged]

    assert archived_days(site) == DAYS[:2]
    assert site.value(LEASES) == 0
    assert len(site.ids()) == 2 * len(DAYS[1:])
    assert {type(outcome) for outcome in site.run()} == {Archived, Gated, Purged}
    assert site.ids() == []


def test_a_column_that_is_added_in_the_middle_is_in_every_day_that_is_purged_after_it(site):
    install(site.configure(limits={"attempts": 2}))

    with running(site) as outcomes:
        assert [type(next(outcomes)) for _ in range(3)] == [Archived, Gated, Purged]
        assert archived_days(site) == DAYS[:2]
        site.sql("alter table log add added int default 7")
        assert [failed.day for failed in only(outcomes, Failed)] == [DAYS[1]]
    site.run()

    assert site.ids() == []
    assert all([record["added"] for record in site.records(day)] == [7, 7] for day in DAYS[1:])
