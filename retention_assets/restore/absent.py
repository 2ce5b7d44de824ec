"""Which records of a day's history are not online, and so are for a live restore to put back.

It asks what a new revision would find now, and stores none. So it needs no key, and knows of rows
that have vanished since the last revision.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryFile

from retention_assets.archive.predecessor import Predecessor, compare_with, is_settled
from retention_assets.archive.writer import ObjectWriter
from retention_assets.format.comparison import Excerpt, compare
from retention_assets.format.lines import LineSet
from retention_assets.format.manifest import Earlier, Extent, extents_of
from retention_assets.format.members import inflate
from retention_assets.history.records import DayHistory, Part
from retention_assets.ledger.purges import purged_lines
from retention_assets.ledger.restores import Restored, restored
from retention_assets.proof.day import LeasedDay


def absent_parts(day: LeasedDay, history: DayHistory) -> list[Part]:
    predecessor = _as_predecessor(day, history)
    with day.ledger.database.transaction("read") as transaction:
        put_back = restored(day.ledger, transaction, day.date)
    if is_settled(predecessor, put_back):
        return list(history.parts)
    revisions = {part.revision.key.name: part.revision for part in history.parts}
    with _online(day) as (online, put_back):
        found = compare_with(day, predecessor, put_back, online)
    return [Part.of(revisions[each.name], each) for each in found.earlier]


def lines_with_a_twin(day: LeasedDay, part: Part) -> LineSet:
    """Those for which the very same record is online, children included."""
    with _online(day) as (online, _):
        stored = day.archive.excerpt(part.revision).only(part.lines)
        return compare(stored, online, by_key=False).same


def _as_predecessor(day: LeasedDay, history: DayHistory) -> Predecessor:
    entry, newest = day.entry(), history.newest
    earlier = tuple(
        Earlier(
            name=part.revision.key.name,
            manifest_sha256=part.revision.manifest_sha256,
            purged=part.lines - part.vanished,
            vanished=part.vanished,
        )
        for part in history.parts[:-1]
    )
    known = entry.key and entry.key.name >= newest.key.name
    doubtful = entry.doubtful if known else entry.announced_key != newest.key.manifest
    return Predecessor(newest, earlier, purged_lines(day.ledger, newest), doubtful)


@contextmanager
def _online(day: LeasedDay) -> Iterator[tuple[Excerpt, Restored]]:
    """The day's online records, and what restores had put back by that moment."""
    with TemporaryFile() as file:
        with day.snapshot() as snapshot:
            put_back = restored(day.ledger, snapshot.transaction, day.date)
            writer = ObjectWriter(day, snapshot)
            file.writelines(writer.members())

        def read(extent: Extent) -> bytes:
            file.seek(extent.offset)
            return inflate("of online rows", extent.block, file.read(extent.block.compressed_bytes))

        lines = LineSet([range(1, writer.records + 1)])
        yield Excerpt(day.source.definition, extents_of(writer.blocks), read, lines), put_back
