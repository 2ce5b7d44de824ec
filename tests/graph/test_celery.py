import os
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from dagster import DagsterEventType, DagsterInstance

from retention_assets.demo.processes import LOOPBACK, Process, free_port, listening
from retention_assets.demo.ui import dagster_home
from tests.graph.support import Graph
from tests.support.servers import needs
from tests.support.site import DAY1, until

pytest.importorskip("dagster_celery")

WORKER_SETTINGS = """
broker_url = result_backend = {url!r}
task_acks_late = True
task_reject_on_worker_lost = True
broker_transport_options = {{"visibility_timeout": 1}}
"""


@pytest.mark.slow
def test_a_worker_killed_in_the_middle_of_a_purge_leaves_the_result_whole(site, pool, tmp_path):
    site.configure(limits={"rows_per_second": 100}).install_log(rows=300)
    site.sql("update log set state = 'pending' where id = 150")
    port = free_port()
    url = f"redis://{LOOPBACK}:{port}/0"
    redis = [needs("redis-server"), "--bind", LOOPBACK, "--port", str(port), "--save", ""]
    (tmp_path / "dagster_celery_config.py").write_text(WORKER_SETTINGS.format(url=url))

    with ExitStack() as running:
        home = running.enter_context(dagster_home(pool))
        instance = running.enter_context(DagsterInstance.from_config(str(home)))
        running.enter_context(Process(redis, tmp_path / "redis.log", lambda: listening(port)))
        environment = os.environ | {
            "DAGSTER_HOME": str(home),
            "RETENTION_CONFIG": str(site.file),
            "CELERY_REDIS_URL": url,
            "PYTHONPATH": str(tmp_path),
        }

        def start(name, *command, ready=""):
            log = tmp_path / f"{name}.log"
            command = [sys.executable, "-m", *command]
            options = {"env": environment, "cwd": tmp_path}
            return running.enter_context(
                Process(command, log, lambda: ready in log.read_text(), **options)
            )

        def start_worker(name):
            options = f"-c 1 -l info --without-mingle -n worker@{name} --pidfile {name}.pid"
            start(name, *f"celery -A dagster_celery.app worker {options}".split(), ready="ready.")

        def purgers():
            events = instance.all_logs(instance.get_runs()[0].run_id, DagsterEventType.ENGINE_EVENT)
            facts = [
                entry.dagster_event.engine_event_data.metadata
                for entry in events
                if entry.step_key == "retention_log_purge"
            ]
            return [f["Celery worker"].value.split("@")[1] for f in facts if "Celery worker" in f]

        start_worker("one")
        start_worker("two")
        definitions = Path(__file__).with_name("celery_definitions.py")
        materialize = f"dagster asset materialize --select log/archive+ --partition {DAY1} -f"
        run = start("run", *materialize.split(), definitions)

        until(lambda: len(site.ids()) < 300)
        victim = purgers()[0]
        os.killpg(int((tmp_path / f"{victim}.pid").read_text()), signal.SIGKILL)
        assert 1 < len(site.ids()) < 300
        # A worker looks for lost tasks as it starts, and after that only every 100 s.
        start_worker("three")
        until(lambda: instance.get_runs()[0].is_finished, 150)
        run.wait()

        assert purgers()[-1] != victim
        assert Graph(site, instance).facts("log/purge")["dagster/partition_row_count"] == 299
        # The killed worker's archive step can be delivered again too, and still be running.
        until(lambda: Graph(site, instance).checks() == ["SUCCEEDED"] * 3)
    assert (site.ids(), len(site.files())) == ([150], 1)
    assert sorted(record["id"] for record in site.records()) == list(range(1, 301))
    assert site.value("select count(*) from tb_log_archive_event") == 1
