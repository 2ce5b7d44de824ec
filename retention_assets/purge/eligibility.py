"""Whether a day may be purged now and, if not, why."""

from datetime import date, timedelta

from retention_assets.config import Config
from retention_assets.days import ONE_DAY, month_of
from retention_assets.ledger.entries import Entry
from retention_assets.run.outcomes import NotPurged, Reason
from retention_assets.run.services import Services


def purgeable_from(config: Config, source: str, day: date) -> date:
    """The first date on which `day` is old enough. A month waits for all its days and sources."""
    if config.purge.policy == "daily":
        return day + ONE_DAY + timedelta(config.keep_days(source) or 0)
    longest = max(config.keep_days(name) or 0 for name in config.sources)
    return month_of(day)[1] + ONE_DAY + timedelta(longest)


def planned_wait(services: Services, entry: Entry) -> NotPurged | None:
    """A reason that is as the operator wants it."""
    due = purgeable_from(services.config, entry.source, entry.archive_date)
    if services.today() < due:
        return not_purged(entry, "young", f"it is kept online until {due}")
    if entry.hold is not None:
        return held(entry)
    if not services.config.purge.enabled:
        return not_purged(entry, "off", "purge.enabled is false")
    return None


def reason_to_wait(services: Services, entry: Entry) -> NotPurged | None:
    if planned := planned_wait(services, entry):
        return planned
    if entry.state == "purged":
        return None
    if waiting := blocked(services, entry):
        return waiting
    return paused(entry) if services.paces[entry.source].spent else None


def blocked(services: Services, entry: Entry) -> NotPurged | None:
    """A day waits for its source's earlier days, and a month for every source's earlier months."""
    sources, before = [entry.source], entry.archive_date
    if services.config.purge.policy == "monthly":
        sources, before = list(services.config.sources), month_of(before)[0]
    for source in sources:
        if blocker := services.ledger(source).first_blocker(before):
            earlier, failed = blocker
            day = f"{earlier}" if source == entry.source else f"{earlier} of {source}"
            trouble = "has failed" if failed else "is not archived yet"
            return not_purged(entry, "blocked", f"the earlier day {day} {trouble}; run that first")
    return None


def held(entry: Entry) -> NotPurged:
    return not_purged(entry, "held", f"it is on hold ({entry.hold})")


def paused(entry: Entry) -> NotPurged:
    return not_purged(entry, "paused", "limits.time_budget is spent; the next run goes on")


def not_purged(entry: Entry, reason: Reason, message: str) -> NotPurged:
    return NotPurged(entry.source, entry.archive_date, reason, message, entry.deletable_count)
