"""Lists of ctids. They grow with the table, so they wait in a temporary file."""

import sqlite3
import threading
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from retention_assets.errors import Refused

CTIDS_PER_STATEMENT = 100_000
"""About how many ctids one statement is given, where a list can be split."""

CTID = np.dtype("S6")
"""As `tidsend` writes it: the page, and then the item. These bytes sort as ctids do."""
CtidArray = NDArray[np.bytes_]

_FIELDS = np.dtype([("page", ">u4"), ("item", ">u2")])

_TABLES = """
pragma journal_mode = off;
create table parts (list integer, first blob, last blob, count integer, ctids blob);
create index by_list on parts (list, first, last, count)"""


class CtidLists:
    """Numbered lists, to which any thread may add a part. They hold no row's content."""

    def __init__(self) -> None:
        self._file = sqlite3.connect("", check_same_thread=False)  # unnamed, so it spills to disk
        self._file.executescript(_TABLES)
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def add(self, number: int, ctids: CtidArray) -> None:
        ctids = np.sort(ctids, kind="stable")
        for start in range(0, len(ctids), CTIDS_PER_STATEMENT):
            part = ctids[start : start + CTIDS_PER_STATEMENT]
            values = part[:1].tobytes(), part[-1:].tobytes(), len(part), part.tobytes()
            self.query("insert into parts values (?, ?, ?, ?, ?)", number, *values)

    def query(self, statement: str, *values: object) -> list[Any]:
        try:
            with self._lock:
                return self._file.execute(statement, values).fetchall()
        except sqlite3.OperationalError as error:
            raise Refused(
                f"Cannot note where the rows lie: {error}. Give TMPDIR about 20 bytes of room "
                "for each row that is due."
            ) from None

    def __getitem__(self, number: int) -> Ctids:
        return Ctids(self, number, number)


@dataclass(frozen=True)
class Ctids:
    """The lists from `first` to `last`, as one. Rows of two partitions can share a ctid."""

    lists: CtidLists
    first: int
    last: int
    is_sample: bool = False

    @property
    def count(self) -> int:
        query = "select coalesce(sum(count), 0) from parts where list between ? and ?"
        return int(self.lists.query(query, self.first, self.last)[0][0])

    def arrays(self, size: int = CTIDS_PER_STATEMENT) -> Iterator[CtidArray]:
        """At least one sorted array, of about that many ctids. Each begins after the last ends."""
        query = "select rowid, first, last from parts where list between ? and ? order by first"
        gathered, reached = bytearray(), b""
        for rowid, first, last in self.lists.query(query, self.first, self.last):
            if len(gathered) >= size * CTID.itemsize and first > reached:
                yield np.sort(np.frombuffer(gathered, CTID), kind="stable")
                gathered = bytearray()
            gathered += self.lists.query("select ctids from parts where rowid = ?", rowid)[0][0]
            reached = max(reached, last)
        yield np.sort(np.frombuffer(gathered, CTID), kind="stable")

    def every(self, step: int) -> Ctids:
        if step == 1:
            return self
        sample = CtidLists()
        for ctids in self.arrays():
            sample.add(0, ctids[::step])
        return Ctids(sample, 0, 0, is_sample=True)

    def deal(self, first: int, counts: Iterable[int]) -> None:
        """Hands out that many to each list from `first` on, and the rest to the one after them."""
        arrays, rest = map(np.unique, self.arrays()), np.empty(0, CTID)
        for number, wanted in enumerate([*counts, self.count], first):
            while wanted and len(rest := rest if len(rest) else next(arrays, rest)):
                share, rest = rest[:wanted], rest[wanted:]
                self.lists.add(number, share)
                wanted -= len(share)


def as_text(ctids: CtidArray) -> list[str]:
    return [f"({page},{item})" for page, item in ctids.view(_FIELDS).tolist()]


def fill_their_pages(ctids: CtidArray) -> bool:
    """Whether they are about half or more of the rows between the first and the last.

    It then costs less to read those pages than to fetch each row.
    """
    if not len(ctids):
        return False
    pages, items = (ctids.view(_FIELDS)[name] for name in ("page", "item"))
    rows_on_half_a_page = float(items.mean())
    return len(ctids) >= (int(pages[-1] - pages[0]) + 1) * rows_on_half_a_page
