import pytest
from dagster import DagsterInstance, DagsterRunStatus
from playwright.sync_api import expect, sync_playwright

from retention_assets.demo.ui import LOCATION, dagster_ui
from tests.graph.support import Graph
from tests.support.servers import needs
from tests.support.site import DAY1, DAY2, DAY3, TODAY, until
from tests.support.tamper import flip_byte

ONLY_LOOPBACK = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
PATIENCE_MS = 60_000


@pytest.fixture
def page():
    chromium = needs("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=[ONLY_LOOPBACK])
        page = browser.new_page(viewport={"width": 1500, "height": 900})
        page.set_default_timeout(PATIENCE_MS)
        expect.set_options(timeout=PATIENCE_MS)
        yield page
        browser.close()


def launch(page, days, button):
    page.get_by_role("button", name="Materialize all").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_role("button", name=days, exact=True).click()
    dialog.get_by_role("button", name=button).click()
    expect(dialog).to_be_hidden()


def test_a_partition_and_a_backfill_are_launched_and_a_failed_check_shows_on_its_day(
    site, postgres, page
):
    site.configure(schedule={"enabled": False}).install_log(days=[DAY1, DAY2, DAY3, TODAY])
    site.run(last=DAY1)
    flip_byte(site.files(DAY1, kind="jsonl.gz")[0])

    with dagster_ui(postgres, site.file) as ui, DagsterInstance.from_config(str(ui.home)) as home:
        graph = Graph(site, home)

        def statuses(count):
            until(lambda: sum(run.is_finished for run in home.get_runs()) == count, 180)
            return [(run.tags["dagster/partition"], run.status) for run in home.get_runs()][::-1]

        page.goto(f"{ui.url}/asset-groups")
        launch(page, "Latest", "Launch 1 run")
        assert statuses(1) == [(str(DAY3), DagsterRunStatus.SUCCESS)]
        assert (graph.days("log/archive"), graph.days("log/purge")) == ([DAY3], [])
        assert site.ids() == list(range(31, 121))

        launch(page, "All", "Launch backfill")
        assert [day for day, status in statuses(4) if status != DagsterRunStatus.SUCCESS] == [
            str(DAY1)
        ]
        assert graph.days("log/purge") == [DAY2, DAY3]
        assert site.ids() == list(range(91, 121))

        page.goto(f"{ui.url}/assets/log/archive?view=checks&checkDetail=stored_object")
        page.get_by_role("tab", name="Execution history").click()
        expect(page.get_by_role("row").filter(has_text="Failed")).to_contain_text(str(DAY1))
        page.get_by_role("tab", name="Partitions").last.click()
        expect(page.get_by_text("Failed (1)", exact=True)).to_be_visible()
        expect(page.get_by_text("Passed (2)", exact=True)).to_be_visible()


def test_a_backfill_of_a_sources_job_succeeds_though_a_day_waits(site, postgres, page):
    site.configure(start_date=DAY2, schedule={"enabled": False}, purge={"keep_days": 1})
    site.install_log(days=[DAY2, DAY3])

    with dagster_ui(postgres, site.file) as ui, DagsterInstance.from_config(str(ui.home)) as home:
        page.goto(f"{ui.url}/locations/{LOCATION}/jobs/retention_log_days")
        launch(page, "All", "Launch backfill")
        until(lambda: any(each.backfill_end_timestamp for each in home.get_backfills()), 180)

        assert [each.status.value for each in home.get_backfills()] == ["COMPLETED_SUCCESS"]
        graph = Graph(site, home)
        assert (graph.days("log/archive"), graph.days("log/purge")) == ([DAY2, DAY3], [DAY2])
        assert graph.observed("log/purge", DAY3)[0]["not_purged"] == "young"
        assert [graph.checks(day) for day in (DAY2, DAY3)] == [["SUCCEEDED"] * 3] * 2
    assert site.ids() == list(range(31, 61))
