"""Converts between instants and the values of a source's time column."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Literal
from zoneinfo import ZoneInfo

from psycopg.sql import SQL, Composable, Identifier

from retention_assets.config import SourceConfig
from retention_assets.errors import ConfigError
from retention_assets.postgres.compose import compose

Kind = Literal["timestamptz", "timestamp", "date", "int8", "numeric", "float8"]

KINDS: dict[str, Kind] = {
    "timestamptz": "timestamptz",
    "timestamp": "timestamp",
    "date": "date",
    "int4": "int8",
    "int8": "int8",
    "numeric": "numeric",
    "float8": "float8",
}
"""The base types that can hold a time, and the type that we compare each with."""
EPOCH_KINDS = ("int8", "numeric", "float8")

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


@dataclass(frozen=True)
class TimeColumn:
    name: str
    kind: Kind
    zone: ZoneInfo
    per_second: int

    @classmethod
    def of(cls, source: str, config: SourceConfig, base_type: str, day_zone: str) -> TimeColumn:
        """A zone or unit is never guessed: a wrong guess makes live rows look ancient."""
        column = f"sources.{source}: the time column {config.time_column} ({base_type})"
        kind = KINDS.get(base_type)
        if kind is None:
            raise ConfigError(f"{column} must be a timestamp, a date or an epoch number.")
        if kind == "timestamp" and not config.time_zone:
            raise ConfigError(f"{column} has no zone. Set time_zone to the one it is written in.")
        if kind in EPOCH_KINDS and not config.time_unit:
            raise ConfigError(f"{column} is an epoch. Set time_unit to s, ms, us or ns.")
        if kind != "timestamp" and config.time_zone:
            raise ConfigError(f"{column} takes no time_zone. Remove it; `timezone` sets the day.")
        if kind not in EPOCH_KINDS and config.time_unit:
            raise ConfigError(f"{column} is not an epoch. Remove time_unit.")
        zone = ZoneInfo(config.time_zone or day_zone)
        return cls(config.time_column, kind, zone, _PER_SECOND[config.time_unit or "s"])

    @property
    def sql(self) -> Composable:
        return Identifier(self.name)

    def text(self, instant: datetime) -> str:
        """The least value of the column that is not before `instant`."""
        if self.kind == "timestamptz":
            return instant.isoformat()
        if self.kind == "timestamp":
            return instant.astimezone(self.zone).replace(tzinfo=None).isoformat()
        if self.kind == "date":
            day_before = (instant.astimezone(UTC) - _MICROSECOND).astimezone(self.zone).date()
            return (day_before + timedelta(days=1)).isoformat()
        millionths = (instant - _EPOCH) // _MICROSECOND * self.per_second
        return str(-(-millionths // 10**6) if self.kind == "int8" else Decimal(millionths) / 10**6)

    def instant(self, text: str) -> datetime:
        """The instant that PostgreSQL's ISO text of a value stands for."""
        if self.kind in EPOCH_KINDS:
            return _EPOCH + _MICROSECOND * int(Decimal(text) * 10**6 / self.per_second)
        value = datetime.fromisoformat(text)
        return (value if value.tzinfo else value.replace(tzinfo=self.zone)).astimezone(UTC)

    def literal(self, text: str) -> Composable:
        return compose("{text}::{kind}", text=text, kind=SQL(self.kind))

    def at(self, instant: datetime) -> Composable:
        return self.literal(self.text(instant))

    def within(
        self, start: datetime, end: datetime, column: Composable | None = None
    ) -> Composable:
        return compose(
            "{time} >= {start} and {time} < {end}",
            time=column or self.sql,
            start=self.at(start),
            end=self.at(end),
        )

    def bucket(self, thresholds: list[str]) -> Composable:
        """How many of the ascending `thresholds` a row's time has reached."""
        return compose(
            "width_bucket({time}::{kind}, {thresholds}::{kind}[])",
            time=self.sql,
            kind=SQL(self.kind),
            thresholds=thresholds,
        )
