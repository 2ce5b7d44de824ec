"""How far the standbys have fallen behind."""

from dataclasses import dataclass

from psycopg.sql import SQL

from retention_assets.postgres.database import Database

# `replay_lag` keeps its last value for a while after a standby has caught up.
_LAG = """
select application_name as name,
       case when state is null then null
            when replay_lsn < pg_current_wal_flush_lsn()
                then coalesce(extract(epoch from replay_lag), 0)::float8
            else 0 end as lag
from pg_stat_replication"""


@dataclass(frozen=True)
class Replica:
    name: str
    lag: float | None
    """In seconds, or None if the role may not see it."""


def replicas(database: Database) -> list[Replica]:
    return [Replica(row.name, row.lag) for row in database.read(SQL(_LAG))]
