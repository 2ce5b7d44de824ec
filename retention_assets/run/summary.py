"""What a whole run did, in a few lines however many days it had."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import date

from retention_assets.config import Config
from retention_assets.days import listed, stretches
from retention_assets.purge.policy import policy_of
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
from retention_assets.store.lake import Copied
from retention_assets.words import and_others, count, duration, printable, size

_CAUSES_SHOWN = 5


@dataclass
class _Tally:
    """One kind of work on one source. A day that is worked on twice counts once."""

    days: set[date] = field(default_factory=set)
    records: int = 0
    bytes: int = 0

    def add(self, day: date, records: int = 0, stored: int = 0) -> None:
        self.days.add(day)
        self.records += records
        self.bytes += stored

    def __bool__(self) -> bool:
        return bool(self.days)

    def __str__(self) -> str:
        return f"{_days(self.days)}: {count(self.records, 'record')}"


class Summary:
    def __init__(self, config: Config, *, dry_run: bool = False) -> None:
        self._config, self._dry_run, self._began = config, dry_run, time.monotonic()
        self._sources: dict[str, _OfSource] = {}

    def add(self, outcome: Outcome | Forecast) -> None:
        if outcome.source not in self._sources:
            self._sources[outcome.source] = _OfSource(self._config, outcome.source, self._dry_run)
        self._sources[outcome.source].add(outcome)

    def __bool__(self) -> bool:
        return bool(self._sources)

    def __str__(self) -> str:
        lines = []
        for name, source in self._sources.items():
            if own := [f"  {line}" for line in source.lines()]:
                lines += [f"{name}:", *own]
        return "\n".join([*(lines or ["Nothing is due."]), *self._ending()])

    def _ending(self) -> Iterator[str]:
        if self._dry_run:
            yield "This dry run changed nothing. It counts rows: only a real run proves the copies."
        elif self._sources:
            sources = self._sources.values()
            archived = sum(each.archived.records for each in sources)
            purged = sum(each.purged.records for each in sources)
            freed = sum(each.purged.bytes for each in sources)
            failures = sum(len(days) for each in sources for days in each.failed.values())
            yield (
                f"In {duration(time.monotonic() - self._began)}: {count(archived, 'record')} "
                f"archived, {purged:,} purged, "
                f"{size(sum(each.archived.bytes for each in sources))} stored"
                + (f", {size(freed)} freed" if freed else "")
                + (f", {count(failures, 'failure')}." if failures else ".")
            )


def summed_up(
    config: Config, outcomes: Iterable[Outcome], say: Callable[[str], None]
) -> Iterator[Outcome]:
    """Passes the outcomes on, and then says their summary."""
    summary = Summary(config)
    for outcome in outcomes:
        summary.add(outcome)
        yield outcome
    say(str(summary))


class _OfSource:
    def __init__(self, config: Config, name: str, dry_run: bool) -> None:
        self._config, self._name, self._dry_run = config, name, dry_run
        self.archived, self.purged, self._copied = _Tally(), _Tally(), _Tally()
        self.failed: defaultdict[str, set[date | None]] = defaultdict(set)
        self._proven: set[date] = set()
        self._deleted_days: set[date] = set()
        """Those whose purge gave no space back."""
        self._not_truncated: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self._child_rows = self._vanished = 0
        self._pending: dict[date, int] = {}
        self._referred: dict[date, dict[str, int]] = {}
        self._waiting: dict[date, NotPurged] = {}

    def add(self, outcome: Outcome | Forecast) -> None:
        match outcome:
            case Archived(reused=False, manifest=manifest):
                self.archived.add(outcome.day, manifest.record_count, manifest.compressed_bytes)
                self._vanished += outcome.vanished
            case Gated():
                self._proven.add(outcome.day)
            case Purged():
                self._add_purge(outcome)
            case NotPurged():
                self._waiting[outcome.day] = outcome
            case Copied():
                self._copied.add(outcome.day, outcome.rows)
            case Failed():
                self.failed[outcome.step].add(outcome.day)
            case WouldArchive():
                self.archived.add(outcome.day, outcome.records)
            case WouldPurge():
                self.purged.add(outcome.day, outcome.records)
                self._pending[outcome.day] = outcome.pending
                self._referred[outcome.day] = outcome.referred

    def _add_purge(self, purged: Purged) -> None:
        records, *children = purged.deleted.values() or [0]
        self.purged.add(purged.day, records, purged.freed_bytes)
        for partition, reason in purged.not_truncated.items():
            self._not_truncated[reason][partition] = None
        self._child_rows += sum(children)
        self._pending[purged.day] = purged.pending
        self._referred[purged.day] = purged.referred
        self._waiting.pop(purged.day, None)
        if records and not purged.freed_bytes:
            self._deleted_days.add(purged.day)

    def lines(self) -> Iterator[str]:
        yield from self._would_do() if self._dry_run else self._did()
        pending = {day: n for day, n in self._pending.items() if n}
        if pending:
            records = count(sum(pending.values()), "pending record stays", "pending records stay")
            yield f"{records} online, in {_days(pending)}."
        if referred := {day: Counter(keys) for day, keys in self._referred.items() if keys}:
            yield f"In {_days(referred)}, {describe_referred(sum(referred.values(), Counter()))}."
        yield from self._waits()
        for step, days in self.failed.items():
            which = "" if None in days else f" for {_days(filter(None, days))}"
            what = "Parquet copy" if step == "parquet" else step
            verdict = "would fail" if self._dry_run else "FAILED"
            yield f"The {what} {verdict}{which}. The errors above say why."

    def _would_do(self) -> Iterator[str]:
        if self.archived:
            yield f"Would archive {self.archived}."
        if self.purged:
            yield f"Would purge {self.purged}."

    def _did(self) -> Iterator[str]:
        if self.archived:
            yield f"Archived {self.archived}, {size(self.archived.bytes)} stored."
        if self._vanished:
            records = count(self._vanished, "archived record has", "archived records have")
            yield f"{records} left the database, and not by a purge. The archive keeps them."
        if unchanged := self._proven - self.archived.days - self.purged.days:
            yield f"Proved the archive of {_days(unchanged)}."
        if self.purged:
            children = f" and {count(self._child_rows, 'child row')}" if self._child_rows else ""
            freed = f", {size(self.purged.bytes)} freed" if self.purged.bytes else ""
            yield f"Purged {self.purged}{children}{freed}."
        for reason, partitions in list(self._not_truncated.items())[:_CAUSES_SHOWN]:
            which = and_others(list(partitions), "partition")
            yield printable(f"Rows of {which} went by DELETE: {reason}.")
        if self._deleted_days:
            yield "DELETE frees no disk space. After VACUUM, the table reuses it for new rows."
        if self._copied:
            yield f"Copied to Parquet {self._copied}."

    def _waits(self) -> Iterator[str]:
        groups: defaultdict[tuple[str, str], list[NotPurged]] = defaultdict(list)
        for each in self._waiting.values():
            groups[each.reason, "" if each.reason == "young" else each.message].append(each)
        shown: Counter[str] = Counter()
        others: list[date] = []
        for (reason, _), group in groups.items():
            shown[reason] += 1
            if shown[reason] > _CAUSES_SHOWN:  # such as a year of holds, each with its own reason
                others += (each.day for each in group)
            else:
                yield self._wait(group)
        if others:
            yield f"Not purged for other such reasons: {_days(others)}. See `retention status`."

    def _wait(self, group: list[NotPurged]) -> str:
        first, days = group[0], [each.day for each in group]
        if first.reason == "young":
            due = policy_of(self._config).due_on(self._name, min(days))
            monthly = self._config.purge.policy == "monthly"
            where = "in a month that is not past keep_days" if monthly else "within keep_days"
            oldest = "The oldest" if len(days) > 1 else "It"
            return f"{count(len(days), 'day is', 'days are')} {where}. {oldest} is due on {due}."
        if first.reason == "off":
            records = count(sum(each.would_delete for each in group), "record")
            return f"Purging is off. It would delete {records}, of {_days(days)}."
        are, wait = ("is", "waits") if len(days) == 1 else ("are", "wait")
        if first.reason == "held":
            return f"{_days(days)} {are} {printable(first.message).removeprefix('it is ')}."
        if first.reason == "expired":
            return f"{_days(days)} {are} purged and expired."
        line = f"{_days(days)} {wait}: {printable(first.message)}."
        if first.reason == "paused":
            line += " The rows of a day that is partly purged are counted when it is finished."
        return line


def _days(days: Iterable[date]) -> str:
    found = set(days)
    return f"{count(len(found), 'day')} ({listed(stretches(found))})"
