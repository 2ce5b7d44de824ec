"""A store in a directory: each key is a file."""

import errno
import os
import uuid
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from retention_assets.errors import ObjectMissing, StoreError, StoreUnavailable
from retention_assets.store.base import Store

_UNFINISHED = ".unfinished-"
_PASSING = {errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.EMFILE, errno.ENFILE}
_FIXES = {
    errno.ENOSPC: "Free some space there.",
    errno.EDQUOT: "Raise the quota there.",
    errno.EACCES: "Let this user read and write there.",
}
_OTHER_FIX = "store.url must name a writable directory on a file system with hard links."


def unfinished_name() -> str:
    """For a file that is being written. Query engines pass over a name that starts with a dot."""
    return _UNFINISHED + uuid.uuid4().hex


class DirectoryStore(Store):
    prefix = ""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.url = root.as_uri()

    def write(self, key: str, chunks: Iterable[bytes], *, unique: bool = False) -> None:
        path = self._path(key)
        draft = path.with_name(unfinished_name())
        with _translated("write", path):
            folders = self._make_folders(path)
            file = draft.open("xb")
        try:
            # The loop itself is not translated: an OSError from `chunks` is not the store's.
            for chunk in chunks:
                with _translated("write", path):
                    file.write(chunk)
            with _translated("write", path):
                file.flush()
                os.fsync(file.fileno())
                try:
                    # Unlike a rename, a link fails where the name is taken.
                    path.hardlink_to(draft)
                except FileExistsError:
                    raise StoreError(f"{path} exists already, and is never replaced.") from None
                for folder in folders:
                    _sync(folder)
        finally:
            with suppress(OSError):
                file.close()
            with suppress(OSError):
                draft.unlink()

    def read(self, key: str) -> Generator[bytes]:
        path = self._path(key)
        with _translated("read", path), path.open("rb", buffering=0) as file:
            while chunk := file.read(1 << 20):
                yield chunk

    def read_range(self, key: str, start: int, length: int) -> bytes:
        path = self._path(key)
        with _translated("read", path), path.open("rb") as file:
            file.seek(start)
            return file.read(length)

    def expiry(self, key: str) -> str | None:
        path = self._path(key)
        with _translated("read", path):
            path.stat()
        return None

    def sizes(self, prefix: str) -> dict[str, int]:
        sizes = {}
        for path in self._files(prefix):
            if not path.name.startswith(_UNFINISHED):
                # A file removed since the walk, or a broken link, is not an object.
                with _translated("list", path), suppress(FileNotFoundError):
                    sizes[path.relative_to(self.root).as_posix()] = path.stat().st_size
        return sizes

    def discard_unfinished(self, prefix: str) -> None:
        for path in self._files(prefix):
            if path.name.startswith(_UNFINISHED):
                # Another user's leftover only takes up space.
                with suppress(OSError):
                    path.unlink()

    def _path(self, key: str) -> Path:
        if key.startswith("/") or "\0" in key or ".." in key.split("/"):
            raise StoreError(f"The key {key!r} is not a path inside {self.root}.")
        return self.root / key

    def _make_folders(self, path: Path) -> Sequence[Path]:
        """Returns the folders that must be synced for `path` to survive a power cut."""
        top = next(folder for folder in (self.root, *self.root.parents) if folder.exists())
        path.parent.mkdir(parents=True, exist_ok=True)
        return path.parents[: path.parents.index(top) + 1]

    def _files(self, prefix: str) -> list[Path]:
        top = self._path(prefix)
        with _translated("list", top):
            walk = os.walk(top, onerror=_unless_missing, followlinks=True)
            return [Path(folder, name) for folder, _, names in walk for name in names]


def _unless_missing(error: OSError) -> None:
    """An unreadable folder must not pass for an empty one."""
    if not isinstance(error, FileNotFoundError):
        raise error


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _translated(action: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if action == "read" and error.errno == errno.ENOENT:
            raise ObjectMissing(f"There is no object {path}.") from None
        found = f"Cannot {action} {path}: {error.strerror}."
        if error.errno in _PASSING:
            raise StoreUnavailable(f"{found} Check the disk or mount, and run again.") from None
        raise StoreError(f"{found} {_FIXES.get(error.errno or 0, _OTHER_FIX)}") from None
