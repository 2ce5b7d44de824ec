"""`CHAOS_FAULTS=300 CHAOS_SEED=7 pytest -s tests/chaos` runs it for longer.

The seed fixes the writes and the faults. How they interleave is up to the machine.
"""

import os
import random
import time
from dataclasses import replace
from datetime import timedelta

import pytest

from retention_assets.run.outcomes import Failed
from retention_assets.run.restore import restore
from tests.chaos.faults import Faults
from tests.chaos.traffic import SOURCES, TABLES, Traffic
from tests.support.s3_proxy import s3_proxy
from tests.support.site import DAY1, DAY3, only, until
from tests.support.tcp import Relay

FAULTS = int(os.environ.get("CHAOS_FAULTS", "9"))
BACKLOG = max(9, FAULTS // 4)
SEED = int(os.environ.get("CHAOS_SEED", "1"))


def rows_of(site, table):
    return dict(site.sql(f"select id, t::text from {table} t"))


def await_a_purge(site):
    purged = "select coalesce(sum(deleted[1]), 0) from tb_log_archive_checkpoint"
    before = site.value(purged)
    until(lambda: time.sleep(0.1) or site.value(purged) > before, 180)


def assert_nothing_lost(site, committed, schema):
    with site.services() as services:
        for source in SOURCES:
            for day, entry in services.ledger(source).entries().items():
                if entry.revision:
                    restore(services, source, day, day, into=schema)
    for table, rows in committed.items():
        online = rows_of(site, table)
        assert rows_of(site, f"{schema}.{table}") | online == rows
        assert all(key in online for key, row in rows.items() if ",pending," in row)


@pytest.mark.parametrize("reading_on", ["primary", pytest.param("standby", marks=pytest.mark.slow)])
def test_every_committed_row_is_online_or_restorable(reading_on, request, s3, bucket):
    replication = request.getfixturevalue("replication") if reading_on == "standby" else None
    site = request.getfixturevalue("standby_site" if replication else "site")
    postgres = replication.primary if replication else request.getfixturevalue("postgres")
    site.sql(TABLES)
    traffic = Traffic(site.url, SEED)
    with Relay(postgres.port) as relay, s3_proxy(s3) as proxy:
        url = replace(postgres, port=relay.port).url_for(site.db.info.dbname)
        site.use_bucket(proxy, bucket).configure(database={"url": url}, limits={"lease": "1s"})
        site.install(**SOURCES).run()
        traffic.add_backlog(BACKLOG)
        earlier = SOURCES["event"] | {"start_date": DAY1 - timedelta(BACKLOG)}
        site.configure(sources=SOURCES | {"event": earlier})
        traffic.start()
        with Faults(site, relay, proxy, random.Random(SEED), replication) as faults:
            for number in range(FAULTS):
                if number % 6 == 0:  # or a slow machine would never get as far as a purge
                    await_a_purge(site)
                faults.strike()
            traffic.stop()
    site.use_bucket(s3, bucket).configure(database={"url": site.url}, limits={"lease": "30s"})

    gone = {table: len(rows) - len(site.ids(table)) for table, rows in traffic.rows.items()}
    assert sum(gone.values()) > 0
    freed = site.value("select count(*) from tb_log_archive_checkpoint where freed_bytes > 0")
    assert_nothing_lost(site, traffic.rows, "under_fire")

    site.run()  # reports the last edits
    assert not only(site.run(last=DAY3), Failed)
    assert_nothing_lost(site, traffic.rows, "afterwards")
    for table in SOURCES:
        assert site.value(f"select count(*) from {table} where state <> 'pending'") == 0
    for table, rows in traffic.rows.items():
        told = (
            "select coalesce(sum((details -> 'counts' ->> %s)::int), 0) from tb_log_archive_event"
        )
        assert site.value(told, table) == len(rows) - len(site.ids(table))

    revisions = site.value("select sum(revision) from tb_log_archive_run")
    print(f"\nfaults {dict(faults.counts)}\nrows written {dict(traffic.counts)}")
    print(f"rows purged under fire {gone}, truncations that freed space {freed}")
    print(f"revisions {revisions}")
