"""Archives a day: reuses its newest revision if that is still true, or else writes the next."""

import logging
import time
from datetime import date

from retention_assets.archive.adopt import adopt_newest
from retention_assets.archive.export import export
from retention_assets.errors import Mismatch, ObjectCold
from retention_assets.ledger.entries import Entry
from retention_assets.postgres.records.survey import DayCount
from retention_assets.proof.gate import Comparison, current_revision
from retention_assets.run.outcomes import Archived, Check, Failed, GateFailed
from retention_assets.run.services import Services
from retention_assets.run.step import NO_ERROR, Work, run_step
from retention_assets.store.archive import Revision

log = logging.getLogger(__name__)


def archive_day(services: Services, source: str, day: date) -> Archived | Failed:
    return run_step(services, source, day, "archive", _archive)


def _archive(work: Work) -> Archived:
    began, entry = time.monotonic(), adopt_newest(work)
    work.services.proofs.pop(work.id, None)  # it is the present that we are asked to archive
    try:
        kept, vanished = _reuse(work, entry) if entry.revision else (None, 0)
    except ObjectCold:
        if entry.state == "purged":
            raise
        kept, vanished = None, 0  # what cannot be read back proves nothing, so it is written again
    if vanished:
        log.warning(
            "%s %s: %d records have vanished that we did not purge. Revision %d still has them.",
            *work.id,
            vanished,
            entry.revision,
        )
    revision = kept or export(work, entry, vanished)
    return Archived(
        *work.id,
        manifest=revision.manifest,
        manifest_key=revision.key.manifest,
        reused=kept is not None,
        day_count=work.entry().day_count,
        vanished=vanished,
        seconds=time.monotonic() - began,
    )


def _reuse(work: Work, entry: Entry) -> tuple[Revision | None, int]:
    """The newest revision if it passes the gate as it is, and how many records have vanished."""
    try:
        comparison = Comparison(work, entry, current_revision(work, entry))
    except Mismatch as damage:
        if not entry.announced_key:
            _require_replaceable(work, entry, damage)
        return None, 0
    with work.snapshot() as snapshot:
        count = comparison.count(snapshot)
        vanished = _vanished(work, entry, comparison.revision, count)
        # Once its purge has begun, a pending row matters only when it is new, or has finished.
        late = count.pending[0] - entry.pending_count
        if late > 0 or (late and entry.state == "archived"):
            return None, vanished
        try:
            comparison.online_counts(count)
            proof = comparison.online_sha256(snapshot, count, for_reuse=True)
        except Mismatch as change:
            log.info("%s %s changed: %s", *work.id, change)
            return None, vanished
    try:
        comparison.stored_object()
    except Mismatch as damage:
        _require_replaceable(work, entry, damage)
        return None, vanished
    comparison.keep(proof)
    changes = dict(NO_ERROR) if entry.failed_step in ("archive", "gate") else {}
    if late:
        changes["pending_count"] = count.pending[0]
        changes["vanished_count"] = entry.vanished_count + vanished
    if entry.state == "archived" and count.newest >= entry.horizon:
        changes["horizon"] = snapshot.horizon
    if changes:
        work.save(**changes)
    return comparison.revision, vanished


def _vanished(work: Work, entry: Entry, revision: Revision, count: DayCount) -> int:
    """By counts, so each late row hides one. Under another scope, counts say nothing."""
    chosen_by = ("time_column", "time_zone", "time_unit", "where")
    if any(getattr(revision.manifest, n) != getattr(work.source.definition, n) for n in chosen_by):
        return 0
    return max(0, entry.deletable_count + entry.pending_count - count.records)


def _require_replaceable(work: Work, entry: Entry, damage: Mismatch) -> None:
    """A damaged revision is followed by a new one, unless that would be a purged day's husk."""
    purged_some = entry.state == "purged" and entry.day_count > entry.pending_count
    if purged_some and not work.has_final_rows():
        raise GateFailed((Check.failed("stored_object", damage, work.period),))
    lost = entry.state != "archived" and entry.purged_of_revision
    log.log(
        logging.CRITICAL if lost else logging.WARNING,
        "%s %s: revision %d is damaged (%s). Writing a new one of the rows that are online.%s",
        *work.id,
        entry.revision,
        damage,
        f" {lost} records were purged under it: recover it from a copy." if lost else "",
    )
