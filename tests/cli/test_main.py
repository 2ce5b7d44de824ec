import os
import subprocess
import sys
from importlib.metadata import version

import pytest

from tests.support.site import DAY1, RETENTION


def test_version_needs_no_configuration(tmp_path):
    printed = subprocess.check_output([RETENTION, "--version"], cwd=tmp_path, text=True)
    assert printed == f"retention-assets {version('retention-assets')}\n"


def imported_by(*command):
    command = [sys.executable, "-X", "importtime", *command]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip() for line in listing.splitlines()}


def test_a_run_that_is_not_recorded_imports_no_dagster(site):
    imported = imported_by(*site.install_log().command("run"))
    assert site.ids() == []
    assert "psycopg" in imported
    assert not imported & {"dagster", "boto3", "pandas", "duckdb"}


@pytest.mark.parametrize("option", ["--help", "--version"])
def test_help_and_version_import_nothing_slow(option):
    imported = imported_by(RETENTION, option)
    assert "typer" in imported
    assert not imported & {"dagster", "boto3", "pandas", "psycopg", "pydantic", "duckdb"}


def test_an_instance_id_from_a_variable_names_the_stored_files(site, tmp_path):
    site.install_log(rows=1).configure(instance_id={"env": "SHARD"})
    for command in (["setup"], ["archive", "--to", DAY1]):
        done = site.cli(*command, env=os.environ | {"SHARD": "eu-1"})
        assert done.returncode == 0, done.stderr
    assert list(tmp_path.rglob(f"instance=eu-1/date={DAY1}/*.jsonl.gz"))
