"""`retention setup`: installs the ledger, and registers the sources in it."""

from retention_assets.ledger.installation import install
from retention_assets.ledger.registry import record_move
from retention_assets.postgres.database import database_id
from retention_assets.run.services import Services


def set_up(services: Services, *, moved: bool = False) -> None:
    """Registering now lets applications find each source's window before the first run."""
    with services.database.transaction() as transaction:
        install(transaction, services.config.database.ledger_schema)
        database = database_id(transaction)
    for source in services.config.sources:
        if moved:  # first, or else the inspection refuses this database
            record_move(services.ledger(source), database)
        services.inspect(source)
        if moved:  # again, since a new ledger has only now learnt of the source
            record_move(services.ledger(source), database)
