import os
import re
import subprocess

from tests.support.site import RETENTION


def test_the_demo_plays_the_incident_and_leaves_nothing_in_the_users_places(tmp_path):
    environment = os.environ | {"DAGSTER_HOME": str(tmp_path)}
    demo = subprocess.run(
        [RETENTION, "demo"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert (demo.returncode, demo.stderr) == (0, "")
    assert "99,542 integration rows are purged, and the 458 pending rows stay" in demo.stdout
    before, after = re.search(r"from (\S+) MB to (\S+) MB", demo.stdout).groups()
    assert float(after) < float(before) / 50
    assert "Revision 2 takes it, 1 row is purged, and 457 stay" in demo.stdout
    assert ", 457 pending, " in demo.stdout
    assert "(4 days, 100,000 records)." in demo.stdout.splitlines()[-1]
    assert list(tmp_path.iterdir()) == []
