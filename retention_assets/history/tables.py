"""A range of a source's history as a table for DuckDB, and an account of what it covers."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import date

from retention_assets.days import ONE_DAY, listed, stretches
from retention_assets.format.lines import LineSet
from retention_assets.format.manifest import Manifest
from retention_assets.history.column_types import Type, common_type, record_type
from retention_assets.history.engine import Blocks, Table
from retention_assets.history.records import DayHistory, Part, fetch_part
from retention_assets.parallel import in_order
from retention_assets.store.archive import SourceArchive, Unpack
from retention_assets.words import count, printable

Stretch = tuple[date, date]
"""The first and last of some days in a row."""

_SMALL_BYTES = 1 << 20
_OBJECTS_AT_ONCE = 4


def stored_types(days: Iterable[DayHistory]) -> list[Type]:
    """Each different record type among the days' manifests, oldest first."""
    return list(_types_by_layout(days).values())


def _types_by_layout(days: Iterable[DayHistory]) -> dict[Hashable, Type]:
    manifests = {_layout(manifest): manifest for manifest in _manifests(days)}
    return {layout: record_type(manifest) for layout, manifest in manifests.items()}


def _layout(manifest: Manifest) -> Hashable:
    return manifest.types, manifest.money, *((each.path, each.columns) for each in manifest.tables)


def _manifests(days: Iterable[DayHistory]) -> Iterator[Manifest]:
    return (manifest for day in days for manifest in day.manifests)


def table_of(
    archive: SourceArchive,
    days: Sequence[DayHistory],
    progress: Callable[[date, int], None] = lambda day, records: None,
) -> Table:
    """`progress` is told each day that a scan reaches, and how many records it has read."""

    def fetch(part: Part) -> Iterable[tuple[LineSet, Unpack]]:
        # A small object's cost is the wait for the store, so several are read ahead.
        blocks = fetch_part(archive, part)
        return list(blocks) if part.revision.manifest.compressed_bytes <= _SMALL_BYTES else blocks

    def blocks() -> Blocks:
        parts, done = [part for day in days for part in day.parts], 0
        with closing(in_order(fetch, parts, _OBJECTS_AT_ONCE, ahead=0)) as fetched:
            for part, found in zip(parts, fetched, strict=True):
                stored = types[_layout(part.revision.manifest)]
                for lines, unpack in found:
                    done += len(lines)
                    progress(part.revision.key.day, done)
                    yield stored, unpack

    types = _types_by_layout(days)
    widest = max(map(_row_bytes, _manifests(days)))
    return Table(common_type(types.values()), blocks, int(widest))


def _row_bytes(manifest: Manifest) -> float:
    return max(1, manifest.uncompressed_bytes) / max(1, manifest.record_count)


@dataclass(frozen=True)
class Coverage:
    """Which days of one source an answer rests on."""

    source: str
    days: tuple[date, ...]
    records: int
    vanished: int
    """How many of `records` something other than a purge deleted from the database."""
    not_archived: tuple[Stretch, ...]
    """The days of the range that have no archive."""
    omitted: tuple[str, ...]
    """The columns that `omit_columns` kept out of some days, but not out of all."""
    expired: tuple[date, ...] = ()
    """The days that the store's lifecycle rule has removed, wholly or in part."""

    @classmethod
    def of(
        cls,
        source: str,
        days: Sequence[DayHistory],
        first: date,
        last: date,
        expired: Sequence[date] = (),
    ) -> Coverage:
        covered = tuple(each.day for each in days)
        return cls(
            source,
            covered,
            sum(each.records for each in days),
            sum(each.vanished for each in days),
            tuple(_gaps(tuple(sorted({*covered, *expired})), first, last)),
            tuple(_partly_omitted(days)),
            tuple(expired),
        )

    def __str__(self) -> str:
        vanished = f", including {self.vanished:,} that vanished" if self.vanished else ""
        return (
            f"{self.source}: covers {listed(stretches(self.days))} "
            f"({count(len(self.days), 'day')}, {count(self.records, 'record')}{vanished})."
        )

    @property
    def warnings(self) -> list[str]:
        found = [
            f"{self.source}.{printable(name)} is NULL on the days when omit_columns left it out."
            for name in self.omitted
        ]
        if self.expired:
            days = listed(stretches(self.expired))
            found.append(f"{self.source}: the answer lacks some or all of {days}: expired.")
        if self.not_archived:
            found.append(
                f"{self.source}: the answer leaves out {listed(self.not_archived)}: not archived. "
                "Rows of that time may still be in the database."
            )
        return found


def _partly_omitted(days: Sequence[DayHistory]) -> list[str]:
    omitted, stored = set[tuple[str, str]](), set[tuple[str, str]]()
    for table in (table for each in _manifests(days) if each.record_count for table in each.tables):
        omitted.update((table.path, name) for name in table.omitted)
        stored.update((table.path, column.name) for column in table.columns)
    return sorted(f"{path}.{name}" if path else name for path, name in omitted & stored)


def _gaps(days: Iterable[date], first: date, last: date) -> Iterator[Stretch]:
    for start, end in stretches(days):
        if first < start:
            yield first, start - ONE_DAY
        first = end + ONE_DAY
    if first <= last:
        yield first, last
