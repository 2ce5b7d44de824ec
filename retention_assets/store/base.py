"""What the engine needs of a store. There is no way to delete or replace an object."""

from collections.abc import Generator, Iterable
from typing import Protocol


class Store(Protocol):
    """Keys are whole: they start with `prefix`, which is empty or ends in a slash.

    A store is shared between threads. Its faults are `StoreError`s: `ObjectMissing` for a key
    that is not there, `StoreUnavailable` for what may pass. It tries a failed request again only
    briefly; the engine repeats the whole step.
    """

    url: str
    prefix: str

    def write(self, key: str, chunks: Iterable[bytes], *, unique: bool = False) -> None:
        """Stream a new, durable object. It appears whole or not at all, and never replaces one.

        An exception from `chunks` passes through unchanged, and leaves nothing behind. A key is
        `unique` if the caller has just made it up at random, so that nothing else can have it.
        """

    def read(self, key: str) -> Generator[bytes]:
        """Stream all of an object's bytes, in chunks of about a megabyte."""

    def read_range(self, key: str, start: int, length: int) -> bytes:
        """`length` bytes from offset `start`, or fewer if the object ends before that."""

    def expiry(self, key: str) -> str | None:
        """The date on which a lifecycle rule will delete this object, if one will."""

    def sizes(self, prefix: str) -> dict[str, int]:
        """The size in bytes of each object below a prefix that ends in a slash, by key."""

    def keys(self, prefix: str) -> list[str]:
        """The keys of the same objects, sorted."""
        return sorted(self.sizes(prefix))

    def discard_unfinished(self, prefix: str) -> None:
        """Drop the half-written uploads that a killed process left below a prefix."""
