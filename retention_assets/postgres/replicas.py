"""How far the standbys have fallen behind."""

import time
from dataclasses import dataclass
from datetime import datetime
from weakref import WeakKeyDictionary

from psycopg.sql import SQL

from retention_assets.postgres.database import Database

# `replay_lag` changes only when the standby replies. So it keeps its last value after a standby
# has caught up, and also while one is frozen or cut off.
_STANDBYS = """
select pid, application_name as name, state is not null as visible, reply_time,
       replay_lsn < pg_current_wal_flush_lsn() as behind,
       coalesce(extract(epoch from replay_lag), 0)::float8 as lag,
       coalesce(extract(epoch from clock_timestamp() - reply_time), 0)::float8 as silence
from pg_stat_replication"""

_TIME_TO_REPLY = 0.5


@dataclass(frozen=True)
class Replica:
    name: str
    lag: float | None
    """In seconds, or None if the role may not see it. Silence while behind counts as lag."""


@dataclass(frozen=True)
class _Sighting:
    replica: Replica
    seen_at: float
    reply_time: datetime | None
    replied_at: float
    """By our own clock. `reply_time` is by the standby's, which may be wrong."""


_sightings: WeakKeyDictionary[Database, dict[int, _Sighting]] = WeakKeyDictionary()


def replicas(database: Database) -> list[Replica]:
    first = database not in _sightings
    found = _look(database)
    if first and any(_too_far_behind(replica, database) for replica in found):
        time.sleep(_TIME_TO_REPLY)  # a healthy standby is silent too, until there is new WAL
        return _look(database)
    return found


def _look(database: Database) -> list[Replica]:
    before, current = _sightings.get(database, {}), {}
    rows, now = database.read(SQL(_STANDBYS)), time.monotonic()
    for row in rows:
        replied_at = now - max(row.silence, 0)
        if last := before.get(row.pid):
            replied = row.reply_time != last.reply_time
            replied_at = max(replied_at, last.seen_at) if replied else last.replied_at
        lag = max(row.lag, now - replied_at) if row.behind else 0
        replica = Replica(row.name, lag if row.visible else None)
        current[row.pid] = _Sighting(replica, now, row.reply_time, replied_at)
    # The primary drops a silent standby after wal_sender_timeout. That has not caught it up.
    connected = {row.name for row in rows}
    for pid, last in before.items():
        if last.replica.name not in connected and _too_far_behind(last.replica, database):
            replica = Replica(last.replica.name, (last.replica.lag or 0) + now - last.seen_at)
            current[pid] = _Sighting(replica, now, last.reply_time, last.replied_at)
    _sightings[database] = current
    return [sighting.replica for sighting in current.values()]


def _too_far_behind(replica: Replica, database: Database) -> bool:
    return (replica.lag or 0) > database.limits.max_replica_lag
