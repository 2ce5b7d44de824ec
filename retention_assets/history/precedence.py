"""Which revision wins a key, and whose records may exist nowhere else."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date
from itertools import accumulate

from retention_assets.format.manifest import Revision
from retention_assets.history.days import DayVerified
from retention_assets.ledger.days import Entry


@dataclass(frozen=True)
class Ranked:
    revision: Revision
    replaced: bool
    """Its day went on to another revision before any row was purged under this one."""

    def purged(self, entries: Mapping[date, Entry]) -> bool:
        """True unless known not to be. Only the ledger knows it of a day's newest revision."""
        entry = entries.get(self.revision.key.day)
        if entry and entry.manifest_sha256 == self.revision.manifest_sha256:
            return entry.revision_purged
        return not self.replaced


def winners_first(days: Iterable[DayVerified]) -> list[Ranked]:
    """Within a day by name. Across days by snapshot, with the replaced revisions last.

    A key that only a replaced revision has of its day has left that day. It may have gone back
    to a day whose revision is older, and was kept because it had become true again.
    """
    ranks = []
    for day in days:
        own = [Ranked(each, each.key.name in day.replaced) for each in day.revisions]
        # No revision may lose to its own predecessor, not even if the clock was set back.
        standing = accumulate(((not r.replaced, r.revision.manifest.snapshot_at) for r in own), max)
        ranks += list(zip(standing, own, strict=True))
    ranks.sort(key=lambda pair: (pair[0], pair[1].revision.key), reverse=True)
    return [ranked for _, ranked in ranks]
