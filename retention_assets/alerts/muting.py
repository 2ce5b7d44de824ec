"""Remembers what was sent, so that a lasting fault does not flood and an ended one is closed.

A topic is a source and a kind of fault. Its cases are the days or causes that it was seen with.
"""

from collections.abc import Collection, Iterator
from datetime import datetime, timedelta

from pydantic import BaseModel

from retention_assets.alerts.alert import Alert

MOST_ALERTS = 5
MOST_CLOSINGS = 3
_MOST_CASES = 100


class _Sent(BaseModel):
    until: datetime
    alerts: int = 0
    closings: int = 0
    cases: list[str] = []


class Muting(BaseModel):
    told: dict[str, _Sent] = {}
    unresolved: dict[str, Alert] = {}
    """The last alert of each topic whose fault is not over."""

    def expire(self, now: datetime) -> None:
        self.told = {topic: sent for topic, sent in self.told.items() if now < sent.until}

    def admit(self, topic: str, now: datetime, seconds: float, cases: Collection[str] = ()) -> bool:
        """Whether to alert. Within `seconds` of a topic's first alert, only a few new cases do."""
        sent = self.told.setdefault(topic, _Sent(until=now + timedelta(seconds=seconds)))
        new = sorted(set(cases) - set(sent.cases))
        if sent.alerts and not (new and sent.alerts < MOST_ALERTS):
            return False
        sent.alerts += 1
        sent.cases += new[: _MOST_CASES - len(sent.cases)]
        if len(sent.cases) == _MOST_CASES:  # we could no longer tell a new case from a repeat
            sent.alerts = MOST_ALERTS
        return True

    def opened(self, topic: str, alert: Alert) -> Alert:
        """Notes that this alert is owed a closing message."""
        self.unresolved[topic] = alert
        return alert

    def close(self, topic: str) -> Iterator[Alert]:
        """Yields the closing message, if one is owed, and lets the fault alert again at once.

        A fault that keeps coming and going stays open until its quiet time ends. So the last
        message never says "resolved" while new alerts are being muted.
        """
        sent = self.told.get(topic)
        if topic not in self.unresolved or (sent and sent.closings >= MOST_CLOSINGS):
            return
        if sent:
            self.told[topic] = _Sent(until=sent.until, closings=sent.closings + 1)
        yield self.unresolved.pop(topic).closing()
