"""Lists of ctids. They grow with the table, so they wait in a temporary file."""

import itertools
import sqlite3
import threading
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from retention_assets.errors import Refused

CTIDS_PER_STATEMENT = 100_000
"""About how many ctids one statement is given, where a list can be split."""

_TABLES = """
pragma journal_mode = off;
create table parts (list integer, count integer, ctids text);
create index by_list on parts (list, count)"""


class CtidLists:
    """Numbered lists, to which any thread may add a part. They hold no row's content."""

    def __init__(self) -> None:
        self._file = sqlite3.connect("", check_same_thread=False)  # unnamed, so it spills to disk
        self._file.executescript(_TABLES)
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def add(self, number: int, ctids: str) -> None:
        """`ctids` is the text of an array, without its braces."""
        self.query("insert into parts values (?, ?, ?)", number, ctids.count("("), ctids)

    def query(self, statement: str, *values: object) -> list[tuple[int | str, ...]]:
        try:
            with self._lock:
                return self._file.execute(statement, values).fetchall()
        except sqlite3.OperationalError as error:
            raise Refused(
                f"Cannot note where the rows lie: {error}. Give TMPDIR about 20 bytes of room "
                "for each row that is due."
            ) from None

    def __getitem__(self, number: int) -> "Ctids":
        return Ctids(self, number, number)


@dataclass(frozen=True)
class Ctids:
    """The lists from `first` to `last`, as one. Rows of two partitions can share a ctid."""

    lists: CtidLists
    first: int
    last: int

    @property
    def count(self) -> int:
        query = "select coalesce(sum(count), 0) from parts where list between ? and ?"
        return int(self.lists.query(query, self.first, self.last)[0][0])

    def arrays(self, size: int = CTIDS_PER_STATEMENT) -> Iterator[str]:
        """Arrays of about that many ctids. There is at least one."""
        parts: list[str] = []
        count = 0
        for part in self._parts():
            if count >= size:
                yield _array(parts)
                parts, count = [], 0
            parts.append(part)
            count += part.count("(")
        yield _array(parts)

    def every(self, step: int) -> "Ctids":
        if step == 1:
            return self
        sample, ctids = CtidLists(), itertools.chain.from_iterable(map(_split, self._parts()))
        sample.add(0, ",".join(itertools.islice(ctids, 0, None, step)))
        return sample[0]

    def deal(self, first: int, counts: Iterable[int]) -> None:
        """Hands out that many to each list from `first` on, and the rest to the one after them."""
        ctids = (ctid for part in self._parts() for ctid in dict.fromkeys(_split(part)))
        for number, count in enumerate([*counts, None], first):
            share = itertools.islice(ctids, count)
            while part := ",".join(itertools.islice(share, CTIDS_PER_STATEMENT)):
                self.lists.add(number, part)

    def _parts(self) -> Iterator[str]:
        query = "select rowid from parts where list between ? and ? order by list, rowid"
        for (rowid,) in self.lists.query(query, self.first, self.last):
            yield str(self.lists.query("select ctids from parts where rowid = ?", rowid)[0][0])


def _array(parts: list[str]) -> str:
    return "{" + ",".join(filter(None, parts)) + "}"


def _split(part: str) -> list[str]:
    return part.replace('","', '" "').split()
