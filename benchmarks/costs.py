"""What a piece of work costs: its own time and memory, and PostgreSQL's CPU and WAL."""

import os
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_TICKS_A_SECOND = os.sysconf("SC_CLK_TCK")


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float = 0
    """Peak resident memory of the largest process."""
    output: str = ""
    primary: float = 0
    """Core-seconds of all the server's processes."""
    standby: float = 0
    wal: int = 0
    size_before: int = 0
    size_after: int = 0
    """Bytes of the application's tables, with their indexes."""
    steps: tuple[Cost, ...] = ()
    latencies: tuple[float, ...] = ()
    """In milliseconds, of the application's transactions meanwhile, from when each was due."""
    longest_wait: float = 0
    """The most that one of them took, once it had begun."""

    def __lt__(self, other):
        return self.seconds < other.seconds

    @property
    def database(self):
        return self.primary + self.standby

    @classmethod
    def of_steps(cls, *steps):
        sums = ("seconds", "primary", "standby", "wal")
        return cls(
            **{name: sum(getattr(step, name) for step in steps) for name in sums},
            megabytes=max(step.megabytes for step in steps),
            output="\n".join(step.output for step in steps),
            size_before=steps[0].size_before,
            size_after=steps[-1].size_after,
            steps=steps,
        )


def timed(*command, **variables):
    """Wall time and peak resident memory of a process, start-up included."""
    # Through GNU time, because a child of ours would start out with our own peak.
    measured = ["time", "--format", "%M", *map(str, command)]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    began = time.perf_counter()
    process = subprocess.run(measured, env=os.environ | variables, **streams)
    seconds = time.perf_counter() - began
    if process.returncode:
        raise SystemExit(f"{command} failed:\n{process.stdout}")
    output, _, kibibytes = process.stdout.rstrip().rpartition("\n")
    return Cost(seconds, int(kibibytes) * 1024 / 1e6, output)


def core_seconds(server):
    """All that the server's processes have used, those that have ended included."""
    postmaster = int((server.data / "postmaster.pid").read_text().split()[0])
    while True:
        before, children = _stat(postmaster), 0
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                parent, own, ended = _stat(process.name)
                children += (own + ended) * (parent == postmaster)
        _, own, ended = _stat(postmaster)
        if ended == before[2]:  # otherwise a child ended meanwhile, and may count twice
            return (own + ended + children) / _TICKS_A_SECOND


def _stat(pid):
    """The parent's id, the process's own clock ticks, and those of its children that have ended."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    user, system, ended_user, ended_system = map(int, fields[11:15])
    return int(fields[1]), user + system, ended_user + ended_system
