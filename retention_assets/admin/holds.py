"""Adds, lists and releases holds, on behalf of an operator."""

from datetime import date

from retention_assets.days import require_range
from retention_assets.errors import ConfigError
from retention_assets.ledger import holds
from retention_assets.ledger.days import Ledger
from retention_assets.run.services import Services

_LONGEST_HOLD_DAYS = 100 * 366


def add_hold(services: Services, source: str, first: date, last: date, reason: str) -> int:
    """Returns how many of these days have had rows purged, which no hold brings back."""
    require_range(first, last)
    if (last - first).days > _LONGEST_HOLD_DAYS:
        raise ConfigError("A hold covers at most 100 years. Choose an earlier last day.")
    if not reason.strip() or not reason.isprintable():
        raise ConfigError("A hold needs a reason, as one line of text.")
    ledger = _ledger(services, source)
    holds.add(ledger, first, last, reason.strip())
    return sum(first <= day <= last and e.purged_count > 0 for day, e in ledger.entries().items())


def list_holds(services: Services, source: str) -> list[holds.Hold]:
    return holds.active(_ledger(services, source))


def release_hold(
    services: Services, source: str, first: date, last: date, reason: str | None = None
) -> int:
    require_range(first, last)
    return holds.release(_ledger(services, source), first, last, reason and reason.strip())


def _ledger(services: Services, source: str) -> Ledger:
    services.config.source(source)
    services.require_ledger()
    return services.ledger(source)
