"""Sends an alert as a plain-text e-mail."""

import smtplib
import ssl
from contextlib import closing, suppress
from email.message import EmailMessage
from email.utils import format_datetime

from dagster import get_dagster_logger

from retention_assets.config.model import EmailConfig
from retention_assets.graph.alerts.alert import Alert

_PORTS = {"starttls": 587, "tls": 465, "none": 25}


def send_mail(config: EmailConfig, alert: Alert, trust: ssl.SSLContext, timeout: float) -> None:
    with closing(_connect(config, trust, timeout)) as server:
        if config.security == "starttls":
            server.starttls(context=trust)
        if config.username and config.password:
            server.login(config.username.reveal(), config.password.reveal())
        if refused := server.send_message(_message(config, alert)):
            get_dagster_logger().warning("alerts.email: the server refused %s.", ", ".join(refused))
        with suppress(OSError):  # the message is taken, and must not be sent again
            server.quit()


def _connect(config: EmailConfig, trust: ssl.SSLContext, timeout: float) -> smtplib.SMTP:
    port = config.port or _PORTS[config.security]
    if config.security == "tls":
        return smtplib.SMTP_SSL(config.host, port, timeout=timeout, context=trust)
    return smtplib.SMTP(config.host, port, timeout=timeout)


def _message(config: EmailConfig, alert: Alert) -> EmailMessage:
    message = EmailMessage()
    # The title holds only names that the configuration restricts, and our own words.
    message["Subject"] = alert.title
    message["From"] = config.sender
    message["To"] = ", ".join(config.to)
    message["Date"] = format_datetime(alert.raised_at)
    message["Message-ID"] = f"<{alert.id}@{config.sender.rpartition('@')[2]}>"
    message["Auto-Submitted"] = "auto-generated"
    message.set_content(alert.text, cte="quoted-printable")
    return message
