"""Spares the server's WAL, which every other session's commit has to wait for."""

from functools import lru_cache

from psycopg.sql import SQL, Composable

from retention_assets.postgres.compose import compose
from retention_assets.postgres.database import Database, Transaction, settings
from retention_assets.postgres.give_way import TAGGED

# A value that was set anywhere, even `off`, is the administrator's choice. 14 has no lz4 for WAL.
_LEFT_TO_US = SQL("""
select exists (select from pg_settings
               where name = 'wal_compression' and source = 'default' and 'lz4' = any(enumvals))""")

_SLOW_COMMITS = """
select count(*) as sessions from pg_stat_get_activity(null)
where backend_type = 'client backend' and application_name !~ {tagged} and state = 'active'
  and wait_event ilike any('{{wal%, syncrep}}')
  and query_start < clock_timestamp() - '10 ms'::interval"""


def may_compress(transaction: Transaction, privilege: str = "set") -> bool:
    query = compose("select has_parameter_privilege('wal_compression', {it})", it=privilege)
    return bool(transaction.value(_LEFT_TO_US) and transaction.value(query))


@lru_cache(maxsize=4)
def compression(database: Database) -> list[Composable]:
    """Most of a DELETE's WAL is a copy of each page that it touches, and lz4 shrinks those."""
    with database.transaction("read") as transaction:
        return settings(wal_compression="lz4") if may_compress(transaction) else []


def others_wait_for_wal(database: Database) -> bool:
    """Without pg_read_all_stats, it sees only the sessions of our own role."""
    return bool(database.read(compose(_SLOW_COMMITS, tagged=TAGGED))[0].sessions)
