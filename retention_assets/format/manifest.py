"""The manifest of a revision. docs/format.md describes every field."""

import hashlib
import json
from datetime import date, datetime
from typing import Any, Literal

from pydantic import Field, ValidationError

from retention_assets.errors import Mismatch, Refused
from retention_assets.format.schema import SCHEMA_VERSION, Definition, Frozen


def sha256(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()


class Block(Frozen):
    """One gzip member of the object: the lines of its final records, then of its pending ones."""

    start: tuple[str, ...] | None
    end: tuple[str, ...] | None
    final_counts: tuple[int, ...]
    pending_counts: tuple[int, ...]
    final_bytes: int = Field(ge=0)
    pending_bytes: int = Field(ge=0)
    compressed_bytes: int = Field(gt=0)
    final_sha256: str
    pending_sha256: str

    @property
    def records(self) -> int:
        return self.final_counts[0] + self.pending_counts[0]


class Manifest(Definition):
    schema_version: Literal[1] = 1
    source: str
    instance_id: str
    database_id: str
    archive_date: date
    timezone: str
    range_start: datetime
    range_end: datetime
    revision: int = Field(ge=1)
    status: str
    snapshot_at: datetime
    generated_at: datetime
    record_count: int
    pending_count: int
    child_counts: dict[str, int]
    uncompressed_bytes: int
    compressed_bytes: int
    object_key: str
    sha256: str
    content_sha256: str
    previous_manifest_key: str | None
    previous_manifest_sha256: str | None
    previous_purged: bool
    """False if no row was purged on the strength of the previous revision."""
    order: tuple[str, ...]
    blocks: tuple[Block, ...] = Field(min_length=1)

    @property
    def definition(self) -> Definition:
        return Definition(**{name: getattr(self, name) for name in Definition.model_fields})

    def to_bytes(self) -> bytes:
        """The short fields come first, and each has a line, so that `head` shows what matters."""
        fields = self.model_dump(mode="json")
        fields["checksum"] = _checksum(fields)
        names = sorted(fields, key=lambda name: (name == "blocks", name in Definition.model_fields))
        lines = (f'  "{name}": {json.dumps(fields[name], ensure_ascii=False)}' for name in names)
        return ("{\n" + ",\n".join(lines) + "\n}\n").encode()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Manifest":
        try:
            fields = json.loads(content)
            stated = fields.pop("checksum")
        except (ValueError, KeyError, TypeError, AttributeError):
            raise Mismatch("manifest", "JSON with a checksum", "something else") from None
        Mismatch.require("manifest checksum", stated, _checksum(fields))
        if fields.get("schema_version") != SCHEMA_VERSION:
            raise Refused(
                f"A manifest has format version {fields.get('schema_version')}, and this release "
                f"knows {SCHEMA_VERSION}. Upgrade retention-assets."
            )
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            field = ".".join(map(str, error.errors()[0]["loc"]))
            raise Mismatch(f"manifest field {field}", "a valid value", "none") from None


def _checksum(fields: dict[str, Any]) -> str:
    return sha256(json.dumps(fields, sort_keys=True, separators=(",", ":")).encode())
