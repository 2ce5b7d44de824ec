"""A loopback proxy before a real S3 server, which plays faults and other stores' quirks.

    with s3_proxy(s3) as proxy:  # give proxy.endpoint_url to the store
        proxy.play(error(500, "InternalError"), on="PutObject", key=".manifest.json", times=3)
        proxy.play(lost_reply, on="CompleteMultipartUpload", times=1)
        proxy.play(truncated, on="GetObject")
        proxy.heal()

An act is a function of the request and of `forward`, which passes a request on. It returns the
reply, or None to hang up.
"""

import http.client
import threading
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from retention_assets.demo.processes import LOOPBACK
from tests.support.servers import REGION

# By method, whether there is a key, and the query parameter that marks the operation.
_OPERATIONS = {
    ("GET", False, "uploads"): "ListMultipartUploads",
    ("GET", False, "list-type"): "ListObjectsV2",
    ("GET", True, None): "GetObject",
    ("HEAD", True, None): "HeadObject",
    ("PUT", True, None): "PutObject",
    ("POST", True, "uploads"): "CreateMultipartUpload",
    ("PUT", True, "uploadId"): "UploadPart",
    ("POST", True, "uploadId"): "CompleteMultipartUpload",
    ("DELETE", True, "uploadId"): "AbortMultipartUpload",
    ("DELETE", True, None): "DeleteObject",
}


@dataclass(frozen=True)
class Request:
    method: str
    target: str  # always in path style
    headers: dict  # names in lower case
    body: bytes = field(repr=False)
    virtual_hosted: bool = False

    @property
    def key(self):
        return unquote(urlsplit(self.target).path[1:].partition("/")[2])

    @property
    def query(self):
        return parse_qs(urlsplit(self.target).query, keep_blank_values=True)

    @property
    def operation(self):
        mark = next((m for m in ("uploads", "uploadId", "list-type") if m in self.query), None)
        return _OPERATIONS.get((self.method, bool(self.key), mark), "Other")


@dataclass(frozen=True)
class Reply:
    status: int
    headers: dict
    body: bytes = field(repr=False)


def error(status, code):
    """Answer with an S3 error. The server never sees the request."""
    body = f"<Error><Code>{code}</Code><Message>Played by the proxy</Message></Error>".encode()
    return lambda request, forward: Reply(status, {"content-length": str(len(body))}, body)


def hang_up(request, forward):
    """The server never sees the request."""


def lost_reply(request, forward):
    """The server does the work, and the client never hears of it."""
    forward(request)


def truncated(request, forward):
    """Promise the whole body, and hang up half way through it."""
    reply = forward(request)
    return reply and replace(reply, body=reply.body[: len(reply.body) // 2])


def without_header(name):
    def act(request, forward):
        headers = {other: value for other, value in request.headers.items() if other != name}
        return forward(replace(request, headers=headers))

    return act


def only_if(condition, act):
    return lambda request, forward: (
        act(request, forward) if condition(request) else forward(request)
    )


@dataclass
class _Rule:
    act: object
    on: str | None
    key: str
    times: float


class S3Proxy:
    def __init__(self, server, endpoint_url):
        self.endpoint_url = endpoint_url
        self.requests = []  # as received, without their bodies
        self._server = server
        self._rules = []
        self._lock = threading.Lock()

    def play(self, act, on=None, key="", times=float("inf")):
        """Apply `act` to the next `times` requests of operation `on` whose key contains `key`."""
        with self._lock:
            self._rules.append(_Rule(act, on, key, times))

    def heal(self):
        with self._lock:
            self._rules.clear()

    def seen(self, operation):
        return [request for request in self.requests if request.operation == operation]

    def answer(self, request):
        forward = partial(self._forward, request)
        with self._lock:
            self.requests.append(replace(request, body=b""))
            for rule in reversed(self._rules):
                if rule.times and rule.on in (None, request.operation) and rule.key in request.key:
                    rule.times -= 1
                    forward = partial(rule.act, forward=forward)
        return forward(request)

    def _forward(self, original, request):
        """An untouched request keeps its signature, so the server still judges its sender."""
        headers = request.headers
        if request != original or request.virtual_hosted:
            headers = self._signed(request)
        with closing(http.client.HTTPConnection(LOOPBACK, self._server.port, timeout=60)) as link:
            link.request(request.method, request.target, request.body, headers)
            reply = link.getresponse()
            body = reply.read()
        headers = {name.lower(): value for name, value in reply.getheaders()}
        if headers.pop("transfer-encoding", None):
            headers["content-length"] = str(len(body))
        return Reply(reply.status, headers, body)

    def _signed(self, request):
        headers = {name: value for name, value in request.headers.items() if name != "host"}
        url = self._server.endpoint_url + request.target
        signed = AWSRequest(request.method, url, headers, request.body)
        keys = Credentials(self._server.access_key, self._server.secret_key)
        S3SigV4Auth(keys, "s3", REGION).add_auth(signed)
        return dict(signed.headers)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        # A client that is killed, or distrusts our certificate, is part of some test.
        with suppress(OSError):
            super().handle()

    def _relay(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        headers.pop("expect", None)
        length = int(headers.get("content-length", 0))
        body = self.rfile.read(length)
        target = urlsplit(self.path)._replace(scheme="", netloc="").geturl()
        bucket, virtual, _ = headers["host"].partition(".localhost")
        target = f"/{bucket}{target}" if virtual else target
        request = Request(self.command, target, headers, body, bool(virtual))
        reply = self.server.proxy.answer(request) if len(body) == length else None
        self.close_connection = True
        if reply:
            self.send_response_only(reply.status)
            for name, value in (reply.headers | {"connection": "close"}).items():
                self.send_header(name, value)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(reply.body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _relay


@contextmanager
def s3_proxy(server, tls=None):
    """Forwards to `server` alone, whatever host a request names. `tls` is an SSLContext."""
    with ThreadingHTTPServer((LOOPBACK, 0), _Handler) as listener:
        if tls:
            listener.socket = tls.wrap_socket(
                listener.socket, server_side=True, do_handshake_on_connect=False
            )
        scheme = "https" if tls else "http"
        listener.proxy = S3Proxy(server, f"{scheme}://{LOOPBACK}:{listener.server_port}")
        threading.Thread(target=listener.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield listener.proxy
        finally:
            listener.shutdown()
