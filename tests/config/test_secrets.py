import pytest

from retention_assets.errors import ConfigError, RetentionError
from retention_assets.run.services import Services

URL = "postgresql://app:hunter2@127.0.0.1/app"
REST = "start_date: 2026-08-01\nsources: {log: {table: log, time_column: at}}\n"


@pytest.mark.parametrize(
    "text",
    [
        f"database: {URL}",
        f"database:\n  url:{URL}",
        f"database: {{url:{URL}}}",
        f"database: {{url:{URL}, url:{URL}}}",
        f"database:\n  url: {{{URL}}}",
        f"database:\n  url: {{env: {URL}}}",
        f"database:\n  url: [{URL}]",
        f'database:\n  url: "{URL}',
        f"database:\n  url: {URL}: x",
        f"database:\n  url: {URL}\n  url: {URL}",
        f"database:\n  url: \u201c{URL}\u201d",
        f"database:\n  uri: {URL}",
        f"timezone: UTC\n  url:{URL}",
        f"limits:\n  lease: 3s\n    {URL}",
        "database:\n  password: hunter2",
        "database:\n  password: *hunter2",
        "database:\n  password: !hunter2",
        "database:\n  password: !hunter2!x",
        "database: {host=db password=hunter2}",
    ],
)
def test_no_error_in_the_file_repeats_a_password(refusal, text):
    message = refusal(REST + text)
    assert ", line " in message
    assert "hunter2" not in message


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://app:a@hunter2@127.0.0.1:{port}/app",
        "postgresql://app:hunter2/a@127.0.0.1:{port}/app",
        "postgresql://app:%hunter2@127.0.0.1:{port}/app",
        "postgresql:/app:hunter2@127.0.0.1:{port}/app",
        "mysql://app:hunter2@127.0.0.1:{port}/app",
        "jdbc:postgresql://127.0.0.1:{port}/app?password=hunter2",
        "host=127.0.0.1 port={port} password=a hunter2",
        "postgresql://app:hunter2@127.0.0.1:{port}/app",
    ],
)
def test_no_error_in_a_url_repeats_its_password(load, postgres, url):
    config = load(f"{REST}database:\n  url: {url.format(port=postgres.port)}")
    with (
        Services(config) as services,
        pytest.raises(RetentionError, match=r"database\.url") as caught,
    ):
        services.require_ledger()
    assert "hunter2" not in f"{caught.value} {config!r}"


def test_a_variable_is_read_when_it_is_used(load, monkeypatch):
    monkeypatch.delenv("SOME_URL", raising=False)
    secret = load(REST + "database:\n  url: {env: SOME_URL}").database.url
    with pytest.raises(ConfigError, match="SOME_URL is not set"):
        secret.reveal()
    monkeypatch.setenv("SOME_URL", URL)
    assert secret.reveal() == URL
