"""What `retention status` prints: a calendar, JSON, metrics, or the pending rows."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from datetime import datetime, timedelta
from itertools import groupby
from typing import Any, get_args
from zoneinfo import ZoneInfo

from prometheus_client import CollectorRegistry, Gauge, generate_latest
from rich.console import Console
from rich.text import Text

from retention_assets.admin.status import Mark, SourceStatus, mark_of, records_of
from retention_assets.config import Config
from retention_assets.ledger.days import Entry, Step
from retention_assets.online import Online
from retention_assets.run.outcomes import describe_referred
from retention_assets.run.services import Services
from retention_assets.words import count, printable, size

_LOOKS: dict[Mark, tuple[str, str]] = {
    "archived": ("a", "cyan"),
    "purging": ("/", "yellow"),
    "purged": ("#", "green"),
    "pending_left": ("p", "yellow"),
    "referred_left": ("r", "yellow"),
    "held": ("h", "magenta"),
    "failed": ("X", "bold red"),
    "missing": (".", "red"),
    "lost": ("L", "bold red"),
    "expired": ("e", "dim"),
}
_RULER = "1   5    10   15   20   25   30"
_MOST_LISTED = 5


def print_calendars(config: Config, statuses: list[SourceStatus]) -> None:
    """Letters tell the states apart, and colour only repeats them."""
    lines = (line for status in statuses for line in _report(config, status))
    Console(soft_wrap=True).print(*lines, sep="\n")


def _line(text: str, style: str = "") -> Text:
    """In a `Text`, rich reads no markup."""
    return Text(printable(text), style)


def _report(config: Config, status: SourceStatus) -> Iterator[Text]:
    yield _line(f"{status.source}  ({status.table})", "bold")
    for label, fact in _facts(config, status):
        yield _line(f"  {label:<9}{fact}", "red" if label in ("blocked", "failed") else "")
    if status.entries:
        yield Text()
        yield from _calendar(status)
    yield Text()


def _facts(config: Config, status: SourceStatus) -> Iterator[tuple[str, str]]:
    since = status.online_from and status.online_from.astimezone(ZoneInfo(config.timezone))
    yield "online", f"from {since:%Y-%m-%d %H:%M} {config.timezone}" if since else "every day"
    policy = f"{config.purge.policy}, keeping {count(config.keep_days(status.source) or 0, 'day')}"
    yield "purge", policy if config.purge.enabled else "off"
    newest = f", up to {status.newest_day}" if status.newest_day else ""
    yield "stored", f"{size(status.stored_bytes)}{newest}"
    if status.freed_bytes:
        yield "freed", f"{size(status.freed_bytes)}, by truncating partitions"
    yield "records", ", ".join(f"{number:,} {state}" for state, number in status.records.items())
    yield "failures", f"{status.failures:,} ever, {count(len(status.failed), 'day')} failed now"
    if blocker := status.blocker:
        cause = {
            "failed": f"has failed, so no later day is purged: {blocker.error}",
            "missing": "is not archived yet, so no later day is purged. Run `retention run`.",
            "lost": f"has lost a file, so nothing is purged. {blocker.error}",
            "pending": "has pending rows, so nothing of its month is purged.",
        }
        yield "blocked", f"{blocker.day} {cause[blocker.reason]}"
    if status.referred:
        yield "referred", f"{describe_referred(status.referred)}."
    others = [e for e in status.failed if not blocker or e.archive_date != blocker.day]
    yield from _some("failed", [_failure(entry) for entry in others])
    yield from _some("held", [f"{h.first} to {h.last}: {h.reason}" for h in status.holds])


def _failure(entry: Entry) -> str:
    return f"{entry.archive_date} at the {entry.failed_step}: {entry.error}"


def _some(label: str, facts: list[str]) -> Iterator[tuple[str, str]]:
    yield from ((label, fact) for fact in facts[:_MOST_LISTED])
    if more := facts[_MOST_LISTED:]:
        yield label, f"and {len(more):,} more, which --json lists"


def _calendar(status: SourceStatus) -> Iterator[Text]:
    """A line for each month. Months in a row whose days are all alike share one."""
    yield _line(f"  {'':<9}{_RULER} {'records':>14} {'stored':>9}", "dim")
    months = [list(days) for _, days in groupby(status.entries, _month)]
    for _, alike in groupby(months, _only_mark_or_month):
        entries = [entry for month in alike for entry in month]
        first, last = _month(entries[0]), _month(entries[-1])
        if first == last:
            looks = {entry.archive_date.day: _LOOKS[mark_of(entry)] for entry in entries}
            cells = Text.assemble(*(looks.get(day, " ") for day in range(1, 32)))
        else:
            mark = mark_of(entries[0])
            cells = _line(f"{f'to {last}: all {_name(mark)}':<31}", _LOOKS[mark][1])
        records = sum(entry.day_count for entry in entries)
        stored = size(sum(entry.stored_bytes for entry in entries))
        yield Text.assemble(f"  {first:<9}", cells, f" {records:>14,} {stored:>9}")
    legend = (
        Text.assemble(_LOOKS[mark], f" {_name(mark)} ({number:,})")
        for mark, number in status.days.items()
        if number
    )
    yield Text.assemble("  ", Text("  ").join(legend))


def _month(entry: Entry) -> str:
    return f"{entry.archive_date:%Y-%m}"


def _only_mark_or_month(month: list[Entry]) -> str:
    marks = set(map(mark_of, month))
    return marks.pop() if len(marks) == 1 else _month(month[0])


def _name(mark: Mark) -> str:
    return mark.replace("_", " ")


def print_json(services: Services, statuses: list[SourceStatus]) -> None:
    config = services.config
    document = {
        "generated_at": services.clock(),
        "instance_id": config.instance_id,
        "timezone": config.timezone,
        "purge": {"enabled": config.purge.enabled, "policy": config.purge.policy},
        "sources": {
            status.source: _source_json(status, config.keep_days(status.source))
            for status in statuses
        },
    }
    _dump(document)


def _dump(document: dict[str, Any]) -> None:
    print(json.dumps(document, default=lambda time: time.isoformat()))


def _source_json(status: SourceStatus, keep_days: int | None) -> dict[str, Any]:
    return {
        "table": status.table,
        "keep_days": keep_days,
        "online_from": status.online_from,
        "newest_day": status.newest_day,
        "archived_at": status.archived_at,
        "stored_bytes": status.stored_bytes,
        "freed_bytes": status.freed_bytes,
        "records": status.records,
        "referred": status.referred,
        "days": status.days,
        "failures": status.failures,
        "blocker": status.blocker and asdict(status.blocker),
        "holds": [asdict(hold) for hold in status.holds],
        "calendar": [_day_json(entry) for entry in status.entries],
    }


def _day_json(entry: Entry) -> dict[str, Any]:
    return {
        "day": entry.archive_date,
        "state": mark_of(entry),
        "revision": entry.revision,
        "records": records_of([entry]),
        "stored_bytes": entry.stored_bytes,
        "failures": entry.failures,
        "failed_step": entry.failed_step,
        "error": entry.error or entry.lost,
    }


def print_metrics(services: Services, statuses: list[SourceStatus]) -> None:
    """No label holds a day or free text, so the number of series never grows."""
    registry, now = CollectorRegistry(), services.clock()

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        names = ("instance_id", "source", *labels)
        return Gauge(f"retention_{name}", meaning, names, registry=registry)

    days = gauge("days", "Complete days in each state.", "state")
    records = gauge(
        "records", "Records archived, purged, pending, referred to and vanished.", "state"
    )
    stored = gauge("stored_bytes", "Compressed size of all revisions.")
    freed = gauge("freed_bytes", "Disk space that truncating partitions gave back.")
    failures = gauge("failures", "Steps that ever failed, for the store or any other cause.")
    failed = gauge("failed_days", "Days whose last attempt failed at this step.", "step")
    blocked = gauge("blocked", "1 if a day keeps other days from being purged.")
    enabled = gauge("purge_enabled", "1 if purging is on.")
    online = gauge("online_from_timestamp_seconds", "Where the online window starts.")
    age = gauge("newest_archive_age_seconds", "Time since a revision was last written.")
    for status in statuses:
        own = services.config.instance_id, status.source
        for mark, number in status.days.items():
            days.labels(*own, mark).set(number)
        for state, number in status.records.items():
            records.labels(*own, state).set(number)
        for step in get_args(Step):
            failed.labels(*own, step).set(sum(e.failed_step == step for e in status.failed))
        stored.labels(*own).set(status.stored_bytes)
        freed.labels(*own).set(status.freed_bytes)
        failures.labels(*own).set(status.failures)
        blocked.labels(*own).set(status.blocker is not None)
        enabled.labels(*own).set(services.config.purge.enabled)
        age.labels(*own).set(_age(status.archived_at, now))
        if status.online_from:
            online.labels(*own).set(status.online_from.timestamp())
    print(generate_latest(registry).decode(), end="")


def _age(archived_at: datetime | None, now: datetime) -> float:
    """Infinite if nothing was ever archived, so that a rule on the age fires then too."""
    return (now - archived_at).total_seconds() if archived_at else float("inf")


def print_pending(services: Services, sources: list[str], limit: int, as_json: bool) -> None:
    """The key, time and age of the pending rows that are older than the online window."""
    listings = {source: _pending_rows(services, source, limit) for source in sources}
    if as_json:
        _dump({"sources": listings})
        return
    for source, listing in listings.items():
        print(*map(printable, _describe_pending(source, listing)), sep="\n")


def _pending_rows(services: Services, source: str, limit: int) -> dict[str, Any]:
    with services.database.transaction("read") as transaction:
        transaction.flush()  # begins it, and so puts our timeouts in force
        page = Online(services.config).pending(
            transaction.connection, source, limit=limit, keys_only=True
        )
    now, zone = services.clock(), ZoneInfo(services.config.timezone)
    rows = [
        {
            "key": row.key,
            "time": row.time and row.time.astimezone(zone),
            "age_seconds": row.time and round((now - row.time).total_seconds()),
        }
        for row in page.items
    ]
    return {"rows": rows, "more": page.next_cursor is not None}


def _describe_pending(source: str, listing: dict[str, Any]) -> Iterator[str]:
    rows, more = listing["rows"], listing["more"]
    listed = count(len(rows), "pending row")
    which = f"only the oldest {listed}" if more else listed
    yield f"{source}: {which} before the online window"
    for row in rows:
        key = " ".join(f"{column}={value}" for column, value in row["key"].items())
        if row["time"]:
            age = timedelta(seconds=row["age_seconds"])
            time = row["time"].isoformat(" ", "seconds")
            yield f"  {time}  {age.days:>4} d {age.seconds // 3600:>2} h  {key}"
        else:
            yield f"  {key}"
