"""Picks the records of `read_archive`: each key's first, and what a reused key would hide."""

import sqlite3
from collections.abc import Callable, Iterable, Mapping
from datetime import date

from retention_assets.format.manifest import Block
from retention_assets.history.frame_values import Record
from retention_assets.history.precedence import Ranked
from retention_assets.history.reused_keys import ReusedKeys, refusal
from retention_assets.ledger.days import Entry

_CREATE = "create table seen (key text primary key, time text, block int) without rowid"
_ADD = "insert or ignore into seen values (?, ?, ?)"
_WINNER = "select time, block from seen where key = ?"

Entries = Callable[[], Mapping[date, Entry]]
"""Asks the ledger. That is put off until the store leaves a doubt."""


class SeenKeys:
    """To be shown the revisions' records in the order of `plan`."""

    def __init__(self, plan: list[Ranked], choice: ReusedKeys, entries: Entries) -> None:
        self._choice, self._entries = choice, entries
        self._times = sorted({ranked.revision.manifest.time_column for ranked in plan})
        # An unnamed database spills to a temporary file, so memory stays flat however many keys.
        self._seen = sqlite3.connect("", check_same_thread=False)
        self._seen.execute(_CREATE)
        self._blocks = 0

    def close(self) -> None:
        self._seen.close()

    def admitted(self, ranked: Ranked, block: Block, records: list[Record]) -> list[Record]:
        self._blocks += 1
        key = ranked.revision.manifest.tables[0].key
        rows = [(_text(r, key), _text(r, self._times), self._blocks) for r in records]
        if self._seen.executemany(_ADD, rows).rowcount == len(rows):
            return records
        return [
            records[n]
            for n, (text, time, _) in enumerate(rows)
            if self._admits(ranked, text, time, final=n < block.final_counts[0])
        ]

    def _admits(self, ranked: Ranked, key: str, time: str, final: bool) -> bool:
        winners_time, winners_block = self._seen.execute(_WINNER, [key]).fetchone()
        if winners_block == self._blocks:
            return True
        if self._choice == ReusedKeys.NEWEST or winners_time == time:
            return False
        if not final or ranked.replaced or not ranked.purged(self._entries()):
            return False
        if self._choice == ReusedKeys.ALL:  # it too may be in several revisions
            return self._seen.execute(_ADD, [key + time, time, self._blocks]).rowcount > 0
        manifest = ranked.revision.manifest
        choices = 'reused_keys="all"', 'reused_keys="newest"'
        raise refusal(manifest, manifest.tables[0].label, *choices)


def _text(record: Record, names: Iterable[str]) -> str:
    return repr([str(record.get(name)) for name in names])
