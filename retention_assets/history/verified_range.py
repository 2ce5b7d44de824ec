"""Verifies a range's whole history before a restore or `read_archive` takes its first record."""

import logging
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import date
from functools import partial

from retention_assets.config import Config
from retention_assets.days import day_end, days_between, last_complete_day
from retention_assets.errors import Damage, Refused, StoreError, Unavailable
from retention_assets.format.comparison import compare
from retention_assets.format.manifest import Earlier, Revision
from retention_assets.history.records import (
    DayHistory,
    Part,
    range_history,
    verify_part,
    warn_of_expiry,
)
from retention_assets.ledger.days import Entry
from retention_assets.parallel import in_order
from retention_assets.retries import retrying
from retention_assets.store.archive import SourceArchive
from retention_assets.store.journal import own_revisions

log = logging.getLogger(__name__)

_DAYS_AT_ONCE = 3
_LOSSES_SHOWN = 5
_ADVICE = (
    "\nNothing was loaded. Put the files back from a copy, narrow the range, or rescue the rest "
    "with --skip-damaged (in Python, skip_damaged=True)."
)


@dataclass(frozen=True)
class VerifiedRange:
    days: list[DayHistory]
    losses: dict[date, str]
    """What is wrong with each day that is not whole. Empty unless damage was to be skipped."""
    expired: list[date] = field(default_factory=list)
    """The days that the store's lifecycle rule has removed, wholly or in part."""


def verified_range(
    archive: SourceArchive,
    config: Config,
    first: date,
    last: date,
    entries: Mapping[date, Entry],
    *,
    skip_damaged: bool,
) -> VerifiedRange:
    """`entries` are the ledger's, if there is one. They show a newest revision that has gone."""
    retry, damaged = retrying(config.limits, archive.source), dict[date, Damage]()
    found = retry(range_history, archive, first, last, damaged.__setitem__)
    stored, expired = found.days, set(found.expired)
    losses = {day: damage.problem for day, damage in damaged.items()}

    def check(history: DayHistory) -> str | None:
        known = _against_ledger(archive, history, entries.get(history.day))
        return retrying(config.limits, archive.source)(_fault, archive, *history.parts) or known

    with closing(in_order(check, stored, _DAYS_AT_ONCE)) as faults:
        losses |= {each.day: fault for each, fault in zip(stored, faults, strict=True) if fault}
    days = [history for history in stored if history.day not in losses]

    start = max(first, config.first_day(archive.source))
    end = min(last, last_complete_day(archive.clock(), config.timezone))
    archived = (day for day, entry in entries.items() if entry.revision and first <= day <= last)
    for day in {*days_between(start, end), *archived} - {history.day for history in stored}:
        key = entries[day].key if day in entries else None
        if day not in losses and archive.has_expired(
            key.taken_at if key else day_end(day, config.timezone)
        ):
            expired.add(day)
        elif day not in expired:
            losses.setdefault(day, "The store has no archive of the day.")
    warn_of_expiry(archive, expired)

    texts = [f"{archive.source} {day}: {loss}" for day, loss in sorted(losses.items())]
    if losses and not skip_damaged:
        more = len(texts) - _LOSSES_SHOWN
        shown = [*texts[:_LOSSES_SHOWN], *[f"and {more} more"] * (more > 0)]
        raise Refused("\n  ".join(["The archive is not whole:", *shown]) + _ADVICE)
    for text in texts:
        log.warning("Passing over %s", text)
    days += filter(None, (retry(partial(_rescue, archive, day)) for day in losses))
    return VerifiedRange(sorted(days, key=lambda history: history.day), losses, sorted(expired))


def _against_ledger(archive: SourceArchive, history: DayHistory, entry: Entry | None) -> str | None:
    newest = history.newest
    if entry and entry.key and entry.key.name > newest.key.name:
        return Damage.missing(archive.key_of(history.day, entry.key.name).manifest).problem
    same_name = entry and entry.key and entry.key.name == newest.key.name
    if entry and same_name and entry.manifest_sha256 != newest.manifest_sha256:
        return f"The file {newest.key.manifest} is not the one that the ledger names."
    return None


def _fault(archive: SourceArchive, *parts: Part) -> str | None:
    try:
        for part in parts:
            verify_part(archive, part)
    except Damage as damage:
        return damage.problem
    except Unavailable:
        raise
    except StoreError as error:  # such as one object in cold storage
        return str(error)
    return None


def _rescue(archive: SourceArchive, day: date) -> DayHistory | None:
    """What the sound revisions have. Those that a damaged one replaced count as vanished."""
    keys, sound = own_revisions(archive, day), dict[str, Revision]()
    for key in keys:
        with suppress(Damage):
            revision = archive.load(key)
            if not _fault(archive, Part(revision, revision.manifest.lines)):
                sound[key.name] = revision
    if not sound:
        return None
    newest = sound.pop(max(sound))
    earlier: dict[str, Earlier] = {}
    try:
        earlier = {each.name: each for each in archive.earlier(newest)}
        lost_after = max(earlier.keys() - sound.keys(), default="")
    except Damage:
        lost_after = newest.key.name
    parts = [Part(newest, newest.manifest.lines)]
    for name, revision in reversed(sound.items()):
        if listed := earlier.get(name):
            parts.append(Part.of(revision, listed))
        elif name < lost_after:
            left = archive.excerpt(revision)
            for later in parts:
                left = left.only(
                    compare(left, archive.excerpt(later.revision).only(later.lines)).gone
                )
            parts.append(Part(revision, left.lines, left.lines))
    return DayHistory(day, tuple(reversed(parts)))
