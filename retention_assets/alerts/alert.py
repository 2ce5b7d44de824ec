"""What an alert says, whichever channel carries it."""

from collections.abc import Iterable
from datetime import UTC, date, datetime
from typing import Annotated, Any, Literal
from uuid import uuid4

from pydantic import AfterValidator, BaseModel, Field

from retention_assets.words import printable

Kind = Literal[
    "check_failed",
    "step_failed",
    "run_failed",
    "silence",
    "ledger_unreadable",
    "pending_rows",
    "rows_vanished",
    "resolved",
]

EDITED_ROWS = "edited_rows"
"""The check that fails when an archived record was edited."""

_LONGEST = 1000


def _one_line(text: str) -> str:
    """One short line, so that users' text cannot add a mail header or bloat a sensor's cursor."""
    words = printable(" ".join(text.split()))
    return words if len(words) <= _LONGEST else words[: _LONGEST - 3] + "..."


Line = Annotated[str, AfterValidator(_one_line)]


class Alert(BaseModel):
    """The generic webhook's body is these fields. None holds a password or a row's content."""

    id: str = Field(default_factory=lambda: uuid4().hex)
    raised_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    kind: Kind
    summary: Line
    instance_id: str = ""
    key_prefix: list[str] = []
    source: str | None = None
    day: date | None = None
    last_day: date | None = None
    day_count: int = 0
    check: str | None = None
    expected: Line | None = None
    found: Line | None = None
    detail: Line | None = None
    action: Line
    run_id: str | None = None
    url: str = ""
    note: Line | None = None
    resolves: str | None = None
    """In a closing message, the id of the last alert about the fault."""

    def closing(self) -> Alert:
        return Alert(
            kind="resolved",
            summary=f"resolved: {self.summary}",
            action="Nothing. The fault is over.",
            resolves=self.id,
            **self.model_dump(include={"source", "day", "last_day", "day_count", "check"}),
        )

    @property
    def days(self) -> str | None:
        if self.day_count > 1:
            return f"{self.day_count:,} days from {self.day} to {self.last_day}"
        return self.day.isoformat() if self.day else None

    @property
    def title(self) -> str:
        owner = "/".join([*self.key_prefix, self.instance_id])
        subject = ", ".join(filter(None, (self.source, self.days)))
        return f"[retention {owner}] " + ": ".join(filter(None, (subject, self.summary)))

    @property
    def lines(self) -> list[str]:
        facts = {
            "Source": self.source,
            "Day": self.days,
            "Check": self.check,
            "Expected": self.expected,
            "Found": self.found,
            "Detail": self.detail,
            "What to do": self.action,
            "Note": self.note,
        }
        return [f"{label}: {fact}" for label, fact in facts.items() if fact]

    @property
    def link_label(self) -> str:
        return "Open the run" if self.run_id else "Open Dagster"

    @property
    def text(self) -> str:
        return "\n".join([self.title, "", *self.lines, f"{self.link_label}: {self.url}"])


def spanning(days: Iterable[date]) -> dict[str, Any]:
    """The fields that say which days an alert is about."""
    unique = set(days)
    first, last = min(unique, default=None), max(unique, default=None)
    return {"day": first, "last_day": last, "day_count": len(unique)}
