"""What `retention doctor` reports."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from retention_assets.errors import RetentionError

Level = Literal["ok", "note", "advice", "problem"]


@dataclass(frozen=True)
class Finding:
    subject: str
    text: str
    """What was found and, unless all is well, its fix."""
    level: Level = "ok"
    exit_status: int = 0


def advice(subject: str, text: str) -> Finding:
    return Finding(subject, text, "advice")


def problem(subject: str, cause: object) -> Finding:
    """Something that would fail or be refused."""
    status = cause.exit_status if isinstance(cause, RetentionError) else 1
    return Finding(subject, str(cause), "problem", status)


def sound(findings: Iterable[Finding]) -> bool:
    return all(each.level != "problem" for each in findings)


Examination = Callable[[], Iterable[Finding] | None]


def findings_of(subject: str, examination: Examination, all_well: str) -> Iterator[Finding]:
    """An error becomes one more finding, so that the next examination still runs."""
    found: list[Finding] = []
    try:
        found += examination() or ()
    except RetentionError as error:
        found.append(problem(subject, error))
    yield from found or [Finding(subject, all_well)]
