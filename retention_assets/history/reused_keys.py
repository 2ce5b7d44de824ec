"""What becomes of a purged record whose key has since gone to another record.

A purged record cannot change, so its key with another time is not a later version of it. Only
a record that was online after all (restored, or not reached by its purge) can look the same.
"""

from enum import StrEnum
from typing import TYPE_CHECKING

from retention_assets.errors import ConfigError, Refused

if TYPE_CHECKING:  # the command line imports this for --help
    from retention_assets.format.manifest import Manifest


class ReusedKeys(StrEnum):
    REFUSE = "refuse"
    ALL = "all"
    NEWEST = "newest"

    @classmethod
    def _missing_(cls, value: object) -> None:
        raise ConfigError(f"reused_keys is {value!r}. Use one of: {', '.join(cls)}.")


def refusal(manifest: "Manifest", table: str, every: str, newest: str) -> Refused:
    """`every` and `newest` spell the two choices as the caller's user would type them."""
    return Refused(
        f"{manifest.source} {manifest.archive_date}: revision {manifest.revision} has rows of "
        f"{table} that may have been purged, and whose keys now belong to other records. "
        "Reading stopped there, and the archive is unharmed.\n"
        f"If keys were used again, as after a sequence reset, {every} keeps every record. If rows "
        f"only moved, archive the day that they left again, or let the newer win with {newest}."
    )
