"""Enters in the ledger what only the store knows: after the ledger was lost, or fell behind."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from itertools import groupby

from psycopg.sql import Composable

from retention_assets.days import day_end, last_complete_day
from retention_assets.errors import Damage
from retention_assets.format.journal import DayRecord, Purge
from retention_assets.format.keys import RevisionKey
from retention_assets.format.manifest import files_of, sha256
from retention_assets.ledger.day_records import day_taken_up, doubted
from retention_assets.ledger.days import Entry, Ledger
from retention_assets.parallel import CORES, in_order
from retention_assets.postgres.partitions import in_lots
from retention_assets.postgres.records.snapshot import reading
from retention_assets.postgres.records.survey import DayCount, count_days
from retention_assets.postgres.source import Source
from retention_assets.store.archive import SourceArchive
from retention_assets.store.journal import StoredJournal


def count_online(ledger: Ledger, source: Source, days: Collection[date]) -> dict[date, DayCount]:
    """On the primary. Years of partitions in one transaction could fill the lock table."""
    counts: dict[date, DayCount] = {}
    for lot in in_lots(source, days):
        with ledger.database.transaction("snapshot", reading(source)) as transaction:
            counts |= count_days(transaction, source, lot, children=False)
    return counts


@dataclass(frozen=True)
class Refill:
    """Builds statements, and commits none."""

    ledger: Ledger
    archive: SourceArchive
    source: Source
    journal: StoredJournal
    stored: list[RevisionKey]
    entries: Mapping[date, Entry]

    def from_own_journal(self) -> list[Composable]:
        """This database wrote the archive, so what the journal calls purged is purged here."""
        statements, newest = [], self.journal.newest
        for record in self._ahead:
            record = self._with_unrecorded_purge(record)
            statements += day_taken_up(self.ledger, record, self.archive.folder(record.day))
            if record.state in ("purging", "purged") or record.purges:
                statements.append(self.ledger.boundary_moved(day_end(record.day, self._zone)))
        if newest and newest.online_from:
            statements.append(self.ledger.boundary_moved(newest.online_from))
        return statements

    def from_predecessor(self) -> list[Composable]:
        """Another database wrote what we lack. Its purges did not happen here, so none is entered.

        Where it purged or restored, the day is doubtful, and no line of it is dropped.
        """
        statements, ahead = [], {record.day: record for record in self._ahead}
        for day, theirs in (self.journal.days | ahead).items():
            ours = self._entry(day)
            purged = bool(theirs.purges) or self._may_be_purged(day)
            doubtful = theirs.doubtful or purged or bool(theirs.restores)
            if day in ahead:
                facts: dict[str, object] = {
                    "state": "archived",
                    "purges": (),
                    "restores": (),
                    "purged_at": None,
                    "referred": {},
                }
                taken = theirs.model_copy(update=facts | {"doubtful": doubtful})
                statements += day_taken_up(self.ledger, taken, self.archive.folder(day))
            elif doubtful and ours.revision and ours.state != "purged":
                statements.append(doubted(self.ledger, day))
        return statements

    def without_the_copy(self) -> dict[date, list[str]]:
        """The names of the revisions that a copy has written, or was about to."""
        names = [(key.day, key.name) for key in self.stored]
        names += [(r.day, r.announced) for r in self.journal.days.values() if r.announced]
        found: dict[date, list[str]] = {}
        for day, name in sorted(set(names)):
            ours = self._entry(day)
            known = name in (ours.announced_key or "") or name in ours.disowned
            if not known and name > (ours.key.name if ours.key else ""):
                found.setdefault(day, []).append(name)
        return found

    def purged_rows_are_online(self) -> bool:
        """As in a backup or a copy that was taken before those purges."""
        purged = [r for r in self._ahead if r.state == "purged" and r.purges and not r.restores]
        return any(
            sum(r.referred.values()) < r.final_count <= self._online[r.day].final[0] for r in purged
        )

    @property
    def _zone(self) -> str:
        return self.source.timezone

    def _entry(self, day: date) -> Entry:
        return self.entries.get(day) or Entry(self.ledger.source, day)

    @cached_property
    def _ahead(self) -> list[DayRecord]:
        """A record of each day whose newest revision the ledger does not have."""
        by_day = {day: list(keys) for day, keys in groupby(self.stored, lambda key: key.day)}

        def newest(day: date) -> DayRecord | None:
            ours, record = self._entry(day), self.journal.record(day)
            known = ours.key.name if ours.key else ""
            key = self.journal.unnamed(day, by_day.get(day, ()))
            if key and key.name in ours.disowned:
                return None
            if key and key.name > known and key.manifest != ours.announced_key:
                return self._record_of(key, record)
            return (
                record
                if (record.revision or "") > known or (record.disowned and not known)
                else None
            )

        days = sorted({*by_day, *self.journal.days})
        return list(filter(None, in_order(newest, days, CORES)))

    @cached_property
    def _online(self) -> dict[date, DayCount]:
        """Only of days that were purged, or may have been. The others may have many rows."""
        days = (r.day for r in self._ahead if r.purges or self._may_be_purged(r.day))
        purged = (r.day for r in self._ahead if r.state == "purged")
        return count_online(self.ledger, self.source, {*days, *purged})

    def _record_of(self, key: RevisionKey, before: DayRecord) -> DayRecord:
        """For a revision that no journal names: of release 0.2.0, or of a run that was killed."""
        newest = self.journal.newest
        facts: dict[str, object] = {
            "state": "archived",
            "revision": key.name,
            "announced": None,
            "referred": {},
            "doubtful": not (newest and newest.open) or self._may_be_purged(key.day),
        }
        try:
            revision = self.archive.load(key)
        except Damage:  # the next revision is numbered past it, and no gate will accept it
            digest = sha256(self.archive.manifest_bytes(key))
            return before.model_copy(update=facts | {"manifest_sha256": digest, "doubtful": True})
        manifest = revision.manifest
        return before.model_copy(
            update=facts
            | {
                "manifest_sha256": revision.manifest_sha256,
                "schema_version": manifest.schema_version,
                "files": files_of(revision, before.files) if manifest.schema_version > 1 else {},
                "record_count": manifest.record_count,
                "final_count": manifest.record_count - manifest.pending_count,
                "pending_count": manifest.pending_count,
                "child_counts": manifest.child_counts,
                "stored_bytes": before.stored_bytes + manifest.compressed_bytes,
                "archived_at": manifest.generated_at,
            }
        )

    def _may_be_purged(self, day: date) -> bool:
        """Whether a purge may have reached the day without the journal saying so."""
        config, newest = self.ledger.config, self.journal.newest
        if newest:
            return day <= (newest.purging_until or date.min)
        kept = timedelta(config.keep_days(self.source.name) or 0)
        due = last_complete_day(self.archive.clock(), self._zone) - kept
        return config.purge.enabled and day <= due

    def _with_unrecorded_purge(self, record: DayRecord) -> DayRecord:
        """The online rows are the only sign of a purge, or a live restore, that has no entry."""
        online = self._online.get(record.day)
        name = record.revision
        if online is None or name is None:
            return record
        number = self.archive.key_of(record.day, name).revision
        purged = sum(sum(p.rows[:1]) for p in record.purges if p.revision == name)
        restored = sum(r.records for r in record.restores if r.after_revision == number)
        unpurged = 0 if record.state == "purged" and not purged else record.final_count - purged
        left, expected = online.final[0], unpurged + restored
        under_way = record.state == "purging" and record.doubtful
        if record.state == "purged" or not (under_way or self._may_be_purged(record.day)):
            # A closed journal has every live restore, so in a new ledger more rows are late ones.
            newest = self.journal.newest
            unsure = bool(self.entries) or not newest or newest.open
            doubtful = record.doubtful or (unsure and left > expected)
            return record.model_copy(update={"doubtful": doubtful})
        record = record.model_copy(update={"doubtful": True})
        if left >= expected:
            return record
        with suppress(Damage):
            if not left:
                return self._purged_whole(record, name)
        return record.model_copy(update={"state": "purging"})

    def _purged_whole(self, record: DayRecord, name: str) -> DayRecord:
        manifest = self.archive.load(self.archive.key_of(record.day, name)).manifest
        counts = zip(*(block.final_counts for block in manifest.blocks), strict=True)
        whole = Purge(
            revision=name,
            lines=manifest.final_lines,
            tables=tuple(table.label for table in manifest.tables),
            rows=tuple(map(sum, counts)),
        )
        purges = (*(purge for purge in record.purges if purge.revision != name), whole)
        facts = {"state": "purged", "purged_at": self.archive.clock(), "purges": purges}
        return record.model_copy(update=facts)
