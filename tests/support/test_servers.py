from dataclasses import replace

import psycopg
import pytest

from retention_assets.demo.processes import listening
from tests.support import servers
from tests.support.tcp import Relay


def value(url, query):
    with psycopg.connect(url) as connection:
        return connection.execute(query).fetchone()[0]


def test_missing_program_skips_locally_and_fails_in_ci(monkeypatch):
    outcomes = (pytest.skip.Exception, pytest.fail.Exception)
    for ci, expected in zip(("", "true"), outcomes, strict=True):
        monkeypatch.setenv("CI", ci)
        with pytest.raises(outcomes, match="no-such-program is missing") as raised:
            servers.needs("no-such-program")
        assert raised.type is expected


def test_pooler_shares_one_backend_between_transactions(postgres):
    with (
        servers.pgbouncer(postgres, default_pool_size=1) as pooled,
        psycopg.connect(pooled.url, autocommit=True) as first,
    ):
        backend = first.execute("SELECT pg_backend_pid()").fetchone()[0]
        assert value(pooled.url, "SELECT pg_backend_pid()") == backend


def test_relay_drops_refuses_and_comes_back(postgres):
    with Relay(postgres.port, delay_ms=1) as relay:
        url = replace(postgres, port=relay.port).url
        with psycopg.connect(url, autocommit=True) as connection:
            relay.cut()
            with pytest.raises(psycopg.OperationalError):
                connection.execute("SELECT 1")
        relay.down()
        assert not listening(relay.port)
        relay.up()
        assert value(url, "SELECT repeat('ab', 500000)") == "ab" * 500000
