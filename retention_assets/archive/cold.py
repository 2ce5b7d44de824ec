"""Compares with a revision whose object is in cold storage, as far as its manifest allows.

Of a pending line only the key matters, and the manifest has it. Final lines that are still online
are in the new revision too, and the manifest's SHA-256 shows whether they are the same.
"""

import json
from dataclasses import replace
from typing import Any

from retention_assets.errors import ObjectCold
from retention_assets.format.comparison import Excerpt
from retention_assets.format.lines import LineSet
from retention_assets.format.manifest import Extent, sha256
from retention_assets.format.records import keys_of


def despite_cold(old: Excerpt, needed: LineSet, new: Excerpt) -> Excerpt:
    """It still raises `ObjectCold` for a block whose `needed` lines cannot be worked out."""

    def read(extent: Extent) -> bytes:
        try:
            return old.read(extent)
        except ObjectCold:
            if (lines := _stand_ins(old, extent, needed, new)) is None:
                raise
            return lines

    return replace(old, read=read)


def _stand_ins(old: Excerpt, extent: Extent, needed: LineSet, new: Excerpt) -> bytes | None:
    """A line that is not needed has only nulls, and so matches no record."""
    block, (root, *children) = extent.block, old.definition.tables
    if block.pending_keys is None:
        return None
    empty: dict[str, Any] = {column.name: None for column in root.columns}
    empty |= {child.field: [] for child in children if child.parent_path == ""}

    def line(key: tuple[Any, ...] = ()) -> bytes:
        fields = empty | dict(zip(old.definition.key_or_time, key, strict=False))
        return json.dumps(fields).encode() + b"\n"

    final = line() * len(extent.final)
    if needed.within(extent.final):
        final = _final_lines_now(extent, new)
        if sha256(final) != block.final_sha256:
            return None
    pending = zip(extent.pending, block.pending_keys, strict=True)
    return final + b"".join(
        line(k) if needed.within(range(n, n + 1)) else line() for n, k in pending
    )


def _final_lines_now(old: Extent, new: Excerpt) -> bytes:
    """Those of the new block with the same bounds, less the ones that were pending."""
    finished = set(map(json.dumps, old.block.pending_keys or ()))
    for extent in new.extents:
        if (extent.block.start, extent.block.end) == (old.block.start, old.block.end):
            final = new.read(extent)[: extent.block.final_bytes]
            lines = zip(final.split(b"\n"), keys_of(final, new.definition), strict=False)
            return b"".join(text + b"\n" for text, key in lines if json.dumps(key) not in finished)
    return b""
