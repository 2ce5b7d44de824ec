"""The audit event of a completed purge."""

import json
from datetime import date
from typing import Any

from psycopg.sql import SQL, Composable, Composed, Literal

from retention_assets.config.model import AUDIT_PLACEHOLDER
from retention_assets.errors import ConfigError, DatabaseError, Unavailable
from retention_assets.ledger.entries import Ledger
from retention_assets.postgres.compose import compose

ACTOR = "retention_worker"

_EVENT = """
insert into {ledger}.tb_log_archive_event (actor, source, instance_id, archive_date, details)
values ({actor}, {source}, {instance}, {day}, {details})"""


def writing(
    ledger: Ledger, day: date, details: dict[str, Any], audit_sql: str | None
) -> list[Composable]:
    text = json.dumps(details)
    event = ledger.sql(_EVENT, actor=ACTOR, day=day, details=text)
    return [event, users_statement(audit_sql, ledger.source, day, text)] if audit_sql else [event]


def check_audit_sql(ledger: Ledger, day: date, audit_sql: str) -> None:
    """Have PostgreSQL plan the statement, so that a mistake shows before any row is deleted."""
    statement = users_statement(audit_sql, ledger.source, day, "{}")
    try:
        with ledger.database.transaction() as transaction:
            transaction.alone(compose("explain {it}", it=statement))
    except Unavailable:
        raise
    except DatabaseError as error:
        raise ConfigError(f"purge.audit_sql cannot run. {error}") from None


def users_statement(audit_sql: str, source: str, day: date, details: str) -> Composable:
    """Untyped literals fit a text, json or date column alike, and a stray % needs no escape."""
    values = {"actor": ACTOR, "details": details, "source": source, "period": day.isoformat()}
    pieces = AUDIT_PLACEHOLDER.split(audit_sql + "\n")
    return Composed(
        [Literal(values[piece]) if n % 2 else SQL(piece) for n, piece in enumerate(pieces)]
    )
