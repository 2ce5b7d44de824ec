"""The types of value in a configuration: secrets, days, durations, names and addresses."""

import os
import re
from datetime import date
from typing import Annotated, Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    model_validator,
)

from retention_assets.errors import ConfigError

Text = Annotated[str, StringConstraints(min_length=1)]


def shown(value: object) -> str:
    """A typed value for an error message, cut off where a URL's password could begin."""
    return re.sub(r"(?s)[:=@].*", "...", str(value))


class Section(BaseModel):
    """A mapping in which an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _from_scalar(cls, value: Any) -> Any:
        """A heading whose lines are all commented out means the defaults."""
        return {} if value == "" else value


class Secret(Section):
    """Text given in place or as `{env: NAME}`.

    It is looked up when used, so a process needs only the variables of the work that it does.
    """

    env: Text | None = None
    value: Text | None = Field(default=None, repr=False)

    @model_validator(mode="before")
    @classmethod
    def _from_scalar(cls, value: Any) -> Any:
        return {"value": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _one_form(self) -> Secret:
        if (self.env is None) == (self.value is None):
            raise ValueError("give the text itself, or {env: NAME}")
        if self.env and not re.fullmatch(r"[A-Za-z_][\w.-]*", self.env):
            raise ValueError("`env` takes the bare name of a variable, as in {env: DATABASE_URL}")
        if re.search(r"\$\{|\{\{|^\$[A-Z_]+(/|$)|^%\w+%([/\\]|$)|^\{? *env:", self.value or ""):
            raise ValueError("variables are not expanded; write the whole value as {env: NAME}")
        return self

    @classmethod
    def of(cls, text: str) -> Secret:
        """Wraps text given in code. It is not checked for `${`, which a password may contain."""
        return cls.model_construct(value=text)

    def reveal(self) -> str:
        text = os.environ.get(self.env) if self.env else self.value
        if not text:
            raise ConfigError(
                f"The environment variable {self.env} is not set. "
                "Export it, or put the value in the configuration."
            )
        return text


def parse_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except ZoneInfoNotFoundError, ValueError, OSError:
        advice = "use a name such as Europe/Berlin"
        raise ValueError(f"{shown(name)!r} is not a time zone; {advice}") from None
    if name == "localtime":
        raise ValueError("localtime differs from one machine to the next; name the zone")
    return name


def parse_day(value: Any) -> Any:
    """Only year-month-day: any other order is a guess, and a bare number would be an epoch."""
    if isinstance(value, date):
        return value
    parts = re.fullmatch(r"(\d{4})([-/])(\d\d?)\2(\d\d?)", str(value))
    if not parts:
        raise ValueError(f"{shown(value)!r} is not a day; write it as YYYY-MM-DD")
    return date(int(parts[1]), int(parts[3]), int(parts[4]))


_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    parts = re.fullmatch(r"(\d+(?:\.\d+)?) *(ms|s|min|m|h|d)?", value)
    if not parts:
        raise ValueError(f"{shown(value)!r} is not a duration, such as 500ms, 30s, 15m, 2h or 7d")
    return float(parts[1]) * _SECONDS[parts[2] or "s"]


def _asset_name(value: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_]{1,64}", value):
        raise ValueError(f"{shown(value)!r} names assets, so use up to 64 letters, digits and _")
    return value


def _address(value: str) -> str:
    if not re.fullmatch(r"[\w.!#$%&'*+/=?^`{|}~-]+@[\w.-]+", value, re.ASCII):
        raise ValueError("write one bare address, such as data@example.com, and several as a list")
    return value


def _owner(value: str) -> str:
    if not re.fullmatch(r"team:\w+|[\w.%+-]+@[A-Za-z0-9.-]+\.[A-Za-z]{2,7}", value, re.ASCII):
        raise ValueError("write an e-mail address, or a team as in team:data_platform")
    return value


def _tag(value: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_.-]{1,63}", value):
        raise ValueError("Dagster takes up to 63 letters, digits and _.- in a tag")
    return value


def _dagster_url(value: str) -> str:
    if not re.fullmatch(r"https?://[^\s@<>|?#/][^\s@<>|?#]*", value):
        raise ValueError(
            "write the address of Dagster's UI, such as https://dagster.example.com, with no "
            "password or query: it appears in every alert"
        )
    return value.rstrip("/")


def _instance_id(value: Any) -> str:
    """A variable is read at once, since the id is part of every key and ledger row."""
    given = Secret.model_validate(value)
    text = os.environ.get(given.env) if given.env else given.value
    if not text:
        raise ValueError(f"the environment variable {given.env} is not set; export it")
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}", text):
        where = f" in the variable {given.env}" if given.env else ""
        raise ValueError(f"use up to 64 letters, digits and _.-{where}, and start with no . or -")
    return text


def listed(value: Any) -> Any:
    """A list of one item may be written without brackets."""
    return [value] if isinstance(value, str) else value


Zone = Annotated[str, AfterValidator(parse_zone)]
CalendarDay = Annotated[
    date, BeforeValidator(parse_day), Field(ge=date(1900, 1, 1), lt=date(3000, 1, 1))
]
Seconds = Annotated[float, BeforeValidator(_seconds), Field(ge=0)]
InstanceId = Annotated[str, BeforeValidator(_instance_id)]
AssetName = Annotated[str, AfterValidator(_asset_name)]
Names = Annotated[tuple[Text, ...], BeforeValidator(listed)]
Address = Annotated[str, AfterValidator(_address)]
DagsterUrl = Annotated[str, AfterValidator(_dagster_url)]
Owners = Annotated[tuple[Annotated[str, AfterValidator(_owner)], ...], BeforeValidator(listed)]
Tag = Annotated[str, AfterValidator(_tag)]
