"""Real runs of a site's graph, and what Dagster shows of them afterwards."""

from datetime import date

from dagster import (
    AssetCheckKey,
    AssetKey,
    AssetRecordsFilter,
    AssetSelection,
    Definitions,
    define_asset_job,
)

from retention_assets import build_definitions
from retention_assets.graph.events import failures_of
from tests.support.site import DAY1

GATE = ("stored_object", "online_counts", "online_sha256")
CHECKS = (*GATE, "edited_rows", "vanished_rows", "pending_age")
QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


class Graph:
    def __init__(self, site, instance):
        self.site = site
        self.instance = instance
        self.options = {}

    @property
    def definitions(self):
        return build_definitions(self.site.file, **self.options)

    def materialize(self, day=DAY1, *keys, checks=True, tags=None):
        """One partition of these assets, or of all."""
        selection = AssetSelection.assets(*keys) if keys else AssetSelection.all()
        return self.select(
            selection if checks else selection.without_checks(), partition_key=str(day), tags=tags
        )

    def gate(self, day=DAY1):
        """The checks alone, as the UI launches them. With no day, that is "Execute all"."""
        job = self.definitions.resolve_implicit_global_asset_job_def()
        checks = job.asset_layer.asset_graph.asset_check_keys
        return job.get_subset(
            asset_selection=set(), asset_check_selection=checks
        ).execute_in_process(
            QUIET, self.instance, raise_on_error=False, tags=day and {"dagster/partition": str(day)}
        )

    def select(self, selection, **partition):
        chosen = Definitions(jobs=[define_asset_job("chosen", selection)])
        job = Definitions.merge(self.definitions, chosen).resolve_job_def("chosen")
        return job.execute_in_process(QUIET, self.instance, raise_on_error=False, **partition)

    def day(self, day=DAY1, source="log", tags=None):
        job = self.definitions.resolve_job_def(f"retention_{source}_days")
        return job.execute_in_process(
            QUIET, self.instance, partition_key=str(day), raise_on_error=False, tags=tags
        )

    def launch(self, name, **config):
        """One of the jobs that take config."""
        return self.run(f"retention_{name}", {"ops": {f"retention_{name}": {"config": config}}})

    def catch_up(self, **config):
        return self.launch("catch_up", **config)

    def run(self, name, run_config=None, tags=None):
        return self.definitions.resolve_job_def(name).execute_in_process(
            QUIET | (run_config or {}), self.instance, raise_on_error=False, tags=tags
        )

    def days(self, key):
        """The partitions that show as materialized."""
        keys = self.instance.get_materialized_partitions(AssetKey.from_user_string(key))
        return sorted(map(date.fromisoformat, keys))

    def facts(self, key, day=DAY1):
        """The metadata of the partition's latest materialization."""
        (record,) = self.instance.fetch_materializations(_partition(key, day), 1).records
        return values(record.asset_materialization)

    def observed(self, key, day=DAY1):
        """The metadata of the partition's observations, newest first."""
        records = self.instance.fetch_observations(_partition(key, day), 100).records
        return [values(record.asset_observation) for record in records]

    def shown(self, key, day=DAY1):
        """As the partition's page has it: the latest materialization, and what was seen since."""
        fetches = self.instance.fetch_materializations, self.instance.fetch_observations
        records = [record for fetch in fetches for record in fetch(_partition(key, day), 100)[0]]
        facts = {}
        for record in sorted(records, key=lambda each: each.storage_id):
            made = record.asset_materialization
            facts = values(made) if made else facts | values(record.asset_observation)
        return facts

    def checks(self, day=DAY1, source="log", names=GATE):
        """Each check's status on that day, if it is about the latest materialization."""
        keys = [AssetCheckKey(AssetKey([source, "archive"]), name) for name in names]
        storage = self.instance.event_log_storage
        found = storage.get_asset_check_partition_info(keys, partition_keys=[str(day)])
        shown = {i.check_key.name: i.latest_execution_status.value for i in found if i.is_current}
        return [shown.get(name) for name in names]

    def faults(self, result):
        return failures_of(self.instance, result.run_id)

    def log(self, result, level):
        entries = self.instance.all_logs(result.run_id)
        return [e.user_message for e in entries if e.level == level and not e.is_dagster_event]


def _partition(key, day):
    return AssetRecordsFilter(AssetKey.from_user_string(key), [str(day)])


def values(event):
    return {name: each.value for name, each in event.metadata.items()}


def evaluation(result, name):
    (found,) = [each for each in result.get_asset_check_evaluations() if each.check_name == name]
    return found
