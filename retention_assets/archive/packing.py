"""Turns rendered blocks into the gzip members of an object, and notes what each one holds."""

import hashlib
from collections.abc import Iterator
from contextlib import closing

from retention_assets.archive.blocks import Rendered, render_day
from retention_assets.errors import Mismatch
from retention_assets.format.manifest import Block, sha256
from retention_assets.format.members import deflate, inflate
from retention_assets.parallel import CORES, in_order
from retention_assets.postgres.records.snapshot import Snapshot
from retention_assets.postgres.source import MAX_SPARED, Keys
from retention_assets.proof.evidence import ProvenBlock
from retention_assets.run.step import Work


class Packing:
    """Streams a day's members, and keeps what the manifest and the proof have to say of them."""

    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self.proven: list[ProvenBlock] = []
        self.stored = hashlib.sha256()
        self.content = hashlib.sha256()
        self.records = 0
        self.spared: Keys = ()

    def members(self, work: Work, snapshot: Snapshot) -> Iterator[bytes]:
        # Two pools, so that no connection stands idle while its block is compressed.
        with (
            closing(render_day(work, snapshot)) as day,
            closing(in_order(_pack, day, CORES, ahead=0)) as packed,
        ):
            for rendered, block, member in packed:
                rendering = rendered.rendering
                self.blocks.append(block)
                self.proven.append(ProvenBlock(rendered.span, rendering.tally, whole=True))
                self.spared += rendering.pending_keys[: MAX_SPARED - len(self.spared)]
                self.stored.update(member)
                self.content.update(rendering.final)
                self.content.update(rendering.pending)
                self.records += block.records
                work.report("archive", self.records)
                yield member


def _pack(rendered: Rendered) -> tuple[Rendered, Block, bytes]:
    """The member is inflated again here, so a copy with its SHA-256 is known to hold the lines."""
    span, rendering = rendered.span, rendered.rendering
    lines = rendering.final + rendering.pending
    member = deflate(lines)
    block = Block(
        start=span.start,
        end=span.end,
        final_counts=rendering.tally.final,
        pending_counts=rendering.tally.pending,
        final_bytes=len(rendering.final),
        pending_bytes=len(rendering.pending),
        compressed_bytes=len(member),
        final_sha256=sha256(rendering.final),
        pending_sha256=sha256(rendering.pending),
    )
    if inflate(block, member) != lines:
        raise Mismatch("a block, compressed and inflated", "the rendered lines", "other bytes")
    return rendered, block, member
