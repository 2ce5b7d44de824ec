"""Prints a run's outcomes as they come and, on a terminal, its progress."""

import sys
import threading
import time
from datetime import date
from typing import Self

from rich.console import Console
from rich.filesize import decimal
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from retention_assets.run.outcomes import Archived, Failed, Gated, NotPurged, Outcome, Purged
from retention_assets.store.lake import Copied
from retention_assets.words import count


class Report:
    def __init__(self) -> None:
        self.exit_status = 0
        self._said = False
        self._waiting: list[NotPurged] = []
        self._lock = threading.Lock()
        self._step, self._began = "", time.monotonic()
        self._display = Progress(
            TextColumn("{task.description}"),
            BarColumn(),
            TextColumn("{task.completed:,} rows, {task.fields[rate]:,.0f} rows/s"),
            TimeElapsedColumn(),
            console=Console(stderr=True),
            transient=True,
            refresh_per_second=4,
            redirect_stdout=sys.stdout.isatty(),
            disable=not sys.stderr.isatty(),
        )
        self._task = self._display.add_task("starting", total=None, rate=0)

    def __enter__(self) -> Self:
        self._display.start()
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._flush()
        if not self._display.disable:
            self._display.stop()
        if not self._said and failure is None:
            print("Nothing is due.")

    def progress(self, source: str, day: date, step: str, done: int, total: int | None) -> None:
        with self._lock:
            if (name := f"{source} {day} {step}") != self._step:
                self._step = name
                self._display.remove_task(self._task)
                self._task = self._display.add_task(name, total=total, rate=0)
            rate = done / max(time.monotonic() - self._began, 0.001)
            self._display.update(self._task, completed=done, rate=rate)

    def outcome(self, outcome: Outcome) -> None:
        self._said, self._began = True, time.monotonic()
        if isinstance(outcome, Failed):
            self.exit_status = max(self.exit_status, outcome.error.exit_status)
        if not isinstance(outcome, NotPurged):
            self._flush()
            print(describe(outcome), flush=True)
            return
        self.exit_status = max(self.exit_status, int(outcome.blocked))
        # Years of days that wait for one reason get one line.
        if self._waiting and _cause(self._waiting[0]) != _cause(outcome):
            self._flush()
        self._waiting.append(outcome)

    def _flush(self) -> None:
        if not self._waiting:
            return
        first, last = self._waiting[0], self._waiting[-1]
        days = f"{first.day}" if first is last else f"{first.day} to {last.day}"
        why = first.message
        if first is not last and first.reason == "young":
            why = f"too young; of the first, {why}"
        if first.reason == "off":
            why += f"; would delete {sum(each.would_delete for each in self._waiting):,} records"
        print(f"{first.source} {days}  not purged: {why}", flush=True)
        self._waiting.clear()


def _cause(waiting: NotPurged) -> tuple[str, str]:
    return waiting.source, "young" if waiting.reason == "young" else waiting.message


def describe(outcome: Archived | Gated | Purged | Copied | Failed) -> str:
    subject = f"{outcome.source} {outcome.day or ''}".strip()
    match outcome:
        case Failed():
            return f"{subject}  {outcome.step} FAILED"
        case Archived(manifest=manifest):
            story = (
                f"{'kept' if outcome.reused else 'archived'} revision {manifest.revision}: "
                f"{manifest.record_count:,} records, {manifest.pending_count:,} pending, "
                f"{decimal(manifest.compressed_bytes)}"
            )
        case Gated():
            story = "gate passed"
        case Copied():
            story = f"copied {count(outcome.rows, 'record')} to Parquet"
        case Purged():
            rows = ", ".join(f"{count:,} of {table}" for table, count in outcome.deleted.items())
            story = f"purged {rows or 'no rows'}; {outcome.pending:,} pending stay"
    return f"{subject}  {story} ({outcome.seconds:.1f} s)"
