import pytest
from dagster import DagsterInstance, DagsterRunStatus
from playwright.sync_api import expect, sync_playwright

from retention_assets.demo.ui import dagster_ui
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


@pytest.mark.slow
def test_a_partition_and_a_backfill_are_launched_and_a_failed_check_shows_on_its_day(
    site, pool, page
):
    site.configure(schedule={"enabled": False}).install_log(days=[DAY1, DAY2, DAY3, TODAY])
    site.run(last=DAY1)
    flip_byte(site.files(DAY1, kind="jsonl.gz")[0])

    with dagster_ui(pool, site.file) as ui, DagsterInstance.from_config(str(ui.home)) as home:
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

        site.configure(purge={"enabled": False})
        page.goto(f"{ui.url}/asset-groups")
        page.get_by_role("button", name="Reload definitions").click()
        expect(page.get_by_text("purging-off").first).to_be_visible()
