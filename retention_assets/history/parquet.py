"""Keeps a Parquet copy of each day's history. It is derived, and never counts as proof.

Engines take the columns of a glob from one of its files, and drop or round what differs in the
others. So all files of a source have the same columns and types, and when a new day needs another
column or a wider type, the older files are written again. A file's footer says what it holds.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
from duckdb import DuckDBPyConnection

from retention_assets.days import ONE_DAY, day_end
from retention_assets.errors import (
    ConfigError,
    Damage,
    ObjectMissing,
    RetentionError,
    StoreError,
    Unavailable,
)
from retention_assets.history.column_types import TEXT, Type, common_type, struct_of
from retention_assets.history.engine import Blocks, QueryFailed, Table, connect, read_whole
from retention_assets.history.output import write_parquet
from retention_assets.history.records import DayHistory, range_history
from retention_assets.history.tables import stored_types, table_of
from retention_assets.parallel import in_order
from retention_assets.store.archive import SourceArchive
from retention_assets.store.lake import Copied, Lake

Progress = Callable[[date, int, int], None]
"""Is told the day that is about to be written, how many are done, and their total."""

_HISTORY, _TYPE = "retention.history", "retention.type"
_FOLDER_NAMES = ("source", "instance", "date")
"""Engines put the folder's value in place of a column of that name."""
_NO_COLUMNS = struct_of([("expired", TEXT)])
"""For emptying a file when nothing tells the source's columns any more. Parquet needs one."""
_FOOTER_GUESS = 64 << 10
_FOOTERS_AT_ONCE = 8
_Drafting = tuple[DuckDBPyConnection, Path]
"""The connection that writes each day's file, and where it puts the draft."""


@dataclass(frozen=True)
class NotCopied:
    source: str
    day: date
    error: RetentionError


@dataclass(frozen=True)
class _Footer:
    rows: int
    history: str
    type: Type


def update_parquet(
    archive: SourceArchive,
    lake: Lake,
    first: date | None = None,
    last: date | None = None,
    *,
    again: bool = False,
    progress: Progress = lambda *_: None,
) -> Iterator[Copied | NotCopied]:
    """Writes each day whose file is missing or out of date or, with `again`, all in the range.

    A day that is up to date yields nothing. A store that fails stops the work, and is raised.
    """
    yield from _Update(archive, lake, first, last, again).run(progress)


def check_parquet(
    archive: SourceArchive, lake: Lake, first: date | None, last: date | None
) -> list[str]:
    """What is wrong with each archived day's file. It writes nothing."""
    return list(_Update(archive, lake, first, last, again=False).problems())


class _Expired(DayHistory):
    """Its file is emptied, so that no row outlives the archive and no partial day looks whole."""

    @property
    def identity(self) -> str:
        return "expired"


class _Update:
    def __init__(
        self, archive: SourceArchive, lake: Lake, first: date | None, last: date | None, again: bool
    ) -> None:
        self._archive, self._lake = archive, lake
        self._sizes: dict[date, int] = {}
        self._other_files: dict[date, list[str]] = {}
        for key, size in sorted(lake.sizes().items()):
            if (day := lake.day_of(key)) and key == lake.key(day):
                self._sizes[day] = size
            elif day:
                self._other_files.setdefault(day, []).append(lake.url(key))
        self._damaged: dict[date, Damage] = {}
        self._days = self._histories(first, last)
        self._forced = set(self._days if again else ())
        self._failed: set[date] = set()
        self._footers: dict[date, _Footer] = {}
        # One file outside the range stands for them all, since they have the same type.
        self._sample = max(self._sizes.keys() - self._days.keys(), default=None)
        self._read_footers([*self._days, *filter(None, [self._sample])])
        known = [*(f.type for f in self._footers.values()), *stored_types(self._days.values())]
        self._type = common_type(known or [_NO_COLUMNS])

    def _histories(self, first: date | None, last: date | None) -> dict[date, DayHistory]:
        found = range_history(self._archive, first, last, self._damaged.__setitem__)
        days = {each.day: each for each in found.days if not each.expired}
        for day in self._sizes.keys() - days.keys() - self._damaged.keys():
            # In the end the journal's entries expire too, and then only the day's age tells.
            old = self._archive.has_expired(day_end(day + ONE_DAY, "UTC"))
            if (first or day) <= day <= (last or day) and (old or day in found.expired):
                days[day] = _Expired(day, (), expired=True)
        return dict(sorted(days.items()))

    def run(self, progress: Progress) -> Iterator[Copied | NotCopied]:
        while due := self._due():  # a wider type makes the days before it due again
            with (
                TemporaryDirectory(prefix="retention-parquet-") as folder,
                connect("UTC", Path(folder)) as connection,
            ):
                for done, each in enumerate(due):
                    progress(each.day, done, len(due))
                    yield self._write(each, (connection, Path(folder, "draft")))
        for day, damage in self._damaged.items():
            yield NotCopied(self._archive.source, day, damage)
        for day in sorted(self._other_files.keys() & self._days.keys() - self._failed):
            yield self._copied(self._days[day], seconds=0)

    def problems(self) -> Iterator[str]:
        yield from map(str, self._damaged.values())
        for day in self._days.values():
            footer = self._footers.get(day.day)
            if footer is None or footer.history != day.identity:
                url = self._lake.url(self._lake.key(day.day))
                yield f"{url} is missing or out of date. The next run writes it."
            elif problem := self._copied(day, seconds=0).problem:
                yield problem

    def _due(self) -> list[DayHistory]:
        if not self._days:
            return []
        sample = self._footers.get(self._sample) if self._sample else None
        if self._sample and (sample is None or sample.type != self._type):
            self._sample = None
            stored = [d for d in self._histories(None, None).values() if d.day in self._sizes]
            self._read_footers([each.day for each in stored if each.day not in self._days])
            self._days |= {each.day: each for each in stored}
            self._type = common_type([self._type, *(f.type for f in self._footers.values())])
        return [
            each
            for day, each in self._days.items()
            if day not in self._failed
            and (
                day in self._forced
                or self._footers.get(day) != _Footer(each.records, each.identity, self._type)
            )
        ]

    def _write(self, day: DayHistory, drafting: _Drafting) -> Copied | NotCopied:
        began = time.monotonic()
        self._forced.discard(day.day)
        try:
            footer = _copy(self._archive, self._lake, day, self._type, drafting)
        except RetentionError as error:
            if isinstance(error, Unavailable | ConfigError) or type(error) is StoreError:
                raise
            self._failed.add(day.day)
            return NotCopied(self._archive.source, day.day, error)
        self._footers[day.day], self._type = footer, common_type([self._type, footer.type])
        if (footer.rows, footer.history) != (day.records, day.identity):
            self._failed.add(day.day)
        return self._copied(day, time.monotonic() - began)

    def _copied(self, day: DayHistory, seconds: float) -> Copied:
        return Copied(
            self._archive.source,
            day.day,
            self._lake.url(self._lake.key(day.day)),
            self._footers[day.day].rows,
            day.records,
            tuple(self._other_files.pop(day.day, ())),
            seconds,
        )

    def _read_footers(self, days: list[date]) -> None:
        def read(day: date) -> tuple[date, _Footer | None]:
            return day, _footer(self._lake, day, self._sizes[day])

        found = in_order(read, (day for day in days if day in self._sizes), _FOOTERS_AT_ONCE)
        self._footers |= {day: footer for day, footer in found if footer}


def _copy(
    archive: SourceArchive, lake: Lake, day: DayHistory, shared: Type, drafting: _Drafting
) -> _Footer:
    """The file's type is wider than `shared` if one of the day's values needs that."""
    duck, draft = drafting
    table = table_of(archive, [day]) if day.parts else Table(shared, _no_blocks)
    table.type, table.reserved = common_type([shared, table.type]), _FOLDER_NAMES

    def write(connection: DuckDBPyConnection) -> None:
        facts = {_HISTORY: day.identity, _TYPE: msgspec.json.encode(table.type).decode()}
        write_parquet(connection, draft, table.row_bytes, facts)

    try:
        read_whole(duck, table, write)
    except QueryFailed as error:
        # Past its first words, DuckDB's text may quote a value, and this goes to logs.
        raise RetentionError(
            f"Cannot write Parquet ({str(error).partition(':')[0]}). Check the space in the "
            "temporary directory. `retention query` on that day, with --output, tells more."
        ) from None
    lake.replace(day.day, draft)
    footer = _footer(lake, day.day, draft.stat().st_size)
    if footer is None:
        raise RetentionError(
            f"{lake.url(lake.key(day.day))} is not the file that was just written. Run again."
        )
    return footer


def _no_blocks() -> Blocks:
    yield from ()


def _footer(lake: Lake, day: date, size: int) -> _Footer | None:
    """None if the file is gone, is damaged or is not ours."""

    def tail(length: int) -> bytes:
        return lake.read_range(lake.key(day), max(0, size - length), min(size, length))

    with suppress(ObjectMissing, pa.ArrowException, OSError, KeyError, msgspec.DecodeError):
        end = tail(_FOOTER_GUESS) if size else b""
        length = int.from_bytes(end[-8:-4], "little") + 8
        if end.endswith(b"PAR1") and len(end) < length <= size:
            end = tail(length)
        footer = pq.read_metadata(pa.BufferReader(end))
        facts = footer.metadata or {}
        history, of = facts[_HISTORY.encode()], facts[_TYPE.encode()]
        return _Footer(footer.num_rows, history.decode(), msgspec.json.decode(of, type=Type))
    return None
