"""Alerts that a channel has not accepted yet."""

import time
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta

from pydantic import BaseModel

from retention_assets.alerts.alert import EDITED_ROWS, Alert
from retention_assets.alerts.channels import Channel
from retention_assets.errors import RetentionError
from retention_assets.words import count

MOST_WAITING = 40
_LONGEST_WAIT = 900


class _Retry(BaseModel):
    failures: int = 0
    error: str | None = None
    not_before: datetime | None = None


class _Undelivered(BaseModel):
    alert: Alert
    waiting: dict[str, _Retry]
    """The channels that have not accepted the alert yet."""


class Outbox(BaseModel):
    parcels: list[_Undelivered] = []
    dropped: dict[str, int] = {}
    """For each channel, how many old alerts were dropped. The next delivery says so."""

    def add(self, alert: Alert, channels: Iterable[str]) -> None:
        self.parcels.append(
            _Undelivered(alert=alert, waiting={name: _Retry() for name in channels})
        )

    def deliver(
        self, channels: Mapping[str, Channel], now: datetime, interval: float, deadline: float
    ) -> int:
        """Returns the number of deliveries.

        No delivery starts after `deadline`, since a tick that Dagster times out loses its cursor,
        and would send everything again.
        """
        sent, failed = 0, set[str]()
        waiting = {each.alert.id: each.waiting for each in self.parcels}
        for each in self.parcels:
            for name, retry in list(each.waiting.items()):
                if name not in channels:
                    del each.waiting[name]
                    continue
                early = retry.not_before and now < retry.not_before
                # A closing message must not arrive before the alert that it closes.
                overtakes = name in waiting.get(each.alert.resolves or "", ())
                if early or overtakes or name in failed or time.monotonic() > deadline:
                    continue
                try:
                    channels[name](self._with_note(each.alert, name))
                except RetentionError as error:
                    failed.add(name)
                    wait = min(interval * 2 ** min(retry.failures, 20), _LONGEST_WAIT)
                    retry.failures += 1
                    retry.error = str(error)
                    # Half an interval early, so that the tick which is due does not just miss it.
                    retry.not_before = now + timedelta(seconds=wait - interval / 2)
                else:
                    del each.waiting[name]
                    self.dropped.pop(name, None)
                    sent += 1
        self._trim()
        return sent

    @property
    def errors(self) -> dict[str, str]:
        """For each channel that has yet to accept an alert that it failed on, why it failed."""
        retries = (pair for each in self.parcels for pair in each.waiting.items())
        return {name: retry.error for name, retry in retries if retry.error}

    def _with_note(self, alert: Alert, channel: str) -> Alert:
        if not (dropped := self.dropped.get(channel)):
            return alert
        note = f"Dropped {count(dropped, 'older alert')} that could not be delivered here."
        return alert.model_copy(update={"note": note})

    def _trim(self) -> None:
        self.parcels = [each for each in self.parcels if each.waiting]
        while len(self.parcels) > MOST_WAITING:
            # Other faults alert again while they last, but an edit is reported only once.
            oldest = min(self.parcels, key=lambda each: each.alert.check == EDITED_ROWS)
            self.parcels.remove(oldest)
            for name in oldest.waiting:
                self.dropped[name] = self.dropped.get(name, 0) + 1
