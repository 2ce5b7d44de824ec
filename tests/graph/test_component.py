"""The component, through the real `dg` command in a project of its own."""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from tests.support.docs import ROOT

COMPONENT = "retention_assets.RetentionComponent"
PROJECT = """
[project]
name = "team"
version = "1"
[tool.dg]
directory_type = "project"
[tool.dg.project]
root_module = "team"
"""
DEFINITIONS = """
from pathlib import Path
from dagster import load_from_defs_folder
defs = load_from_defs_folder(path_within_project=Path(__file__).parent)
"""


@pytest.fixture
def defs(tmp_path):
    folder = tmp_path / "team" / "defs"
    folder.mkdir(parents=True)
    for package in (folder, folder.parent):
        (package / "__init__.py").touch()
    (folder.parent / "definitions.py").write_text(DEFINITIONS)
    (tmp_path / "pyproject.toml").write_text(PROJECT)
    return folder


@pytest.fixture
def dg(tmp_path, defs):
    # An editable install keeps the entry points that it was made with, so use today's.
    groups = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    installed = tmp_path / "retention_assets-0.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text("Name: retention-assets\nVersion: 0\n")
    (installed / "entry_points.txt").write_text(
        "".join(f"[{group}]\n{k} = {v}\n" for group in groups for k, v in groups[group].items())
    )
    settings = tmp_path / "settings.toml"
    settings.write_text("[cli.telemetry]\nenabled = false\n")
    environment = os.environ | {
        "PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT}",
        "DG_CLI_CONFIG": str(settings),
        "DAGSTER_DG_UPDATE_CHECK_ENABLED": "false",
    }

    def dg(*arguments, status=0):
        command = [Path(sys.executable).with_name("dg"), *arguments]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr * bool(status)

    return dg


@pytest.mark.slow
def test_dg_lists_scaffolds_and_checks_it(dg, defs):
    assert COMPONENT in json.dumps(json.loads(dg("list", "components", "--json")))
    dg("scaffold", "defs", COMPONENT, "retention")
    assert "audit/purge" in dg("list", "defs", "--json")

    file = defs / "retention" / "retention.yaml"
    file.write_text("timezon: UTC\n" + file.read_text())
    assert "line 1: timezon: unknown key" in dg("check", "defs", status=1)


@pytest.mark.slow
def test_dg_accepts_the_documented_component_and_a_configuration_in_place(dg, defs):
    settings = (ROOT / "retention.yaml").read_text() + "limits: {lock_timeout: 3s}\n"
    in_place = {"type": COMPONENT, "attributes": {"config": yaml.safe_load(settings)}}
    (documented,) = [
        block.partition("```")[0]
        for block in (ROOT / "docs" / "running.md").read_text().split("```yaml\n")
        if block.startswith(f"type: {COMPONENT}")
    ]
    for name, text in (("documented", documented), ("in_place", yaml.safe_dump(in_place))):
        (defs / name).mkdir()
        (defs / name / "defs.yaml").write_text(text)
    (defs / "documented" / "retention.yaml").write_text(settings)
    dg("check", "yaml")
    dg("check", "defs")
