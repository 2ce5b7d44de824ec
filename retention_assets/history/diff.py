"""Which records were edited or vanished between a day's revisions, by key and column."""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from retention_assets.format.comparison import Excerpt, compare
from retention_assets.format.json_text import members, parts
from retention_assets.format.keys import RevisionKey
from retention_assets.format.manifest import Change, Revision
from retention_assets.format.records import CommonColumns, fields_of, without_time_in_key
from retention_assets.format.schema import EXACT_FIELD, Definition
from retention_assets.format.zones import with_zones
from retention_assets.store.archive import SourceArchive

_CANDIDATES = 50


@dataclass(frozen=True)
class RowChange:
    """Keys and values are JSON texts, as they stand in the lines."""

    table: str
    key: dict[str, str]
    """Empty in a table with no key."""
    kind: Literal["edited", "vanished", "moved", "added", "removed"]
    columns: dict[str, tuple[str, str]] = field(default_factory=dict)
    """Each edited column's value before and after."""
    row: str | None = None
    """The whole row with its children, unless it was edited."""


@dataclass(frozen=True)
class RecordChange:
    old: RevisionKey
    new: RevisionKey
    line: int
    """In the old revision."""
    was_final: bool
    own: RowChange
    children: tuple[RowChange, ...] = ()
    """Of every level."""


def changes_of(archive: SourceArchive, newest: Revision) -> Iterator[RecordChange]:
    """What each revision up to `newest` found, newest first. It raises at a damaged one."""
    new: Revision | None = newest
    in_format_1 = None
    while new:
        day, manifest = new.key.day, new.manifest
        changes = manifest.changes
        if manifest.schema_version == 1:
            in_format_1 = in_format_1 or archive.successions_in_format_1(new)
            changes = in_format_1[new.key.name].changes if new.key.name in in_format_1 else ()
        for change in changes:
            yield from _records(
                archive, archive.load(archive.key_of(day, change.name)), new, change
            )
        previous = RevisionKey.parse(manifest.previous_manifest_key)
        digest = manifest.previous_manifest_sha256
        new = archive.load(archive.key_of(day, previous.name), digest) if previous else None


def _records(
    archive: SourceArchive, old: Revision, new: Revision, change: Change
) -> Iterator[RecordChange]:
    before, after = archive.excerpt(old), archive.excerpt(new)
    before = with_zones(before, before.lines, after)
    rows = _Rows(before, new.manifest)
    shorter = CommonColumns(old.manifest, without_time_in_key(new.manifest) or new.manifest)
    with closing(sqlite3.connect("")) as successors:  # an unnamed database spills to a file
        successors.execute("create table new (key, text)")
        successors.execute("create index by_key on new (key)")
        # A line that counts as both edited and vanished has a successor with another time, if any.
        keys = (rows.columns, shorter) if change.edited & change.vanished else (rows.columns,)
        if change.edited:
            differing = after.only(compare(before, after, by_key=False).added)
            keyed = ((by.key_of(text), text) for _, _, text in _lines(differing) for by in keys)
            successors.executemany("insert into new values (?, ?)", keyed)
        for number, final, text in _lines(before.only(change.edited | change.vanished)):
            row, line = _Row(text.decode()), range(number, number + 1)
            if change.edited.within(line):
                key = (shorter if change.vanished.within(line) else rows.columns).key_of(text)
                found = _closest(successors, rows, row, key) or [rows.whole(row, "", "moved")]
            else:
                found = [rows.whole(row, "", "vanished")]
            yield RecordChange(old.key, new.key, number, final, found[0], tuple(found[1:]))


def _lines(excerpt: Excerpt) -> Iterator[tuple[int, bool, bytes]]:
    return (line for block in excerpt.blocks() for line in block)


def _closest(successors: sqlite3.Connection, rows: _Rows, row: _Row, key: str) -> list[RowChange]:
    """In a table with no key, several new lines can have the old one's time."""
    query = "select rowid, text from new where key = ? order by rowid limit ?"
    candidates = successors.execute(query, [key, _CANDIDATES])
    edits = {n: rows.edit(row, _Row(text.decode()), "") for n, text in candidates.fetchall()}
    if not edits:
        return []
    best = min(edits, key=lambda n: len(edits[n][0].columns) + len(edits[n]))
    successors.execute("delete from new where rowid = ?", [best])
    return edits[best]


@dataclass(frozen=True)
class _Row:
    text: str

    @cached_property
    def texts(self) -> dict[str, str]:
        return members(self.text)

    @cached_property
    def fields(self) -> dict[str, Any]:
        return fields_of(self.text.encode())

    def exact(self, name: str) -> str:
        """PostgreSQL's own text for the value, where the line has that too."""
        text = self.fields.get(EXACT_FIELD, {}).get(name)
        return self.texts[name] if text is None else json.dumps(text, ensure_ascii=False)


class _Rows:
    """Compares the rows of two revisions, by the columns and children that both have."""

    def __init__(self, old: Excerpt, new: Definition) -> None:
        self.columns = CommonColumns(old.definition, new, old.zones)
        self._tables = {table.path: table for table in old.definition.tables}

    def whole(
        self, row: _Row, path: str, kind: Literal["vanished", "moved", "added", "removed"]
    ) -> RowChange:
        return RowChange(self._tables[path].label, self._key(row, path), kind, row=row.text)

    def edit(self, old: _Row, new: _Row, path: str) -> list[RowChange]:
        """The row's own change, which may have no columns, and then its children's."""
        before, after = (self.columns.values(row.fields, path) for row in (old, new))
        columns = {}
        for name in (name for name in before if repr(before[name]) != repr(after[name])):
            now = self.columns.name_in(new.texts, path, name)
            alike = old.texts[name] == new.texts[now]  # such as SQL's NULL and JSON's null
            columns[now] = (
                (old.exact(name), new.exact(now)) if alike else (old.texts[name], new.texts[now])
            )
        found = [RowChange(self._tables[path].label, self._key(old, path), "edited", columns)]
        for name, below in self.columns.children(path):
            arrays = (row.texts[self.columns.name_in(row.texts, path, name)] for row in (old, new))
            olds, news = ([_Row(text) for text in parts(array)] for array in arrays)
            found += self._children(olds, news, below)
        return found

    def _children(self, olds: list[_Row], news: list[_Row], path: str) -> Iterator[RowChange]:
        unmatched = defaultdict(list)
        for row in news:
            unmatched[self.columns.content(row.fields, path)].append(row)
        changed = []
        for row in olds:
            if twins := unmatched.get(self.columns.content(row.fields, path)):
                twins.pop()
            else:
                changed.append(row)
        added = dict(enumerate(row for rows in unmatched.values() for row in rows))
        by_key = {str(key): n for n, row in added.items() if (key := self._key(row, path))}
        for row in changed:
            if (n := by_key.pop(str(self._key(row, path)), None)) is None:
                yield self.whole(row, path, "removed")
            else:
                edits = self.edit(row, added.pop(n), path)
                yield from edits if edits[0].columns else edits[1:]
        yield from (self.whole(row, path, "added") for row in added.values())

    def _key(self, row: _Row, path: str) -> dict[str, str]:
        try:
            names = {n: self.columns.name_in(row.texts, path, n) for n in self._tables[path].key}
        except KeyError:  # a key column was dropped
            return {}
        return {name: row.texts[own] for name, own in names.items()}
