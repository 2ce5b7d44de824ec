"""What a restore will load: the verified revisions of its days, winners first."""

from dataclasses import dataclass, replace
from datetime import date

from retention_assets.errors import ConfigError, Refused
from retention_assets.format.keys import RevisionKey
from retention_assets.format.manifest import Manifest, Revision
from retention_assets.history.days import check_range, require_whole
from retention_assets.history.precedence import winners_first
from retention_assets.history.verify import ledger_entries
from retention_assets.run.services import Services


@dataclass(frozen=True)
class Plan:
    revisions: list[Revision]
    purged: set[RevisionKey]
    """The revisions whose final records may exist nowhere else."""
    losses: tuple[str, ...]
    """The damage that was skipped."""

    @property
    def manifests(self) -> list[Manifest]:
        return [revision.manifest for revision in self.revisions]

    @property
    def current(self) -> list[Manifest]:
        """Without the revisions that were replaced before any purge."""
        newest = {revision.key.day: revision.key for revision in reversed(self.revisions)}
        wanted = self.purged | set(newest.values())
        return [revision.manifest for revision in self.revisions if revision.key in wanted]

    def only(self, day: date, number: int) -> "Plan":
        keys = [revision.key for revision in self.revisions]
        if any(key.day != day for key in keys):
            raise ConfigError("That schema holds other days. Give --revision a schema of its own.")
        if found := [revision for revision in self.revisions if revision.key.revision == number]:
            return replace(self, revisions=found)
        raise ConfigError(f"{day} has no revision {number}; its newest is {keys[0].revision}.")


def plan_restore(
    services: Services, source: str, ranges: list[tuple[date, date]], skip_damaged: bool
) -> Plan:
    entries = ledger_entries(services.ledger(source))
    days = [
        day
        for first, last in ranges
        for day in check_range(services, source, first, last, entries, block_digests=True)
    ]
    losses, ranked = require_whole(days, skip_damaged), winners_first(days)
    if not ranked:
        first, last = ranges[0]
        kind = Refused if losses else ConfigError
        raise kind(f"The store has nothing to restore for {source} from {first} to {last}.")
    purged = {each.revision.key for each in ranked if each.purged(entries)}
    return Plan([each.revision for each in ranked], purged, tuple(losses))
