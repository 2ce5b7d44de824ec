"""What `retention doctor` tries on the standby of database.read_url."""

from collections.abc import Iterator
from contextlib import ExitStack

from psycopg.sql import SQL

from retention_assets.admin.findings import Finding, advice
from retention_assets.postgres.compose import compose
from retention_assets.postgres.failures import READ_URL
from retention_assets.run.services import Services

_SEES_THE_REPLAY = SQL("select pg_has_role('pg_read_all_stats', 'usage')")


def examine_standby(services: Services) -> Iterator[Finding]:
    """Takes a snapshot of each source as a run does, with as many connections."""
    sees_the_replay = True
    for name in services.config.sources:
        with services.snapshot(name) as snapshot, ExitStack() as readers:
            sees_the_replay = snapshot.transaction.value(_SEES_THE_REPLAY)
            queries = [compose("select from {t} limit 0", t=t.sql) for t in snapshot.source.tables]
            for _ in range(services.config.limits.workers):
                readers.enter_context(snapshot.reader()).raw(*queries)
    yield Finding(READ_URL, "a physical standby that follows database.url")
    if not sees_the_replay:
        yield advice(
            READ_URL,
            "Its role cannot see what the replay waits for, so we could hold it up until "
            "max_standby_streaming_delay. Grant that role pg_read_all_stats.",
        )
