"""Picks the records of `read_archive`: each key's first, and what a reused key would hide."""

import sqlite3
from collections.abc import Callable, Iterable, Mapping
from datetime import date

from retention_assets.engine.reading.frame_values import Record
from retention_assets.engine.reading.precedence import Ranked
from retention_assets.engine.reading.reused_keys import ReusedKeys, refusal
from retention_assets.postgres.ledger.entries import Entry

Entries = Callable[[], Mapping[date, Entry]]
"""Asks the ledger. That is put off until the store leaves a doubt."""


class SeenKeys:
    """To be shown the revisions' records in the order of `plan`."""

    def __init__(self, plan: list[Ranked], choice: ReusedKeys, entries: Entries) -> None:
        self._choice, self._entries = choice, entries
        self._times = sorted({ranked.revision.manifest.time_column for ranked in plan})
        # An unnamed database spills to a temporary file, so memory stays flat however many keys.
        self._seen = sqlite3.connect("", check_same_thread=False)
        self._seen.execute("create table seen (key text primary key, time text) without rowid")

    def close(self) -> None:
        self._seen.close()

    def admit(self, ranked: Ranked, record: Record, final: bool) -> bool:
        manifest = ranked.revision.manifest
        table = manifest.tables[0]
        key, time = _text(record, table.key), _text(record, self._times)
        if self._add(key, time):
            return True
        if self._choice == ReusedKeys.NEWEST or not final or ranked.replaced:
            return False
        if self._has(key, time) or not ranked.purged(self._entries()):
            return False
        if self._choice == ReusedKeys.ALL:
            return self._add(key + time, time)
        raise refusal(manifest, table.label, 'reused_keys="all"', 'reused_keys="newest"')

    def _add(self, key: str, time: str) -> bool:
        adding = "insert or ignore into seen values (?, ?)"
        return self._seen.execute(adding, (key, time)).rowcount > 0

    def _has(self, key: str, time: str) -> bool:
        query = "select 1 from seen where key = ? and time = ?"
        return self._seen.execute(query, (key, time)).fetchone() is not None


def _text(record: Record, names: Iterable[str]) -> str:
    return repr([str(record.get(name)) for name in names])
