"""Brings a range of days back from the store, into new tables or into the live ones.

Each transaction records which lines it inserted. So a restore can be run again, with no key.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import date

from psycopg.sql import Composable

from retention_assets.days import stretches
from retention_assets.errors import ConfigError, Refused
from retention_assets.format.keys import RevisionKey
from retention_assets.format.manifest import Manifest
from retention_assets.history.records import DayHistory, Part, verify_part
from retention_assets.history.verified_range import VerifiedRange, verified_range
from retention_assets.ledger import holds
from retention_assets.ledger.days import Entry, Ledger
from retention_assets.ledger.lease import Lease, take_lease
from retention_assets.ledger.restores import put_back
from retention_assets.postgres.source import Source
from retention_assets.proof.day import LeasedDay
from retention_assets.restore.absent import absent_parts, lines_with_a_twin
from retention_assets.restore.create import Copies
from retention_assets.restore.destination import Destination
from retention_assets.restore.live import live_destination
from retention_assets.restore.load import Loaded, Loader
from retention_assets.restore.omitted import omission_notes, require_defaults
from retention_assets.store.archive import SourceArchive
from retention_assets.store.journal import own_revisions

log = logging.getLogger(__name__)

HOLD_REASON = "restored"


@dataclass
class RestoreResult(Loaded):
    """What a restore has done, over all its attempts."""

    records: int = 0
    """Those of the range's history."""
    already_there: int = 0
    vanished: int = 0
    """Of a live restore, those that were not online. It leaves them out unless asked."""
    notes: tuple[str, ...] = ()
    """How the tables differ from what was archived."""
    losses: dict[date, str] = field(default_factory=dict)
    """The damage that was skipped."""


@dataclass(frozen=True)
class Restorer:
    """Each method is one attempt, and goes on from where any earlier one stopped."""

    ledger: Ledger
    archive: SourceArchive
    first: date
    last: date
    skip_damaged: bool
    done: RestoreResult = field(default_factory=RestoreResult)

    def into(self, schema: str, entries: Mapping[date, Entry], revision: int | None) -> None:
        copies = Copies(self.ledger.database, self.ledger.config, self.archive.source, schema)
        with take_lease(self.ledger, f"restore into {schema}", "that schema") as lease:
            # The tables may be emptied and filled again, so their other days are read too.
            others = stretches(day for day in copies.days() if not self.first <= day <= self.last)
            if revision is None:
                history = self._verified(entries, others)
            elif others:
                raise ConfigError("That schema holds other days. Give --revision one of its own.")
            else:
                history = self._one_revision(revision)
            destination, parts = copies.prepare(history)
            self.done.vanished = sum(day.vanished for day in history.days)
            self._load(history, destination, lease, parts, copies.note_loaded)
            self._note(*copies.finish(destination))

    def live(
        self,
        source: Source,
        lease_day: Callable[[date], AbstractContextManager[LeasedDay]],
        open_journal: Callable[[Lease], None],
        include_vanished: bool,
    ) -> None:
        with take_lease(self.ledger, "live restore", "the live restore") as lease:
            history, destination = self._hold(source)
            parts = []
            for each in (each for each in history.days if each.records):
                with lease_day(each.day) as day:
                    parts += absent_parts(day, each)
            self.done.vanished = sum(len(part.vanished) for part in parts)
            if not include_vanished:
                parts = [part.only(part.lines - part.vanished) for part in parts]
            if any(part.lines for part in parts):
                open_journal(lease)
            self._load(history, destination, lease, parts, self._put_back)
            self.done.already_there -= 0 if include_vanished else self.done.vanished
            for part in parts:
                if left_out := self.done.left_out.get(part.revision.key):
                    with lease_day(part.revision.key.day) as day:
                        twins = lines_with_a_twin(day, part.only(left_out.lines))
                    self.done.not_left_out(part.revision.key, twins)
                    self.done.already_there += len(twins)

    def _put_back(self, part: Part) -> list[Composable]:
        """A vanished record needs no entry: the next revision knows it by its content."""
        purged = part.lines - part.vanished
        return [put_back(self.ledger, part.revision.key, purged)] if purged else []

    def _verified(
        self, entries: Mapping[date, Entry], others: Sequence[tuple[date, date]] = ()
    ) -> VerifiedRange:
        ranges = [
            verified_range(
                self.archive, self.ledger.config, *days, entries, skip_damaged=self.skip_damaged
            )
            for days in sorted([(self.first, self.last), *others])
        ]
        days = [day for each in ranges for day in each.days]
        losses = {day: loss for each in ranges for day, loss in each.losses.items()}
        if not days:
            raise (Refused if losses else ConfigError)(
                f"The store has nothing to restore for {self.archive.source} from {self.first} "
                f"to {self.last}."
            )
        return VerifiedRange(days, losses)

    def _one_revision(self, number: int) -> VerifiedRange:
        keys = {key.revision: key for key in own_revisions(self.archive, self.first)}
        if number not in keys:
            stored = ", ".join(map(str, keys)) or "none"
            raise ConfigError(f"{self.first} has no revision {number}. The store has {stored}.")
        revision = self.archive.load(keys[number])
        verify_part(self.archive, part := Part(revision, revision.manifest.lines))
        return VerifiedRange([DayHistory(self.first, (part,))], {})

    def _hold(self, source: Source) -> tuple[VerifiedRange, Destination]:
        """Plans a live restore and holds its days. One that is refused leaves no hold."""

        def listing() -> list[RevisionKey]:
            return [
                key for key in own_revisions(self.archive) if self.first <= key.day <= self.last
            ]

        while True:
            before, history = listing(), self._verified(self.ledger.entries())
            live = live_destination(self.ledger.database, source, _manifests(history))
            require_defaults(self.ledger.database, source, _manifests(history))
            holds.add(self.ledger, history.days[0].day, history.days[-1].day, HOLD_REASON)
            # Plan again if a run wrote a revision before the hold, since it may have purged it.
            if listing() == before:
                return history, live

    def _load(
        self,
        history: VerifiedRange,
        destination: Destination,
        lease: Lease,
        parts: list[Part],
        note_loaded: Callable[[Part], list[Composable]],
    ) -> None:
        done, labels = self.done, [table.label for table in destination.tables.values()]
        self._note(*destination.notes, *omission_notes(_manifests(history), live=destination.live))
        done.inserted = dict.fromkeys(labels, 0) | done.inserted
        done.records = sum(day.records for day in history.days)
        to_load = sum(len(part.lines) for part in parts)
        done.already_there = done.records - to_load - done.inserted[labels[0]]
        done.left_out, done.losses = {}, history.losses
        Loader(self.archive, destination, lease, note_loaded).load(parts, done)

    def _note(self, *notes: str) -> None:
        for note in (note for note in notes if note not in self.done.notes):
            log.warning("%s: %s", self.archive.source, note)
            self.done.notes += (note,)


def _manifests(history: VerifiedRange) -> list[Manifest]:
    return [manifest for day in history.days for manifest in day.manifests]
