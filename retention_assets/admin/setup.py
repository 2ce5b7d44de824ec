"""`retention setup`: installs or migrates the ledger, and registers the sources in it."""

from retention_assets.ledger.installation import install
from retention_assets.ledger.sources import Identity, record_move
from retention_assets.run.services import Services


def set_up(services: Services, *, moved: bool = False) -> None:
    """Registering now lets applications find each source's window before the first run."""
    with services.database.transaction() as transaction:
        install(transaction, services.config.database.ledger_schema)
    for source in services.config.sources:
        ledger, identity = services.ledger(source), Identity.of(services.inspect(source))
        if moved:  # first, or else registering refuses this database
            record_move(ledger, identity)
        services.register(source)
        if moved:  # again, since a new ledger has only now learnt of the source
            record_move(ledger, identity)
