"""What a run prints: its progress, with --verbose each outcome, and at the end its summary.

The engine logs what needs attention as it happens, on standard error.
"""

import sys
import threading
import time
from collections.abc import Callable
from datetime import date
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from retention_assets.run.outcomes import (
    Archived,
    Failed,
    Forecast,
    Gated,
    NotPurged,
    Outcome,
    Purged,
    WouldArchive,
    WouldPurge,
    describe_referred,
)
from retention_assets.run.summary import Summary
from retention_assets.store.lake import Copied
from retention_assets.words import count, duration, printable, size

_SECONDS_BETWEEN_LINES = 60
_COUNTS_DAYS = {"days": "done", "parquet": "copied to Parquet"}


class Report:
    def __init__(
        self, summary: Summary, *, verbose: bool, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.exit_status = 0
        self._summary, self._verbose, self._clock = summary, verbose, clock
        self._lock = threading.Lock()
        self._overall = "Looking for days that are due"
        self._began = self._said = clock()
        self._display = Progress(
            BarColumn(bar_width=20),
            TextColumn("{task.description}", markup=False),
            console=Console(stderr=True),
            transient=True,
            refresh_per_second=4,
            redirect_stdout=sys.stdout.isatty(),
            disable=not sys.stderr.isatty(),
        )
        self._days = self._display.add_task(self._overall, total=None)
        self._rows = self._display.add_task("", visible=False)

    def __enter__(self) -> Self:
        self._display.start()
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if not self._display.disable:
            self._display.stop()
        if failure is None:
            print(self._summary)
        elif self._summary:
            print(f"The run was stopped. Until then:\n{self._summary}")

    def progress(self, source: str, day: date, step: str, done: int, total: int | None) -> None:
        with self._lock:
            now, detail = self._clock(), ""
            if step in _COUNTS_DAYS and total:
                self._began = self._began if done else now
                self._overall = f"{done:,} of {count(total, 'day')} {_COUNTS_DAYS[step]}"
                if 0 < done < total:
                    left = (now - self._began) / done * (total - done)
                    self._overall += f", about {duration(left)} left"
                self._display.update(
                    self._days, description=self._overall, completed=done, total=total
                )
            else:
                detail = f"{source} {day} {step}: {count(done, 'record')}"
            self._display.update(
                self._rows, description=detail, completed=done, total=total, visible=bool(detail)
            )
            if self._display.disable and now - self._said >= _SECONDS_BETWEEN_LINES:
                self._said = now
                print(self._overall + (f"; {detail}" if detail else ""), flush=True)

    def outcome(self, outcome: Outcome | Forecast) -> None:
        self._summary.add(outcome)
        if isinstance(outcome, Failed):
            self.exit_status = max(self.exit_status, outcome.error.exit_status)
        elif isinstance(outcome, NotPurged):
            self.exit_status = max(self.exit_status, int(outcome.blocked))
        if self._verbose:
            subject = f"{outcome.source} {outcome.day or ''}".strip()
            print(printable(f"{subject}  {_describe(outcome)}"), flush=True)


def _describe(outcome: Outcome | Forecast) -> str:
    match outcome:
        case Failed():
            return f"{outcome.step} FAILED"
        case NotPurged():
            return f"not purged: {outcome.message}"
        case WouldArchive():
            return f"would archive {count(outcome.records, 'record')}"
        case WouldPurge():
            return f"would purge {count(outcome.records, 'record')}; {outcome.pending:,} pending"
        case Archived(manifest=manifest):
            story = (
                f"{'kept' if outcome.reused else 'archived'} revision {manifest.revision}: "
                f"{count(manifest.record_count, 'record')}, {manifest.pending_count:,} pending, "
                f"{size(manifest.compressed_bytes)}"
            )
        case Gated():
            story = "gate passed"
        case Copied():
            story = f"copied {count(outcome.rows, 'record')} to Parquet"
        case Purged():
            rows = ", ".join(f"{n:,} of {table}" for table, n in outcome.deleted.items())
            story = f"purged {rows or 'no rows'}; {outcome.pending:,} pending"
            if outcome.referred:
                story += f"; {describe_referred(outcome.referred)}"
    return f"{story} ({outcome.seconds:.1f} s)"
