from datetime import UTC, datetime, timedelta

import pytest
from dagster import DagsterInstance, build_sensor_context, in_process_executor

from retention_assets.graph.alerts import alert_sensors
from retention_assets.graph.build import build_definitions
from retention_assets.graph.names import Names
from tests.graph.alerts.receivers import Hook


class Watcher:
    """Launches real runs, and evaluates the sensors as the daemon does, on a clock of its own."""

    def __init__(self, site, instance, hook):
        self.site, self.instance, self.hook = site, instance, hook
        self.now = datetime.now(UTC)
        self.cursors, self.said = {}, None

    def wait(self, **time):
        self.now += timedelta(**time)

    def tick(self, which, key_prefix=()):
        """Returns what the webhook took."""
        names, before = Names.of(key_prefix), len(self.hook.taken)
        sensors = alert_sensors(self.site.config, names, lambda: self.now)
        (sensor,) = (each for each in sensors if each.name == f"{names.prefix}{which}_alerts")
        cursor = self.cursors.get(sensor.name)
        result = sensor.evaluate_tick(build_sensor_context(self.instance, cursor=cursor))
        self.cursors[sensor.name], self.said = result.cursor, result.skip_message
        return self.hook.taken[before:]

    def materialize(self, day, *assets, key_prefix=()):
        keys = [Names.of(key_prefix).asset("log", asset) for asset in assets]
        job = build_definitions(
            self.site.config, key_prefix
        ).resolve_implicit_global_asset_job_def()
        return job.with_executor_def(in_process_executor).execute_in_process(
            instance=self.instance,
            partition_key=str(day),
            asset_selection=keys,
            raise_on_error=False,
        )

    def catch_up(self, **request):
        job = build_definitions(self.site.config).resolve_job_def("retention_catch_up")
        run_config = {"ops": {"retention_catch_up": {"config": request}}}
        return job.execute_in_process(run_config, self.instance, raise_on_error=False)


@pytest.fixture
def hook():
    with Hook() as server:
        yield server


@pytest.fixture
def watcher(site, hook):
    site.configure(alerts={"webhook_url": hook.url, "dagster_url": "https://dagster.example/"})
    with DagsterInstance.ephemeral() as instance:
        yield Watcher(site, instance, hook)
