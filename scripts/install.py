"""Installs PostgreSQL if the machine has none. With --all, also the tests' other programs."""

import fcntl
import os
import shutil
import sys
from pathlib import Path

from retention_assets.demo.postgres import find_postgres
from retention_assets.demo.processes import conda_prefix, find_program, run
from retention_assets.errors import RetentionError

DEBIAN_PACKAGES = ("pgbouncer", "redis-server", "chromium", "jq")
CONDA_PACKAGES = {
    "postgres": "postgresql",
    "minio": "minio-server",
    "mc": "minio-client",
    "weed": "seaweedfs",
}


def install_postgres() -> None:
    if find_postgres():
        return
    if os.geteuid() == 0 and shutil.which("apt-get"):
        apt_install("postgresql")
    elif not conda_program("postgres"):
        raise RetentionError(
            "Found no PostgreSQL server (initdb and postgres) and no way to install one. Install "
            "PostgreSQL or a conda client such as micromamba, or set RETENTION_PG_BIN to the "
            "directory that holds the two programs."
        )


def install_test_programs() -> None:
    if missing := [name for name in DEBIAN_PACKAGES if not find_program(name)]:
        apt_install(*missing)
    for name in ("minio", "mc", "weed"):
        if not conda_program(name):
            raise RetentionError(f"To get {name}, install a conda client such as micromamba.")


def conda_client() -> Path | None:
    return next(filter(None, map(find_program, ("micromamba", "mamba", "conda"))), None)


def conda_program(name: str) -> Path | None:
    """A program of a conda-forge package, installed on first use; None without a conda client."""
    package = CONDA_PACKAGES[name]
    prefix = conda_prefix(package)
    finished = prefix / ".installed"
    if not finished.exists():
        client = conda_client()
        if not client:
            return None
        prefix.parent.mkdir(parents=True, exist_ok=True)
        prefix.parent.chmod(0o755)
        with (prefix.parent / ".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not finished.exists():
                print(f"Installing conda-forge's {package} into {prefix}", file=sys.stderr)
                shutil.rmtree(prefix, ignore_errors=True)
                channel = ["--override-channels", "--channel", "conda-forge"]
                run([client, "create", "--yes", "--prefix", prefix, *channel, package], umask=0o022)
                finished.touch()
    return prefix / "bin" / name


def apt_install(*packages: str) -> None:
    """Installs Debian packages, as root, and starts none of their services."""
    print(f"Installing Debian's {', '.join(packages)}", file=sys.stderr)
    env = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    run(["apt-get", "update"], env=env)
    # Debian's packages ask this script whether they may start a service, and 101 means no.
    # If the machine already has such a script, leave it alone.
    policy = Path("/usr/sbin/policy-rc.d")
    ours = not os.path.lexists(policy)
    try:
        if ours:
            policy.write_text("#!/bin/sh\nexit 101\n")
            policy.chmod(0o755)
        run(["apt-get", "install", "--yes", "--no-install-recommends", *packages], env=env)
    finally:
        if ours:
            policy.unlink(missing_ok=True)


if __name__ == "__main__":
    try:
        install_postgres()
        if "--all" in sys.argv:
            install_test_programs()
    except RetentionError as error:
        sys.exit(str(error))
