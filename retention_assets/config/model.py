"""The configuration model. docs/configuration.md describes every key."""

import re
from collections.abc import Iterator
from datetime import date
from typing import Annotated, Literal

from pydantic import Field, StringConstraints, field_validator, model_validator

from retention_assets.config.alerts import AlertsConfig
from retention_assets.config.schedule import ScheduleConfig
from retention_assets.config.values import (
    AssetName,
    CalendarDay,
    Names,
    Seconds,
    Secret,
    Section,
    Text,
    Zone,
)
from retention_assets.errors import ConfigError

AUDIT_PLACEHOLDER = re.compile(r"%\((\w*)\)s")
_AUDIT_FIELDS = ("actor", "details", "source", "period")

KeepDays = Annotated[int, Field(ge=0, le=36500)]


class DatabaseConfig(Section):
    url: Secret
    purge_url: Secret | None = None
    ledger_schema: Text = "public"


class StoreConfig(Section):
    url: Secret = Secret(value="archive")
    endpoint_url: Secret | None = None
    region: Text | None = None
    addressing_style: Literal["auto", "path", "virtual"] = "auto"
    ca_bundle: Text | None = None
    server_side_encryption: Literal["AES256", "aws:kms", "aws:kms:dsse"] | None = None
    kms_key_id: Text | None = None
    storage_class: Text | None = None
    accept_expiry: bool = False
    timeout: Seconds = Field(default=60, gt=0)


class PurgeConfig(Section):
    enabled: bool = False
    policy: Literal["daily", "monthly"] = "daily"
    keep_days: KeepDays | None = None
    audit_sql: Text | None = None

    @field_validator("audit_sql")
    @classmethod
    def _known_placeholders(cls, statement: str | None) -> str | None:
        for name in AUDIT_PLACEHOLDER.findall(statement or ""):
            if name not in _AUDIT_FIELDS:
                raise ValueError(f"%({name})s is not one of {', '.join(_AUDIT_FIELDS)}")
        return statement


class Limits(Section):
    """How hard we may lean on the database."""

    workers: int = Field(default=3, ge=1, le=32)
    batch_rows: int = Field(default=50_000, ge=1, le=1_000_000)
    rows_per_second: int | None = Field(default=None, ge=1)
    time_budget: Seconds | None = Field(default=None, gt=0)
    lock_timeout: Seconds = Field(default=2, ge=0.001, le=86400)
    statement_timeout: Seconds = Field(default=3600, ge=0.001, le=86400)
    max_replica_lag: Seconds = Field(default=30, gt=0)
    ignore_replicas: Names = ()
    lease: Seconds = Field(default=30, ge=1, le=86400)
    attempts: int = Field(default=4, ge=1, le=20)


class ChildConfig(Section):
    table: Text
    join: dict[Text, Text] = Field(min_length=1)
    children: dict[Text, "ChildConfig"] = Field(default_factory=dict)


class SourceConfig(Section):
    table: Text
    time_column: Text
    time_zone: Zone | None = None
    time_unit: Literal["s", "ms", "us", "ns"] | None = None
    key: Names = ()
    where: Text | None = None
    final_when: Text | None = None
    keep_days: KeepDays | None = None
    start_date: CalendarDay | None = None
    children: dict[Text, ChildConfig] = Field(default_factory=dict)
    allow_set_null: Names = ()
    allow_triggers: Names = ()


class Config(Section):
    timezone: Zone = "Asia/Shanghai"
    instance_id: Annotated[
        str, StringConstraints(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}$")
    ] = "primary"
    start_date: CalendarDay
    database: DatabaseConfig
    store: StoreConfig = StoreConfig()
    purge: PurgeConfig = PurgeConfig()
    limits: Limits = Limits()
    schedule: ScheduleConfig = ScheduleConfig()
    alerts: AlertsConfig = AlertsConfig()
    sources: dict[AssetName, SourceConfig] = Field(min_length=1)

    @model_validator(mode="after")
    def _keep_days_once_enabled(self) -> "Config":
        if self.purge.enabled and any(self.keep_days(name) is None for name in self.sources):
            raise ValueError(
                "purge.keep_days is required once purge.enabled is true: "
                "say how many whole days stay online before today"
            )
        return self

    def source(self, name: str) -> SourceConfig:
        if name not in self.sources:
            raise ConfigError(
                f"There is no source {name!r}. Use one of: {', '.join(self.sources)}."
            )
        return self.sources[name]

    def keep_days(self, source: str) -> int | None:
        own = self.source(source).keep_days
        return self.purge.keep_days if own is None else own

    def first_day(self, source: str) -> date:
        return self.source(source).start_date or self.start_date


def table_names(node: SourceConfig | ChildConfig) -> Iterator[str]:
    """Its own table and those of all its children, parents first."""
    yield node.table
    for child in node.children.values():
        yield from table_names(child)
