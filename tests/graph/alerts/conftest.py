from datetime import UTC, datetime, timedelta

import pytest
from dagster import Failure, build_sensor_context

from retention_assets.graph.alerts import alert_sensors
from retention_assets.graph.names import Names
from tests.graph.alerts.receivers import Hook


class Watcher:
    """Evaluates the sensors as the daemon does, on a clock of its own."""

    def __init__(self, site, instance, hook):
        self.site, self.instance, self.hook = site, instance, hook
        self.now = datetime.now(UTC)
        self.cursors, self.said, self.failed = {}, None, False

    def wait(self, **time):
        self.now += timedelta(**time)

    def tick(self, which, key_prefix=()):
        """Returns what the webhook took."""
        names, before = Names.of(key_prefix), len(self.hook.taken)
        sensors = alert_sensors(self.site.config, names, lambda: self.now)
        (sensor,) = (each for each in sensors if each.name == f"{names.prefix}{which}_alerts")
        cursor = self.cursors.get(sensor.name)
        try:
            result = sensor.evaluate_tick(build_sensor_context(self.instance, cursor=cursor))
        except Failure as failure:  # the daemon keeps the cursor of the last tick that succeeded
            self.said, self.failed = failure.description, True
        else:
            self.cursors[sensor.name] = result.cursor
            self.said, self.failed = result.skip_message, False
        return self.hook.taken[before:]


@pytest.fixture
def hook():
    with Hook() as server:
        yield server


@pytest.fixture
def watcher(site, graph, hook):
    site.configure(alerts={"webhook_url": hook.url, "dagster_url": "https://dagster.example/"})
    return Watcher(site, graph.instance, hook)
