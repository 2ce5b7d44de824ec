"""The manifest of a revision. docs/format.md describes every field."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from itertools import accumulate
from typing import Any, Literal

from pydantic import Field, ValidationError

from retention_assets.errors import Damage, Refused
from retention_assets.format.keys import RevisionKey
from retention_assets.format.lines import NO_LINES, LineSet, StoredLines
from retention_assets.format.schema import Definition, Frozen

FORMAT_VERSION = 2
COMPLETE = "complete"
KNOWN_FEATURES: frozenset[str] = frozenset()
"""A manifest lists what a reader must understand beyond its format. None is defined yet."""


def sha256(content: bytes | bytearray | memoryview) -> str:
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
    final_versions: str | None = None
    """The digest of the row versions that gave the final lines. Format 1 has none."""
    pending_versions: str | None = None
    compressed_sha256: str | None = None
    """Of the gzip member. Format 1 has none."""
    pending_keys: tuple[tuple[Any, ...], ...] | None = None
    """Each pending line's key or, with no key, its time. None if the revision has too many."""

    @property
    def records(self) -> int:
        return self.final_counts[0] + self.pending_counts[0]


@dataclass(frozen=True)
class Extent:
    """Where a block lies in its object."""

    block: Block
    offset: int
    """Of its gzip member, in bytes."""
    final: range
    """The numbers of its final lines."""
    pending: range

    @property
    def lines(self) -> range:
        return range(self.final.start, self.pending.stop)


def extents_of(blocks: Sequence[Block]) -> list[Extent]:
    offsets = accumulate((block.compressed_bytes for block in blocks), initial=0)
    firsts = accumulate((block.records for block in blocks), initial=1)
    return [
        Extent(
            block,
            offset,
            final=range(first, first + block.final_counts[0]),
            pending=range(first + block.final_counts[0], first + block.records),
        )
        for block, offset, first in zip(blocks, offsets, firsts, strict=False)
    ]


class Earlier(Frozen):
    """The lines of an earlier revision that are still part of the day's history."""

    name: str
    manifest_sha256: str
    purged: StoredLines = NO_LINES
    vanished: StoredLines = NO_LINES


class Change(Frozen):
    """The lines of an earlier revision that this one found edited, or gone without a purge."""

    name: str
    edited: StoredLines = NO_LINES
    vanished: StoredLines = NO_LINES


class Manifest(Definition):
    schema_version: Literal[1, 2]
    features: tuple[str, ...] = ()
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
    """False if no row was purged under the previous revision."""
    earlier: tuple[Earlier, ...] = ()
    """With this revision's own lines, the whole history of the day. Format 1 has none."""
    changes: tuple[Change, ...] = ()
    order: tuple[str, ...]
    blocks: tuple[Block, ...] = Field(min_length=1)

    @property
    def definition(self) -> Definition:
        return Definition(**{name: getattr(self, name) for name in Definition.model_fields})

    @property
    def lines(self) -> LineSet:
        return LineSet([range(1, self.record_count + 1)])

    @property
    def final_lines(self) -> LineSet:
        return LineSet(extent.final for extent in extents_of(self.blocks))

    def to_bytes(self) -> bytes:
        """The short fields come first, and each has a line, so that `head` shows what matters."""
        fields = self.model_dump(mode="json")
        fields["checksum"] = _checksum(fields)
        names = sorted(fields, key=lambda name: (name == "blocks", name in Definition.model_fields))
        lines = (f'  "{name}": {json.dumps(fields[name], ensure_ascii=False)}' for name in names)
        return ("{\n" + ",\n".join(lines) + "\n}\n").encode()

    @classmethod
    def from_bytes(cls, key: str, content: bytes) -> Manifest:
        try:
            fields = json.loads(content)
            stated = fields.pop("checksum")
        except ValueError, KeyError, TypeError, AttributeError:
            raise Damage(key, "is not JSON with a checksum", "a manifest", "other bytes") from None
        Damage.require(key, "checksum", stated, _checksum(fields))
        require_known(f"manifest {key}", fields)
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            field = ".".join(map(str, error.errors()[0]["loc"]))
            raise Damage(key, f"has no valid {field}", f"a valid {field}", "none") from None


@dataclass(frozen=True)
class Revision:
    key: RevisionKey
    manifest: Manifest
    manifest_sha256: str
    manifest_bytes: int


def files_of(revision: Revision, known: Mapping[str, int | None]) -> dict[str, int | None]:
    """The files that the day's history needs as of this revision, with their sizes if `known`."""
    own, folder = revision.key, revision.key.manifest.rpartition("/")[0] + "/"
    earlier = (RevisionKey.named(folder, each.name) for each in revision.manifest.earlier)
    files = {name: known.get(name) for key in earlier for name in key.files}
    sizes = revision.manifest.compressed_bytes, revision.manifest_bytes
    return files | dict(zip(own.files, sizes, strict=True))


def require_known(what: str, fields: dict[str, Any]) -> None:
    if (version := fields.get("schema_version")) not in range(1, FORMAT_VERSION + 1):
        raise Refused(
            f"The {what} has format version {version}, and this release knows up to "
            f"{FORMAT_VERSION}. Upgrade retention-assets."
        )
    if unknown := [name for name in fields.get("features", ()) if name not in KNOWN_FEATURES]:
        raise Refused(
            f"The {what} uses {', '.join(map(str, unknown))}, which this release does not "
            "know. Upgrade retention-assets."
        )


def _checksum(fields: dict[str, Any]) -> str:
    return sha256(json.dumps(fields, sort_keys=True, separators=(",", ":")).encode())
