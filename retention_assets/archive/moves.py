"""Looks in other days for the rows that have left a day."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from itertools import chain, islice
from typing import Any

from psycopg.sql import SQL, Identifier

from retention_assets.errors import Damage, ObjectCold
from retention_assets.format.comparison import Excerpt, compare
from retention_assets.format.keys import stamp_of
from retention_assets.format.lines import NO_LINES, LineSet
from retention_assets.format.records import CommonColumns, fields_of
from retention_assets.postgres.compose import all_of, compose, joined
from retention_assets.postgres.records.snapshot import reading
from retention_assets.proof.day import LeasedDay

_KEYS_PER_STATEMENT = 100_000
"""Many, since each statement scans the table if no index begins with the key."""

# Where the ledger has no transaction id for the day's revision, any row may be newer than it.
_IN_OTHER_DAYS = """
select line, count(*) = 1 and bool_and(age(writer) <= age({xid}::xid)) is not false as one_newer_row
from unnest({lines}::int8[], {values}) was (line, {aliases})
join (select xmin, {key} from {table} where {scope}) t (writer, {aliases}) on {same_key}
group by line"""


def moved_to_other_days(day: LeasedDay, since: str, gone: Excerpt) -> LineSet:
    """The lines whose key has turned up in another day, since they were last known to be here.

    That day may have been purged first, so its revisions since then count too. Of later days only
    recent ones are read: runs count the rows that a day has left, so the move cannot be old.
    """
    key, columns = day.source.root.schema.key, CommonColumns(gone.definition, day.source.definition)
    if not key or tuple(map(columns.old_names.get, key)) != gone.definition.tables[0].key:
        return NO_LINES
    if day.source.time.name in key and columns.same_days:  # the key itself names the day
        return NO_LINES
    online = (row.line for keys in _keys(day, gone, key) for row in _in_other_days(day, key, keys))
    left = gone.only(gone.lines - LineSet.of(online))
    recently = stamp_of(day.clock() - timedelta(days=2))
    for entry in day.ledger.entries().values() if left.lines else ():
        after = since if entry.archive_date < day.date else max(since, recently)
        if (
            entry.archive_date != day.date
            and entry.purged_count
            and entry.key
            and entry.key.stamp > after
        ):
            for revision in day.archive.revisions(entry.archive_date):
                if left.lines and revision.stamp > after and revision.name not in entry.disowned:
                    with suppress(Damage, ObjectCold):  # the line then stays, as a vanished one
                        other = day.archive.excerpt(day.archive.load(revision))
                        if other.definition.tables[0].key == key:
                            left = left.only(compare(left, other).gone)
    return gone.lines - left.lines


def retimed_to_other_days(day: LeasedDay, gone: Excerpt) -> LineSet:
    """For a key that includes the time: the lines whose row is online, with another day's time.

    That row has the rest of the line's key, is the only one that does, and was written since the
    day was archived. A series, such as (device, time), has such rows by chance. It shows in that
    the lines around them repeat the rest of the key, or have it in other days too.
    """
    key = tuple(name for name in day.source.root.schema.key if name != day.source.time.name)
    around = LineSet(extent.lines for extent in gone.extents if gone.lines.within(extent.lines))
    found: list[int] = []
    for keys in _keys(day, replace(gone, lines=around), key):
        if len(set(keys.values())) < len(keys):
            return NO_LINES
        for row in _in_other_days(day, key, keys):
            if not (row.one_newer_row and gone.lines.within(range(row.line, row.line + 1))):
                return NO_LINES
            found.append(row.line)
    return LineSet.of(found)


def _keys(day: LeasedDay, old: Excerpt, key: Sequence[str]) -> Iterator[dict[int, tuple[str, ...]]]:
    """Each line's values of these columns, a lot at a time. None if one has another type by now."""
    old_names = CommonColumns(old.definition, day.source.definition).old_names
    names = [old_names.get(name, "") for name in key]
    types = {c.name: c.type for c in old.definition.tables[0].columns if c.form != "array"}
    if list(map(types.get, names)) != [day.source.root.schema.column(n).type for n in key]:
        return
    records = ((number, fields_of(text)) for number, _, text in chain.from_iterable(old.blocks()))
    keys = (
        (number, tuple(str(record[name]) for name in names))
        for number, record in records
        if record[names[0]] is not None
    )
    while lot := dict(islice(keys, _KEYS_PER_STATEMENT)):
        yield lot


def _in_other_days(
    day: LeasedDay, key: Sequence[str], keys: dict[int, tuple[str, ...]]
) -> list[Any]:
    source, xid = day.source, day.entry().exported_xid
    aliases = [SQL(f"k{n}") for n in range(len(key))]
    same_key = all_of(
        source.root.equal(
            name,
            compose("t.{k}", k=alias),
            compose("was.{k}::{type}", k=alias, type=SQL(source.root.schema.column(name).type)),
        )
        for name, alias in zip(key, aliases, strict=True)
    )
    query = compose(
        _IN_OTHER_DAYS,
        xid=xid and str(xid % 2**32),
        lines=list(keys),
        values=joined(compose("{v}::text[]", v=list(v)) for v in zip(*keys.values(), strict=True)),
        aliases=joined(aliases),
        key=joined(map(Identifier, key)),
        table=source.root.sql,
        scope=all_of([source.scope, compose("({d}) is not true", d=source.of_day(day.date))]),
        same_key=same_key,
    )
    with day.ledger.database.transaction("read", reading(source)) as transaction:
        return transaction.rows(query)
