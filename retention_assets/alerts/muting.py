"""Keeps a lasting fault from flooding, without hiding a new one behind it."""

from collections.abc import Collection
from datetime import datetime, timedelta

from pydantic import BaseModel

MOST_ALERTS = 5
_MOST_CASES = 100


class _Told(BaseModel):
    until: datetime
    alerts: int = 0
    cases: list[str] = []


class Muting(BaseModel):
    """A topic is a source and a kind of trouble, so there are few. Its cases are days or causes."""

    told: dict[str, _Told] = {}

    def expire(self, now: datetime) -> None:
        self.told = {topic: told for topic, told in self.told.items() if now < told.until}

    def is_muted(self, topic: str) -> bool:
        return topic in self.told

    def admit(self, topic: str, now: datetime, seconds: float, cases: Collection[str] = ()) -> bool:
        """Whether to alert. Within `seconds` of a topic's first alert, only a few new cases do."""
        told = self.told.setdefault(topic, _Told(until=now + timedelta(seconds=seconds)))
        new = sorted(set(cases) - set(told.cases))
        if told.alerts and not (new and told.alerts < MOST_ALERTS):
            return False
        told.alerts += 1
        told.cases += new[: _MOST_CASES - len(told.cases)]
        if len(told.cases) == _MOST_CASES:  # we could no longer tell a new case from a repeat
            told.alerts = MOST_ALERTS
        return True
