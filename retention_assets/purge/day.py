"""Purges a day that has passed the gate: batch by batch, and then the audit event."""

import time
from collections.abc import Iterator
from datetime import date

from retention_assets.errors import Mismatch
from retention_assets.ledger import audit, checkpoints
from retention_assets.ledger.entries import Entry
from retention_assets.proof.evidence import Proof
from retention_assets.proof.gate import gate_day, pass_gate
from retention_assets.proof.removal import Held
from retention_assets.purge.eligibility import held, paused, reason_to_wait
from retention_assets.purge.preflight import clear_to_purge, require_lasting
from retention_assets.purge.sweep import Sweep
from retention_assets.run.outcomes import (
    Check,
    Failed,
    GateFailed,
    NotPurged,
    Outcome,
    Purged,
)
from retention_assets.run.services import Services
from retention_assets.run.step import NO_ERROR, Work, run_step, with_retries


def purge_day(services: Services, source: str, day: date) -> Iterator[Outcome]:
    """The only way to a delete. It passes the gate itself, unless this run has done so already."""
    ledger = services.ledger(source)
    if waiting := with_retries(
        services, source, lambda: reason_to_wait(services, ledger.entry(day))
    ):
        yield waiting
        return
    proof = services.proofs.get((source, day))
    if not (proof and proof.gated):
        yield (gated := gate_day(services, source, day))
        if isinstance(gated, Failed):
            return
    yield run_step(services, source, day, "purge", _purge)


def _purge(work: Work) -> Purged | NotPurged:
    began, entry = time.monotonic(), work.entry()
    proof = _proof(work, entry)
    if entry.state == "purged":
        return Purged(*work.id, entry.revision, {}, entry.purged_count, entry.pending_count, 0)
    clear_to_purge(work.services, work.inspection, work.day)
    require_lasting(work.services, proof.revision)
    # Applications must stop trusting this day before its first row goes.
    work.lease.write(
        work.ledger.moving_boundary(work.range[1]), work.ledger.saving(work.day, state="purging")
    )
    try:
        finished = Sweep(work, entry, proof).run()
    except Held:
        return held(work.entry())
    except Mismatch as mismatch:
        raise GateFailed((Check.failed("online_sha256", mismatch, work.period),)) from None
    if not finished:
        return paused(work.entry())
    deleted = _complete(work, entry)
    records, seconds = work.entry().purged_count, time.monotonic() - began
    return Purged(*work.id, entry.revision, deleted, records, entry.pending_count, seconds)


def _proof(work: Work, entry: Entry) -> Proof:
    """Another run may have had the day since our gate. A proof serves one attempt only."""
    proof = work.services.proofs.get(work.id)
    if not (
        proof
        and proof.gated
        and proof.revision.manifest_sha256 == entry.manifest_sha256
        and proof.signature == work.inspection.signature
        and not entry.announced_key
    ):
        pass_gate(work)
    return work.services.proofs.pop(work.id)


def _complete(work: Work, entry: Entry) -> dict[str, int]:
    """The event and the state commit together, so a purge has exactly one event."""
    ledger, day = work.ledger, work.day
    deleted, manifest_keys = checkpoints.unreported(ledger, day)
    details = {
        "source": entry.source,
        "instance_id": entry.instance_id,
        "period": day.isoformat(),
        "range_start": work.range[0].isoformat(),
        "range_end": work.range[1].isoformat(),
        "counts": deleted,
        "pending_count": entry.pending_count,
        "manifest_keys": manifest_keys,
        "result": "success",
    }
    audit_sql = work.services.config.purge.audit_sql
    work.lease.write(
        *(audit.writing(ledger, day, details, audit_sql) if deleted else []),
        checkpoints.closing(ledger, day),
        ledger.saving(
            day, state="purged", purged_at=work.services.clock(), waiting=False, **NO_ERROR
        ),
    )
    return deleted
