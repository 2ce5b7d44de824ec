"""The pytest plugin: an environment that leads only to throwaway servers, and those servers."""

import gc
import os
import shutil
import signal
import tempfile
import uuid
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import psycopg
import pytest
from psycopg import sql

from retention_assets.demo.postgres import throwaway_postgres
from tests.support import servers

MEMORY = Path("/dev/shm")


def pytest_configure():
    # Files in memory need no flush. A container's /dev/shm is usually too small for them.
    if "TMPDIR" not in os.environ and MEMORY.is_dir() and shutil.disk_usage(MEMORY).free > 6e9:
        tempfile.tempdir = os.environ["TMPDIR"] = str(MEMORY)
    isolate_environment()
    gc.set_threshold(100_000)  # or the collector keeps walking all that Dagster has imported
    # A shell's `&` ignores SIGINT, and a Dagster run would copy that to SIGTERM, for children too.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def isolate_environment():
    """So that it leads only to throwaway servers."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "PG")) or name in ("DAGSTER_HOME", "RETENTION_CONFIG"):
            del os.environ[name]
    # Otherwise each process that a test starts would compile all that it imports.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ.update(
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        AWS_ACCESS_KEY_ID=servers.ACCESS_KEY,
        AWS_SECRET_ACCESS_KEY=servers.SECRET_KEY,
        AWS_DEFAULT_REGION=servers.REGION,
        DAGSTER_DISABLE_TELEMETRY="true",
        # No server here offers either, and asking slows every connection.
        PGGSSENCMODE="disable",
        PGSSLMODE="disable",
        OPENBLAS_NUM_THREADS="1",
    )


def pytest_report_header():
    if servers.program("minio"):
        return "S3 server: MinIO"
    return "S3 server: moto, because there is no conda client to install MinIO with"


def pytest_terminal_summary(terminalreporter):
    if not servers.program("minio"):
        terminalreporter.write_line(pytest_report_header(), yellow=True)


@pytest.fixture(scope="session")
def postgres():
    with throwaway_postgres(**servers.QUICK) as server:
        yield server


@pytest.fixture(scope="session")
def s3():
    with servers.s3_server() as server:
        yield server


@pytest.fixture(scope="session")
def replication():
    """Shared, so do not promote it. `servers.replication()` starts another."""
    with servers.replication() as pair:
        yield pair


@pytest.fixture
def pool(postgres):
    """`postgres`, for Dagster's run storage, which connects anew for each statement.

    Each client still has a session to itself. Without PgBouncer the test is only slower.
    """
    if not servers.program("pgbouncer"):
        yield postgres
        return
    with servers.pgbouncer(postgres, pool_mode="session", default_pool_size=50) as pooled:
        yield pooled


@pytest.fixture
def database_url(postgres):
    with new_database(postgres) as url:
        yield url


@contextmanager
def new_database(postgres):
    name = f"test_{uuid.uuid4().hex[:12]}"
    admin = _admin(postgres)
    admin.execute(sql.SQL("CREATE DATABASE {}").format(sql.Identifier(name)))
    yield postgres.url_for(name)
    admin.execute(sql.SQL("DROP DATABASE {} WITH (FORCE)").format(sql.Identifier(name)))


@cache
def _admin(postgres):
    return psycopg.connect(postgres.url, autocommit=True)


@pytest.fixture
def bucket(s3):
    """The name of a bucket that exists and is empty."""
    name = f"test-{uuid.uuid4().hex[:12]}"
    s3.client().create_bucket(Bucket=name)
    return name
