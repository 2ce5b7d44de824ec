"""Compares some lines of one revision with some of another, by content.

Blocks with the same SHA-256 are not read. The others are streamed side by side, and lines that are
the same cancel out. What is left over is paired by key, in a temporary file.
"""

import hashlib
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from retention_assets.format.lines import LineSet
from retention_assets.format.manifest import Extent
from retention_assets.format.records import CommonColumns, Zones
from retention_assets.format.schema import Definition

_WINDOW_BYTES = 24 * 2**20

_TABLES = """
create table old (line integer primary key, final, content, key);
create table new (line integer primary key, final, content, key)"""

# Equal values pair off one to one. In a table with no key, pending lines are taken first.
_PAIR = """
create temp table pairs as
with o as (select *, row_number() over (partition by {by} order by final, line) as n from old),
     n as (select *, row_number() over (partition by {by} order by line) as n from new)
select o.line as old_line, n.line as new_line, o.final as was_final, n.content
from o join n using ({by}, n)"""

_FORGET = """
delete from old where line in (select old_line from pairs);
delete from new where line in (select new_line from pairs);
drop table pairs"""


@dataclass(frozen=True)
class Excerpt:
    """Some lines of a revision, and the way to read them."""

    definition: Definition
    extents: Sequence[Extent]
    read: Callable[[Extent], bytes]
    """Gives all of a block's lines, verified."""
    lines: LineSet
    zones: Zones | None = None
    """Of the conversions that came after it, if zones.py has found them."""

    def only(self, lines: LineSet) -> Excerpt:
        return replace(self, lines=self.lines & lines)

    def blocks(self) -> Iterator[list[tuple[int, bool, bytes]]]:
        """Each line's number, whether it is final, and its text. Other blocks are not read."""
        for extent in self.extents:
            if wanted := self.lines.within(extent.lines):
                texts = self.read(extent).split(b"\n")
                first, last_final = extent.final.start, extent.final.stop - 1
                yield [(number, number <= last_final, texts[number - first]) for number in wanted]


@dataclass(frozen=True)
class Edits:
    """Tells one set of edited records from another, without what they say."""

    records: int = 0
    sum: int = 0
    """As `Differences.edits_sum`."""


NO_EDITS = Edits()


@dataclass(frozen=True)
class Differences:
    """An old line that is in none of these is a pending record that has changed or finished."""

    same: LineSet
    edited: LineSet
    """Final records whose key now has other content."""
    gone: LineSet
    added: LineSet
    """The new lines that match no old line."""
    edits_sum: int
    """Of the hashes of what the edited records now say. So those of several blocks add up."""


def compare(old: Excerpt, new: Excerpt, *, by_key: bool = True) -> Differences:
    """Without `by_key`, only lines with the same content are paired."""
    columns = CommonColumns(old.definition, new.definition, old.zones)
    old_same, new_same = _same_blocks(old, new) if columns.same_layout else ([], [])
    with closing(sqlite3.connect("")) as leftovers:  # an unnamed database spills to a file
        leftovers.executescript(_TABLES)
        before = _Side("old", replace(old, lines=old.lines - LineSet(old_same)), columns, leftovers)
        after = _Side("new", replace(new, lines=new.lines - LineSet(new_same)), columns, leftovers)
        _cancel_equal_lines(before, after, by_key)

        def paired(column: str, condition: str = "1") -> LineSet:
            rows = leftovers.execute(f"select {column} from pairs where {condition}")
            return LineSet.of(line for (line,) in rows)

        leftovers.execute(_PAIR.format(by="content"))
        same = LineSet(old_same + before.paired) | paired("old_line")
        unchanged = LineSet(new_same + after.paired) | paired("new_line")
        leftovers.executescript(_FORGET)
        if not (by_key and columns.key):
            leftovers.execute("delete from new")
        leftovers.execute(_PAIR.format(by="key"))
        edits = leftovers.execute("select content from pairs where was_final")
        return Differences(
            same=same,
            edited=paired("old_line", "was_final"),
            gone=old.lines - same - paired("old_line"),
            added=new.lines - unchanged - paired("new_line"),
            edits_sum=sum(int.from_bytes(content) for (content,) in edits),
        )


def _same_blocks(old: Excerpt, new: Excerpt) -> tuple[list[range], list[range]]:
    """The final or pending lines of whole blocks that have one SHA-256 on both sides."""
    unpaired = defaultdict(list)
    for digest, lines in _digests(old):
        unpaired[digest].append(lines)
    pairs = [(unpaired[digest].pop(), lines) for digest, lines in _digests(new) if unpaired[digest]]
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]


def _digests(excerpt: Excerpt) -> Iterator[tuple[str, range]]:
    for extent in excerpt.extents:
        block = extent.block
        for digest, lines in (
            (block.final_sha256, extent.final),
            (block.pending_sha256, extent.pending),
        ):
            if lines and len(excerpt.lines.within(lines)) == len(lines):
                yield digest, lines


class _Side:
    """One revision's lines as they stream by. Those with no partner yet wait in a window."""

    def __init__(
        self, table: str, excerpt: Excerpt, columns: CommonColumns, leftovers: sqlite3.Connection
    ) -> None:
        self.paired: list[range] = []
        self.window: dict[bytes, list[tuple[int, bool, bytes]]] = {}
        self.window_bytes = 0
        self.unread = len(excerpt.lines)
        self.has_spilled = False
        self._blocks = excerpt.blocks()
        self._table, self._columns, self._leftovers = table, columns, leftovers

    def read_block(self, other: _Side) -> None:
        ours, theirs = [], []
        for line in next(self._blocks):
            self.unread -= 1
            content = self._columns.content_of(line[2])
            if twins := other.window.get(content):
                twin = twins.pop()
                if not twins:
                    del other.window[content]
                other.window_bytes -= _weight(twin[2])
                ours.append(line[0])
                theirs.append(twin[0])
            else:
                self.window.setdefault(content, []).append(line)
                self.window_bytes += _weight(line[2])
        self.paired += LineSet.of(ours).ranges
        other.paired += LineSet.of(theirs).ranges

    def spill(self) -> None:
        rows = (
            (number, final, hashlib.sha256(content).digest(), self._columns.key_of(text))
            for content, twins in self.window.items()
            for number, final, text in twins
        )
        self._leftovers.executemany(f"insert into {self._table} values (?, ?, ?, ?)", rows)
        self.has_spilled |= bool(self.window)
        self.forget()

    def forget(self) -> None:
        self.window, self.window_bytes = {}, 0

    def is_used_up(self) -> bool:
        return not (self.unread or self.window or self.has_spilled)


def _weight(text: bytes) -> int:
    """About the memory that a waiting line takes."""
    return len(text) + 250


def _cancel_equal_lines(old: _Side, new: _Side, by_key: bool) -> None:
    """Reads from the side that is behind. Whatever may still find a partner ends up spilled."""
    while (old.unread or new.unread) and not (old.is_used_up() or new.is_used_up()):
        old_is_next = old.unread and (not new.unread or old.window_bytes < new.window_bytes)
        side, other = (old, new) if old_is_next else (new, old)
        side.read_block(other)
        if not (by_key or other.unread or other.has_spilled):
            side.forget()  # these lines have met every line of the other side
        elif side.window_bytes > _WINDOW_BYTES:
            side.spill()
    if not (old.is_used_up() or new.is_used_up()):
        old.spill()
        new.spill()
