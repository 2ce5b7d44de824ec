"""The commands that the pages show, run as they stand."""

import os
import subprocess
from pathlib import Path

from tests.restore.support import run
from tests.support.docs import examples
from tests.support.site import DAY1, DAY3, RETENTION


def run_page(site, page):
    script = "".join(examples(page, "sh"))
    script = script.replace("2026-08-01", str(DAY1)).replace("2026-08-03", str(DAY3))
    env = os.environ | {"PATH": os.pathsep.join([str(Path(RETENTION).parent), os.defpath])}
    subprocess.run(["sh", "-ec", script], cwd=site.file.parent, env=env, check=True)


def test_the_restore_page_brings_every_row_back_and_releases_its_hold(site):
    table = "tb_audit_event"
    before = site.install_example(rows=2, days=[DAY1]).texts(table)
    run(site)
    run_page(site, "docs/restore.md")
    day = ("--source", "audit", "--from", DAY1, "--to", DAY1)
    site.cli("restore", *day, "--into", "first", "--revision", 1, check=True)
    for schema in ("public", "recovered", "first"):
        assert site.texts(f"{schema}.{table}") == before
    run(site)
    assert site.texts(table) == []


def test_the_status_page_writes_a_metrics_file(site):
    run_page(site.install_log(rows=1), "docs/status.md")
    assert "retention_blocked{" in site.file.with_name("retention.prom").read_text()
