"""Throwaway S3 servers, a standby and a connection pooler, all on loopback."""

import json
import os
import secrets
import signal
import sys
import time
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import boto3
import psycopg
import pytest
from botocore.config import Config

from retention_assets.demo.postgres import SUPERUSER, ThrowawayPostgres, serving, throwaway_postgres
from retention_assets.demo.processes import (
    LOOPBACK,
    Process,
    find_program,
    free_port,
    free_ports,
    listening,
    run,
    scratch_directory,
    unprivileged,
)
from scripts.install import CONDA_PACKAGES, conda_program

REGION = "us-east-1"
# One pair for all the servers of a process, so that one environment opens any of them.
ACCESS_KEY = "throwaway"
SECRET_KEY = secrets.token_hex(16)
_SESSION = boto3.Session(ACCESS_KEY, SECRET_KEY, region_name=REGION)

QUICK = {"fsync": "off", "full_page_writes": "off", "autovacuum": "off", "shared_buffers": "32MB"}
"""Settings for a PostgreSQL that many tests share."""


def program(name):
    # The machine's own `mc` is as likely to be Midnight Commander, so PATH is not asked for these.
    if name in CONDA_PACKAGES:
        return conda_program(name)
    return find_program(name)


def needs(name) -> Path:
    """The path of an optional program. Without it the test is skipped, or fails in CI."""
    if path := program(name):
        return path
    fix = "a conda client such as micromamba" if name in CONDA_PACKAGES else "it"
    reason = f"{name} is missing: install {fix}"
    if os.environ.get("CI") == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


@dataclass(frozen=True)
class S3Server:
    kind: str
    port: int
    process: Process = field(repr=False)
    access_key: str = ACCESS_KEY
    secret_key: str = field(default=SECRET_KEY, repr=False)

    @property
    def endpoint_url(self):
        return f"http://{LOOPBACK}:{self.port}"

    def client(self):
        return _SESSION.client("s3", endpoint_url=self.endpoint_url, config=Config(proxies={}))

    def stop(self):
        self.process.stop()

    def start(self):
        """Comes back on the same port. MinIO still has its objects; moto keeps none."""
        self.process.start()


def s3_server():
    """MinIO, or moto on a machine that has no conda client to install it with."""
    return minio() if program("minio") else moto()


@contextmanager
def minio():
    binary = needs("minio")
    port = free_port()
    with scratch_directory("minio") as home:
        process = Process(
            [binary, "server", home / "data", "--address", f"{LOOPBACK}:{port}"],
            home / "minio.log",
            ready=lambda: _answers(port, "/minio/health/cluster"),
            env={
                "HOME": str(home),
                "PATH": os.defpath,
                "MINIO_ROOT_USER": ACCESS_KEY,
                "MINIO_ROOT_PASSWORD": SECRET_KEY,
                "MINIO_UPDATE": "off",
                "MINIO_BROWSER": "off",
                "MINIO_CALLHOME_ENABLE": "off",
                # Otherwise MinIO sets aside gigabytes of buffers as it starts.
                "MINIO_CI_CD": "on",
            },
        )
        with process:
            yield S3Server("minio", port, process)


@contextmanager
def moto():
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "--host", LOOPBACK, "--port", str(port)]
    with (
        scratch_directory("moto") as home,
        Process(command, home / "moto.log", ready=lambda: listening(port)) as process,
    ):
        yield S3Server("moto", port, process)


@contextmanager
def seaweedfs():
    binary = needs("weed")
    parts = ("s3", "master", "volume", "filer")
    names = [f"{part}.{port}" for part in parts for port in ("port", "port.grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    identity = {
        "name": ACCESS_KEY,
        "credentials": [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}],
        "actions": ["Admin", "Read", "Write", "List", "Tagging"],
    }
    with scratch_directory("seaweedfs") as home:
        (home / "s3.json").write_text(json.dumps({"identities": [identity]}))
        flags = ports | {
            "dir": home,
            "ip": LOOPBACK,
            "ip.bind": LOOPBACK,
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 64,
            "volume.max": 1000,  # every bucket takes volumes of its own
            "filer.localSocket": home / "filer.sock",
            "s3": "true",
            "s3.config": home / "s3.json",
            "s3.ip.bind": LOOPBACK,
            "s3.localSocket": home / "s3.sock",
            "s3.port.iceberg": 0,
        }
        process = Process(
            [binary, "server", *(f"-{name}={value}" for name, value in flags.items())],
            home / "weed.log",
            ready=lambda: _answers(ports["s3.port"], "/healthz"),
            stop_signal=signal.SIGKILL,  # a graceful stop takes over ten seconds
            cwd=home,
            env={"HOME": str(home)},
        )
        try:
            with process:
                yield S3Server("seaweedfs", ports["s3.port"], process)
        finally:
            for part in parts:  # no flag moves these sockets into the scratch directory
                name = f"seaweedfs-{part}-grpc-{ports[f'{part}.port.grpc']}.sock"
                Path("/tmp", name).unlink(missing_ok=True)


@contextmanager
def standby(primary, **settings):
    """A hot standby that streams from `primary`, with the same attributes and passwords."""
    with scratch_directory("standby") as home:
        server = replace(primary, data=home / "data", port=free_port())
        source = [f"--host={LOOPBACK}", f"--port={primary.port}", f"--username={SUPERUSER}"]
        copy = [f"--pgdata={server.data}", "--write-recovery-conf", "--checkpoint=fast"]
        run(
            [primary.bin / "pg_basebackup", *source, *copy, "--no-sync"],
            cwd=home,
            env={"PGPASSWORD": primary.password},
            **unprivileged(),
        )
        with serving(server, **settings):
            yield server


@dataclass(frozen=True)
class Replication:
    """A primary and its standby. A site reads on the standby after `site.use_standby(it)`."""

    primary: ThrowawayPostgres
    standby: ThrowawayPostgres

    def on_standby(self, statement):
        with psycopg.connect(self.standby.url, autocommit=True) as connection:
            return connection.execute(statement).fetchall()

    def pause(self):
        self.on_standby("select pg_wal_replay_pause()")

    def resume(self):
        self.on_standby("select pg_wal_replay_resume()")

    def promote(self):
        self.on_standby("select pg_promote()")

    def cancel_readers(self):
        """Ends our sessions on the standby, as a recovery conflict does."""
        self.on_standby("""select pg_terminate_backend(pid) from pg_stat_activity
                           where application_name like 'retention-assets%'""")

    def catch_up(self):
        """Waits until the standby has replayed all that is committed, such as a new database."""
        with psycopg.connect(self.primary.url, autocommit=True) as connection:
            # Its commit also flushes what a VACUUM has left in the WAL buffers.
            connection.execute("select pg_logical_emit_message(true, 'flush', '')")
            (end,) = connection.execute("select pg_current_wal_flush_lsn()").fetchone()
        deadline = time.monotonic() + 120
        while not self.on_standby(f"select pg_last_wal_replay_lsn() >= '{end}'")[0][0]:
            assert time.monotonic() < deadline, "the standby never caught up"
            time.sleep(0.01)


@contextmanager
def replication(**standby_settings):
    with (
        # A backup of the standby needs full pages.
        throwaway_postgres(**QUICK | {"full_page_writes": "on"}, wal_keep_size="1GB") as primary,
        standby(primary, **standby_settings) as follower,
    ):
        yield Replication(primary, follower)


@contextmanager
def pgbouncer(postgres, **settings):
    """`postgres` as seen through PgBouncer in transaction mode: only the port differs."""
    binary = needs("pgbouncer")
    pooled = replace(postgres, port=free_port())
    with scratch_directory("pgbouncer") as home:
        settings = {
            "listen_addr": LOOPBACK,
            "listen_port": pooled.port,
            "unix_socket_dir": "",
            "pool_mode": "transaction",
            "auth_type": "md5",
            "auth_file": home / "users.txt",
            "auth_user": SUPERUSER,  # looks up the roles that tests create
        } | settings
        lines = ["[databases]", f"* = host={LOOPBACK} port={postgres.port}", "[pgbouncer]"]
        lines += [f"{name} = {value}" for name, value in settings.items()]
        files = {"pgbouncer.ini": lines, "users.txt": [f'"{SUPERUSER}" "{postgres.password}"']}
        for name, content in files.items():
            (home / name).write_text("\n".join(content) + "\n")
            (home / name).chmod(0o644)
        with Process(
            [binary, home / "pgbouncer.ini"],
            home / "pgbouncer.log",
            ready=lambda: listening(pooled.port),
            stop_signal=signal.SIGKILL,  # newer versions answer SIGTERM by waiting for clients
            cwd=home,
            **unprivileged(),
        ):
            yield pooled


def _answers(port, path):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        direct.open(f"http://{LOOPBACK}:{port}{path}", timeout=5).close()
    except OSError:
        return False
    return True
