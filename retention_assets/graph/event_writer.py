"""A second process that stores a long run's events, while the first goes on to the next day.

Storing a small day's events is mostly Python's time, so a thread would gain little. They go through
a pipe, one to a line. The pipe keeps their order, and bounds how far the writer can fall behind. If
the run is killed, the writer stores what it was sent, and ends.
"""

import os
import selectors
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

from dagster import OpExecutionContext, deserialize_value, serialize_value

from retention_assets.errors import Unavailable
from retention_assets.graph import internals

_PIPE_BYTES = 2**19
"""Some forty small days, which is what the writer needs to start."""
_SECONDS_TO_GATHER = 0.2

# The collector would walk all that Dagster imports, over and over, and once more at the exit.
_PROGRAM = f"""
import gc; gc.set_threshold(500_000)
from {__name__} import store_received; store_received(); gc.freeze()"""


class EventWriter:
    """Checks are sent with no target: only the writer knows when the materialization is stored.

    A writer that keeps us waiting for `patience` seconds is killed.
    """

    def __init__(self, step: OpExecutionContext, patience: float = 120) -> None:
        self._patience = patience
        self._unsent: list[Any] = []
        self.log = internals.diverted_log(step, self._unsent.append)
        """For what is logged while `send` takes its events. The lines go with them, in order."""
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _PROGRAM],
            bufsize=0,
            stdin=subprocess.PIPE,
            pipesize=_PIPE_BYTES,
            stderr=subprocess.DEVNULL,  # Dagster's errors can quote its URL, with the password
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # Ctrl-C is for the run, which then waits for the writer
        )
        assert self._process.stdin
        self._pipe = self._process.stdin
        os.set_blocking(self._pipe.fileno(), False)
        self.send([internals.address_of(step)])

    def send(self, events: Iterable[Any]) -> None:
        try:
            for event in events:
                self._unsent.append(event)
        finally:
            lines = [f"{serialize_value(each)}\n" for each in self._unsent]
            self._unsent.clear()
            self._write("".join(lines).encode())

    def _write(self, unsent: bytes) -> None:
        try:
            while unsent := unsent[self._pipe.write(unsent) or 0 :]:
                with selectors.DefaultSelector() as selector:
                    selector.register(self._pipe, selectors.EVENT_WRITE)
                    if not selector.select(self._patience):
                        raise self._stuck()
        except BrokenPipeError:
            raise _not_stored() from None

    def finish(self) -> None:
        """Returns once all that was sent is stored."""
        self._pipe.close()
        try:
            if self._process.wait(self._patience):
                raise _not_stored()
        except subprocess.TimeoutExpired:
            raise self._stuck() from None

    def end(self) -> None:
        """The same, for a run that has failed already. The first error matters more."""
        with suppress(Unavailable):
            self.finish()

    def _stuck(self) -> Unavailable:
        self._process.kill()
        self._process.wait()
        return _not_stored(f" within {self._patience:g} s")


def _not_stored(when: str = "") -> Unavailable:
    return Unavailable(
        f"Dagster's storage did not take this run's events{when}. Check it with `dagster instance "
        "info`, and run again. No work is lost, and that run shows the days that were done."
    )


def _received() -> Iterator[list[Any]]:
    """Several days' events at a time. A line that a kill has cut short is left out."""
    rest = b""
    while read := os.read(sys.stdin.fileno(), _PIPE_BYTES):
        began = time.monotonic()
        *lines, rest = (rest + read).split(b"\n")
        if lines:
            yield [deserialize_value(line.decode()) for line in lines]
        time.sleep(max(0, began + _SECONDS_TO_GATHER - time.monotonic()))


def store_received() -> None:
    """The writer's own work."""
    received = _received()
    address, *first = next(received)
    with internals.storing_for(address) as store:
        for events in chain([first], received):
            store(events)
