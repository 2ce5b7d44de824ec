"""A second process that stores a long run's events, while the first goes on to the next day.

Dagster takes about as long to store a small day's events as we take to archive and purge it, and
most of that is Python's time, so a thread would gain little. Events go through a pipe, one to a
line. The pipe keeps their order, and bounds how far the writer can fall behind. If the run is
killed, the writer stores what it was sent, and ends.
"""

import os
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from datetime import date
from functools import cache, partial
from typing import Any

from dagster import (
    AssetCheckEvaluation,
    AssetMaterialization,
    OpExecutionContext,
    deserialize_value,
    serialize_value,
)

from retention_assets.errors import Unavailable
from retention_assets.graph import internals
from retention_assets.graph.internals import Event


class EventWriter:
    """Checks are sent with no target: only the writer knows when the materialization is stored."""

    def __init__(self, step: OpExecutionContext) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            pipesize=2**18,  # some twenty small days, which is what the writer needs to start
            stderr=subprocess.DEVNULL,  # Dagster's errors can quote its URL, with the password
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # Ctrl-C is for the run, which then waits for the writer
        )
        self.send([internals.address_of(step)])

    def send(self, events: Iterable[Any]) -> None:
        assert self._process.stdin
        lines = "".join(f"{serialize_value(event)}\n" for event in events)
        try:
            self._process.stdin.write(lines.encode())
            self._process.stdin.flush()
        except BrokenPipeError:
            raise _not_stored() from None

    def finish(self) -> None:
        """Returns once all that was sent is stored."""
        if self.end():
            raise _not_stored()

    def end(self) -> int:
        """Gives the exit status."""
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.close()
        return self._process.wait()


def _not_stored() -> Unavailable:
    return Unavailable(
        "Dagster's storage did not take this run's events. Check it with `dagster instance info`, "
        "and run again. No work is lost, and that run shows the days that were done."
    )


def _store(lines: Iterable[bytes]) -> None:
    sent: Any = (deserialize_value(line.decode()) for line in lines if line.endswith(b"\n"))
    with internals.reporting_to(next(sent)) as (instance, report):
        target_of = cache(partial(internals.latest_materialization, instance))
        event: Event
        for event in sent:
            if isinstance(event, AssetMaterialization):
                target_of.cache_clear()
            elif isinstance(event, AssetCheckEvaluation):
                day = date.fromisoformat(str(event.partition))
                event = internals.with_target(event, target_of(event.asset_key, day))
            report(event)


if __name__ == "__main__":
    _store(sys.stdin.buffer)
