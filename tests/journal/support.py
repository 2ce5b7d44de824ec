"""Copies of a database, and what readers and `verify` make of an archive."""

import json
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import psycopg

from retention_assets.admin.setup import set_up
from retention_assets.history.records import range_history, read_history
from retention_assets.history.verify import verify, verify_journal
from retention_assets.run.catch_up import Request, run
from retention_assets.run.outcomes import Failed
from tests.support import servers
from tests.support.site import Site, only


@contextmanager
def disk_snapshot(site, postgres, tmp_path):
    """Another server with the same system identifier, the same rows and the same store."""
    with servers.standby(postgres) as server:
        with psycopg.connect(server.url, autocommit=True) as admin:
            admin.execute("select pg_promote()")
        folder = tmp_path / f"copy-{server.port}"
        folder.mkdir()
        copy = Site(server.url_for(site.db.info.dbname), folder)
        copy.store, copy.settings = site.store, site.settings | {"database": {"url": copy.url}}
        with copy.db:
            yield copy.configure()


def lose_ledger(site):
    tables = site.sql("select tablename from pg_tables where tablename like 'tb_log_archive%'")
    site.sql(f"drop table {', '.join(name for (name,) in tables)} cascade")
    site.install(**site.settings["sources"])


def move(site, other=None):
    with site.services() as services:
        return set_up(services, moved=True, other=other)


def later(days):
    """Options for `Site.services`, whose clock is then ahead."""
    return {"clock": lambda: datetime.now(UTC) + timedelta(days)}


def run_later(site, days, **request):
    with site.services(**later(days)) as services:
        return list(run(services, Request(**request)))


def errors(outcomes):
    return [str(failed.error) for failed in only(outcomes, Failed)]


def history(site, first=None, last=None, **options):
    """The id and the note of each record, sorted."""
    with site.services(**options) as services:
        archive = services.archive("log")
        days = range_history(archive, first, last).days
        text = b"".join(lines for day in days for _, lines in read_history(archive, day))
    return sorted((record["id"], record["note"]) for record in map(json.loads, text.splitlines()))


def notes(first, last):
    """As `Site.install_log` makes them."""
    return [(n, f"note {(n - 1) % 30 + 1}") for n in range(first, last + 1)]


def verified(site, **options):
    with site.services(**options) as services:
        archive, ledger = services.archive("log"), services.ledger("log")
        return verify_journal(archive, ledger), list(verify(archive, ledger))


def findings(site, **options):
    journal, days = verified(site, **options)
    of_days = [(day.day, finding.subject) for day in days for finding in day.findings]
    return [(None, finding.subject) for finding in journal.findings] + of_days


def entry_files(site):
    return sorted(site.store.glob("source=log/instance=*/journal/*/*.json"))


def boundary(site):
    return site.value("select online_from from retention_window")
