"""A block's lines as one gzip member of an object, and back."""

from isal import igzip_lib

from retention_assets.errors import Damage
from retention_assets.format.manifest import Block, sha256


def deflate(lines: bytes) -> bytes:
    member: bytes = igzip_lib.compress(lines, 1, igzip_lib.COMP_GZIP)
    return member


def inflate(key: str, block: Block, member: bytes | bytearray) -> bytes:
    """The member's lines, of which there must be one for each of the block's records."""
    lines = _decompress(key, block, member)
    breaks = len(lines) - len(lines.replace(b"\n", b""))  # six times as fast as bytes.count
    Damage.require(key, "count of lines in a block", block.records, breaks)
    return lines


def verified_lines(key: str, block: Block, member: bytes | bytearray) -> bytes:
    """By one SHA-256 over every byte. The member has several times fewer than its lines."""
    if not block.compressed_sha256:
        return fully_verified_lines(key, block, member)
    Damage.require(key, "SHA-256 of a block", block.compressed_sha256, sha256(member))
    return _decompress(key, block, member)  # its writer counted the lines of these very bytes


def fully_verified_lines(key: str, block: Block, member: bytes | bytearray) -> bytes:
    """By every count and digest that the manifest has of the block."""
    lines = inflate(key, block, member)
    final, pending = memoryview(lines)[: block.final_bytes], memoryview(lines)[block.final_bytes :]
    Damage.require(key, "SHA-256 of a block", block.final_sha256, sha256(final))
    Damage.require(key, "SHA-256 of a block", block.pending_sha256, sha256(pending))
    if block.compressed_sha256:
        Damage.require(key, "SHA-256 of a block", block.compressed_sha256, sha256(member))
    return lines


def _decompress(key: str, block: Block, member: bytes | bytearray) -> bytes:
    size = block.final_bytes + block.pending_bytes
    try:
        lines: bytes = igzip_lib.decompress(member, igzip_lib.DECOMP_GZIP, bufsize=size + 1)
    except igzip_lib.IsalError:  # type: ignore[misc]  # its stub is wrong
        raise Damage(key, "is damaged: it is not valid gzip", "gzip", "other bytes") from None
    return lines
