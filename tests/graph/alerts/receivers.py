"""Loopback servers that take alerts, or refuse them when told to."""

import json
import threading
from contextlib import contextmanager
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, HTTPServer

from aiosmtpd.controller import Controller

from retention_assets.demo.processes import LOOPBACK, free_port

TOKEN = "s3cret-token"


class Hook(HTTPServer):
    """`refusals` are the statuses of its next answers. After those it takes what comes."""

    def __init__(self, tls=None):
        super().__init__((LOOPBACK, 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://{LOOPBACK}:{self.server_port}/{TOKEN}"
        self.refusals, self.requests, self.taken = [], [], []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        hook = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        hook.requests.append(self.headers)
        if hook.refusals:
            self.send_response(hook.refusals.pop(0), f"Not {self.path}")
            self.send_header("Location", hook.url)
        else:
            hook.taken.append(body)
            self.send_response(200)
        self.end_headers()

    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


class Inbox:
    def __init__(self):
        self.port = free_port()
        self.refusals, self.taken = [], []

    def settings(self, **changes):
        place = {"host": LOOPBACK, "port": self.port, "security": "none"}
        return {**place, "sender": "retention@example.com", "to": "data@example.com", **changes}

    async def handle_DATA(self, server, session, envelope):
        if self.refusals:
            return self.refusals.pop(0)
        self.taken.append(message_from_bytes(envelope.content, policy=policy.default))
        return "250 OK"


@contextmanager
def smtp_server(**options):
    inbox = Inbox()
    controller = Controller(inbox, LOOPBACK, inbox.port, server_hostname="mail", **options)
    controller.start()
    try:
        yield inbox
    finally:
        controller.stop()
