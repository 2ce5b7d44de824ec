"""Where each span's rows lie: our stand-in for a missing index on the time column."""

import os
import tempfile
import threading
from collections import defaultdict


class Places:
    """The lists grow with the day, so they wait in a temporary file. They hold no row's content."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._lock = threading.Lock()
        self._extents: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
        self._crowded: set[int] = set()

    def __del__(self) -> None:
        self._file.close()

    def add(self, bucket: int, places: bytes | None) -> None:
        """`places` is an array of ctids, or None where there are too many to be of use."""
        with self._lock:
            if places is None:
                self._crowded.add(bucket)
            else:
                self._extents[bucket].append((self._file.tell(), self._file.write(places[1:-1])))

    def read(self, bucket: int) -> str | None:
        """All that were added to the bucket, as one array."""
        if bucket in self._crowded:
            return None
        extents = self._extents.get(bucket, ())
        lists = (os.pread(self._file.fileno(), size, start) for start, size in extents)
        return "{" + b",".join(lists).decode() + "}"
