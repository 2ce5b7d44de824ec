import os
import time

import pytest
from dagster import DagsterInstance
from dagster_graphql import DagsterGraphQLClient

from retention_assets.demo.processes import LOOPBACK
from retention_assets.demo.ui import dagster_ui
from tests.graph.alerts.receivers import TOKEN, smtp_server
from tests.support.site import DAY1
from tests.support.tamper import flip_byte


def test_the_daemon_delivers_a_failed_check_once_to_each_channel(site, pool, hook):
    site.install_log().archive()
    flip_byte(site.files(kind="jsonl.gz")[0])
    hook.refusals.append(503)
    with smtp_server() as inbox:
        alerts = {"webhook_url": hook.url, "email": inbox.settings(), "interval": "1s"}
        site.configure(alerts=alerts, schedule={"enabled": False})
        with dagster_ui(pool, site.file) as ui:
            purge = site.cli("purge", env=os.environ | {"DAGSTER_HOME": str(ui.home)})
            assert purge.returncode == 1, purge.stderr
            deadline = time.monotonic() + 120
            while not hook.taken and time.monotonic() < deadline:
                time.sleep(0.1)
            with DagsterInstance.from_config(str(ui.home)) as instance:
                (run,) = instance.get_runs()
                ticks = [
                    tick
                    for state in instance.all_instigator_state()
                    for tick in instance.get_ticks(state.instigator_origin_id, state.selector_id)
                ]
            logs = "".join(path.read_text() for path in ui.home.glob("*.log"))

    assert (len(hook.requests), len(hook.taken), len(inbox.taken)) == (2, 1, 1), logs
    alert, mail = hook.taken[0], inbox.taken[0]
    assert (alert["source"], alert["day"], alert["check"]) == ("log", str(DAY1), "stored_object")
    assert alert["url"].endswith(f"/runs/{run.run_id}")
    assert mail["Subject"] == f"[retention primary] log, {DAY1}: the check stored_object failed"
    assert mail.get_content().splitlines() == alert["text"].splitlines()
    assert "alerts.webhook_url failed: the server answered HTTP 503" in logs
    failed = [tick.error.to_string() for tick in ticks if tick.status.value == "FAILURE"]
    assert failed
    assert all("answered HTTP 503" in error for error in failed)
    assert TOKEN not in logs + "".join(failed)
    assert len(site.ids()) == 30


@pytest.mark.slow
def test_a_typo_in_the_file_and_an_edited_row_reach_the_webhook(site, pool, hook):
    def launch_and_wait():
        before, deadline = len(hook.taken), time.monotonic() + 120
        client.submit_job_execution("retention_catch_up")
        while len(hook.taken) == before and time.monotonic() < deadline:
            time.sleep(0.1)

    alerts = {"webhook_url": hook.url, "interval": "1s"}
    site.configure(alerts=alerts, schedule={"enabled": False}, purge={"keep_days": 5})
    site.install_log(rows=1)
    sound = site.file.read_text()
    with dagster_ui(pool, site.file) as ui:
        client = DagsterGraphQLClient(LOOPBACK, int(ui.url.rpartition(":")[2]))
        site.file.write_text(f"# a comment\ntimezon: UTC\n{sound}")
        launch_and_wait()
        site.file.write_text(sound)
        launch_and_wait()
        site.sql("update log set note = 'edited'")
        site.configure(purge={"keep_days": 0})
        launch_and_wait()

    alert, closing, edit = hook.taken
    assert alert["kind"] == "run_failed"
    assert "line 2: timezon: unknown key. Did you mean `timezone`?" in alert["detail"]
    assert "memory" not in alert["text"]
    assert (closing["kind"], closing["resolves"]) == ("resolved", alert["id"])
    assert (edit["kind"], edit["check"], edit["day"]) == ("check_failed", "edited_rows", str(DAY1))
    assert (edit["found"], site.ids()) == ("1 edited record", [1])
