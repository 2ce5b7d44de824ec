"""What one run has shown about a revision. It is never stored, so a later run proves afresh."""

from dataclasses import dataclass

from retention_assets.postgres.records.rows import Tally
from retention_assets.postgres.records.spans import Span
from retention_assets.postgres.source import Keys
from retention_assets.store.archive import Revision


@dataclass(frozen=True)
class ProvenBlock:
    """These rows rendered to exactly the block's final lines."""

    span: Span
    tally: Tally
    whole: bool = False
    """The span's pending rows gave the block's pending lines, too."""


@dataclass(frozen=True)
class Proof:
    revision: Revision
    signature: str
    """Of the tables' definitions, under which the blocks were rendered."""
    horizon: int
    """The rendering saw every row version that a transaction with a lower id has written."""
    blocks: dict[int, ProvenBlock]
    """By place in the manifest. Those that were purged already are left out."""
    spared: Keys
    """The records that were pending. One that is updated during the run waits for the next."""
    gated: bool
    """The object was read back and verified too, and the day's counts agreed."""
