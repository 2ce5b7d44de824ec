"""`retention setup`: installs or migrates the ledger, and registers the sources in it."""

import logging

from retention_assets.errors import RetentionError, StoreError
from retention_assets.journal.ownership import require_ours, take_over
from retention_assets.journal.refusals import Other
from retention_assets.journal.writer import Journal
from retention_assets.ledger.installation import install
from retention_assets.ledger.sources import Identity, record_move
from retention_assets.run.services import Services

log = logging.getLogger(__name__)


def set_up(services: Services, *, moved: bool = False, other: Other | None = None) -> list[str]:
    """Registering now lets applications find each source's window before the first run.

    With `moved`, it gives a sentence for each source that says what was done.
    """
    with services.database.transaction() as transaction:
        install(transaction, services.config.database.ledger_schema)
    if moved:
        return [_move(services, source, other) for source in services.config.sources]
    for source in services.config.sources:
        services.register(source)
    _refill(services)
    return []


def _move(services: Services, source: str, other: Other | None) -> str:
    ledger, identity = services.ledger(source), Identity.of(services.inspect(source))
    record_move(ledger, identity)  # first, or else registering refuses this database
    inspection = services.register(source)
    record_move(ledger, identity)  # again, since a new ledger has only now learnt of the source
    return f"{source}: {take_over(Journal(ledger, services.archive(source)), inspection, other)}."


def _refill(services: Services) -> None:
    """Refills an empty ledger from the store, so that the guard knows at once what was purged."""
    for source in services.config.sources:
        ledger = services.ledger(source)
        if not ledger.has_revisions():
            try:
                require_ours(Journal(ledger, services.archive(source)), services.inspect(source))
            except RetentionError as error:  # the ledger's owner may have no access to the store
                log.warning(
                    "%s: the first run will compare the store with the ledger. %s", source, error
                )
                if isinstance(error, StoreError):
                    return
