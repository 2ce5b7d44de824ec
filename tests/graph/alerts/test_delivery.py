import json
import ssl
from base64 import b64encode
from datetime import UTC, datetime, timedelta

import pytest
import trustme
import yaml
from aiosmtpd.smtp import AuthResult
from dagster import DefaultSensorStatus
from pydantic import ValidationError

from retention_assets.alerts.alert import Alert
from retention_assets.alerts.channels import channels_of
from retention_assets.alerts.outbox import MOST_WAITING, Outbox
from retention_assets.config import Config
from retention_assets.config.model import AlertsConfig
from retention_assets.demo.processes import LOOPBACK
from retention_assets.errors import RetentionError
from retention_assets.graph.alerts import alert_sensors
from retention_assets.graph.names import Names
from tests.graph.alerts.receivers import TOKEN, Hook, smtp_server
from tests.support.docs import example

HOSTILE = "<!channel> *a* & <https://evil.example|b>\r\nBcc: x@example.com\x1b[2J 表"
ALERT = Alert(
    kind="step_failed",
    summary="the purge failed",
    instance_id="primary",
    source="log",
    detail=HOSTILE,
    action="Fix it.",
    url="https://dagster.example/runs/1",
)


def send(**settings):
    (channel,) = channels_of(AlertsConfig(**settings)).values()
    channel(ALERT)


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    """A server's context, and the file of the authority that signed its certificate."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(LOOPBACK).configure_cert(context)
    bundle = tmp_path_factory.mktemp("tls") / "ca.pem"
    authority.cert_pem.write_to_path(bundle)
    return context, str(bundle)


def test_a_channel_that_failed_is_retried_with_backoff_and_the_others_are_not(site, watcher, capfd):
    with Hook() as slack:
        site.configure(alerts={"slack_url": slack.url}).install_log()
        watcher.tick("ledger")
        watcher.wait(hours=7)
        slack.refusals += [500, 302, 429]
        attempts, failed = [], []
        for _ in range(10):
            watcher.tick("ledger")
            attempts.append(len(slack.requests))
            failed.append(watcher.failed)
            assert TOKEN not in watcher.said + json.dumps(watcher.cursors)
            watcher.wait(minutes=1)
    assert attempts == [1, 2, 2, 3, 3, 3, 3, 4, 4, 4]
    assert failed == [True] * 7 + [False] * 3
    assert (len(watcher.hook.requests), len(slack.taken)) == (1, 1)
    logged = capfd.readouterr().err
    assert "alerts.slack_url failed: the server answered HTTP 500" in logged
    assert TOKEN not in logged


def test_the_outbox_is_bounded_and_says_what_it_dropped(hook):
    outbox, channels = Outbox(), channels_of(AlertsConfig(webhook_url=hook.url))
    for number in range(MOST_WAITING + 3):
        outbox.add(ALERT.model_copy(update={"id": str(number)}), channels)
    hook.refusals.append(503)
    now = datetime.now(UTC)
    outbox.deliver(channels, now, 60, float("inf"))
    assert len(hook.requests) == 1

    outbox.deliver(channels, now + timedelta(minutes=1), 60, float("inf"))
    assert [int(alert["id"]) for alert in hook.taken] == list(range(3, MOST_WAITING + 3))
    assert "3 older alerts" in hook.taken[0]["note"]
    assert hook.taken[1]["note"] is None
    assert outbox == Outbox()


def test_users_text_stays_text_in_slack(hook):
    send(slack_url=hook.url)
    (message,) = hook.taken
    *facts, link = (block["text"] for block in message["blocks"])
    assert {fact["type"] for fact in facts} == {"plain_text"}
    assert "&lt;!channel&gt; *a* &amp; &lt;https" in message["text"]
    assert "<" not in json.dumps([message["text"], facts])
    assert link["text"] == "<https://dagster.example/runs/1|Open Dagster>"


def test_a_webhook_s_certificate_is_verified_and_a_login_in_its_url_is_used(tls):
    with Hook(tls[0]) as hook:
        url = hook.url.replace("://", "://me:p%40ss@")
        with pytest.raises(RetentionError, match="certificate is not trusted"):
            send(webhook_url=url)
        send(webhook_url=url, ca_bundle=tls[1])
    assert [r["Authorization"] for r in hook.requests] == [
        "Basic " + b64encode(b"me:p@ss").decode()
    ]


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Requiring AUTH")
@pytest.mark.parametrize("security", ["starttls", "tls"])
def test_mail_is_sent_over_verified_tls_with_a_login(tls, security):
    def check(server, session, envelope, mechanism, login):
        return AuthResult(success=login == (b"me", TOKEN.encode()), handled=False)

    how = {"tls_context": tls[0], "require_starttls": True}
    if security == "tls":
        how = {"ssl_context": tls[0], "auth_require_tls": False}
    with smtp_server(authenticator=check, auth_required=True, **how) as inbox:
        email = inbox.settings(security=security, username="me", password=TOKEN)
        with pytest.raises(RetentionError, match="certificate is not trusted"):
            send(email=email)
        with pytest.raises(RetentionError, match="refused the username and password"):
            send(email=email | {"password": "wrong"}, ca_bundle=tls[1])
        send(email=email, ca_bundle=tls[1])
    (message,) = inbox.taken
    assert message["Subject"] == "[retention primary] log: the purge failed"
    assert message["Bcc"] is None
    assert "|b> Bcc: x@example.com\\x1b[2J 表" in message.get_content()


def test_mail_never_falls_back_to_plain_text():
    with smtp_server() as inbox, pytest.raises(RetentionError, match="offers no STARTTLS"):
        send(email=inbox.settings(security="starttls"))
    assert inbox.taken == []


def test_a_bad_url_is_not_quoted(hook):
    for url in (TOKEN, f"file:///{TOKEN}", f"{hook.url} x", f"http://{LOOPBACK}:{TOKEN}/"):
        with pytest.raises(RetentionError) as raised:
            send(webhook_url=url)
        assert TOKEN not in str(raised.value)
    with pytest.raises(RetentionError, match="NO_SUCH_HOOK is not set"):
        send(webhook_url={"env": "NO_SUCH_HOOK"})
    assert hook.requests == []


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"to": "a@example.com\nBcc: b@example.com"}, "one bare address"),
        ({"username": "me"}, "both username and password"),
        ({"username": "me", "password": "x", "security": "none"}, "a password needs"),
    ],
)
def test_unsafe_mail_settings_are_refused(changes, message):
    email = {"host": LOOPBACK, "sender": "a@example.com", "to": "b@example.com"}
    with pytest.raises(ValidationError, match=message):
        AlertsConfig(email=email | changes)


def test_the_sensors_run_by_default_once_a_channel_is_configured():
    def statuses(**settings):
        config = Config(
            start_date="2026-08-01",
            database={"url": {"env": "NO_SUCH_DATABASE"}},
            sources={"log": {"table": "log", "time_column": "at"}},
            **settings,
        )
        return [sensor.default_status for sensor in alert_sensors(config, Names())]

    assert statuses() == [DefaultSensorStatus.STOPPED] * 2
    documented = yaml.safe_load(example("docs/alerts.md", "yaml"))
    assert statuses(**documented) == [DefaultSensorStatus.RUNNING] * 2


def test_a_webhook_s_url_stays_out_of_debug_logs(hook, caplog):
    caplog.set_level("DEBUG")
    send(webhook_url=hook.url)
    assert len(hook.taken) == 1
    assert TOKEN not in caplog.text


def test_a_closing_message_does_not_overtake_its_alert(hook):
    outbox, channels = Outbox(), channels_of(AlertsConfig(webhook_url=hook.url))
    now = datetime.now(UTC)
    outbox.add(ALERT, channels)
    hook.refusals.append(503)
    outbox.deliver(channels, now, 60, float("inf"))
    outbox.add(ALERT.closing(), channels)
    for wait in (1, 60):
        outbox.deliver(channels, now + timedelta(seconds=wait), 60, float("inf"))
    assert [alert["kind"] for alert in hook.taken] == ["step_failed", "resolved"]


def test_a_full_outbox_drops_other_alerts_before_an_edit(hook):
    outbox, channels = Outbox(), channels_of(AlertsConfig(webhook_url=hook.url))
    edit = ALERT.model_copy(update={"check": "edited_rows"})
    for alert in (edit, *[ALERT] * MOST_WAITING):
        outbox.add(alert, channels)
    outbox.deliver(channels, datetime.now(UTC), 60, deadline=0)
    assert [each.alert for each in outbox.parcels] == [edit, *[ALERT] * (MOST_WAITING - 1)]


def test_the_sensors_describe_this_installation_and_no_secret(site, hook):
    site.configure(alerts={"slack_url": hook.url, "grace": "2h", "pending_age": "3d"}).install_log()
    runs, ledger = (sensor.description for sensor in alert_sensors(site.config, Names()))
    assert "fails for `log`. Sends to Slack, repeats after 1 d" in runs
    assert "no archive 2 h 15 min after its end, when a row is still pending after 3 d" in ledger
    assert TOKEN not in runs + ledger
