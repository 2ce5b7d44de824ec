"""The two values of `purge.policy`: when a day is due, and which other days it depends on."""

from dataclasses import dataclass
from datetime import date, timedelta

from retention_assets.config import Config
from retention_assets.days import ONE_DAY, days_between, month_of


@dataclass(frozen=True)
class Daily:
    """Each day of each source goes by itself, once that source's earlier days are in order."""

    config: Config

    def due_on(self, source: str, day: date) -> date:
        return day + ONE_DAY + timedelta(self.config.keep_days(source) or 0)

    def round_of(self, day: date) -> date:
        """A run works through its days in rounds, oldest first. Here there is only one."""
        return date.min

    def must_follow(self, source: str, day: date) -> dict[str, date]:
        """For each of these sources, no day before the given one may be missing or failed."""
        return {source: day}

    def proven_together(self, day: date) -> dict[str, list[date]]:
        """The days of each source that must all pass the gate before any of them is purged."""
        return {}


@dataclass(frozen=True)
class Monthly:
    """A month goes whole, in every source, or not at all."""

    config: Config

    def due_on(self, source: str, day: date) -> date:
        longest = max(self.config.keep_days(name) or 0 for name in self.config.sources)
        return month_of(day)[1] + ONE_DAY + timedelta(longest)

    def round_of(self, day: date) -> date:
        return month_of(day)[0]

    def must_follow(self, source: str, day: date) -> dict[str, date]:
        return dict.fromkeys(self.config.sources, month_of(day)[0])

    def proven_together(self, day: date) -> dict[str, list[date]]:
        first, last = month_of(day)
        return {
            source: days_between(max(first, self.config.first_day(source)), last)
            for source in self.config.sources
        }


def policy_of(config: Config) -> Daily | Monthly:
    return Monthly(config) if config.purge.policy == "monthly" else Daily(config)
