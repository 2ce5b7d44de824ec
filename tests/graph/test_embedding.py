import os
import subprocess
import sys

import pytest
import yaml
from dagster import AssetKey, Definitions, EnvVar, asset, multiprocess_executor
from dagster.components.testing import create_defs_folder_sandbox

from retention_assets import ArchiveS3Resource, RetentionComponent, build_definitions
from retention_assets.config import load_config
from retention_assets.demo import data
from retention_assets.errors import ConfigError
from tests.graph.support import QUIET
from tests.support.docs import ROOT
from tests.support.site import DAY1

pytestmark = pytest.mark.slow

EXAMPLE = ROOT / "retention.yaml"


def test_two_installations_and_a_teams_own_definitions_share_a_code_location():
    @asset
    def orders(): ...

    team = Definitions([orders], resources={"s3": "theirs"}, executor=multiprocess_executor)
    merged = Definitions.merge(
        team, build_definitions(EXAMPLE), build_definitions(load_config(EXAMPLE), "eu/logs")
    )

    Definitions.validate_loadable(merged)
    assets = merged.resolve_asset_graph()
    assert assets.get(AssetKey(["eu", "logs", "audit", "archive"])).parent_keys == {
        AssetKey(["eu", "logs", "audit", "table", name])
        for name in ("tb_audit_event", "tb_audit_event_resource")
    }
    assert assets.get(AssetKey(["audit", "purge"])).parent_keys == {AssetKey(["audit", "archive"])}
    assert (
        merged.resolve_job_def("eu_logs_retention_catch_up").executor_def is multiprocess_executor
    )


def test_a_prefix_that_cannot_name_a_job_is_refused():
    with pytest.raises(ConfigError, match="letters, digits"):
        build_definitions(EXAMPLE, "eu west")


def test_the_shipped_workspace_loads_without_a_database_or_any_variable(tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "dagster", "definitions", "validate", "-w", "workspace.yaml"],
        cwd=ROOT,
        env={"DAGSTER_HOME": str(tmp_path), "DAGSTER_DISABLE_TELEMETRY": "true"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert yaml.safe_load(EXAMPLE.read_text())["sources"] == data.SOURCES


def test_the_package_and_the_command_line_import_no_more_than_they_need():
    script = """
import sys, retention_assets.online
assert "dagster" not in sys.modules
import retention_assets.graph.in_process
print(*{"pandas", "boto3", "dagster_aws", "retention_assets.graph.alerts"} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "\n"


def test_a_team_passes_its_own_credentials(site, graph, s3, bucket, monkeypatch):
    site.use_bucket(s3, bucket).install_log()
    monkeypatch.setenv("TEAM_SECRET", os.environ["AWS_SECRET_ACCESS_KEY"])
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    assert "no credentials" in graph.faults(graph.materialize())[0].message
    graph.options["s3"] = ArchiveS3Resource(verify=False)
    assert "does not take verify" in graph.faults(graph.materialize())[0].message

    graph.options["s3"] = ArchiveS3Resource(
        aws_access_key_id=s3.access_key, aws_secret_access_key=EnvVar("TEAM_SECRET")
    )
    assert graph.materialize().success
    assert site.ids() == []


@pytest.mark.parametrize("form", ["config_file", "config"])
def test_the_component_takes_the_same_configuration(site, graph, form):
    site.install_log()
    attributes = {"key_prefix": "eu", form: site.settings if form == "config" else str(site.file)}
    contents = {"type": "retention_assets.RetentionComponent", "attributes": attributes}
    with create_defs_folder_sandbox() as sandbox:
        folder = sandbox.scaffold_component(RetentionComponent, defs_yaml_contents=contents)
        with sandbox.load_component_and_build_defs(folder) as (_, definitions):
            job = definitions.resolve_job_def("eu_retention_catch_up")
            assert job.execute_in_process(QUIET, graph.instance).success
    assert DAY1 in graph.days("eu/log/purge")
    assert site.ids() == []
