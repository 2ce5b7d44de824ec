"""Where the Parquet copy goes. Unlike the archive's objects, its files are replaced."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from retention_assets.config import Config
from retention_assets.errors import ConfigError, RetentionError, StoreError
from retention_assets.format.keys import day_prefix, source_prefix
from retention_assets.store.base import Store
from retention_assets.store.directory import DirectoryStore, unfinished_name
from retention_assets.store.location import names_bucket, open_store
from retention_assets.words import count

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

    from retention_assets.store.upload import Upload

_FILE = "history.parquet"
"""The only name that is ever replaced. It is fixed, so that no reader sees a day twice."""


@dataclass(frozen=True)
class Copied:
    """A day's Parquet, as it was read back from parquet.url."""

    source: str
    day: date
    url: str
    rows: int
    records: int
    """In the day's history."""
    strangers: tuple[str, ...]
    """The URLs of other Parquet files in the day's folder, which a glob reads too."""
    seconds: float

    @property
    def problem(self) -> str | None:
        if self.strangers:
            return f"A glob would also read {', '.join(self.strangers)}. Move that elsewhere."
        if self.rows != self.records:
            return (
                f"{self.url} has {count(self.rows, 'row')}, but the day's history has "
                f"{count(self.records, 'record')}. Run `retention verify` on that day."
            )
        return None


class Lake:
    """One source's part of parquet.url. It uses the store's endpoint, region and encryption."""

    def __init__(
        self, config: Config, source: str, make_client: Callable[[], S3Client] | None = None
    ) -> None:
        if config.parquet is None:
            raise ConfigError("Set parquet.url, to say where the Parquet files go.")
        own = config.store.model_copy(update={"url": config.parquet.url, "storage_class": None})
        with _naming_parquet_url():
            client = make_client() if make_client and names_bucket(own) else None
            self._store = open_store(own, client)
        _require_apart(self._store, open_store(config.store))
        self._key_parts = self._store.prefix, source, config.instance_id

    def key(self, day: date) -> str:
        return day_prefix(*self._key_parts, day) + _FILE

    def day_of(self, key: str) -> date | None:
        """The day whose folder holds this key."""
        folder = key.removeprefix(source_prefix(*self._key_parts)).partition("/")[0]
        try:
            return date.fromisoformat(folder.removeprefix("date="))
        except ValueError:
            return None

    def url(self, key: str) -> str:
        return f"{self._store.url}/{key.removeprefix(self._store.prefix)}"

    def sizes(self) -> dict[str, int]:
        """Of every file that a glob for `*.parquet` would find, by key."""
        with _naming_parquet_url():
            found = self._store.sizes(source_prefix(*self._key_parts))
        return {key: size for key, size in found.items() if key.endswith(".parquet")}

    def read_range(self, key: str, start: int, length: int) -> bytes:
        with _naming_parquet_url():
            return self._store.read_range(key, start, length)

    def require_writable(self) -> None:
        """Begins a file and gives it up, so that nothing stays in the layout."""
        key, store = self.key(date.min), self._store
        with _naming_parquet_url():
            if isinstance(store, DirectoryStore):
                store.write(hidden := source_prefix(*self._key_parts) + unfinished_name(), [])
                (store.root / hidden).unlink(missing_ok=True)
            else:
                with (upload := _upload(store, key)).aborted_on_error() as upload_id:
                    upload.abort(upload_id)

    def replace(self, day: date, draft: Path) -> None:
        """A reader sees the day's old file or its new one, whole."""
        key, store = self.key(day), self._store
        with draft.open("rb") as file, _naming_parquet_url():
            chunks = iter(partial(file.read, 1 << 20), b"")
            if isinstance(store, DirectoryStore):
                _replace_file(store, key, chunks)
            else:
                _upload(store, key).send(chunks, replace=True)


def _replace_file(store: DirectoryStore, key: str, chunks: Iterator[bytes]) -> None:
    folder = key.removesuffix(_FILE)
    store.discard_unfinished(folder)
    hidden = folder + unfinished_name()
    store.write(hidden, chunks)
    try:
        (store.root / hidden).replace(store.root / key)
    except OSError as error:
        raise StoreError(f"Cannot write {store.root / key}: {error.strerror}.") from None


def _upload(store: Store, key: str) -> Upload:
    # Importing boto3 is slow, and a directory does not need it.
    from retention_assets.store.s3 import S3Store

    assert isinstance(store, S3Store)
    return store.upload(key)


def _require_apart(lake: Store, archive: Store) -> None:
    """Both keep their files in folders named `source=...`, so neither may lie in the other's."""
    for outer, inner in ((lake, archive), (archive, lake)):
        top, rest = _folders(outer), _folders(inner)
        below = rest[len(top) :]
        if rest[: len(top)] == top and (not below or below[0].startswith("source=")):
            raise ConfigError(
                f"parquet.url ({lake.url}) overlaps the archive's files in {archive.url}. "
                "Give it a prefix or a directory of its own."
            )


def _folders(store: Store) -> tuple[str, ...]:
    if isinstance(store, DirectoryStore):
        return Path(os.path.realpath(store.root)).parts
    return tuple(store.url.split("/"))


@contextmanager
def _naming_parquet_url() -> Iterator[None]:
    """A store's errors name store.url, but here the setting to correct is parquet.url."""
    try:
        yield
    except RetentionError as error:
        error.args = (str(error).replace("store.url", "parquet.url"),)
        raise
