"""Finds the zone by which a column was converted to or from timestamptz.

Nothing records it. But a conversion shifts all rows by one zone's offsets, and an edit only some.
So we take the zone that explains the most rows.
"""

import hashlib
import re
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from datetime import UTC, datetime, timezone, tzinfo
from itertools import chain
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from retention_assets.format.alterations import ZONE_STEP, local_time
from retention_assets.format.comparison import Excerpt
from retention_assets.format.lines import LineSet
from retention_assets.format.records import CommonColumns, fields_of, zone_setting

_TIME = re.compile(r"\d{4}-\d\d-\d\d[T\d:.+]*")

# With no zone known, a record has the same content before and after.
_PAIRS = """
select path, name, min(time) filter (where is_old), min(time) filter (where not is_old)
from times group by content, path, name having min(is_old) < max(is_old)"""

_Pairs = Counter[tuple[datetime, datetime]]


def with_zones(old: Excerpt, lines: LineSet, new: Excerpt) -> Excerpt:
    """Goes by these of the old lines. It reads none unless there was such a conversion."""
    columns = CommonColumns(old.definition, new.definition)
    if not columns.needing_zones:
        return old
    pairs: dict[tuple[str, str], _Pairs] = defaultdict(Counter)
    with closing(sqlite3.connect("")) as file:  # an unnamed database spills to a file
        file.execute("create table times (is_old, content, path, name, time)")
        for is_old, side in ((True, old.only(lines)), (False, new)):
            for _, _, text in chain.from_iterable(side.blocks()):
                record = fields_of(text)
                content = hashlib.sha256(columns.content(record, "").encode()).digest()
                rows = ((is_old, content, *each) for each in _times(columns, record, ""))
                file.executemany("insert into times values (?, ?, ?, ?, ?)", rows)
        for path, name, before, after in file.execute(_PAIRS):
            pairs[path, name][_quarter_hour(before), _quarter_hour(after)] += 1
    likely = ZoneInfo(zone_setting(old.definition, new.definition))
    return replace(old, zones={column: _best(pairs[column], likely) for column in pairs})


def _times(columns: CommonColumns, row: dict[str, Any], path: str) -> Iterator[tuple[str, ...]]:
    """Those in arrays and in children too."""
    for name in (name for table, name in columns.needing_zones if table == path):
        for time in _TIME.findall(str(row[columns.name_in(row, path, name)])):
            yield path, name, time
    for field, below in columns.children(path):
        for child in row[columns.name_in(row, path, field)]:
            yield from _times(columns, child, below)


def _quarter_hour(text: str) -> datetime:
    time = datetime.fromisoformat(text)
    return time.replace(minute=time.minute // 15 * 15, second=0, microsecond=0)


def _best(pairs: _Pairs, likely: tzinfo) -> tzinfo:
    """The first of those that leave the fewest rows unexplained."""
    offsets = (timezone(ZONE_STEP * n) for n in range(-60, 61))
    best, fewest = likely, pairs.total()
    for zone in chain([likely, UTC], offsets, map(ZoneInfo, sorted(available_timezones()))):
        unexplained = 0
        for (before, after), rows in pairs.items():
            with suppress(OverflowError):  # at the ends of Python's calendar
                unexplained += rows * (local_time(before, zone) != local_time(after, zone))
            if unexplained >= fewest:
                break
        else:
            best, fewest = zone, unexplained
        if not fewest:
            break
    return best
