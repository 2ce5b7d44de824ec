"""The configured channels. Their errors name a setting and a cause, and never quote a secret."""

import smtplib
import ssl
from collections.abc import Callable
from functools import partial
from http.client import HTTPException
from urllib.error import HTTPError, URLError

from retention_assets.config.model import AlertsConfig
from retention_assets.errors import ConfigError, Unavailable
from retention_assets.graph.alerts.alert import Alert
from retention_assets.graph.alerts.mail import send_mail
from retention_assets.graph.alerts.webhooks import send_slack, send_webhook

Channel = Callable[[Alert], None]
"""Raises `RetentionError` unless the alert was taken."""


def channels_of(config: AlertsConfig) -> dict[str, Channel]:
    senders = {
        "alerts.webhook_url": config.webhook_url and partial(send_webhook, config.webhook_url),
        "alerts.slack_url": config.slack_url and partial(send_slack, config.slack_url),
        "alerts.email": config.email and partial(send_mail, config.email),
    }
    return {name: partial(_send, send, config) for name, send in senders.items() if send}


def _send(
    send: Callable[[Alert, ssl.SSLContext, float], None], config: AlertsConfig, alert: Alert
) -> None:
    try:
        trust = ssl.create_default_context(cafile=config.ca_bundle)
    except OSError as error:
        raise ConfigError(f"alerts.ca_bundle cannot be read: {error.strerror}") from None
    try:
        send(alert, trust, config.timeout)
    except (OSError, HTTPException, ValueError) as error:
        raise Unavailable(_cause(error)) from None


def _cause(error: BaseException) -> str:
    """An error's own text may quote the URL, or a server's answer that does."""
    match error:
        case HTTPError():
            return f"the server answered HTTP {error.code}"
        case URLError(reason=BaseException() as reason):
            return _cause(reason)
        case ssl.SSLCertVerificationError():
            return "its certificate is not trusted for that host; see alerts.ca_bundle"
        case smtplib.SMTPAuthenticationError():
            return "the server refused the username and password"
        case smtplib.SMTPNotSupportedError():
            return "the server offers no STARTTLS, or no login; check `security` and `port`"
        case smtplib.SMTPResponseException():
            return f"the server answered SMTP {error.smtp_code}"
        case OSError(strerror=str() as reason):
            return reason
    return type(error).__name__
