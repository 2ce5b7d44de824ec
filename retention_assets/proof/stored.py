"""Reads a stored object back, and proves that it is what its manifest says."""

import hashlib
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing

from retention_assets.errors import Mismatch, ObjectMissing
from retention_assets.format.manifest import Block
from retention_assets.format.members import inflate, require_digests
from retention_assets.parallel import CORES, in_order
from retention_assets.store.archive import Revision
from retention_assets.store.base import Store

_Tell = Callable[[int], None]
"""Told how many records have been read."""


def read_blocks(
    store: Store, revision: Revision, *, block_digests: bool = True
) -> Generator[tuple[Block, bytes], None, None]:
    """Each block's lines, verified. The whole object is, once this is exhausted.

    `block_digests` ties each block's digests to the stored bytes, for whoever relies on those.
    """
    manifest, content = revision.manifest, hashlib.sha256()

    def read(member: tuple[Block, bytearray]) -> tuple[Block, bytes]:
        block, lines = member[0], inflate(*member)
        if block_digests:
            require_digests(block, lines)
        return block, lines

    size = records = 0
    with (
        closing(_members(store, revision)) as members,
        closing(in_order(read, members, CORES)) as blocks,
    ):
        for block, lines in blocks:
            content.update(lines)
            size, records = size + len(lines), records + block.records
            yield block, lines
    Mismatch.require("stored record count", manifest.record_count, records)
    Mismatch.require("stored content size", manifest.uncompressed_bytes, size)
    Mismatch.require("stored content SHA-256", manifest.content_sha256, content.hexdigest())


def verify_object(
    store: Store,
    revision: Revision,
    *,
    block_digests: bool = True,
    progress: _Tell = lambda records: None,
) -> None:
    _exhaust(read_blocks(store, revision, block_digests=block_digests), progress)


def verify_copy(store: Store, revision: Revision, progress: _Tell) -> None:
    """Just the size and the SHA-256, for the run that has inflated these very bytes already."""
    _exhaust(_members(store, revision), progress)


def _exhaust(blocks: Iterable[tuple[Block, object]], progress: _Tell) -> None:
    records = 0
    for block, _ in blocks:
        records += block.records
        progress(records)


def _members(store: Store, revision: Revision) -> Generator[tuple[Block, bytearray], None, None]:
    manifest, stored = revision.manifest, hashlib.sha256()
    waiting, buffer, size = list(reversed(manifest.blocks)), bytearray(), 0
    for chunk in _download(store, revision):
        stored.update(chunk)
        size += len(chunk)
        if waiting:
            buffer += chunk
        while waiting and len(buffer) >= waiting[-1].compressed_bytes:
            block = waiting.pop()
            yield block, buffer[: block.compressed_bytes]
            del buffer[: block.compressed_bytes]
    Mismatch.require("stored object size", manifest.compressed_bytes, size)
    Mismatch.require("stored object SHA-256", manifest.sha256, stored.hexdigest())


def _download(store: Store, revision: Revision) -> Iterator[bytes]:
    try:
        yield from store.read(revision.key.object)
    except ObjectMissing:
        raise Mismatch("stored object", revision.key.object, "nothing under that key") from None
