"""Runs one step on one day: under the lease, with retries, and with its failure on record."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from datetime import date, datetime
from typing import Any, TypeVar

from tenacity import (
    RetryCallState,
    Retrying,
    retry_if_exception_type,
    stop_after_attempt,
    wait_exponential,
)

from retention_assets.days import day_end, day_start, period
from retention_assets.errors import (
    ConfigError,
    Mismatch,
    ReferredToByItself,
    RetentionError,
    Unavailable,
)
from retention_assets.ledger.entries import Entry, Ledger, Step
from retention_assets.ledger.lease import Lease, lease_day
from retention_assets.postgres.records.snapshot import Snapshot, take_snapshot
from retention_assets.postgres.records.survey import count_days
from retention_assets.postgres.source import Keys, Source
from retention_assets.run.outcomes import Failed
from retention_assets.run.services import Inspection, Services
from retention_assets.store.archive import SourceArchive

log = logging.getLogger(__name__)

Result = TypeVar("Result")

NO_ERROR: dict[str, Any] = {"failed_step": None, "error": None}


@dataclass(frozen=True)
class Work:
    """A day of a source, while we hold its lease."""

    services: Services
    inspection: Inspection
    day: date
    lease: Lease

    @property
    def source(self) -> Source:
        return self.inspection.source

    @property
    def ledger(self) -> Ledger:
        return self.lease.ledger

    @property
    def archive(self) -> SourceArchive:
        return self.services.archive(self.source.name)

    @property
    def id(self) -> tuple[str, date]:
        return self.source.name, self.day

    @property
    def range(self) -> tuple[datetime, datetime]:
        return day_start(self.day, self.source.timezone), day_end(self.day, self.source.timezone)

    @property
    def period(self) -> str:
        return period(*self.range, self.source.timezone)

    def sparing(self, keys: Keys) -> "Work":
        """The same work, with these keys' records counted as pending whatever they are now."""
        inspection = replace(self.inspection, source=replace(self.source, spared=keys))
        return replace(self, inspection=inspection)

    def entry(self) -> Entry:
        return self.ledger.entry(self.day)

    def save(self, **changes: Any) -> None:
        self.lease.write(self.ledger.saving(self.day, **changes))

    def snapshot(self) -> AbstractContextManager[Snapshot]:
        return take_snapshot(self.services.database, self.source, self.inspection.signature)

    def has_final_rows(self) -> bool:
        """Whether any of the day's final records is online now."""
        with self.snapshot() as snapshot:
            counts = count_days(snapshot.transaction, self.source, [self.day], children=False)
        return counts[self.day].final[0] > 0

    def report(self, step: Step, done: int, total: int | None = None) -> None:
        self.services.progress(self.source.name, self.day, step, done, total)


def run_step(
    services: Services, source: str, day: date, step: Step, body: Callable[[Work], Result]
) -> Result | Failed:
    try:
        require_archivable(services, source, day)
    except ConfigError as error:
        return failure(source, day, step, error)

    def once() -> Result:
        inspection = services.inspect(source)
        with lease_day(services.ledger(source), day) as lease:
            return body(Work(services, inspection, day, lease))

    try:
        return with_retries(services, f"{source} {day}", once)
    except RetentionError as error:
        services.proofs.pop((source, day), None)
        failed = failure(source, day, "gate" if isinstance(error, Mismatch) else step, error)
        record_failure(services.ledger(source), day, failed.step, error)
        return failed


def with_retries(services: Services, subject: str, action: Callable[[], Result]) -> Result:
    def tell(state: RetryCallState) -> None:
        cause = state.outcome and state.outcome.exception()
        log.warning("%s: trying again in %g s. %s", subject, state.upcoming_sleep, cause)

    retrying = Retrying(
        retry=retry_if_exception_type(Unavailable),
        stop=stop_after_attempt(services.config.limits.attempts),
        wait=wait_exponential(multiplier=0.5, max=60),
        before_sleep=tell,
        reraise=True,
    )
    return retrying(action)


def failure(source: str, day: date | None, step: Step, error: RetentionError) -> Failed:
    """Every failure is logged here, once."""
    subject = f"{source} {day}" if day else source
    if isinstance(error, Mismatch):
        log.critical("%s: %s. Nothing more is deleted from this day.", subject, error)
    else:
        log.error("%s: %s", subject, error)
    return Failed(source, day, step, error)


def record_failure(ledger: Ledger, day: date, step: Step, error: RetentionError) -> None:
    with suppress(RetentionError):  # the first error matters more than that we could not note it
        entry = ledger.entry(day)
        saving = ledger.saving(
            day,
            # A purged day has no purge left that could clear the error, but a gate can.
            failed_step="gate" if (entry.state, step) == ("purged", "purge") else step,
            error=str(error),
            blocking=not isinstance(error, ReferredToByItself),
            failures=entry.failures + 1,
        )
        ledger.write(saving)


def require_archivable(services: Services, source: str, day: date) -> None:
    if day >= services.today():
        raise ConfigError(
            f"{day} is not over in {services.config.timezone}. Only complete days are archived."
        )
    if day < (first := services.config.first_day(source)):
        raise ConfigError(f"{day} is before {source}'s start_date, {first}.")
