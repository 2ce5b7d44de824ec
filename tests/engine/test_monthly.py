from datetime import UTC, date, datetime

import pytest

from retention_assets.run.catch_up import Request, run
from retention_assets.run.outcomes import Archived, Failed, NotPurged
from retention_assets.run.partition import purge_partition
from tests.support.site import only
from tests.support.tamper import flip_byte

MARCH = (date(2025, 3, 30), date(2025, 3, 31))
APRIL_1 = date(2025, 4, 1)
TABLES = ("tb_audit_event", "tb_integration_log")


@pytest.fixture
def monthly(site):
    site.configure(start_date=MARCH[0], purge={"policy": "monthly"})
    return site.install_example(rows=10, days=(*MARCH, APRIL_1))


def run_on(site, today, **request):
    now = datetime(today.year, today.month, today.day, tzinfo=UTC)
    with site.services(clock=lambda: now) as services:
        return list(run(services, Request(**request)))


def left(site):
    return [site.ids(table) for table in TABLES]


def test_a_month_goes_once_it_is_over_and_the_next_stays(monthly):
    assert {each.reason for each in only(run_on(monthly, MARCH[1]), NotPurged)} == {"young"}
    assert left(monthly) == [list(range(1, 31))] * 2
    assert not only(run_on(monthly, date(2025, 4, 2)), Failed)
    assert left(monthly) == [list(range(21, 31))] * 2


def test_a_changed_day_gets_a_final_revision_first(monthly):
    run_on(monthly, APRIL_1, purge=False)
    monthly.sql("update tb_audit_event set action = 'edited' where id = 1")
    outcomes = run_on(monthly, APRIL_1)
    assert [(a.source, a.day) for a in only(outcomes, Archived) if not a.reused] == [
        ("audit", MARCH[0])
    ]
    assert monthly.records(MARCH[0], "audit")[0]["action"] == "edited"
    assert left(monthly) == [list(range(1, 31))] * 2

    assert not only(run_on(monthly, APRIL_1), Failed)
    assert left(monthly) == [list(range(21, 31))] * 2


def pending_row(site):
    site.sql("update tb_integration_log set result = 'pending' where id = 20")


def damaged_object(site):
    flip_byte(site.files(MARCH[1], "integration", "jsonl.gz")[0])


def cascade(site):
    site.sql("create table note (log_id int8 references tb_integration_log on delete cascade)")


@pytest.mark.parametrize(
    ("trouble", "why"),
    [(pending_row, "1 pending row"), (damaged_object, "has failed"), (cascade, "cascades")],
)
def test_trouble_in_one_source_keeps_the_whole_month_of_every_source(monthly, trouble, why):
    run_on(monthly, APRIL_1, purge=False)
    trouble(monthly)
    outcomes = run_on(monthly, APRIL_1, archive=False, sources=("audit",))
    assert why in str(only(outcomes, Failed)[-1].error)
    assert [each.reason for each in only(outcomes, NotPurged)] == ["month"] * 2
    assert left(monthly) == [list(range(1, 31))] * 2


def test_a_month_that_came_too_early_is_purged_by_the_one_it_waited_for(monthly):
    may = datetime(2025, 5, 1, tzinfo=UTC)
    for day, remaining in ((APRIL_1, list(range(1, 31))), (MARCH[0], [])):
        with monthly.services(clock=lambda: may) as services:
            monthly.work_on(day, "audit", archive=True)
            outcomes = list(purge_partition(services, "audit", day, may_archive=True))
        assert not only(outcomes, Failed)
        assert left(monthly) == [remaining] * 2
