"""A throwaway installation: the example tables with a few days of rows, and a directory store."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any

import psycopg
import yaml

from retention_assets.admin.setup import set_up
from retention_assets.config import Config, load_config
from retention_assets.days import ONE_DAY, day_of
from retention_assets.demo import data
from retention_assets.demo.postgres import ThrowawayPostgres, throwaway_postgres
from retention_assets.demo.processes import scratch_directory
from retention_assets.online import AttemptLog
from retention_assets.run.services import Services

ZONE = "Asia/Shanghai"
DAYS = 4
STUCK_ROWS = 458
_ROWS_A_DAY = 25_000


@dataclass(frozen=True)
class Stage:
    postgres: ThrowawayPostgres
    connection: psycopg.Connection[Any]
    file: Path
    config: Config
    days: list[date]

    def count(self, rows: str) -> int:
        (found,) = self.connection.execute(f"select count(*) from {rows}").fetchall()
        return int(found[0])


@contextmanager
def throwaway_stage() -> Iterator[Stage]:
    """The first day has the stuck rows. Nothing of it reaches the user's own Dagster instance."""
    os.environ.pop("DAGSTER_HOME", None)
    os.environ["DAGSTER_DISABLE_TELEMETRY"] = "true"
    today = day_of(datetime.now(UTC), ZONE)
    days = [today - ONE_DAY * back for back in range(DAYS, 0, -1)]
    with (
        throwaway_postgres() as postgres,
        scratch_directory("demo") as folder,
        psycopg.connect(postgres.url, autocommit=True) as connection,
    ):
        data.create_tables(connection)
        for day in days:
            stuck = STUCK_ROWS if day == days[0] else 0
            data.add_integration_rows(connection, day, ZONE, _ROWS_A_DAY, stuck)
            data.add_audit_events(connection, day, ZONE, _ROWS_A_DAY // 5)
        _todays_traffic(postgres.url)
        file = folder / "retention.yaml"
        settings = {
            "timezone": ZONE,
            "start_date": days[0],
            "database": {"url": postgres.url},
            "purge": {"enabled": True, "keep_days": 0, "audit_sql": data.AUDIT_SQL},
            # The days are for the visitor to materialize.
            "schedule": {"enabled": False},
            "sources": data.SOURCES,
        }
        file.write_text(yaml.safe_dump(settings))
        config = load_config(file)
        with Services(config) as services:
            set_up(services)
        yield Stage(postgres, connection, file, config, days)


def _todays_traffic(url: str) -> None:
    """The application of today logs through attempts, so even its failures are not left pending."""
    attempts = AttemptLog(
        url, "tb_integration_log", finished_column="finished_at", error_column="error_message"
    )
    for number in range(20):
        call = {"tenant_id": number, "provider": "billing", "operation": "orders.sync"}
        with suppress(TimeoutError), attempts.attempt(**call) as attempt:
            if number % 5 == 0:
                raise TimeoutError("upstream timed out")
            attempt.set(status_code=200)
    attempts.close()
