"""What must hold before a purge deletes anything, besides the gate."""

import logging
from datetime import date

from psycopg.sql import SQL

from retention_assets.errors import ConfigError, Refused
from retention_assets.ledger.audit import check_audit_sql
from retention_assets.postgres.catalog.hazards import find_hazards
from retention_assets.postgres.catalog.refusals import require_operators
from retention_assets.postgres.compose import compose
from retention_assets.postgres.database import database_id
from retention_assets.postgres.records.snapshot import reading
from retention_assets.proof.delete import deleting
from retention_assets.run.services import Inspection, Services
from retention_assets.store.archive import Revision

log = logging.getLogger(__name__)


def clear_to_purge(services: Services, inspection: Inspection, day: date) -> None:
    """Holds for as long as the inspection does: each delete checks the tables' signature."""
    if inspection.cleared_to_purge:
        return
    source = inspection.source
    with services.database.transaction("read") as transaction:
        hazards = find_hazards(transaction, source)
    if blocking := [hazard for hazard in hazards if hazard.blocks_purge]:
        raise Refused(" ".join(["The purge is refused.", *map(str, blocking)]))
    for hazard in hazards:
        log.warning("%s: %s", source.name, hazard)
    check_purger(services, inspection)
    if audit_sql := services.config.purge.audit_sql:
        check_audit_sql(services.ledger(source.name), day, audit_sql)
    inspection.cleared_to_purge = True


def check_purger(services: Services, inspection: Inspection) -> None:
    """Planning the delete shows a missing privilege before the online boundary has moved."""
    source = inspection.source
    with services.purger.transaction("delete", reading(source)) as transaction:
        if database_id(transaction) != inspection.identity.database:
            raise ConfigError("database.purge_url must lead to the same database as database.url.")
        require_operators(transaction, source)
        transaction.raw(compose("explain {delete}", delete=deleting(source, SQL("false"))))


def require_lasting(services: Services, revision: Revision) -> None:
    if services.config.store.accept_expiry:
        return
    for key in (revision.key.object, revision.key.manifest):
        if expiry := services.store.expiry(key):
            raise Refused(
                f"A lifecycle rule of the bucket will delete {key} on {expiry}. "
                "Remove the rule, or set store.accept_expiry if the archive is meant to expire."
            )
