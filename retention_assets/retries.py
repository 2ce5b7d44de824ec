"""Tries again, with growing pauses, whatever fails with a fault that may pass by itself."""

import logging

from tenacity import (
    RetryCallState,
    Retrying,
    retry_if_exception_type,
    stop_after_attempt,
    wait_exponential,
)

from retention_assets.config import Limits
from retention_assets.errors import Unavailable

log = logging.getLogger(__name__)


def retrying(limits: Limits, subject: str) -> Retrying:
    """Call it with a function and its arguments, or loop over its attempts."""

    def tell(state: RetryCallState) -> None:
        cause = state.outcome and state.outcome.exception()
        log.warning("%s: trying again in %g s. %s", subject, state.upcoming_sleep, cause)

    return Retrying(
        retry=retry_if_exception_type(Unavailable),
        stop=stop_after_attempt(limits.attempts),
        wait=wait_exponential(multiplier=0.5, max=60),
        before_sleep=tell,
        reraise=True,
    )
