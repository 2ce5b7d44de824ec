"""Looks in other days for the rows that have left a day."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from itertools import batched, chain
from typing import Any

from psycopg.errors import DataError, IntegrityError
from psycopg.sql import SQL, Composable, Identifier

from retention_assets.errors import Damage, ObjectCold
from retention_assets.format.alterations import INTEGERS, TEXTS
from retention_assets.format.comparison import Excerpt, compare
from retention_assets.format.json_text import members
from retention_assets.format.keys import stamp_of
from retention_assets.format.lines import NO_LINES, LineSet
from retention_assets.format.records import CommonColumns, fields_of, without_time_in_key
from retention_assets.format.schema import Column
from retention_assets.postgres.compose import all_of, compose, joined
from retention_assets.postgres.partitions import partition_ranges
from retention_assets.postgres.records.snapshot import reading
from retention_assets.proof.day import LeasedDay

_KEYS_PER_STATEMENT = 100_000
"""Many, since each statement scans the table if no index begins with the key."""

_WIDENINGS = (
    (INTEGERS, INTEGERS, "bigint"),
    ({*INTEGERS, "numeric"}, {*INTEGERS, "numeric"}, "numeric"),
    ({*INTEGERS, *TEXTS, "uuid"}, TEXTS, "text"),
)
"""A key's old types, its new ones, and a type that holds the values of both unchanged."""

_ANY_ROW = "select true from {table} where {among} limit 1"

_WITH_THESE_KEYS = """
select line, count(*) as matches
from unnest({lines}::int8[], {values}) was (line, {aliases})
join (select {key} from {table} where {among}) t ({aliases}) on {same_key}
group by line"""


def moved_to_other_days(day: LeasedDay, since: str, gone: Excerpt) -> LineSet:
    """The lines whose key has turned up in another day, since they were last known to be here."""
    key, columns = day.source.root.schema.key, CommonColumns(gone.definition, day.source.definition)
    if not key or tuple(map(columns.old_names.get, key)) != gone.definition.tables[0].key:
        return NO_LINES
    if day.source.time.name in key and columns.same_days:  # the key itself names the day
        return NO_LINES
    online = (row.line for row in _online_in_other_days(day, gone, key))
    left = gone.only(gone.lines - LineSet.of(online))
    for other in _purged_since(day, since) if left.lines else ():
        with suppress(Damage, ObjectCold):
            left = left.only(compare(left, other).gone)
        if not left.lines:
            break
    return gone.lines - left.lines


def retimed_to_other_days(day: LeasedDay, since: str, gone: Excerpt) -> LineSet:
    """For a key such as (id, time): the lines whose id is in another day now.

    No constraint makes the id unique, and a table of versions repeats it. So we find nothing if an
    id is online twice, or if the lines that are still here have their ids in other days too.
    """
    key = [name for name in day.source.root.schema.key if name != day.source.time.name]
    blocks = LineSet(extent.lines for extent in gone.extents if gone.lines.within(extent.lines))
    around, online = replace(gone, lines=blocks), set[int]()
    for row in _online_in_other_days(day, around, key):
        is_gone = gone.lines.within(range(row.line, row.line + 1))
        if row.matches > 1 or row.line in online or not is_gone:
            return NO_LINES
        online.add(row.line)
    found = LineSet.of(online)
    for other in _purged_since(day, since) if found != gone.lines else ():
        by_id = replace(other, definition=without_time_in_key(other.definition) or other.definition)
        with suppress(Damage, ObjectCold):
            found |= blocks - compare(around, by_id).gone
        if found - gone.lines:
            return NO_LINES
    return found


def _purged_since(day: LeasedDay, since: str) -> Iterator[Excerpt]:
    """A row's new day may have been purged first, so its revisions since then count too.

    Of later days only recent ones are read, since runs soon notice that a day has lost a row: any
    run if the day is purged, and most runs if it is not.
    """
    recently = stamp_of(day.clock() - timedelta(days=2 if day.entry().state == "purged" else 31))
    for other_day, entry in day.ledger.entries().items():
        after = since if other_day < day.date else max(since, recently)
        if other_day != day.date and entry.purged_count and entry.key and entry.key.stamp > after:
            for revision in day.archive.revisions(other_day):
                if revision.stamp > after and revision.name not in entry.disowned:
                    with suppress(Damage, ObjectCold):
                        other = day.archive.excerpt(day.archive.load(revision))
                        if other.definition.tables[0].key == day.source.root.schema.key:
                            yield other


def _key_types(day: LeasedDay, old: Excerpt, key: Sequence[str]) -> dict[str, str]:
    """The type to read each column's old values as. Empty if one of them has none."""
    old_names, types = CommonColumns(old.definition, day.source.definition).old_names, {}
    for name in key:
        was = old.definition.tables[0].column(old_names[name]) if name in old_names else None
        if not (was and (common := _common_type(was, day.source.root.schema.column(name)))):
            return {}
        types[name] = common
    return types


def _common_type(old: Column, new: Column) -> str | None:
    if old.form == "array":
        return None
    if old.type == new.type:
        return new.type
    was, now = (column.type.partition("(")[0] for column in (old, new))
    common = (wide for olds, news, wide in _WIDENINGS if was in olds and now in news)
    return None if new.form == "array" else next(common, None)


def _keys(
    day: LeasedDay, old: Excerpt, types: dict[str, str]
) -> Iterator[dict[int, tuple[str, ...]]]:
    """Each line's values of these columns, as PostgreSQL reads them, a lot at a time."""
    old_names = CommonColumns(old.definition, day.source.definition).old_names
    columns = [old.definition.tables[0].column(old_names[name]) for name in types]

    def values(text: bytes) -> tuple[str, ...]:
        record = fields_of(text)
        if any(record[column.name] is None for column in columns):
            return ()
        return tuple(
            members(text.decode())[c.name] if c.form == "jsonb" else str(record[c.name])
            for c in columns
        )

    lines = chain.from_iterable(old.blocks() if columns else ())
    keys = ((number, key) for number, _, text in lines if (key := values(text)))
    return map(dict, batched(keys, _KEYS_PER_STATEMENT, strict=False))


def _online_in_other_days(day: LeasedDay, old: Excerpt, key: Sequence[str]) -> Iterator[Any]:
    """A line comes once for each partition that has its key. We lock one partition at a time."""
    source, database, types = day.source, day.ledger.database, _key_types(day, old, key)
    other_days = [source.scope, compose("({d}) is not true", d=source.of_day(day.date))]
    ranges = partition_ranges(database, source)
    for keys in _keys(day, old, types):
        parts = _parts(day, types, keys)
        for within in ranges:
            parts["among"] = all_of([*other_days, *within])
            # A locked partition fails the day. To pass over it could hide an edit for good.
            with database.transaction("read", reading(source)) as transaction:
                try:
                    has_rows = not within or transaction.value(compose(_ANY_ROW, **parts))
                    rows = transaction.rows(compose(_WITH_THESE_KEYS, **parts)) if has_rows else []
                except DataError, IntegrityError:
                    return  # the type no longer takes an old key, as after an enum's rename
            yield from rows


def _parts(
    day: LeasedDay, types: dict[str, str], keys: dict[int, tuple[str, ...]]
) -> dict[str, Composable]:
    """Of `_WITH_THESE_KEYS`: those that are the same for every partition."""
    root, aliases = day.source.root, [SQL(f"k{n}") for n in range(len(types))]
    columns = zip(*keys.values(), strict=True)
    return {
        "lines": compose("{lines}", lines=list(keys)),
        "values": joined(compose("{v}::text[]", v=list(values)) for values in columns),
        "aliases": joined(aliases),
        "key": joined(map(Identifier, types)),
        "table": root.sql,
        "same_key": all_of(
            root.equal(name, compose("t.{k}", k=k), compose("was.{k}::{t}", k=k, t=SQL(kind)))
            for (name, kind), k in zip(types.items(), aliases, strict=True)
        ),
    }
