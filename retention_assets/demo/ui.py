"""Dagster's webserver and daemon on loopback, with run storage in a throwaway PostgreSQL."""

import os
import secrets
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from urllib.parse import quote

import psycopg
import yaml
from dagster import DagsterInstance
from psycopg import sql

from retention_assets.demo.postgres import SUPERUSER, ThrowawayPostgres
from retention_assets.demo.processes import (
    LOOPBACK,
    Process,
    free_ports,
    listening,
    scratch_directory,
)

LOCATION = "retention"


@dataclass(frozen=True)
class DagsterUi:
    url: str
    home: Path
    """A DAGSTER_HOME that needs no other variable. The servers' logs are in it."""


@contextmanager
def dagster_home(postgres: ThrowawayPostgres) -> Iterator[Path]:
    """The shipped dagster.yaml, on a new database."""
    database = f"dagster_{secrets.token_hex(4)}"
    with psycopg.connect(postgres.url, autocommit=True) as admin:
        admin.execute(sql.SQL("create database {}").format(sql.Identifier(database)))
    with scratch_directory("dagster") as home:
        # The UI shows dagster.yaml, so the password stays out of it.
        passwords = home / "pgpass"
        passwords.touch(0o600)
        passwords.write_text(f"*:*:*:*:{postgres.password}\n")
        settings = yaml.safe_load(files(__package__).joinpath("dagster.yaml").read_bytes())
        settings["storage"]["postgres"]["postgres_url"] = (
            f"postgresql://{SUPERUSER}@{LOOPBACK}:{postgres.port}/{database}"
            f"?passfile={quote(str(passwords))}"
        )
        (home / "dagster.yaml").write_text(yaml.safe_dump(settings))
        # Made here, so that the servers do not race to create the tables.
        DagsterInstance.from_config(str(home)).dispose()
        yield home


@contextmanager
def dagster_ui(postgres: ThrowawayPostgres, config_file: Path) -> Iterator[DagsterUi]:
    """Serves the graph of `config_file`, as the code location `LOCATION`."""
    code_port, web_port = free_ports(2)
    with dagster_home(postgres) as home:
        location = {"host": LOOPBACK, "port": code_port, "location_name": LOCATION}
        (home / "workspace.yaml").write_text(
            yaml.safe_dump({"load_from": [{"grpc_server": location}]})
        )
        environment = os.environ | {
            "DAGSTER_HOME": str(home),
            "RETENTION_CONFIG": str(config_file.absolute()),
        }
        environment.pop("PGPASSWORD", None)  # it would win over the password file

        def server(name: str, *command: str, port: int | None = None) -> Process:
            address = ["--host", LOOPBACK, "--port", str(port)] if port else []
            return Process(
                [sys.executable, "-m", *command, *address],
                home / f"{name}.log",
                ready=lambda: port is None or listening(port),
                env=environment,
                cwd=home,
                # Dagster treats SIGTERM as it does SIGINT, which a script's `&` has set to ignore.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

        module = "retention_assets.definitions"
        with (
            # Unlike `dagster api grpc`, this server reads the file again when the UI reloads it.
            server("code", "dagster", "code-server", "start", "-m", module, port=code_port),
            server("daemon", "dagster._daemon", "run"),
            server("webserver", "dagster_webserver", port=web_port),
        ):
            yield DagsterUi(f"http://{LOOPBACK}:{web_port}", home)
