"""`retention status` for people. Letters tell the states apart, and colour only repeats them."""

from collections.abc import Iterator
from zoneinfo import ZoneInfo

import pandas as pd
from rich.filesize import decimal
from rich.text import Text

from retention_assets.admin.status import Mark, SourceStatus, mark_of
from retention_assets.config import Config
from retention_assets.ledger.entries import Entry
from retention_assets.words import printable

_LOOKS: dict[Mark, tuple[str, str]] = {
    "archived": ("a", "cyan"),
    "purging": ("/", "yellow"),
    "purged": ("#", "green"),
    "pending_left": ("p", "yellow"),
    "held": ("h", "magenta"),
    "failed": ("X", "bold red"),
    "missing": (".", "red"),
}
_RULER = "1   5    10   15   20   25   30"
_MOST_LISTED = 5


def line(text: str, style: str = "") -> Text:
    """In a `Text`, rich reads no markup."""
    return Text(printable(text), style)


def report(config: Config, status: SourceStatus) -> Iterator[Text]:
    yield line(f"{status.source}  ({status.table})", "bold")
    for label, fact in _facts(config, status):
        yield line(f"  {label:<9}{fact}", "red" if label in ("blocked", "failed") else "")
    if status.entries:
        yield Text()
        yield from _calendar(status)
    yield Text()


def _facts(config: Config, status: SourceStatus) -> Iterator[tuple[str, str]]:
    since = status.online_from and status.online_from.astimezone(ZoneInfo(config.timezone))
    yield "online", f"from {since:%Y-%m-%d %H:%M} {config.timezone}" if since else "every day"
    policy = f"{config.purge.policy}, keeping {config.keep_days(status.source)} days"
    yield "purge", policy if config.purge.enabled else "off"
    newest = f", up to {status.newest_day}" if status.newest_day else ""
    yield "stored", f"{decimal(status.stored_bytes)}{newest}"
    yield "records", ", ".join(f"{count:,} {state}" for state, count in status.records.items())
    yield "failures", f"{status.failures:,} ever, {len(status.failed):,} days failed now"
    if blocker := status.blocker:
        cause = {
            "failed": f"has failed, so no later day is purged: {blocker.error}",
            "missing": "is not archived yet, so no later day is purged. Run `retention run`.",
            "pending": "has pending rows, so nothing of its month is purged.",
        }
        yield "blocked", f"{blocker.day} {cause[blocker.reason]}"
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
    days = pd.DataFrame(
        [
            (f"{e.archive_date:%Y-%m}", e.archive_date.day, mark_of(e), e.day_count, e.stored_bytes)
            for e in status.entries
        ],
        columns=["month", "day", "mark", "records", "bytes"],
    )
    marks = days.groupby("month")["mark"]
    alike = marks.transform("first").where(marks.transform("nunique") == 1, days["month"])
    yield line(f"  {'':<9}{_RULER} {'records':>14} {'stored':>9}", "dim")
    for _, rows in days.groupby((alike != alike.shift()).cumsum()):
        first, last = rows["month"].iloc[0], rows["month"].iloc[-1]
        if first == last:
            marked = dict(zip(rows["day"], rows["mark"], strict=True))
            cells = Text.assemble(
                *(_LOOKS[marked[n]] if n in marked else " " for n in range(1, 32))
            )
        else:
            mark = rows["mark"].iloc[0]
            cells = line(f"{f'to {last}: all {_name(mark)}':<31}", _LOOKS[mark][1])
        totals = f" {rows['records'].sum():>14,} {decimal(int(rows['bytes'].sum())):>9}"
        yield Text.assemble(f"  {first:<9}", cells, totals)
    legend = (
        Text.assemble(_LOOKS[mark], f" {_name(mark)} ({count:,})")
        for mark, count in status.days.items()
        if count
    )
    yield Text.assemble("  ", Text("  ").join(legend))


def _name(mark: Mark) -> str:
    return mark.replace("_", " ")
