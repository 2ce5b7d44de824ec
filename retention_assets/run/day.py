"""One day's sequence: archive, gate, purge. Every way of starting a run goes through here."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import date

from retention_assets.archive.revision import archive_day
from retention_assets.errors import ConfigError, Mismatch, RetentionError
from retention_assets.format.manifest import Revision
from retention_assets.ledger.days import Entry, Ledger, Step
from retention_assets.postgres.invalid_text import locating_invalid_text
from retention_assets.proof.checks import Checked, CheckFailed
from retention_assets.proof.day import LeasedDay
from retention_assets.proof.gate import Verified, check_written, gate
from retention_assets.retries import retrying
from retention_assets.run.expiry import expired_and_done
from retention_assets.run.outcomes import Archived, Failed, Gated, Outcome, Purged, failure
from retention_assets.run.services import Services
from retention_assets.run.waiting import held, paused, planned_wait, reason_to_wait
from retention_assets.words import count


@dataclass(frozen=True)
class Steps:
    """Which steps to take. A purge always passes the gate, whatever `gate` says."""

    archive: bool = False
    gate: bool = True
    purge: bool = False
    allow_late: bool = False
    """This run has archived the day already, so a record that came since fails nothing."""
    inspected: bool = False
    """The day before has just been archived, so the source is known to be as it was inspected."""


def work_on_day(services: Services, source: str, day: date, steps: Steps) -> Iterator[Outcome]:
    """Takes the steps under one lease, and tries again after an outage. Faults become `Failed`."""
    sequence = _Sequence(services, source, day, steps)
    try:
        require_archivable(services, source, day)
    except ConfigError as error:
        yield failure(source, day, sequence.step, error)
        return
    try:
        for attempt in retrying(services.config.limits, f"{source} {day}"):
            with attempt:
                yield from sequence.attempt()
    except RetentionError as error:
        ledger = services.ledger(source)
        yield note_failure(ledger, day, sequence.step, error)
        if sequence.with_edits:  # only now, so that a crash cannot swallow the report
            with suppress(RetentionError):
                ledger.write(ledger.edits_reported(sequence.with_edits))
    if loss := services.loss_to_report(source):
        yield failure(source, None, "gate", loss)


def note_failure(ledger: Ledger, day: date, step: Step, error: RetentionError) -> Failed:
    step = "gate" if isinstance(error, Mismatch) else step
    with suppress(RetentionError):  # the first error matters more
        ledger.write(ledger.failed(ledger.entry(day), step, str(error)))
    return failure(ledger.source, day, step, error)


def require_archivable(services: Services, source: str, day: date) -> None:
    if day >= services.today():
        raise ConfigError(
            f"{day} is not over in {services.config.timezone}. Only complete days are archived."
        )
    if day < (first := services.config.first_day(source)):
        raise ConfigError(f"{day} is before {source}'s start_date, {first}.")


class _Edited(CheckFailed):
    def __init__(self, day: LeasedDay, entry: Entry) -> None:
        records = count(entry.edits_to_report, "archived record was", "archived records were")
        period, which = entry.edits_period or day.period, f"--from {day.date} --to {day.date}"
        cure = (
            "The next run goes on, and the store keeps both versions. To see what changed, run "
            f"`retention diff --source {day.source.name} {which}`."
        )
        found = count(entry.edits_to_report, "edited record")
        edit = Mismatch(f"{records} edited in {period}.", cure, "no edited record", found, period)
        super().__init__(period, {"edited_rows": edit})


class _Sequence:
    """Remembers which steps have been reported, so that another attempt reports none twice."""

    def __init__(self, services: Services, source: str, day: date, steps: Steps) -> None:
        self.step: Step = "archive" if steps.archive else "gate"
        self.with_edits: Entry | None = None
        """The day's entry, if the failure is the report of its edits."""
        self._services, self._source, self._day, self._steps = services, source, day, steps
        self._archived = self._gated = False
        self._written: Revision | None = None

    def attempt(self) -> Iterator[Outcome]:
        services, steps = self._services, self._steps
        inspected, self._steps = steps.inspected, replace(steps, inspected=False)  # not on a retry
        services.journal(self._source)  # first, since it may refill the ledger
        if steps.purge and not steps.archive:  # a day that must wait is not worth a gate
            entry = services.ledger(self._source).entry(self._day)
            if waiting := reason_to_wait(services, entry):
                yield waiting
                return
        with (
            services.lease(self._source, self._day, inspected=inspected) as day,
            locating_invalid_text(services.database, day.source, day.date),
            self._noting_edits(day),
        ):
            if expired := expired_and_done(day):
                yield expired
                return
            verified = None
            if steps.archive and not self._archived:
                archived, verified = self._archive(day)
                yield archived
                entry = archived.entry
            else:
                entry = day.entry()
            if entry.edits_to_report:
                raise _Edited(day, entry)
            if not (steps.gate or steps.purge):
                return

            self.step, began = "gate", time.monotonic()
            checked = verified or self._check(day, entry)
            if entry.failed_step == "gate":
                day.lease.write(day.ledger.recovered(day.date))
            if not self._gated:
                self._gated = True
                yield _gated(day, checked, time.monotonic() - began)

            if steps.purge:
                self.step = "purge"
                yield reason_to_wait(services, day.entry()) or self._purge(day, checked)

    def _check(self, day: LeasedDay, entry: Entry) -> Checked:
        steps = self._steps
        if self._written and (not steps.purge or planned_wait(self._services, entry)):
            return check_written(day, self._written)
        return gate(day, written=self._written, allow_late=steps.archive or steps.allow_late)

    @contextmanager
    def _noting_edits(self, day: LeasedDay) -> Iterator[None]:
        try:
            yield
        except CheckFailed as failed:
            with suppress(RetentionError):  # the first error matters more
                if found := day.ledger.edits_found(day.entry(), failed.edits, failed.period):
                    day.lease.write(*found)
                if found or isinstance(failed, _Edited):
                    self.with_edits = day.entry()
            raise

    def _archive(self, day: LeasedDay) -> tuple[Archived, Verified | None]:
        began, before = time.monotonic(), day.entry()
        archival = archive_day(day, before)
        entry, reused = day.entry(), archival.reused is not None
        unchanged = reused and entry == before
        if entry.failed_step in ("archive", "gate"):
            day.lease.write(day.ledger.recovered(day.date))
            entry = day.entry()
        self._archived, self._written = True, None if reused else archival.revision
        archived = Archived(
            self._source,
            self._day,
            entry=entry,
            manifest=archival.revision.manifest,
            manifest_key=archival.revision.key.manifest,
            reused=reused,
            day_count=entry.day_count,
            vanished=entry.vanished_count - before.vanished_count,
            edited=entry.edits_to_report,
            journal_head=day.journal.head if unchanged else day.journal.step_done(),
            seconds=time.monotonic() - began,
        )
        return archived, archival.reused

    def _purge(self, day: LeasedDay, checked: Checked) -> Outcome:
        began = time.monotonic()
        # It is no `Verified` if the day was to wait, and has come due or been released since.
        verified = checked if isinstance(checked, Verified) else gate(day, allow_late=True)
        deleted = self._services.purgers[self._source].purge(verified)
        entry = day.entry()
        if isinstance(deleted, str):
            return held(entry) if deleted == "held" else paused(entry)
        purged = Purged.of(entry, deleted, time.monotonic() - began)
        return replace(purged, journal_head=day.journal.step_done())


def _gated(day: LeasedDay, checked: Checked, seconds: float) -> Gated:
    return Gated(
        day.source.name,
        day.date,
        checked.revision.key.revision,
        checked.checks,
        checked.pending,
        checked.oldest_pending,
        seconds,
    )
