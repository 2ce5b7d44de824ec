"""A PostgreSQL server on loopback that leaves nothing behind."""

import os
import secrets
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

import psycopg

from retention_assets.demo.processes import (
    LOOPBACK,
    Process,
    conda_prefix,
    find_program,
    free_port,
    run,
    scratch_directory,
    unprivileged,
)
from retention_assets.errors import RetentionError

SUPERUSER = "postgres"


@dataclass(frozen=True)
class ThrowawayPostgres:
    bin: Path
    data: Path
    port: int
    password: str = field(repr=False)

    @property
    def url(self) -> str:
        return self.url_for("postgres")

    @property
    def log(self) -> Path:
        return self.data.parent / "postgres.log"

    def url_for(self, database: str, user: str = SUPERUSER, password: str | None = None) -> str:
        """Without a password, the URL carries the superuser's."""
        login = f"{quote(user, safe='')}:{quote(password or self.password, safe='')}"
        return f"postgresql://{login}@{LOOPBACK}:{self.port}/{quote(database, safe='')}"

    def accepts_connections(self) -> bool:
        try:
            psycopg.connect(self.url, connect_timeout=5, sslmode="disable").close()
        except psycopg.OperationalError:
            return False
        return True


@contextmanager
def throwaway_postgres(**settings: object) -> Iterator[ThrowawayPostgres]:
    """Starts an empty server. `settings` go to postgresql.conf, as in `fsync="off"`."""
    binaries = find_postgres()
    if not binaries:
        raise RetentionError(
            "The demo needs a PostgreSQL server's programs, initdb and postgres, and found none. "
            "Install PostgreSQL, or set RETENTION_PG_BIN to the directory that holds them. "
            "In a clone, `make demo` installs them."
        )
    with scratch_directory("postgres") as home:
        server = ThrowawayPostgres(binaries, home / "data", free_port(), secrets.token_hex(16))
        password_file = home / "password"
        password_file.write_text(server.password)
        password_file.chmod(0o644)  # for the server's user; the directory keeps others out
        # SCRAM's key stretching slows every connection, and adds nothing to a random password.
        login = [f"--username={SUPERUSER}", f"--pwfile={password_file}", "--auth=md5"]
        layout = [f"--pgdata={server.data}", "--encoding=UTF8", "--locale=C", "--no-sync"]
        run([binaries / "initdb", *login, *layout], cwd=home, **unprivileged())
        with serving(server, **settings):
            yield server


def serving(server: ThrowawayPostgres, **settings: object) -> Process:
    """The server process for a data directory that is already filled."""
    address = {"listen_addresses": LOOPBACK, "port": server.port, "unix_socket_directories": ""}
    with (server.data / "postgresql.conf").open("a") as conf:
        for name, value in ({"timezone": "UTC"} | settings | address).items():
            escaped = str(value).replace("\\", "\\\\").replace("'", "''")
            conf.write(f"{name} = '{escaped}'\n")
    return Process(
        [server.bin / "postgres", "-D", server.data],
        server.log,
        ready=server.accepts_connections,
        stop_signal=signal.SIGQUIT,  # no closing checkpoint for data that is about to be removed
        cwd=server.data,
        **unprivileged(),
    )


def find_postgres() -> Path | None:
    """The directory that holds initdb and postgres."""
    if chosen := os.environ.get("RETENTION_PG_BIN"):
        if not _holds_postgres(Path(chosen)):
            raise RetentionError(
                f"RETENTION_PG_BIN is {chosen}, which does not hold both initdb and postgres. "
                "Point it at the bin directory of a PostgreSQL server, or unset it."
            )
        return Path(chosen).resolve()
    initdb = find_program("initdb")
    candidates = [
        # A link on PATH has only some of the programs beside it; its target has them all.
        *([initdb.resolve().parent] if initdb else []),
        *sorted(Path("/usr/lib/postgresql").glob("[1-9][0-9]/bin"), reverse=True),
        *(done.with_name("bin") for done in conda_prefix("postgresql").glob(".installed")),
    ]
    return next(filter(_holds_postgres, candidates), None)


def _holds_postgres(directory: Path) -> bool:
    return all(os.access(directory / name, os.X_OK) for name in ("initdb", "postgres"))
