"""Notices stored files that are gone or have another size, from one listing of the source."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date

from retention_assets.errors import Damage, Mismatch
from retention_assets.format.keys import RevisionKey
from retention_assets.journal.ownership import require_ours
from retention_assets.journal.refill import count_online
from retention_assets.journal.refusals import NotOurArchive
from retention_assets.journal.writer import Journal
from retention_assets.ledger import files as in_ledger
from retention_assets.ledger.days import Entry, Ledger
from retention_assets.ledger.purges import revisions_purged
from retention_assets.ledger.sources import Identity, is_registered
from retention_assets.postgres.inspection import Inspection
from retention_assets.postgres.source import Source
from retention_assets.store.archive import SourceArchive
from retention_assets.words import count

_DAYS_IN_A_SHORT_LISTING = 200


@dataclass(frozen=True)
class _DayFiles:
    """What has become of one day's files."""

    files: dict[str, int | None]
    damage: Damage | None = None
    expired: bool = False
    replaceable: bool = False
    """Only the newest revision is affected, and every row of it is still online."""

    @property
    def lost(self) -> str | None:
        return self.damage.problem if self.damage and not self.replaceable else None


def check_files(journal: Journal, inspection: Inspection, *, always_list: bool) -> Mismatch | None:
    """Raises `NotOurArchive`. Gives the loss that nobody has acknowledged, if there is one.

    A backfill starts a run for each day. So unless `always_list` is set, a long history is listed
    only once in as many seconds as it has days, and the cost of a backfill stays linear.
    """
    ledger = journal.ledger
    if not always_list and not in_ledger.needs_listing(ledger, _DAYS_IN_A_SHORT_LISTING):
        try:
            journal.require_last()
            return None
        except NotOurArchive:
            pass  # the whole listing may show a store that we can use
    listing = require_ours(journal, inspection)
    by_day = _examine(ledger, journal.archive, inspection.source, listing.entries, listing.sizes)
    changed = _record(ledger, listing.entries, by_day)
    ledger.write(in_ledger.listed(ledger, listing.state.now))
    return _unacknowledged_loss(ledger.entries() if changed else listing.entries)


def find_loss(journal: Journal, inspection: Inspection) -> Mismatch | None:
    """What `check_files` would raise or give, without writing anything."""
    ledger = journal.ledger
    if not is_registered(ledger, Identity.of(inspection)):
        journal.archive.revisions()  # the store must answer
        return None
    listing = require_ours(journal, inspection, dry_run=True)
    by_day = _examine(ledger, journal.archive, inspection.source, listing.entries, listing.sizes)
    held = in_ledger.days_held_since_listing(ledger)
    return _unacknowledged_loss(
        {
            day: replace(
                entry,
                lost=by_day[day].lost,
                loss_acknowledged=entry.loss_acknowledged or day in held,
            )
            for day, entry in listing.entries.items()
            if day in by_day
        }
    )


def check_files_of_day(
    ledger: Ledger, archive: SourceArchive, source: Source, entry: Entry
) -> None:
    entries = {entry.archive_date: entry}
    sizes = archive.store.sizes(archive.folder(entry.archive_date))
    _record(ledger, entries, _examine(ledger, archive, source, entries, sizes))


def _examine(
    ledger: Ledger,
    archive: SourceArchive,
    source: Source,
    entries: Mapping[date, Entry],
    sizes: Mapping[str, int],
) -> dict[date, _DayFiles]:
    """Compares the files that the ledger expects with the `sizes` that the store lists."""
    archived = {day: entry for day, entry in entries.items() if entry.key}
    files = {day: entry.files for day, entry in archived.items()}
    if unknown := [entry for entry in archived.values() if not entry.files]:
        files |= _files_of_format_1(ledger, archive, unknown, sizes)
    faults = {day: _faults(archive, day, files[day], sizes) for day in archived}
    candidates = [day for day, found in faults.items() if _only_unpurged(archived[day], found)]
    online = count_online(ledger, source, candidates)

    by_day = {}
    for day, entry in archived.items():
        folder, found = archive.folder(day), faults[day]
        seen = {name: size or sizes.get(folder + name) for name, size in files[day].items()}
        replaceable = day in online and online[day].records >= entry.record_count
        aged = {n for n in found if folder + n not in sizes and archive.file_has_expired(day, n)}
        damage = [fault for name, fault in found.items() if name not in aged]
        if replaceable and entry.deletable_count:  # its purge needs a copy, however old it is
            damage, aged = list(found.values()), set()
        by_day[day] = _DayFiles(seen, next(iter(damage), None), bool(aged), replaceable)
    return by_day


def _record(
    ledger: Ledger, entries: Mapping[date, Entry], by_day: Mapping[date, _DayFiles]
) -> bool:
    """Enters what was found in the ledger. Returns whether that changed anything."""
    statements = []
    for day, found in by_day.items():
        entry = entries[day]
        if (found.files, found.lost, found.expired) != (entry.files, entry.lost, entry.expired):
            statements.append(
                in_ledger.files_seen(ledger, entry, found.files, found.lost, found.expired)
            )
        if found.damage and found.replaceable and entry.failed_step not in ("archive", "gate"):
            statements.append(in_ledger.to_be_archived_again(ledger, entry, found.damage.problem))
    for statement in statements:  # one by one, so that we never hold two days' rows
        ledger.write(statement)
    return bool(statements)


def _unacknowledged_loss(entries: Mapping[date, Entry]) -> Mismatch | None:
    lost = [entry for entry in entries.values() if entry.lost and not entry.loss_acknowledged]
    if not lost:
        return None
    first, day = lost[0], lost[0].archive_date
    others = (
        f" {count(len(lost) - 1, 'later day has', 'later days have')} lost files too."
        if lost[1:]
        else ""
    )
    problem = f"{first.lost}{others} Nothing more of {first.source} is purged."
    cure = (
        "Put it back from a bucket version or a copy. If the store's lifecycle rule removed it, "
        "set store.expire_after. If it is lost for good, say so with `retention hold add "
        f"--source {first.source} --from {day} --reason TEXT`."
    )
    return Mismatch(problem, cure, "every stored file", count(len(lost), "damaged day"))


def _faults(
    archive: SourceArchive, day: date, files: Mapping[str, int | None], sizes: Mapping[str, int]
) -> dict[str, Damage]:
    folder, faults = archive.folder(day), {}
    for name, size in files.items():
        found = sizes.get(folder + name)
        if found is None:
            faults[name] = Damage.missing(folder + name)
        elif size not in (None, found):
            faults[name] = Damage(folder + name, f"has {found:,} bytes, not {size:,}", size, found)
    return faults


def _only_unpurged(entry: Entry, faults: Mapping[str, Damage]) -> bool:
    """Whether only the newest revision has faults, and no purged record depends on it."""
    newest = entry.key.files if entry.key else ()
    only_way_to_earlier = entry.state == "purged" and entry.day_count > entry.record_count
    unpurged = not (entry.purged_of_revision or entry.doubtful or only_way_to_earlier)
    return bool(faults) and unpurged and all(name in newest for name in faults)


def _files_of_format_1(
    ledger: Ledger, archive: SourceArchive, entries: list[Entry], sizes: Mapping[str, int]
) -> dict[date, dict[str, int | None]]:
    """Release 0.2.0 kept no list. These are the revisions that its days' histories may need."""
    keys = revisions_purged(ledger, [entry.archive_date for entry in entries])
    newest = {entry.archive_date: entry.key for entry in entries if entry.key}
    unsure = {entry.archive_date for entry in entries if entry.vanished_count or entry.adopted}
    stored = RevisionKey.among(sizes)
    keys += [key for key in stored if key.day in unsure and key.name < newest[key.day].name]
    files: dict[date, dict[str, int | None]] = {}
    for key in (*keys, *newest.values()):
        files.setdefault(key.day, {}).update(dict.fromkeys(key.files))
    for entry in entries:
        if entry.revision == 1 and entry.stored_bytes:
            files[entry.archive_date][newest[entry.archive_date].files[0]] = entry.stored_bytes
    return files
