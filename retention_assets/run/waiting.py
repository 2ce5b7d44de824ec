"""Whether a day may be purged now and, if not, why."""

from retention_assets.ledger.days import Entry
from retention_assets.run.outcomes import NotPurged, Reason
from retention_assets.run.services import Services


def planned_wait(services: Services, entry: Entry) -> NotPurged | None:
    """A reason that the operator has chosen: the day is young or held, or purging is off."""
    if entry.hold is not None:
        return held(entry)
    due = services.policy.due_on(entry.source, entry.archive_date)
    if services.today_by_both_clocks() < due:
        return not_purged(entry, "young", f"it is kept online until {due}")
    if not services.config.purge.enabled:
        return not_purged(entry, "off", "purge.enabled is false")
    return None


def reason_to_wait(services: Services, entry: Entry) -> NotPurged | None:
    if planned := planned_wait(services, entry):
        return planned
    if (entry.state != "purged" or services.losses) and (waiting := blocked(services, entry)):
        return waiting
    spent = entry.state != "purged" and services.purgers[entry.source].pace.spent
    return paused(entry) if spent else None


def blocked(services: Services, entry: Entry) -> NotPurged | None:
    if services.found_edited(entry.source, entry.archive_date):
        why = "this backfill, or an earlier try of this run, found its rows changed"
        return not_purged(entry, "edited", f"{why}; a new run goes on")
    for source, before in services.policy.must_follow(entry.source, entry.archive_date).items():
        if source in services.losses:
            return not_purged(entry, "blocked", f"{source} has lost a stored file")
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
