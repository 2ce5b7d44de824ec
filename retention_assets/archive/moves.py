"""Looks in other days for the rows that have left a day."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date, timedelta
from itertools import chain, islice, pairwise
from typing import Any

from psycopg.sql import SQL, Composable, Identifier

from retention_assets.days import day_of, day_start, days_between
from retention_assets.errors import Damage, DatabaseError, ObjectCold
from retention_assets.format.alterations import INTEGERS
from retention_assets.format.comparison import Excerpt, compare
from retention_assets.format.json_text import members
from retention_assets.format.keys import stamp_of
from retention_assets.format.lines import NO_LINES, LineSet
from retention_assets.format.records import CommonColumns, fields_of, without_time_in_key
from retention_assets.format.schema import Column
from retention_assets.postgres.compose import all_of, compose, joined
from retention_assets.postgres.partitions import in_lots
from retention_assets.postgres.records.snapshot import reading
from retention_assets.proof.day import LeasedDay

_KEYS_PER_STATEMENT = 100_000
"""Many, since each statement scans the table if no index begins with the key."""

_TEXTS = {"text", "character varying"}
_WIDENINGS = (
    (INTEGERS, INTEGERS, "bigint"),
    ({*INTEGERS, "numeric"}, {*INTEGERS, "numeric"}, "numeric"),
    ({*INTEGERS, *_TEXTS, "uuid"}, _TEXTS, "text"),
)
"""A key's old types, its new ones, and a type that holds the values of both unchanged."""

_INVALID_VALUE = ("22", "23")

# Where the ledger has no transaction id for the day's revision, any row may be newer than it.
_IN_OTHER_DAYS = """
select line, count(*) = 1 and bool_and(age(writer) <= age({xid}::xid)) is not false as one_newer_row
from unnest({lines}::int8[], {values}) was (line, {aliases})
join (select xmin, {key} from {table} where {scope}) t (writer, {aliases}) on {same_key}
group by line"""


def moved_to_other_days(day: LeasedDay, since: str, gone: Excerpt) -> LineSet:
    """The lines whose key has turned up in another day, since they were last known to be here."""
    key, columns = day.source.root.schema.key, CommonColumns(gone.definition, day.source.definition)
    if not key or tuple(map(columns.old_names.get, key)) != gone.definition.tables[0].key:
        return NO_LINES
    if day.source.time.name in key and columns.same_days:  # the key itself names the day
        return NO_LINES
    types = _key_types(day, gone, key)
    lots = _keys(day, gone, types)
    online = (row.line for keys in lots for row in _in_other_days(day, types, keys))
    left = gone.only(gone.lines - LineSet.of(online))
    for _, other in _purged_since(day, since) if left.lines else ():
        with suppress(Damage, ObjectCold):
            left = left.only(compare(left, other).gone)
        if not left.lines:
            break
    return gone.lines - left.lines


def retimed_to_other_days(day: LeasedDay, since: str, gone: Excerpt) -> LineSet:
    """For a key that includes the time: the lines whose row has another day's time now.

    That row has the rest of the line's key, is the only one that does, and was written since the
    day was archived. A series, such as (device, time), has such rows by chance. It shows in that
    the lines around them repeat the rest of the key, or have it in other days too.
    """
    key = tuple(name for name in day.source.root.schema.key if name != day.source.time.name)
    blocks = LineSet(extent.lines for extent in gone.extents if gone.lines.within(extent.lines))
    around, types = replace(gone, lines=blocks), _key_types(day, gone, key)
    found: set[int] = set()
    for keys in _keys(day, around, types):
        if len(set(keys.values())) < len(keys):
            return NO_LINES
        for row in _in_other_days(day, types, keys):
            is_gone = gone.lines.within(range(row.line, row.line + 1))
            if row.line in found or not (row.one_newer_row and is_gone):
                return NO_LINES
            found.add(row.line)
    online = LineSet.of(found)
    # A revision does not say when a row was written, so a final line gets no alarm from one.
    pending = gone.lines - online - LineSet(extent.final for extent in gone.extents)
    return online | (
        pending & _retimed_and_purged(day, since, around, gone.lines) if pending else NO_LINES
    )


def _retimed_and_purged(day: LeasedDay, since: str, around: Excerpt, gone: LineSet) -> LineSet:
    """The gone lines that have the rest of their key in a purged day. None in a series."""
    days: dict[date, LineSet] = {}
    for other_day, other in _purged_since(day, since):
        with suppress(Damage, ObjectCold):
            other = replace(
                other, definition=without_time_in_key(other.definition) or other.definition
            )
            pairs = compare(around, other)
            if found := around.lines - pairs.gone:
                elsewhere = LineSet.union(v for k, v in days.items() if k != other_day)
                twice = found - compare(around.only(found), other.only(pairs.added)).gone
                if found - gone or found & elsewhere or twice:
                    return NO_LINES
                days[other_day] = days.get(other_day, NO_LINES) | found
    return LineSet.union(days.values())


def _purged_since(day: LeasedDay, since: str) -> Iterator[tuple[date, Excerpt]]:
    """A row's new day may have been purged first, so its revisions since then count too.

    Of later days only recent ones are read: runs count the rows that a day has left, so the move
    cannot be old. If one cannot be read, the line stays, as a vanished one.
    """
    recently = stamp_of(day.clock() - timedelta(days=2))
    for other_day, entry in day.ledger.entries().items():
        after = since if other_day < day.date else max(since, recently)
        if other_day != day.date and entry.purged_count and entry.key and entry.key.stamp > after:
            for revision in day.archive.revisions(other_day):
                if revision.stamp > after and revision.name not in entry.disowned:
                    with suppress(Damage, ObjectCold):
                        other = day.archive.excerpt(day.archive.load(revision))
                        if other.definition.tables[0].key == day.source.root.schema.key:
                            yield other_day, other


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
    while lot := dict(islice(keys, _KEYS_PER_STATEMENT)):
        yield lot


def _in_other_days(
    day: LeasedDay, types: dict[str, str], keys: dict[int, tuple[str, ...]]
) -> Iterator[Any]:
    """A line comes once for each stretch of time that has its key."""
    source, entry = day.source, day.entry()
    # A transaction that was running when the day was archived has written since, too.
    xid = entry.exported_xid and entry.exported_xmin
    aliases = [SQL(f"k{n}") for n in range(len(types))]
    same_key = all_of(
        source.root.equal(
            name,
            compose("t.{k}", k=alias),
            compose("was.{k}::{type}", k=alias, type=SQL(types[name])),
        )
        for name, alias in zip(types, aliases, strict=True)
    )
    other_days = [source.scope, compose("({d}) is not true", d=source.of_day(day.date))]
    for stretch in _stretches(day):
        query = compose(
            _IN_OTHER_DAYS,
            xid=xid and str(xid % 2**32),
            lines=list(keys),
            values=joined(
                compose("{v}::text[]", v=list(v)) for v in zip(*keys.values(), strict=True)
            ),
            aliases=joined(aliases),
            key=joined(map(Identifier, types)),
            table=source.root.sql,
            scope=all_of([*other_days, *stretch]),
            same_key=same_key,
        )
        try:
            with day.ledger.database.transaction("read", reading(source)) as transaction:
                rows = transaction.rows(query)
        except DatabaseError as error:
            if (error.sqlstate or "").startswith(_INVALID_VALUE):
                return  # the type no longer takes an old key, as when an enum's label is renamed
            raise
        yield from rows


def _stretches(day: LeasedDay) -> Iterator[list[Composable]]:
    """Conditions that split all of time, so that one transaction locks few partitions."""
    source, starts = day.source, []
    if source.root.partitioned and source.time.name in source.root.schema.key:
        today = day_of(day.clock(), source.timezone)
        oldest = today - timedelta(days=len(source.root.partition_oids))
        days = days_between(min(oldest, day.config.first_day(source.name)), today)
        starts = [
            source.time.at(day_start(lot[0], source.timezone)) for lot in in_lots(source, days)[1:]
        ]
    for start, end in pairwise([None, *starts, None]):
        bounds = (("{time} >= {at}", start), ("{time} < {at}", end))
        yield [compose(text, time=source.time.sql, at=at) for text, at in bounds if at is not None]
