"""The journal: a numbered chain of entries, each with the SHA-256 of the one before.

An entry has a record of each day that changed since the last. A record replaces the day's
earlier ones, so a reader goes back only as far as an entry that is `complete`.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime
from typing import Literal

from pydantic import Field, ValidationError

from retention_assets.errors import Damage
from retention_assets.format.keys import revision_name_of
from retention_assets.format.lines import NO_LINES, StoredLines
from retention_assets.format.manifest import FORMAT_VERSION, require_known, sha256
from retention_assets.format.schema import Frozen

COMPLETE_EVERY = 50
_ENTRY_KEY = re.compile(r"/journal/(\d{9})/([0-9a-f]{64})\.json$")


def journal_folder(source_prefix: str, number: int | None = None) -> str:
    """Of the whole journal, or of the entries that have this number."""
    return f"{source_prefix}journal/" + ("" if number is None else f"{number:09d}/")


@dataclass(frozen=True, order=True)
class EntryKey:
    """The SHA-256 is in the name, so two writers of one number never replace each other."""

    number: int
    sha256: str

    def under(self, source_prefix: str) -> str:
        return f"{journal_folder(source_prefix, self.number)}{self.sha256}.json"

    @classmethod
    def among(cls, keys: Iterable[str]) -> list[EntryKey]:
        found = filter(None, map(_ENTRY_KEY.search, keys))
        return sorted(cls(int(parts[1]), parts[2]) for parts in found)


class Server(Frozen):
    """A running database. A copy has the same `database_id`, but was started at another time."""

    database_id: str
    started_at: datetime
    address: str

    def is_same(self, other: Server) -> bool:
        return (self.database_id, self.started_at) == (other.database_id, other.started_at)

    def __str__(self) -> str:
        return f"{self.database_id} at {self.address}, up since {self.started_at:%F %T %z}"


class Purge(Frozen):
    """All that was purged under one revision."""

    revision: str
    lines: StoredLines
    blocks: tuple[int, ...] = ()
    """Release 0.2.0 recorded an unfinished purge by whole blocks, counted from 0."""
    tables: tuple[str, ...]
    rows: tuple[int, ...]


class Restore(Frozen):
    """What a live restore put back. Release 0.2.0 recorded neither the revision nor the lines."""

    revision: str | None
    lines: StoredLines = NO_LINES
    records: int
    after_revision: int


class DayRecord(Frozen):
    """All that the ledger knew of a day. docs/format.md describes every field."""

    day: date
    state: Literal["missing", "archived", "purging", "purged"] = "missing"
    revision: str | None = None
    manifest_sha256: str | None = None
    schema_version: int = FORMAT_VERSION
    files: dict[str, int | None] = Field(default_factory=dict)
    record_count: int = 0
    final_count: int = 0
    pending_count: int = 0
    child_counts: dict[str, int] = Field(default_factory=dict)
    referred: dict[str, int] = Field(default_factory=dict)
    stored_bytes: int = 0
    vanished_count: int = 0
    archived_at: datetime | None = None
    purged_at: datetime | None = None
    purges: tuple[Purge, ...] = ()
    restores: tuple[Restore, ...] = ()
    doubtful: bool = False
    announced: str | None = None
    disowned: tuple[str, ...] = ()

    @property
    def revisions(self) -> set[str]:
        """The names of those that `files` belong to."""
        return set(map(revision_name_of, self.files))


class Head(Frozen):
    """An entry without its days. The ledger keeps this much of the newest."""

    number: int = Field(ge=1)
    previous_sha256: str | None
    previous_written_at: datetime | None
    written_at: datetime
    server: Server
    open: bool
    """A run was at work, so revisions may follow that this entry does not name."""
    purging_until: date | None
    """That run may also have purged any day up to this one."""


class JournalEntry(Head):
    schema_version: Literal[2]
    features: tuple[str, ...] = ()
    source: str
    instance_id: str
    ledger_id: str
    timezone: str
    table: str
    online_from: datetime | None
    moved: bool
    """An operator ran `retention setup --moved`."""
    complete: bool
    days: tuple[DayRecord, ...]

    @property
    def head(self) -> Head:
        return Head(**{name: getattr(self, name) for name in Head.model_fields})

    def to_bytes(self) -> bytes:
        return self.model_dump_json(exclude_defaults=True).encode() + b"\n"

    @classmethod
    def from_bytes(cls, key: str, expected: EntryKey, content: bytes) -> JournalEntry:
        Damage.require(key, "SHA-256", expected.sha256, sha256(content))
        try:
            fields = json.loads(content)
            require_known(f"journal entry {key}", fields)
            entry = cls.model_validate(fields)
        except ValueError, AttributeError, ValidationError:
            raise Damage(key, "is no journal entry", "a journal entry", "other bytes") from None
        Damage.require(key, "number", expected.number, entry.number)
        return entry
