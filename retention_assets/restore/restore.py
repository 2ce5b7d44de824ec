"""Brings a range of days back from the store, into new tables or into the live ones.

Revisions load winners first, and a record goes in, with its children, only if its key is absent.
That one rule combines revisions, spares online rows, and lets a restore be run again.
"""

import logging
import time
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from datetime import date

from retention_assets.admin.holds import add_hold
from retention_assets.days import stretches
from retention_assets.errors import ConfigError, DatabaseError, Unavailable
from retention_assets.format.keys import RevisionKey
from retention_assets.format.manifest import Block, Manifest, Revision
from retention_assets.history.reused_keys import ReusedKeys, refusal
from retention_assets.parallel import in_order
from retention_assets.restore.create import Copies
from retention_assets.restore.destination import Destination, exclusively
from retention_assets.restore.live import live_destination
from retention_assets.restore.load import KeyTaken, Loader
from retention_assets.restore.omitted import omission_notes, require_defaults
from retention_assets.restore.plan import Plan, plan_restore
from retention_assets.retries import retrying
from retention_assets.run.services import Services

log = logging.getLogger(__name__)

HOLD_REASON = "restored"


@dataclass(frozen=True)
class Restored:
    inserted: dict[str, int]
    """Rows per table."""
    passed_over: dict[str, int]
    """Rows whose key, or whose record's, was there: online, restored, or in a newer revision."""
    notes: tuple[str, ...]
    """How the tables differ from what was archived."""
    losses: tuple[str, ...]
    """The damage that `skip_damaged` passed over."""
    seconds: float


def restore(
    services: Services,
    source: str,
    first: date,
    last: date,
    *,
    into: str | None,
    skip_damaged: bool = False,
    only_revision: int | None = None,
    reused_keys: str = ReusedKeys.REFUSE,
) -> Restored:
    """`into` names a schema for new tables. None means the live tables."""
    began, choice = time.monotonic(), ReusedKeys(reused_keys)
    if only_revision is not None and (into is None or first != last):
        raise ConfigError("--revision takes one day and --into, with a schema of its own.")
    if choice == ReusedKeys.ALL and into is None:
        raise ConfigError("The live tables take each key once. Give --reused-keys all an --into.")
    services.config.source(source)
    copies = None if into is None else Copies(services.database, services.config, source, into)
    with exclusively(services.database, source, into):
        if copies:
            # Its tables may have to be filled afresh, and must lose no day.
            earlier = stretches(day for day in copies.days() if not first <= day <= last)
            plan = plan_restore(services, source, [(first, last), *earlier], skip_damaged)
            if only_revision is not None:
                plan = plan.only(first, only_revision)
            names = [(revision.key.day, revision.key.name) for revision in plan.revisions]
            destination = copies.prepare(plan.manifests, names, unique=choice != ReusedKeys.ALL)
        else:
            plan, destination = _hold(services, source, first, last, skip_damaged)
        notes = (*destination.notes, *omission_notes(plan.current, live=destination.live))
        for note in notes:
            log.warning("%s: %s", source, note)
        inserted = Counter(dict.fromkeys((t.label for t in destination.tables.values()), 0))
        for n, revision in enumerate(r for r in plan.revisions if r.manifest.record_count):
            guarded = choice != ReusedKeys.NEWEST and revision.key in plan.purged
            empty = destination.empty and n == 0
            inserted.update(_load(services, destination, revision, guarded=guarded, empty=empty))
    passed_over = dict(_archived(destination, plan.manifests) - inserted)
    seconds = time.monotonic() - began
    return Restored(dict(inserted), passed_over, notes, plan.losses, seconds)


def _hold(
    services: Services, source: str, first: date, last: date, skip_damaged: bool
) -> tuple[Plan, Destination]:
    """Plans a live restore and holds its days. One that is refused leaves no hold."""

    def listing() -> list[RevisionKey]:
        keys = retrying(services.config.limits, source)(services.archive(source).revisions)
        return [key for key in keys if first <= key.day <= last]

    while True:
        before = listing()
        plan = plan_restore(services, source, [(first, last)], skip_damaged)
        inspected = services.inspect(source).source
        live = live_destination(services.database, inspected, plan.manifests)
        require_defaults(services.database, inspected, plan.current)
        days = [revision.key.day for revision in plan.revisions]
        add_hold(services, source, min(days), max(days), HOLD_REASON)
        # Otherwise a run may have purged a newer version of a record than the one we would load.
        if listing() == before:
            return plan, live


def _archived(destination: Destination, manifests: list[Manifest]) -> Counter[str]:
    rows: Counter[str] = Counter()
    for manifest in manifests:
        for table in manifest.tables:
            if target := destination.target(table):
                rows[target.label] += manifest.child_counts.get(table.path, manifest.record_count)
    return rows


def _load(
    services: Services, destination: Destination, revision: Revision, *, guarded: bool, empty: bool
) -> Counter[str]:
    """A revision has each key once, so its blocks can go in side by side.

    If `guarded`, none of its final records may be hidden by another record with the same key.
    """
    manifest, inserted = revision.manifest, Counter[str]()
    subject = f"{manifest.source} {revision.key.day}"

    def load_all() -> None:
        nonlocal empty
        loader = Loader(services.database, destination, manifest)

        def load(stored: tuple[Block, bytes]) -> dict[str, int]:
            block, lines = stored
            purged = block.final_counts[0] if guarded else 0
            return loader.load(lines, purged=purged, empty=empty) if block.records else {}

        try:
            with (
                closing(services.archive(manifest.source).read_blocks(revision)) as blocks,
                closing(in_order(load, blocks, services.config.limits.workers, ahead=1)) as done,
            ):
                for counts in done:
                    inserted.update(counts)
        finally:
            empty = False  # another attempt finds some of the blocks there

    try:
        retrying(services.config.limits, subject)(load_all)
    except KeyTaken as taken:
        every = "--into SCHEMA " * destination.live + "--reused-keys all"
        raise refusal(manifest, taken.table, every, "--reused-keys newest") from None
    except DatabaseError as error:
        if isinstance(error, Unavailable):
            raise
        advice = " Or restore with --into SCHEMA, which takes any record." * destination.live
        raise DatabaseError(
            f"{subject}: a block of revision {revision.key.revision} was not restored. {error} "
            f"Remove the cause and run the restore again.{advice}",
            error.sqlstate,
        ) from None
    return inserted
