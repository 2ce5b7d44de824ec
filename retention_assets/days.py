"""A day is [00:00, next 00:00) in the configured zone, so it may last 23 or 25 hours."""

from calendar import monthrange
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from retention_assets.errors import ConfigError

ONE_DAY = timedelta(days=1)
_STRETCHES_SHOWN = 5


def day_start(day: date, zone: str) -> datetime:
    """In UTC, where subtracting and comparing instants is exact."""
    return datetime.combine(day, time(), ZoneInfo(zone)).astimezone(UTC)


def day_end(day: date, zone: str) -> datetime:
    return day_start(day + ONE_DAY, zone)


def day_of(instant: datetime, zone: str) -> date:
    return instant.astimezone(ZoneInfo(zone)).date()


def last_complete_day(instant: datetime, zone: str) -> date:
    return day_of(instant, zone) - ONE_DAY


def days_between(first: date, last: date) -> list[date]:
    """Both ends included."""
    return [first + ONE_DAY * offset for offset in range((last - first).days + 1)]


def require_range(first: date | None, last: date | None) -> None:
    if first and last and first > last:
        raise ConfigError(f"The range is empty: {first} is after {last}.")


def stretches(days: Iterable[date]) -> list[tuple[date, date]]:
    """The first and last day of each unbroken run of days."""
    found: list[tuple[date, date]] = []
    for day in sorted(days):
        first = found.pop()[0] if found and found[-1][1] + ONE_DAY == day else day
        found.append((first, day))
    return found


def listed(found: Sequence[tuple[date, date]]) -> str:
    """Stretches as people read them. Of many, only the first few and the last are named."""
    texts = [f"{first}" if first == last else f"{first} to {last}" for first, last in found]
    if (more := len(texts) - _STRETCHES_SHOWN) > 1:
        texts[_STRETCHES_SHOWN - 1 : -1] = [f"{more:,} more ranges"]
    return ", ".join(texts)


def month_of(day: date) -> tuple[date, date]:
    """Its first and last day."""
    return day.replace(day=1), day.replace(day=monthrange(day.year, day.month)[1])


def period(start: datetime, end: datetime, zone: str) -> str:
    """A time range as people read it."""
    local = ZoneInfo(zone)
    return f"[{start.astimezone(local).isoformat()}, {end.astimezone(local).isoformat()})"
