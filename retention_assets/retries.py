"""Tries again, with growing pauses, whatever fails with a fault that may pass by itself."""

import logging
import time
from functools import cached_property
from typing import Any

from tenacity import (
    RetryCallState,
    Retrying,
    retry_if_exception_type,
    wait_exponential,
)

from retention_assets.config import Limits
from retention_assets.errors import GaveWay, LockedOut, Unavailable

log = logging.getLogger(__name__)

_LONGEST_MIGRATION = 30 * 60


def retrying(limits: Limits, subject: str) -> Retrying:
    """Call it with a function and its arguments, or loop over its attempts."""

    def tell(state: RetryCallState) -> None:
        cause = state.outcome and state.outcome.exception()
        log.warning("%s: trying again in %g s. %s", subject, state.upcoming_sleep, cause)

    return _Retrying(
        retry=retry_if_exception_type(Unavailable),
        stop=_OutOfAttempts(limits.attempts),
        wait=wait_exponential(multiplier=0.5, max=60),
        before_sleep=tell,
        reraise=True,
    )


class _Retrying(Retrying):
    """One thread may begin its loop and another go on. Tenacity keeps statistics by thread."""

    @cached_property
    def statistics(self) -> dict[str, Any]:
        return {}


class _OutOfAttempts:
    """Tells tenacity when to stop. Waiting for a migration that we gave way to costs no attempt."""

    def __init__(self, attempts: int) -> None:
        self._left = attempts
        self._patient_until: float | None = None

    def __call__(self, state: RetryCallState) -> bool:
        error = state.outcome and state.outcome.exception()
        if isinstance(error, GaveWay) and self._patient_until is None:
            self._patient_until = time.monotonic() + _LONGEST_MIGRATION
        patient = self._patient_until is not None and time.monotonic() < self._patient_until
        if not (patient and isinstance(error, LockedOut | GaveWay)):
            self._left -= 1
        return self._left <= 0
