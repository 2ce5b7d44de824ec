"""The one place where readers get a day's history. format/history.py has the rule.

Nothing is merged: the history is some lines of each of a day's revisions, one after another.
"""

import logging
from collections.abc import Callable, Collection, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import date
from functools import partial

from retention_assets.config import Config
from retention_assets.days import listed, require_range, stretches
from retention_assets.errors import Damage
from retention_assets.format.lines import NO_LINES, LineSet
from retention_assets.format.manifest import Earlier, Extent, Manifest, Revision, extents_of
from retention_assets.history.stored_days import StoredDay, stored_days
from retention_assets.parallel import CORES, in_order
from retention_assets.store.archive import SourceArchive, Unpack
from retention_assets.store.location import open_store

log = logging.getLogger(__name__)

_IF_LOST = "If it is lost for good, `retention setup --moved` writes an entry that has every day."

OnDamage = Callable[[date, Damage], None]


@dataclass(frozen=True)
class Part:
    """The lines that one revision gives to its day's history."""

    revision: Revision
    lines: LineSet
    vanished: LineSet = NO_LINES
    """Those of `lines` that something other than a purge deleted."""

    @classmethod
    def of(cls, revision: Revision, listed: Earlier) -> Part:
        return cls(revision, listed.purged | listed.vanished, listed.vanished)

    def only(self, lines: LineSet) -> Part:
        return Part(self.revision, self.lines & lines, self.vanished & lines)


@dataclass(frozen=True)
class DayHistory:
    day: date
    parts: tuple[Part, ...]
    """Oldest first. The last is the newest revision, which may have no lines."""
    expired: bool = False
    """Older parts have expired, so this is not the whole day."""

    @property
    def newest(self) -> Revision:
        return self.parts[-1].revision

    @property
    def records(self) -> int:
        return sum(len(part.lines) for part in self.parts)

    @property
    def vanished(self) -> int:
        """How many of `records` have vanished."""
        return sum(len(part.vanished) for part in self.parts)

    @property
    def manifests(self) -> list[Manifest]:
        return [part.revision.manifest for part in self.parts]

    @property
    def identity(self) -> str:
        """Changes whenever the history does."""
        left = f"-{len(self.parts)}" if self.expired else ""
        return self.newest.manifest_sha256 + left


@dataclass(frozen=True)
class RangeHistory:
    days: list[DayHistory]
    expired: list[date]
    """The days that the lifecycle rule has removed. `days` has what is left of any of them."""


def open_archive(config: Config, source: str) -> SourceArchive:
    """For readers, which have no database."""
    config.source(source)
    store = open_store(config.store)
    return SourceArchive(store, source, config.instance_id, config.store.expire_after)


def warn_of_expiry(archive: SourceArchive, days: Collection[date]) -> None:
    if days:
        log.warning("%s: expired, wholly or in part: %s.", archive.source, listed(stretches(days)))


def range_history(
    archive: SourceArchive,
    first: date | None = None,
    last: date | None = None,
    on_damage: OnDamage | None = None,
) -> RangeHistory:
    """The archived days from `first` to `last`, oldest first. None leaves that end open.

    It raises `Damage`, unless `on_damage` is given: that is told, and the day is left out.
    """
    require_range(first, last)
    stored, of_journal = stored_days(archive, first, last)
    for damage in of_journal:
        if not on_damage:
            damage.args = (f"{damage} {_IF_LOST}",)
            raise damage
        log.warning("%s: a day that was removed may go unnoticed. %s", archive.source, damage)

    def load(day: StoredDay) -> DayHistory | Damage | None:
        try:
            return day.damage or _what_is_left(archive, day)
        except Damage as damage:
            return damage

    histories = []
    with closing(in_order(load, stored, CORES)) as loaded:
        for day, found in zip(stored, loaded, strict=True):
            if isinstance(found, DayHistory):
                histories.append(found)
            elif found and on_damage:
                on_damage(day.key.day, found)
            elif found:
                raise found
    return RangeHistory(histories, [day.key.day for day in stored if day.expired])


def _what_is_left(archive: SourceArchive, day: StoredDay) -> DayHistory | None:
    if day.key.name in day.expired:
        return None
    newest = archive.load(day.key, day.manifest_sha256)
    if not day.expired:
        return history_as_of(archive, newest)
    parts = (
        Part.of(archive.load_earlier(day.key.day, each), each)
        for each in newest.manifest.earlier
        if each.name not in day.expired
    )
    return DayHistory(day.key.day, (*parts, Part(newest, newest.manifest.lines)), expired=True)


def history_as_of(archive: SourceArchive, revision: Revision) -> DayHistory:
    """What the day's history was while this revision was its newest."""
    day = revision.key.day
    earlier = (Part.of(archive.load_earlier(day, e), e) for e in archive.earlier(revision))
    return DayHistory(day, (*earlier, Part(revision, revision.manifest.lines)))


def read_history(archive: SourceArchive, history: DayHistory) -> Generator[tuple[Manifest, bytes]]:
    """The day's lines, a block at a time and never an empty one, with the manifest that fits them.

    Each block is verified before it is given out. `Damage` may come after the first blocks.
    """
    for part in history.parts:
        with closing(read_part(archive, part)) as blocks:
            for _, lines in blocks:
                yield part.revision.manifest, lines


def read_part(archive: SourceArchive, part: Part) -> Generator[tuple[LineSet, bytes]]:
    """Each block's share of the part: the numbers of its lines, and their text."""
    with closing(fetch_part(archive, part)) as blocks:
        yield from in_order(lambda block: (block[0], block[1]()), blocks, CORES)


def verify_part(archive: SourceArchive, part: Part) -> None:
    """Reads what `read_part` would read, and checks the digests of the lines too."""
    if _few_blocks(part) is None:
        archive.verify(part.revision)
    else:
        for _ in read_part(archive, part):
            pass


def pick(lines: bytes, numbers: Sequence[int], wanted: LineSet) -> bytes:
    """The wanted ones of these numbered lines."""
    if len(wanted) == len(numbers):
        return lines
    texts = dict(zip(numbers, lines.split(b"\n"), strict=False))
    return b"".join(texts[number] + b"\n" for number in wanted)


def fetch_part(archive: SourceArchive, part: Part) -> Generator[tuple[LineSet, Unpack]]:
    """As `read_part`, for a caller that has threads of its own to unpack the blocks."""

    def share(unpack: Unpack, extent: Extent, wanted: LineSet) -> bytes:
        return pick(unpack(), extent.lines, wanted)

    revision = part.revision
    if (extents := _few_blocks(part)) is None:
        extents, blocks = extents_of(revision.manifest.blocks), archive.fetch_blocks(revision)
    else:
        blocks = (partial(archive.read_block, revision.key.object, each) for each in extents)
    with closing(blocks):
        for unpack, extent in zip(blocks, extents, strict=True):
            if wanted := part.lines.within(extent.lines):
                yield wanted, partial(share, unpack, extent, wanted)


def _few_blocks(part: Part) -> list[Extent] | None:
    """Those to fetch one by one. None if one request for the whole object is better."""
    manifest = part.revision.manifest
    if part.lines == manifest.lines:
        return None
    needed = [each for each in extents_of(manifest.blocks) if part.lines.within(each.lines)]
    return needed if len(needed) * 2 < len(manifest.blocks) else None
