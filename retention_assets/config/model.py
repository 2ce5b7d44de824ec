"""Every section and key of retention.yaml. docs/configuration.md is the reference."""

import re
from collections.abc import Iterator, Sequence
from datetime import date
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, field_validator, model_validator

from retention_assets.config.values import (
    Address,
    AssetName,
    CalendarDay,
    DagsterUrl,
    InstanceId,
    Names,
    Owners,
    Seconds,
    Secret,
    Section,
    Tag,
    Text,
    Zone,
    listed,
)
from retention_assets.errors import ConfigError

AUDIT_PLACEHOLDER = re.compile(r"%\((\w*)\)s")
_AUDIT_FIELDS = ("actor", "details", "source", "period")

KeepDays = Annotated[int, Field(ge=0, le=36500)]
_Duration = Annotated[Seconds, Field(le=36500 * 86400)]


class DatabaseConfig(Section):
    url: Secret
    purge_url: Secret | None = None
    read_url: Secret | None = None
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
    expire_after: _Duration | None = Field(default=None, ge=86400)
    accept_expiry: bool = False
    timeout: Seconds = Field(default=60, gt=0)


class ParquetConfig(Section):
    url: Secret


class PurgeConfig(Section):
    enabled: bool = False
    policy: Literal["daily", "monthly"] = "daily"
    keep_days: KeepDays | None = None
    audit_sql: Text | None = None
    sample: float = Field(default=0.02, ge=0, le=1)

    @field_validator("audit_sql")
    @classmethod
    def _known_placeholders(cls, statement: str | None) -> str | None:
        for name in AUDIT_PLACEHOLDER.findall(statement or ""):
            if name not in _AUDIT_FIELDS:
                raise ValueError(f"%({name})s is not one of {', '.join(_AUDIT_FIELDS)}")
        return statement


class Limits(Section):
    """Limits on the load that a run puts on the database."""

    workers: int = Field(default=3, ge=1, le=32)
    batch_rows: int = Field(default=50_000, ge=1, le=1_000_000)
    rows_per_second: int | None = Field(default=None, ge=1)
    time_budget: Seconds | None = Field(default=None, gt=0)
    lock_timeout: Seconds = Field(default=2, ge=0.001, le=86400)
    statement_timeout: Seconds = Field(default=3600, ge=0.001, le=86400)
    max_replica_lag: Seconds = Field(default=30, gt=0)
    ignore_replicas: Names = ()
    standby_wait: Seconds = Field(default=120, gt=0, le=3600)
    lease: Seconds = Field(default=30, ge=1, le=86400)
    attempts: int = Field(default=4, ge=1, le=20)


class ScheduleConfig(Section):
    enabled: bool = True
    """Whether the schedules start out running. The UI's switch overrides it."""
    settle: Seconds = Field(default=900, le=30 * 86400)
    """How long after its end a day is left alone, for its last transactions to commit."""
    reverify_days: int = Field(default=2, ge=0)
    """How many stored days of each source are read back every day."""


class EmailConfig(Section):
    host: Text
    port: int | None = Field(default=None, ge=1, le=65535)
    security: Literal["starttls", "tls", "none"] = "starttls"
    username: Secret | None = None
    password: Secret | None = None
    sender: Address
    to: Annotated[tuple[Address, ...], BeforeValidator(listed), Field(min_length=1)]

    @model_validator(mode="after")
    def _safe_login(self) -> EmailConfig:
        if (self.username is None) != (self.password is None):
            raise ValueError("give both username and password, or neither")
        if self.password and self.security == "none":
            raise ValueError("a password needs `security: starttls` or `security: tls`")
        return self


class AlertsConfig(Section):
    webhook_url: Secret | None = None
    slack_url: Secret | None = None
    email: EmailConfig | None = None
    dagster_url: DagsterUrl = "http://localhost:3000"
    ca_bundle: Text | None = None
    pending_age: _Duration = 86400
    grace: _Duration = 6 * 3600
    repeat_after: _Duration = 86400
    interval: _Duration = Field(default=60, ge=1)
    timeout: Seconds = Field(default=10, gt=0, le=15)


class ChildConfig(Section):
    table: Text
    join: dict[Text, Text] = Field(min_length=1)
    omit_columns: Names = ()
    children: dict[Text, ChildConfig] = Field(default_factory=dict)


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
    omit_columns: Names = ()
    children: dict[Text, ChildConfig] = Field(default_factory=dict)
    rows_may_change: bool = False
    truncate_partitions: bool = False
    allow_set_null: Names = ()
    allow_triggers: Names = ()
    owners: Owners = ()
    tags: dict[Tag, Tag] = Field(default_factory=dict)


class Config(Section):
    timezone: Zone = "Asia/Shanghai"
    instance_id: InstanceId = "primary"
    start_date: CalendarDay
    database: DatabaseConfig
    store: StoreConfig = StoreConfig()
    parquet: ParquetConfig | None = None
    purge: PurgeConfig = PurgeConfig()
    limits: Limits = Limits()
    schedule: ScheduleConfig = ScheduleConfig()
    alerts: AlertsConfig = AlertsConfig()
    owners: Owners = ()
    tags: dict[Tag, Tag] = Field(default_factory=dict)
    sources: dict[AssetName, SourceConfig] = Field(min_length=1)

    @model_validator(mode="after")
    def _keep_days_once_enabled(self) -> Config:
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

    def chosen_sources(self, names: Sequence[str] | None) -> list[str]:
        """All, if none is named. A wrong name is refused before anything is done for the others."""
        for name in names or ():
            self.source(name)
        return list(dict.fromkeys(names or self.sources))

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
