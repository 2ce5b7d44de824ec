"""Compares a new revision with the day's earlier ones, to decide what stays in the history."""

import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial

from psycopg.sql import SQL, Identifier

from retention_assets.errors import Damage, ObjectCold
from retention_assets.format.comparison import Excerpt, compare
from retention_assets.format.first_format import find_blocks_online
from retention_assets.format.history import Past, Succession, pasts_of, succeed
from retention_assets.format.keys import stamp_of
from retention_assets.format.lines import NO_LINES, LineSet
from retention_assets.format.manifest import Earlier, Revision
from retention_assets.format.records import CommonColumns, fields_of
from retention_assets.format.schema import Definition
from retention_assets.ledger.days import Entry
from retention_assets.ledger.purges import purged_lines
from retention_assets.ledger.restores import Restored
from retention_assets.postgres.compose import all_of, compose, joined
from retention_assets.postgres.records.snapshot import reading
from retention_assets.proof.day import LeasedDay

log = logging.getLogger(__name__)

_STILL_ONLINE = """
select line from unnest({lines}::int8[], {values}) gone (line, {aliases})
where exists (select from (select {key} from {table} where {scope}) t where {same_key})"""


@dataclass(frozen=True)
class Predecessor:
    """The revision that a new one follows, and what the ledger knows of it."""

    revision: Revision
    earlier: tuple[Earlier, ...]
    purged: LineSet
    doubtful: bool


def find_predecessor(day: LeasedDay, entry: Entry) -> Predecessor | None:
    """The ledger's revision or, if its manifest is damaged, the last sound one before it.

    Raises `Damage` if that manifest is the only way to records that were purged.
    """
    if not entry.key:
        return None
    try:
        key = day.archive.key_of(day.date, entry.key.name)
        revision = day.archive.load(key, entry.manifest_sha256)
    except Damage as damage:
        if entry.expired and day.archive.is_expiry(day.date, damage):
            return None
        older = _last_sound_before(day, entry.key.name, entry.disowned)
        if entry.purged_of_revision or (entry.purged_count and not older):
            raise
        if older is None:
            return None
        revision = older
    earlier = day.archive.earlier(revision)
    return Predecessor(revision, earlier, purged_lines(day.ledger, revision), entry.doubtful)


def _last_sound_before(day: LeasedDay, name: str, disowned: list[str]) -> Revision | None:
    for key in reversed(day.archive.revisions(day.date)):
        if key.name < name and key.name not in disowned:
            with suppress(Damage):
                return day.archive.load(key)
    return None


def is_settled(predecessor: Predecessor, restored: Restored) -> bool:
    """Whether the whole history is known to be purged, whatever is online now."""
    return predecessor.purged == predecessor.revision.manifest.lines and not (
        predecessor.doubtful
        or restored.lines
        or restored.unlisted_after
        or any(each.vanished for each in predecessor.earlier)
    )


def compare_with(
    day: LeasedDay, predecessor: Predecessor, restored: Restored, new: Excerpt
) -> Succession:
    pasts, old = _pasts(day, predecessor, restored), predecessor.revision
    unlisted = old.manifest.schema_version == 1 and restored.unlisted_after >= old.key.revision
    since = stamp_of(max(filter(None, [old.manifest.snapshot_at, restored.latest])))
    while True:
        try:
            known = find_blocks_online(pasts, new) if unlisted else pasts
            found = succeed(known, new, partial(_moved_to_other_days, day, since))
            return _without_effects_of_settings(found, old.manifest, new.definition)
        except Damage as damage:
            damaged = [past for past in pasts if past.name in damage.key]
            if not damaged:
                raise
            # The new revision has whatever is online. Purged lines stay listed, as a known loss.
            log.warning("%s: could not look for edited or vanished records. %s", day, damage)
            unread = replace(damaged[0], excerpt=lambda: new.only(NO_LINES))
            pasts = [unread if past.name == unread.name else past for past in pasts]


def _pasts(day: LeasedDay, predecessor: Predecessor, restored: Restored) -> list[Past]:
    revision, manifest = predecessor.revision, predecessor.revision.manifest
    purged = manifest.final_lines if predecessor.doubtful else predecessor.purged
    own = Earlier(name=revision.key.name, manifest_sha256=revision.manifest_sha256, purged=purged)

    def excerpt_of(earlier: Earlier) -> Excerpt:
        stored = revision if earlier is own else day.archive.load_earlier(day.date, earlier)
        return day.archive.excerpt(stored)

    pasts = pasts_of([*predecessor.earlier, own], excerpt_of)
    pasts[-1] = replace(pasts[-1], online=manifest.lines - purged)
    for n, past in enumerate(pasts):
        back = past.purged & restored.lines.get(past.name, NO_LINES)
        left = past.purged - back
        doubtful = left if predecessor.doubtful else NO_LINES
        pasts[n] = replace(past, online=past.online | back, purged=left, doubtful=doubtful)
    return pasts


def _moved_to_other_days(day: LeasedDay, since: str, gone: Excerpt) -> LineSet:
    """The lines whose key has turned up in another day, since they were last known to be here.

    That day may have been purged first, so its revisions since then count too. Of later days only
    recent ones are read: runs count the rows that a day has left, so the move cannot be old.
    """
    key = day.source.root.schema.key
    if not key or key != gone.definition.tables[0].key:
        return NO_LINES
    left = gone.only(gone.lines - _online_in_other_days(day, gone))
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


def _online_in_other_days(day: LeasedDay, gone: Excerpt) -> LineSet:
    source, root = day.source, day.source.root.schema
    archived = {column.name: column.type for column in gone.definition.tables[0].columns}
    columns = [root.column(name) for name in root.key]
    if any(archived.get(c.name) != c.type or c.form == "array" for c in columns):
        return NO_LINES
    aliases = [SQL(f"k{n}") for n in range(len(columns))]
    same_key = all_of(
        source.root.equal(
            c.name, Identifier("t", c.name), compose("gone.{k}::{type}", k=alias, type=SQL(c.type))
        )
        for c, alias in zip(columns, aliases, strict=True)
    )
    moved = []
    for lines in gone.blocks():
        records = [fields_of(text) for _, _, text in lines]
        query = compose(
            _STILL_ONLINE,
            lines=[number for number, _, _ in lines],
            values=joined(
                compose("{v}::text[]", v=[str(record[name]) for record in records])
                for name in root.key
            ),
            aliases=joined(aliases),
            key=joined(map(Identifier, root.key)),
            table=source.root.sql,
            scope=all_of([source.scope, compose("({d}) is not true", d=source.of_day(day.date))]),
            same_key=same_key,
        )
        with day.ledger.database.transaction("read", reading(source)) as transaction:
            moved.append(LineSet.of(row.line for row in transaction.rows(query)))
    return LineSet.union(moved)


def _without_effects_of_settings(found: Succession, old: Definition, new: Definition) -> Succession:
    """Rows that leave a day because retention.yaml now chooses others are nobody's tampering."""
    if old.where == new.where and CommonColumns(old, new).same_days:
        return found
    edits = (c.model_copy(update={"vanished": NO_LINES}) for c in found.changes if c.edited)
    return replace(found, changes=tuple(edits))
