"""Alerts that a channel has not accepted yet."""

import time
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta

from pydantic import BaseModel

from retention_assets.alerts.alert import Alert
from retention_assets.alerts.channels import Channel
from retention_assets.errors import RetentionError
from retention_assets.words import count

MOST_WAITING = 40
_LONGEST_WAIT = 900


class _Retry(BaseModel):
    failures: int = 0
    not_before: datetime | None = None


class _Parcel(BaseModel):
    alert: Alert
    waiting: dict[str, _Retry]
    """The channels that have not accepted the alert yet."""


class Outbox(BaseModel):
    parcels: list[_Parcel] = []
    dropped: dict[str, int] = {}
    """For each channel, how many old alerts were dropped. The next delivery says so."""

    def add(self, alert: Alert, channels: Iterable[str]) -> None:
        self.parcels.append(_Parcel(alert=alert, waiting={name: _Retry() for name in channels}))

    def deliver(
        self, channels: Mapping[str, Channel], now: datetime, interval: float, deadline: float
    ) -> tuple[int, dict[str, str]]:
        """Returns the number of deliveries, and why each channel that failed did so.

        No delivery starts after `deadline`, since a tick that Dagster times out loses its cursor,
        and would send everything again.
        """
        sent, problems = 0, dict[str, str]()
        for each in self.parcels:
            each.waiting = {name: r for name, r in each.waiting.items() if name in channels}
            for name, retry in list(each.waiting.items()):
                early = retry.not_before and now < retry.not_before
                if early or name in problems or time.monotonic() > deadline:
                    continue
                try:
                    channels[name](self._with_note(each.alert, name))
                except RetentionError as error:
                    problems[name] = str(error)
                    wait = min(interval * 2 ** min(retry.failures, 20), _LONGEST_WAIT)
                    retry.failures += 1
                    # Half an interval early, so that the tick which is due does not just miss it.
                    retry.not_before = now + timedelta(seconds=wait - interval / 2)
                else:
                    del each.waiting[name]
                    self.dropped.pop(name, None)
                    sent += 1
        self._trim()
        return sent, problems

    def _with_note(self, alert: Alert, channel: str) -> Alert:
        if not (dropped := self.dropped.get(channel)):
            return alert
        note = f"Dropped {count(dropped, 'older alert')} that could not be delivered here."
        return alert.model_copy(update={"note": note})

    def _trim(self) -> None:
        self.parcels = [each for each in self.parcels if each.waiting]
        while len(self.parcels) > MOST_WAITING:
            for name in self.parcels.pop(0).waiting:
                self.dropped[name] = self.dropped.get(name, 0) + 1
