import os
import signal
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest

from retention_assets.demo.postgres import throwaway_postgres
from retention_assets.demo.processes import listening
from retention_assets.errors import RetentionError

# The imports come before root is given up, because the interpreter may live in root's home.
SERVE_UNPRIVILEGED = """
import os, time
from retention_assets.demo.postgres import throwaway_postgres
from retention_assets.demo.processes import unprivileged
if nobody := unprivileged():
    os.setgroups([]), os.setgid(nobody["group"]), os.setuid(nobody["user"])
with throwaway_postgres() as server:
    print(os.geteuid(), server.port, server.data.parent, flush=True)
    time.sleep(120)
"""


def test_server_takes_settings_and_leaves_nothing_behind():
    with throwaway_postgres(cluster_name="it's ours") as server, psycopg.connect(server.url) as db:
        assert db.execute("SHOW cluster_name").fetchone() == ("it's ours",)
        assert db.execute("SHOW listen_addresses").fetchone() == ("127.0.0.1",)
    assert not listening(server.port)
    assert not server.data.parent.exists()


def test_server_runs_without_root_and_is_removed_on_sigterm(postgres):
    with subprocess.Popen(
        [sys.executable, "-c", SERVE_UNPRIVILEGED],
        env=os.environ | {"RETENTION_PG_BIN": str(postgres.bin)},
        stdout=subprocess.PIPE,
        text=True,
    ) as child:
        try:
            user, port, home = child.stdout.readline().strip().split(maxsplit=2)
            assert user != "0"
            assert listening(int(port))
        finally:
            child.send_signal(signal.SIGTERM)
    assert not listening(int(port))
    assert not Path(home).exists()


def test_wrong_password_is_refused(postgres):
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        psycopg.connect(postgres.url_for("postgres", password="wrong"))


def test_failed_start_reports_the_servers_reason():
    with (
        pytest.raises(RetentionError, match="no_such_setting"),
        throwaway_postgres(no_such_setting=1),
    ):
        pass


def test_directory_without_a_server_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("RETENTION_PG_BIN", str(tmp_path))
    with pytest.raises(RetentionError, match="RETENTION_PG_BIN is"), throwaway_postgres():
        pass
