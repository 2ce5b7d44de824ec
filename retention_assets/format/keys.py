"""The key layout: <prefix>source=<s>/instance=<i>/date=<day>/<name>.jsonl.gz and its manifest."""

import re
import secrets
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime

from retention_assets.errors import Refused

_OBJECT = ".jsonl.gz"
_MANIFEST = ".manifest.json"
_MANIFEST_KEY = re.compile(
    r"(?:^|/)date=(\d{4}-\d\d-\d\d)/r(\d{6})-(\d{8}T\d{12})Z-[0-9a-f]{8}\.manifest\.json$"
)


def source_prefix(prefix: str, source: str, instance_id: str) -> str:
    return f"{prefix}source={source}/instance={instance_id}/"


def day_prefix(prefix: str, source: str, instance_id: str, day: date) -> str:
    return f"{source_prefix(prefix, source, instance_id)}date={day}/"


def revision_name_of(file: str) -> str:
    """For an object or a manifest, given by its key or its name."""
    return file.rpartition("/")[2].partition(".")[0]


def stamp_of(instant: datetime) -> str:
    return f"{instant.astimezone(UTC):%Y%m%dT%H%M%S%f}"


@dataclass(frozen=True, order=True)
class RevisionKey:
    """Sorts as the names do: by day, by revision, then by the database's clock at the snapshot."""

    day: date
    revision: int
    stamp: str
    manifest: str

    @property
    def object(self) -> str:
        """Derived, not read from the manifest, so that a copy of the store works anywhere."""
        return self.manifest.removesuffix(_MANIFEST) + _OBJECT

    @property
    def name(self) -> str:
        """The same under any prefix."""
        return self.manifest.rpartition("/")[2].removesuffix(_MANIFEST)

    @property
    def files(self) -> tuple[str, str]:
        """The names of the object and of the manifest."""
        return self.name + _OBJECT, self.name + _MANIFEST

    @property
    def taken_at(self) -> datetime:
        """When its snapshot was taken. Its files are no older than that."""
        return datetime.fromisoformat(f"{self.stamp[:15]}.{self.stamp[15:]}Z")

    @classmethod
    def named(cls, folder: str, name: str) -> RevisionKey:
        """Where a revision lies in a day's folder, even after the store was copied elsewhere."""
        key = cls.parse(folder + name + _MANIFEST)
        if key is None:
            raise Refused(
                f"{name!r} is given as a revision in {folder}, but is no revision's name."
            )
        return key

    @classmethod
    def new(cls, folder: str, day: date, revision: int, snapshot_at: datetime) -> RevisionKey:
        """Unique to one attempt, because some stores would let a second writer overwrite."""
        stamp = stamp_of(snapshot_at)
        name = f"r{revision:06d}-{stamp}Z-{secrets.token_hex(4)}"
        return cls(day, revision, stamp, folder + name + _MANIFEST)

    @classmethod
    def among(cls, keys: Iterable[str]) -> list[RevisionKey]:
        """The revisions whose manifests are in a listing, oldest first."""
        return sorted(filter(None, map(cls.parse, keys)))

    @classmethod
    def parse(cls, key: str | None) -> RevisionKey | None:
        """None for any key that is not a manifest's."""
        parts = _MANIFEST_KEY.search(key or "")
        if key and parts:
            with suppress(ValueError):  # no such date
                return cls(date.fromisoformat(parts[1]), int(parts[2]), parts[3], key)
        return None
