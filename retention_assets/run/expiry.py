"""Days whose files the store's lifecycle rule has removed."""

from retention_assets.journal.inventory import check_files_of_day
from retention_assets.journal.refill import count_online
from retention_assets.proof.day import LeasedDay
from retention_assets.run.outcomes import NotPurged
from retention_assets.run.waiting import not_purged


def expired_and_done(day: LeasedDay) -> NotPurged | None:
    """A purged day that has expired needs no work, unless rows have come or finished since."""
    if not day.archive.has_expired(day.end):
        return None
    check_files_of_day(day.ledger, day.archive, day.source, day.entry())
    entry = day.entry()
    if not entry.expired or entry.lost or entry.state != "purged" or entry.announced_key:
        return None
    online = count_online(day.ledger, day.source, [day.date])[day.date]
    if online.final[0] or online.pending[0] != entry.pending_count:
        return None
    return not_purged(entry, "expired", "it was purged before, and its archive has expired")
