"""One source's part of the store: finds its revisions, and reads them back verified.

An object without a manifest is debris, and is never seen here.
"""

import hashlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from functools import partial

from retention_assets.errors import Damage, ObjectMissing
from retention_assets.format.comparison import Excerpt
from retention_assets.format.first_format import successions
from retention_assets.format.history import Succession
from retention_assets.format.keys import RevisionKey, day_prefix, revision_name_of, source_prefix
from retention_assets.format.manifest import (
    COMPLETE,
    Block,
    Earlier,
    Extent,
    Manifest,
    Revision,
    extents_of,
    sha256,
)
from retention_assets.format.members import fully_verified_lines, inflate, verified_lines
from retention_assets.parallel import CORES, in_order
from retention_assets.store.base import Store

Progress = Callable[[int], None]
"""Is told how many records have been read."""
Unpack = Callable[[], bytes]
"""Verifies and inflates a block, and gives its lines. Any thread may call it."""


@dataclass(frozen=True)
class SourceArchive:
    """Every method raises `Damage` for a file that is missing or is not what was written."""

    store: Store
    source: str
    instance_id: str
    expire_after: float | None = None
    """The age in seconds at which the store's own lifecycle rule may remove a file."""
    clock: Callable[[], datetime] = field(default=lambda: datetime.now(UTC), compare=False)

    @property
    def prefix(self) -> str:
        return source_prefix(self.store.prefix, self.source, self.instance_id)

    def folder(self, day: date) -> str:
        return day_prefix(self.store.prefix, self.source, self.instance_id, day)

    def has_expired(self, written_at: datetime | None) -> bool:
        """Whether a file of that time is old enough to be gone without any damage."""
        if self.expire_after is None or written_at is None:
            return False
        return self.clock() >= written_at + timedelta(seconds=self.expire_after)

    def file_has_expired(self, day: date, key: str) -> bool:
        """For a revision's object or manifest, given by its key or its name."""
        return self.has_expired(self.key_of(day, revision_name_of(key)).taken_at)

    def is_expiry(self, day: date, damage: Damage) -> bool:
        """Whether all that is wrong is that an old enough file of this day is gone."""
        return damage.is_missing and self.file_has_expired(day, damage.key)

    def revisions(self, day: date | None = None) -> list[RevisionKey]:
        """Of one day or of all, oldest first."""
        return RevisionKey.among(self.store.keys(self.folder(day) if day else self.prefix))

    def key_of(self, day: date, name: str) -> RevisionKey:
        return RevisionKey.named(self.folder(day), name)

    def manifest_bytes(self, key: RevisionKey) -> bytes:
        with _required(key.manifest):
            return b"".join(self.store.read(key.manifest))

    def load(self, key: RevisionKey, manifest_sha256: str | None = None) -> Revision:
        """The manifest must be whole, be the one that its key promises, and have that SHA-256."""
        content = self.manifest_bytes(key)
        manifest = Manifest.from_bytes(key.manifest, content)
        for name, expected in (
            ("status", COMPLETE),
            ("source", self.source),
            ("instance_id", self.instance_id),
            ("archive_date", key.day),
            ("revision", key.revision),
        ):
            Damage.require(key.manifest, name, expected, getattr(manifest, name))
        revision = Revision(key, manifest, sha256(content), len(content))
        if manifest_sha256:
            Damage.require(key.manifest, "SHA-256", manifest_sha256, revision.manifest_sha256)
        return revision

    def load_earlier(self, day: date, earlier: Earlier) -> Revision:
        return self.load(self.key_of(day, earlier.name), earlier.manifest_sha256)

    def earlier(self, revision: Revision) -> tuple[Earlier, ...]:
        """The lines of earlier revisions that, with this one's, make up the day's history."""
        if revision.manifest.schema_version > 1 or revision.key.revision == 1:
            return revision.manifest.earlier
        return self.successions_in_format_1(revision)[revision.key.name].earlier

    def successions_in_format_1(self, newest: Revision) -> dict[str, Succession]:
        """Of this revision and those before it, by name."""
        day = newest.key.day
        names = [key.name for key in self.revisions(day) if key.name < newest.key.name]
        return successions(
            newest, names, lambda name, sha: self.load(self.key_of(day, name), sha), self.excerpt
        )

    def excerpt(self, revision: Revision) -> Excerpt:
        """All of a revision's lines. A block is fetched only when one of its lines is wanted."""
        manifest, read = revision.manifest, partial(self.read_block, revision.key.object)
        return Excerpt(manifest, extents_of(manifest.blocks), read, manifest.lines)

    def read_block(self, key: str, extent: Extent) -> bytes:
        with _required(key):
            member = self.store.read_range(key, extent.offset, extent.block.compressed_bytes)
        return fully_verified_lines(key, extent.block, member)

    def fetch_blocks(self, revision: Revision) -> Generator[Unpack]:
        """The blocks in order, still compressed, from one request."""
        with closing(self._members(revision)) as members:
            for member in members:
                yield partial(verified_lines, revision.key.object, *member)

    def verify(
        self, revision: Revision, progress: Progress = lambda _: None, *, block_digests: bool = True
    ) -> None:
        """`block_digests` also ties the digests of each block's lines to its bytes."""
        key, manifest, content = revision.key.object, revision.manifest, hashlib.sha256()

        def read(member: tuple[Block, bytearray]) -> tuple[Block, bytes]:
            return member[0], (fully_verified_lines if block_digests else inflate)(key, *member)

        size = records = 0
        with (
            closing(self._members(revision)) as members,
            closing(in_order(read, members, CORES)) as blocks,
        ):
            for block, lines in blocks:
                content.update(lines)
                size, records = size + len(lines), records + block.records
                progress(records)
        Damage.require(key, "uncompressed size", manifest.uncompressed_bytes, size)
        Damage.require(key, "content SHA-256", manifest.content_sha256, content.hexdigest())

    def verify_copy(self, revision: Revision, progress: Progress) -> None:
        """Just the size and the SHA-256, for the run that has inflated these very bytes already."""
        records = 0
        for block, _ in self._members(revision):
            records += block.records
            progress(records)

    def _members(self, revision: Revision) -> Generator[tuple[Block, bytearray]]:
        key, manifest, stored = revision.key.object, revision.manifest, hashlib.sha256()
        waiting, buffer, size = list(reversed(manifest.blocks)), bytearray(), 0
        with _required(key):
            for chunk in self.store.read(key):
                stored.update(chunk)
                size += len(chunk)
                if waiting:
                    buffer += chunk
                while waiting and len(buffer) >= waiting[-1].compressed_bytes:
                    block = waiting.pop()
                    yield block, buffer[: block.compressed_bytes]
                    del buffer[: block.compressed_bytes]
        Damage.require(key, "size", manifest.compressed_bytes, size)
        Damage.require(key, "SHA-256", manifest.sha256, stored.hexdigest())
        records = sum(block.records for block in manifest.blocks)
        Damage.require(key, "count of records", manifest.record_count, records)


@contextmanager
def _required(key: str) -> Iterator[None]:
    try:
        yield
    except ObjectMissing:
        raise Damage.missing(key) from None
