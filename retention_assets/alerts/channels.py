"""Sends an alert to a webhook, to Slack or by e-mail. No error or log line quotes a secret."""

import logging
import re
import smtplib
import ssl
from collections.abc import Callable
from contextlib import closing, suppress
from contextvars import ContextVar
from email.message import EmailMessage
from email.utils import format_datetime
from functools import partial
from html import escape
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit

import requests

from retention_assets.alerts.alert import Alert
from retention_assets.config.model import AlertsConfig, EmailConfig
from retention_assets.config.values import Secret
from retention_assets.errors import ConfigError, Unavailable

log = logging.getLogger(__name__)

Channel = Callable[[Alert], None]
"""Raises `RetentionError` unless the alert was accepted."""

_SLACK_SECTION_CHARACTERS = 3000
_SMTP_PORTS = {"starttls": 587, "tls": 465, "none": 25}

# urllib3 logs the path of each request, and a webhook's path is its password.
_sending = ContextVar("sending", default=False)
for _name in ("urllib3.connection", "urllib3.connectionpool"):
    logging.getLogger(_name).addFilter(lambda _: not _sending.get())


def channels_of(config: AlertsConfig) -> dict[str, Channel]:
    """The configured channels, by the name of their setting."""
    senders = {
        "alerts.webhook_url": config.webhook_url and partial(_send_webhook, config.webhook_url),
        "alerts.slack_url": config.slack_url and partial(_send_slack, config.slack_url),
        "alerts.email": config.email and partial(_send_mail, config.email),
    }
    return {name: partial(_send, send, config) for name, send in senders.items() if send}


def _send(send: Callable[[AlertsConfig, Alert], None], config: AlertsConfig, alert: Alert) -> None:
    token = _sending.set(True)
    try:
        send(config, alert)
    except (OSError, ValueError) as error:
        raise Unavailable(_cause(error)) from None
    finally:
        _sending.reset(token)


def _cause(error: BaseException) -> str:
    """The reason in our own words, since the error's text may quote the URL."""
    match error:
        case ssl.SSLCertVerificationError():
            return "its certificate is not trusted for that host; see alerts.ca_bundle"
        case smtplib.SMTPAuthenticationError():
            return "the server refused the username and password"
        case smtplib.SMTPNotSupportedError():
            return "the server offers no STARTTLS, or no login; check `security` and `port`"
        case smtplib.SMTPResponseException():
            return f"the server answered SMTP {error.smtp_code}"
        case OSError(errno=int(), strerror=str() as reason):
            return reason
    return _cause(error.__context__) if error.__context__ else type(error).__name__


def _send_webhook(url: Secret, config: AlertsConfig, alert: Alert) -> None:
    _post(url, config, {**alert.model_dump(mode="json"), "text": alert.text})


def _send_slack(url: Secret, config: AlertsConfig, alert: Alert) -> None:
    """Only the link is markup, so a table's name or an error cannot mention anybody."""
    texts = (alert.title, "\n".join(alert.lines[:3]), *alert.lines[3:])
    sections: list[dict[str, Any]] = [
        {"type": "plain_text", "text": text[:_SLACK_SECTION_CHARACTERS], "emoji": False}
        for text in (escape(text, quote=False) for text in texts)
    ]
    link = f"<{escape(alert.url, quote=False)}|{alert.link_label}>"
    sections.append({"type": "mrkdwn", "text": link, "verbatim": True})
    message = {
        "text": escape(alert.text, quote=False),
        "mrkdwn": False,
        "unfurl_links": False,
        "blocks": [{"type": "section", "text": section} for section in sections],
    }
    _post(url, config, message)


def _post(secret: Secret, config: AlertsConfig, body: dict[str, Any]) -> None:
    url = secret.reveal().strip()
    if not re.fullmatch(r"(?i)https?://\S+", url):
        raise ConfigError("it must be a URL that starts with https:// or http://, with no spaces")
    parts, system = urlsplit(url), ssl.get_default_verify_paths()
    login = unquote_to_bytes(parts.username or ""), unquote_to_bytes(parts.password or "")
    _tls_context(config)  # names the setting if the bundle is unreadable
    with requests.post(
        url,
        json=body,
        headers={"User-Agent": "retention-assets"},
        auth=requests.auth.HTTPBasicAuth(*login) if any(login) else None,
        verify=config.ca_bundle or system.cafile or system.capath or True,
        timeout=config.timeout,
        # A redirect would be followed with a GET, whose success would look like a delivery.
        allow_redirects=False,
        stream=True,  # the answer's body is not read
    ) as answer:
        if not 200 <= answer.status_code < 300:
            raise Unavailable(f"the server answered HTTP {answer.status_code}")


def _send_mail(email: EmailConfig, config: AlertsConfig, alert: Alert) -> None:
    tls, port = _tls_context(config), email.port or _SMTP_PORTS[email.security]
    with closing(
        smtplib.SMTP_SSL(email.host, port, timeout=config.timeout, context=tls)
        if email.security == "tls"
        else smtplib.SMTP(email.host, port, timeout=config.timeout)
    ) as server:
        if email.security == "starttls":
            server.starttls(context=tls)
        if email.username and email.password:
            server.login(email.username.reveal(), email.password.reveal())
        if refused := server.send_message(_mail(email, alert)):
            log.warning("alerts.email: the server refused %s.", ", ".join(refused))
        with suppress(OSError):  # the message was accepted, and must not be sent again
            server.quit()


def _mail(email: EmailConfig, alert: Alert) -> EmailMessage:
    message = EmailMessage()
    # The title holds only names that the configuration restricts, and our own words.
    message["Subject"] = alert.title
    message["From"] = email.sender
    message["To"] = ", ".join(email.to)
    message["Date"] = format_datetime(alert.raised_at)
    message["Message-ID"] = f"<{alert.id}@{email.sender.rpartition('@')[2]}>"
    message["Auto-Submitted"] = "auto-generated"
    message.set_content(alert.text, cte="quoted-printable")
    return message


def _tls_context(config: AlertsConfig) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=config.ca_bundle)
    except OSError as error:
        raise ConfigError(f"alerts.ca_bundle cannot be read: {error.strerror}") from None
