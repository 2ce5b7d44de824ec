"""Compares a new revision with the day's earlier ones, to decide what stays in the history."""

import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from retention_assets.archive.cold import despite_cold
from retention_assets.archive.moves import moved_to_other_days, retimed_to_other_days
from retention_assets.errors import Damage
from retention_assets.format.comparison import Excerpt
from retention_assets.format.first_format import find_blocks_online
from retention_assets.format.history import Past, Succession, pasts_of, succeed
from retention_assets.format.keys import stamp_of
from retention_assets.format.lines import NO_LINES, LineSet
from retention_assets.format.manifest import Earlier, Revision
from retention_assets.ledger.days import Entry
from retention_assets.ledger.purges import purged_lines
from retention_assets.ledger.restores import Restored
from retention_assets.proof.day import LeasedDay

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Predecessor:
    """The revision that a new one follows, and what the ledger knows of it."""

    revision: Revision
    earlier: tuple[Earlier, ...]
    purged: LineSet
    doubtful: bool


def find_predecessor(day: LeasedDay, entry: Entry) -> Predecessor | None:
    """The ledger's revision or, if its manifest is damaged, the last sound one before it.

    Raises `Damage` if that manifest is the only way to records that were purged.
    """
    if not entry.key:
        return None
    try:
        key = day.archive.key_of(day.date, entry.key.name)
        revision = day.archive.load(key, entry.manifest_sha256)
    except Damage as damage:
        if entry.expired and day.archive.is_expiry(day.date, damage):
            return None
        older = _last_sound_before(day, entry.key.name, entry.disowned)
        if entry.purged_of_revision or (entry.purged_count and not older):
            raise
        if older is None:
            return None
        revision = older
    earlier = day.archive.earlier(revision)
    return Predecessor(revision, earlier, purged_lines(day.ledger, revision), entry.doubtful)


def _last_sound_before(day: LeasedDay, name: str, disowned: list[str]) -> Revision | None:
    for key in reversed(day.archive.revisions(day.date)):
        if key.name < name and key.name not in disowned:
            with suppress(Damage):
                return day.archive.load(key)
    return None


def is_settled(predecessor: Predecessor, restored: Restored) -> bool:
    """Whether the whole history is known to be purged, whatever is online now."""
    return predecessor.purged == predecessor.revision.manifest.lines and not (
        predecessor.doubtful
        or restored.lines
        or restored.unlisted_after
        or any(each.vanished for each in predecessor.earlier)
    )


def compare_with(
    day: LeasedDay, predecessor: Predecessor, restored: Restored, new: Excerpt
) -> Succession:
    pasts = [_despite_cold(past, new) for past in _pasts(day, predecessor, restored)]
    old = predecessor.revision
    unlisted = old.manifest.schema_version == 1 and restored.unlisted_after >= old.key.revision
    since = stamp_of(max(filter(None, [old.manifest.snapshot_at, restored.latest])))
    # In a key such as (id, time), the id names the record. In (device, time), the device does not.
    has_id = not day.source.root.id_columns.isdisjoint(day.source.root.schema.key)
    retimed = partial(retimed_to_other_days, day, since) if has_id else None
    while True:
        try:
            known = find_blocks_online(pasts, new) if unlisted else pasts
            return succeed(known, new, partial(moved_to_other_days, day, since), retimed)
        except Damage as damage:
            damaged = [past for past in pasts if past.name in damage.key]
            if not damaged:
                raise
            # The new revision has whatever is online. Purged lines stay listed, as a known loss.
            log.warning("%s: could not look for edited or vanished records. %s", day, damage)
            unread = replace(damaged[0], excerpt=lambda: new.only(NO_LINES))
            pasts = [unread if past.name == unread.name else past for past in pasts]


def _despite_cold(past: Past, new: Excerpt) -> Past:
    return replace(
        past, excerpt=lambda: despite_cold(past.excerpt(), past.online | past.doubtful, new)
    )


def _pasts(day: LeasedDay, predecessor: Predecessor, restored: Restored) -> list[Past]:
    revision, manifest = predecessor.revision, predecessor.revision.manifest
    purged = manifest.final_lines if predecessor.doubtful else predecessor.purged
    own = Earlier(name=revision.key.name, manifest_sha256=revision.manifest_sha256, purged=purged)

    def excerpt_of(earlier: Earlier) -> Excerpt:
        stored = revision if earlier is own else day.archive.load_earlier(day.date, earlier)
        return day.archive.excerpt(stored)

    pasts = pasts_of([*predecessor.earlier, own], excerpt_of)
    pasts[-1] = replace(pasts[-1], online=manifest.lines - purged)
    for n, past in enumerate(pasts):
        back = past.purged & restored.lines.get(past.name, NO_LINES)
        left = past.purged - back
        doubtful = left if predecessor.doubtful else NO_LINES
        pasts[n] = replace(past, online=past.online | back, purged=left, doubtful=doubtful)
    return pasts
