"""The history rule: which lines of a day's revisions a reader gets.

They are all the lines of the newest revision, and those of earlier ones that its manifest lists
under `earlier`. A writer decides that list once, in `succeed`. Readers only concatenate.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache

from retention_assets.format.comparison import Excerpt, compare
from retention_assets.format.lines import NO_LINES, LineSet
from retention_assets.format.manifest import Change, Earlier
from retention_assets.format.records import CommonColumns, without_time_in_key
from retention_assets.format.zones import with_zones


@dataclass(frozen=True)
class Past:
    """What has become of an earlier revision's lines, at the moment that a new one is taken."""

    name: str
    manifest_sha256: str
    excerpt: Callable[[], Excerpt]
    """All its lines. It is called only if some of them must be compared."""
    online: LineSet = NO_LINES
    """These should be online: they were never purged, or a live restore put them back."""
    purged: LineSet = NO_LINES
    vanished: LineSet = NO_LINES
    doubtful: LineSet = NO_LINES
    """Those of `purged` that may be online after all, because the ledger lost track of them."""


@dataclass(frozen=True)
class Succession:
    """What a new manifest says of the revisions before it."""

    earlier: tuple[Earlier, ...]
    changes: tuple[Change, ...]
    edits_sum: int = 0
    """As in `Differences`. It is not stored."""


Finder = Callable[[Excerpt], LineSet]
"""Picks out those of the lines whose row is in another day now."""


def _none(_: Excerpt) -> LineSet:
    return NO_LINES


def succeed(
    pasts: Sequence[Past], new: Excerpt, moved: Finder = _none, moved_by_time: Finder | None = None
) -> Succession:
    """What a new revision leaves of the earlier ones, given oldest first.

    A line that should be online is replaced by the new line of its key, or else has vanished.
    `moved` looks in other days for its key, and `moved_by_time` for its key less the time.
    The latter is None where the key less the time names no record.
    A purged line stays for good.
    A vanished or doubtful line stays too, unless the very same record is in the new revision.
    """
    left = [_with_zones(past, new) for past in reversed(pasts)]
    # The very same record is found first, so that it cannot pass for an edit of another.
    if sum(bool(past.online) for past in left) > 1 or any(p.doubtful or p.vanished for p in left):
        for n, past in enumerate(left):
            same, new = _find_twins(past, past.online, new)
            left[n] = replace(past, online=past.online - same)
        for n, past in enumerate(left):
            same, new = _find_twins(past, past.doubtful | past.vanished, new)
            left[n] = replace(past, purged=past.purged - same, vanished=past.vanished - same)

    earlier, changes, edits_sum = [], [], 0
    for past in left:
        gone = NO_LINES
        if past.online:
            old = past.excerpt()
            found = compare(old.only(past.online), new)
            elsewhere = moved(old.only(found.gone)) if found.gone else NO_LINES
            final = LineSet(extent.final for extent in old.extents)
            gone = found.gone - elsewhere
            # If the settings have changed what a day is, a row can leave it without any edit.
            same_days = CommonColumns(old.definition, new.definition, old.zones).same_days
            retimed = NO_LINES
            if moved_by_time:
                finder = moved_by_time if same_days else _none
                retimed = _with_another_time(old, gone, new.only(found.added), finder)
            edited = found.edited | (final & (retimed | elsewhere if same_days else retimed))
            gone -= retimed - final
            # Rows that leave a day because retention.yaml now chooses others are no news.
            same_rows = same_days and old.definition.where == new.definition.where
            vanished = gone if same_rows else NO_LINES
            if edited or vanished:
                changes.append(Change(name=past.name, edited=edited, vanished=vanished))
            new, edits_sum = new.only(found.added), edits_sum + found.edits_sum
        if past.purged or past.vanished or gone:
            facts = {"name": past.name, "manifest_sha256": past.manifest_sha256}
            earlier.append(Earlier(**facts, purged=past.purged, vanished=past.vanished | gone))
    return Succession(tuple(reversed(earlier)), tuple(reversed(changes)), edits_sum)


def _with_zones(past: Past, new: Excerpt) -> Past:
    lines = past.online | past.doubtful | past.vanished
    return replace(past, excerpt=cache(lambda: with_zones(past.excerpt(), lines, new)))


def _with_another_time(old: Excerpt, gone: LineSet, added: Excerpt, elsewhere: Finder) -> LineSet:
    """The gone lines whose row has another time now, among the added ones or in another day.

    A partitioned table's key includes the time, so such a row has a new key. We go by the rest of
    the key, where no other old line has that, and no block repeats one as a series does. No
    constraint makes it unique, so a final line counts as edited, and also stays as vanished.
    """
    if not (gone and (shorter := without_time_in_key(added.definition))):
        return NO_LINES
    left = compare(old.only(gone), replace(added, definition=shorter)).gone
    paired = old.only((gone - left) | elsewhere(old.only(left)))
    key_of = CommonColumns(old.definition, shorter).key_of
    lines = {key_of(text): number for block in paired.blocks() for number, _, text in block}
    for block in old.blocks() if lines else ():
        numbers = {key_of(text): number for number, _, text in block}
        if len(numbers) < len(block):
            return NO_LINES
        for key, number in numbers.items():
            if lines.get(key, number) != number:
                del lines[key]
    return LineSet.of(lines.values())


def _find_twins(past: Past, lines: LineSet, new: Excerpt) -> tuple[LineSet, Excerpt]:
    """Those of the lines whose very record is among the new ones, and the other new ones."""
    if not (lines and new.lines):
        return NO_LINES, new
    found = compare(past.excerpt().only(lines), new, by_key=False)
    return found.same, new.only(found.added)


def pasts_of(earlier: Iterable[Earlier], excerpt_of: Callable[[Earlier], Excerpt]) -> list[Past]:
    def reader(each: Earlier) -> Callable[[], Excerpt]:
        return lambda: excerpt_of(each)

    return [
        Past(each.name, each.manifest_sha256, reader(each), NO_LINES, each.purged, each.vanished)
        for each in earlier
    ]
