"""Finds and loads revisions. An object without a manifest is debris, and is never seen here."""

from dataclasses import dataclass
from datetime import date

from retention_assets.errors import Mismatch, ObjectMissing
from retention_assets.format.keys import RevisionKey, day_prefix, source_prefix
from retention_assets.format.manifest import Manifest, sha256
from retention_assets.store.base import Store

COMPLETE = "complete"


@dataclass(frozen=True)
class Revision:
    key: RevisionKey
    manifest: Manifest
    manifest_sha256: str


@dataclass(frozen=True)
class SourceArchive:
    """One source's part of the store."""

    store: Store
    source: str
    instance_id: str

    def folder(self, day: date) -> str:
        return day_prefix(self.store.prefix, self.source, self.instance_id, day)

    def revisions(self, day: date | None = None) -> list[RevisionKey]:
        """Of one day or of all, oldest first."""
        everything = source_prefix(self.store.prefix, self.source, self.instance_id)
        keys = self.store.keys(self.folder(day) if day else everything)
        return sorted(filter(None, map(RevisionKey.parse, keys)))

    def manifest_bytes(self, key: RevisionKey) -> bytes:
        try:
            return b"".join(self.store.read(key.manifest))
        except ObjectMissing:
            raise Mismatch("manifest", key.manifest, "nothing under that key") from None

    def load(self, key: RevisionKey) -> Revision:
        """Raises `Mismatch` unless the manifest is whole, and is the one that its key promises."""
        content = self.manifest_bytes(key)
        manifest = Manifest.from_bytes(content)
        for field, expected in (
            ("status", COMPLETE),
            ("source", self.source),
            ("instance_id", self.instance_id),
            ("archive_date", key.day),
            ("revision", key.revision),
        ):
            Mismatch.require(f"manifest {field}", expected, getattr(manifest, field))
        return Revision(key, manifest, sha256(content))
