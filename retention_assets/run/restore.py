"""Runs a restore, and tries it again after an outage or after giving way."""

from datetime import date
from functools import partial

from retention_assets.days import require_range
from retention_assets.errors import ConfigError
from retention_assets.history.verify import ledger_entries
from retention_assets.restore.restore import Restored, Restorer
from retention_assets.retries import retrying
from retention_assets.run.services import Services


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
) -> Restored:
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
                services.journal(source)  # a copy's revisions must not reach this database
                inspected = services.register(source).source
                restorer.live(inspected, partial(services.lease, source), include_vanished)
            else:
                restorer.into(into, ledger_entries(ledger), only_revision)
    return restorer.done
