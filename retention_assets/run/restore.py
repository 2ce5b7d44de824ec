"""Runs a restore, and tries it again after an outage or after giving way."""

import logging
from contextlib import suppress
from datetime import date
from functools import partial

from retention_assets.days import require_range
from retention_assets.errors import ConfigError, DatabaseError, StoreError
from retention_assets.history.verify import ledger_entries
from retention_assets.journal.refusals import NotOurArchive
from retention_assets.journal.writer import Journal
from retention_assets.ledger.journal import has_head
from retention_assets.ledger.lease import Lease
from retention_assets.restore.restore import Restorer, RestoreResult
from retention_assets.retries import retrying
from retention_assets.run.services import Services

log = logging.getLogger(__name__)


def restore(
    services: Services,
    source: str,
    first: date,
    last: date,
    *,
    into: str | None,
    skip_damaged: bool = False,
    only_revision: int | None = None,
    include_vanished: bool = False,
) -> RestoreResult:
    """`into` names a schema for new tables. None means the live tables."""
    services.config.source(source)
    require_range(first, last)
    if only_revision is not None and (into is None or first != last):
        raise ConfigError("--revision takes one day and --into, with a schema of its own.")
    ledger = services.ledger(source)
    restorer = Restorer(ledger, services.archive(source), first, last, skip_damaged)
    for attempt in retrying(services.config.limits, source):
        with attempt:
            if into is None:
                services.require_ledger()
                inspected = services.register(source).source
                opening = partial(_open, _own_journal(services, source))
                lease = partial(services.lease, source, writes=False)
                restorer.live(inspected, lease, opening, include_vanished)
            else:
                _require_no_copy(services, source)
                restorer.into(into, ledger_entries(ledger), only_revision)
    return restorer.done


def _own_journal(services: Services, source: str) -> Journal | None:
    """A database that has archived nothing may be filled from any archive, as after a disaster."""
    try:
        return services.journal(source)
    except (ConfigError, NotOurArchive) as error:
        by_a_copy = isinstance(error, NotOurArchive) and error.by_a_copy
        if by_a_copy or services.ledger(source).has_revisions():
            raise
    return None


def _open(journal: Journal | None, lease: Lease) -> None:
    """Shows that rows may be coming back, in case both this restore and the ledger are lost."""
    try:
        if journal:
            journal.begin(lease)
    except StoreError as error:  # a restore needs only to read the store
        log.warning("The next run will enter this restore in the journal. %s", error)


def _require_no_copy(services: Services, source: str) -> None:
    """A copy may read its original's archive. The original must not read what a copy wrote."""
    ledger = services.ledger(source)
    with suppress(ConfigError, DatabaseError):  # restoring into a schema needs no ledger
        if has_head(ledger):
            try:
                Journal(ledger, services.archive(source)).require_last()
            except NotOurArchive as refusal:
                if refusal.by_a_copy:
                    raise
