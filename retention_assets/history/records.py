"""The one place where readers get a day's history. format/history.py has the rule.

Nothing is merged: the history is some lines of each of a day's revisions, one after another.
"""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import date
from itertools import groupby

from retention_assets.days import require_range
from retention_assets.errors import Damage
from retention_assets.format.keys import RevisionKey
from retention_assets.format.lines import NO_LINES, LineSet
from retention_assets.format.manifest import Earlier, Extent, Manifest, Revision, extents_of
from retention_assets.parallel import CORES, in_order
from retention_assets.store.archive import SourceArchive

OnDamage = Callable[[date, Damage], None]


@dataclass(frozen=True)
class Part:
    """The lines that one revision gives to its day's history."""

    revision: Revision
    lines: LineSet
    vanished: LineSet = NO_LINES
    """Those of `lines` that something other than a purge deleted."""

    @classmethod
    def of(cls, revision: Revision, listed: Earlier) -> "Part":
        return cls(revision, listed.purged | listed.vanished, listed.vanished)

    def only(self, lines: LineSet) -> "Part":
        return Part(self.revision, self.lines & lines, self.vanished & lines)


@dataclass(frozen=True)
class DayHistory:
    day: date
    parts: tuple[Part, ...]
    """Oldest first. The last is the newest revision, which may have no lines."""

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
        return self.newest.manifest_sha256


def day_histories(
    archive: SourceArchive,
    first: date | None = None,
    last: date | None = None,
    on_damage: OnDamage | None = None,
) -> list[DayHistory]:
    """The stored days from `first` to `last`, oldest first. None leaves that end open.

    It raises `Damage`, unless `on_damage` is given: that is told, and the day is left out.
    """
    require_range(first, last)
    keys = archive.revisions(first if first == last else None)
    newest = [
        max(own)
        for day, own in groupby(keys, lambda key: key.day)
        if (first or day) <= day <= (last or day)
    ]

    def load(key: RevisionKey) -> DayHistory | Damage:
        try:
            return history_as_of(archive, archive.load(key))
        except Damage as damage:
            return damage

    histories = []
    with closing(in_order(load, newest, CORES)) as loaded:
        for key, found in zip(newest, loaded, strict=True):
            if isinstance(found, DayHistory):
                histories.append(found)
            elif on_damage:
                on_damage(key.day, found)
            else:
                raise found
    return histories


def history_as_of(archive: SourceArchive, revision: Revision) -> DayHistory:
    """What the day's history was while this revision was its newest."""
    day = revision.key.day
    earlier = (Part.of(archive.load_earlier(day, e), e) for e in archive.earlier(revision))
    return DayHistory(day, (*earlier, Part(revision, revision.manifest.lines)))


def read_history(
    archive: SourceArchive, history: DayHistory
) -> Generator[tuple[Manifest, bytes], None, None]:
    """The day's lines, a block at a time and never an empty one, with the manifest that fits them.

    Each block is verified before it is given out. `Damage` may come after the first blocks.
    """
    for part in history.parts:
        with closing(read_part(archive, part)) as blocks:
            for _, lines in blocks:
                yield part.revision.manifest, lines


def read_part(archive: SourceArchive, part: Part) -> Generator[tuple[LineSet, bytes], None, None]:
    """Each block's share of the part: the numbers of its lines, and their text."""
    with closing(_blocks(archive, part)) as blocks:
        for extent, lines in blocks:
            if wanted := part.lines.within(extent.lines):
                yield wanted, pick(lines, extent.lines, wanted)


def verify_part(archive: SourceArchive, part: Part) -> None:
    """Reads what `read_part` would read."""
    for _ in _blocks(archive, part):
        pass


def pick(lines: bytes, numbers: Sequence[int], wanted: LineSet) -> bytes:
    """The wanted ones of these numbered lines."""
    if len(wanted) == len(numbers):
        return lines
    # Not splitlines(): a carriage return can stand inside a json value.
    texts = dict(zip(numbers, lines.split(b"\n"), strict=False))
    return b"".join(texts[number] + b"\n" for number in wanted)


def _blocks(archive: SourceArchive, part: Part) -> Generator[tuple[Extent, bytes], None, None]:
    """One request for the whole object, unless the part has only a few of its blocks."""
    revision = part.revision
    extents = extents_of(revision.manifest.blocks)
    needed = [extent for extent in extents if part.lines.within(extent.lines)]
    if len(needed) * 2 < len(extents) and part.lines != revision.manifest.lines:
        key = revision.key.object
        yield from in_order(lambda e: (e, archive.read_block(key, e)), needed, CORES)
    else:
        with closing(archive.read_blocks(revision)) as blocks:
            for (_, lines), extent in zip(blocks, extents, strict=True):
                yield extent, lines
