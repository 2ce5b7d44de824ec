"""Finds, starts and stops throwaway servers, and gives each a free port and a directory."""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

from retention_assets.errors import RetentionError

LOOPBACK = "127.0.0.1"
START_SECONDS = 90
STOP_SECONDS = 15

Command = Sequence[str | Path]


def find_program(name: str) -> Path | None:
    # Debian puts daemons in /usr/sbin, which only root has on its PATH.
    found = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    return Path(found) if found else None


def conda_prefix(package: str) -> Path:
    """Where `make` in a clone installs a conda package."""
    if os.geteuid() == 0:
        # Root's home is closed to the unprivileged user that runs the servers.
        cache = Path("/var/cache")
    else:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "retention-assets" / package


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


def free_port() -> int:
    return free_ports(1)[0]


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def unprivileged() -> dict[str, Any]:
    """Options of `subprocess` for programs that refuse to run as root."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


@contextmanager
def scratch_directory(name: str) -> Iterator[Path]:
    """A private directory of the unprivileged user, removed even on SIGTERM."""
    with _signals_unwind(), tempfile.TemporaryDirectory(prefix=f"retention-{name}-") as path:
        if owner := unprivileged():
            os.chown(path, owner["user"], owner["group"])
        yield Path(path)


@contextmanager
def _signals_unwind() -> Iterator[None]:
    """By default SIGTERM and SIGHUP skip every `finally`, so make them act like Ctrl-C."""
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(number) == signal.SIG_DFL:
                    signal.signal(number, signal.default_int_handler)
                    restore.callback(signal.signal, number, signal.SIG_DFL)
        yield


def run(command: Command, **options: Any) -> None:
    """Runs a program to its end. Its output is shown only if it fails."""
    with tempfile.NamedTemporaryFile() as log, Process(command, Path(log.name), **options) as each:
        each.wait()


class Process:
    """A child that lives as long as a `with` block. `options` are those of `subprocess.Popen`."""

    def __init__(
        self,
        command: Command,
        log: Path,
        ready: Callable[[], bool] = lambda: True,
        stop_signal: int = signal.SIGTERM,
        **options: Any,
    ) -> None:
        self.command = command
        self.log = log
        self._ready = ready
        self._stop_signal = stop_signal
        self._options = options

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        """Returns once the child is ready. A stopped one may be started again."""
        with self.log.open("ab") as log:
            try:
                # In a session of its own, Ctrl-C does not end a server before its clients.
                self._child = subprocess.Popen(
                    self.command,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                    **self._options,
                )
            except OSError as error:
                raise RetentionError(
                    f"Could not run {self.command[0]}: {error.strerror}. Under root, servers run "
                    "as the user nobody, who must be able to reach the program and TMPDIR."
                ) from None
        try:
            self._await_ready()
        except BaseException:
            self.stop()
            raise

    def wait(self) -> None:
        if status := self._child.wait():
            raise self._failure(f"ended with status {status}")

    def stop(self) -> None:
        self._child.send_signal(self._stop_signal)
        try:
            self._child.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(self._child.pid, signal.SIGKILL)
            self._child.wait()

    def _await_ready(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not self._ready():
            if self._child.poll() is not None:
                raise self._failure(f"ended with status {self._child.returncode} while starting")
            if time.monotonic() > deadline:
                raise self._failure(f"was not ready after {START_SECONDS} seconds")
            time.sleep(0.05)

    def _failure(self, what: str) -> RetentionError:
        tail = "\n".join(self.log.read_text(errors="replace").splitlines()[-15:])
        return RetentionError(f"{self.command[0]} {what}. Its last output:\n{tail}")
