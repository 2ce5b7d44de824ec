"""Where alerts go, and when they are raised. docs/alerts.md describes every key."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from retention_assets.config.values import Seconds, Secret, Section, Text, listed


def _address(value: str) -> str:
    if not re.fullmatch(r"[\w.!#$%&'*+/=?^`{|}~-]+@[\w.-]+", value, re.ASCII):
        raise ValueError("write one bare address, such as data@example.com, and several as a list")
    return value


def _link(value: str) -> str:
    if not re.fullmatch(r"https?://[^\s@<>|?#/][^\s@<>|?#]*", value):
        raise ValueError(
            "write the address of Dagster's UI, such as https://dagster.example.com, with no "
            "password or query: it appears in every alert"
        )
    return value.rstrip("/")


Address = Annotated[str, AfterValidator(_address)]
_Duration = Annotated[Seconds, Field(le=36500 * 86400)]


class EmailConfig(Section):
    host: Text
    port: int | None = Field(default=None, ge=1, le=65535)
    security: Literal["starttls", "tls", "none"] = "starttls"
    username: Secret | None = None
    password: Secret | None = None
    sender: Address
    to: Annotated[tuple[Address, ...], BeforeValidator(listed), Field(min_length=1)]

    @model_validator(mode="after")
    def _safe_login(self) -> "EmailConfig":
        if (self.username is None) != (self.password is None):
            raise ValueError("give both username and password, or neither")
        if self.password and self.security == "none":
            raise ValueError("a password needs `security: starttls` or `security: tls`")
        return self


class AlertsConfig(Section):
    webhook_url: Secret | None = None
    slack_url: Secret | None = None
    email: EmailConfig | None = None
    dagster_url: Annotated[str, AfterValidator(_link)] = "http://localhost:3000"
    ca_bundle: Text | None = None
    pending_age: _Duration = 86400
    grace: _Duration = 6 * 3600
    repeat_after: _Duration = 86400
    interval: _Duration = Field(default=60, ge=1)
    timeout: Seconds = Field(default=10, gt=0, le=15)
