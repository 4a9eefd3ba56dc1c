"""A web server on loopback that notes what it is sent, for tests of `network.http`."""

import contextlib
import gzip
import http.server
import json
import ssl
import threading
import time
from typing import NamedTuple
from urllib.parse import quote

import pytest
import trustme

TOKEN = "tok/en+4f9a7c1e5b3d=="
WAIT = 30


class Seen(NamedTuple):
    method: str
    target: str
    headers: dict
    body: bytes
    port: int
    """The client's, which tells one connection from another."""


class Handler(http.server.BaseHTTPRequestHandler):
    """The last segment of a path chooses the answer."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        path, _, self.query = self.path.partition("?")
        name = path.rpartition("/")[2]
        self.body = b"" if name in ("upload", "full") else self.read_body()
        self.server.seen.append(
            Seen(self.command, self.path, headers, self.body, self.client_address[1])
        )
        self.token = headers.get("authorization", "")
        if path in self.server.files:
            return self.answer(self.server.files[path], **{"Content-Type": "text/html"})
        return getattr(self, f"at_{name}", lambda: self.answer(b"hello"))()

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = serve

    def read_body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def answer(self, body, status=200, reason=None, **headers):
        self.send_response(status, reason)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def at_mirror(self):
        self.answer(self.body)

    def at_redirect(self):
        self.answer(b"", 302, Location=self.query)

    def at_echo(self):
        spellings = self.token, json.dumps(self.token).replace("/", "\\/"), quote(self.token, "")
        self.answer(" ".join(spellings).encode(), reason=self.token, Echo=self.token)

    def at_drip(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        for each in self.token:
            self.wfile.write(f"1\r\n{each}\r\n".encode())
            time.sleep(0.001)
        self.wfile.write(f"0\r\nEcho: {self.token}\r\n\r\n".encode())

    def at_gzip(self):
        self.answer(gzip.compress(self.token.encode()), **{"Content-Encoding": "gzip"})

    def at_part(self):
        self.answer(self.token[:-1].encode(), 206)

    def at_garbage(self):
        self.wfile.write(f"{self.token}\r\n\r\n".encode())

    def at_cut(self):
        self.wfile.write(f"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{self.token[:-1]}".encode())
        self.close_connection = True

    def at_full(self):
        """Answers without reading the body."""
        self.answer(b"too large", 413)
        self.close_connection = True

    def at_last(self):
        self.answer(b"hello")
        self.close_connection = True

    def at_event(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\ndata: 1\n\n")
        self.at_upload()

    def at_upload(self):
        """Never answers, and notes what has come by the time that the connection ends."""
        received = b""
        with contextlib.suppress(ConnectionError):  # How a recent OpenSSL reports an abrupt end.
            while piece := self.rfile.read1():
                received += piece
        self.server.uploads.append(received)
        self.close_connection = True

    def at_zeros(self):
        self.send_response(200)
        self.send_header("Content-Length", int(self.query) * 2**20)
        self.end_headers()
        for _ in range(int(self.query)):
            self.wfile.write(bytes(2**20))
            self.server.megabytes_sent += 1

    def log_message(self, *_):
        pass


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 64
    block_on_close = False

    def handle_error(self, *_):
        pass


@contextlib.contextmanager
def serving(authority=None, names=("localhost", "127.0.0.1"), handler=Handler):
    with Server(("127.0.0.1", 0), handler) as server:
        server.seen, server.uploads, server.files, server.megabytes_sent = [], [], {}, 0
        server.url = f"http{'s' * bool(authority)}://localhost:{server.server_port}"
        if authority:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            authority.issue_cert(*names).configure_cert(context)
            server.socket = context.wrap_socket(
                server.socket, server_side=True, do_handshake_on_connect=False
            )
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextlib.contextmanager
def application_environment(folder):
    """Gives the one authority that the application trusts. It has a token, and no proxy."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    with pytest.MonkeyPatch.context() as patch:
        for name in ("http_proxy", "https_proxy", "no_proxy", "requests_ca_bundle"):
            patch.delenv(name, raising=False)
            patch.delenv(name.upper(), raising=False)
        patch.setenv("SSL_CERT_FILE", str(folder / "ca.pem"))
        patch.setenv("API_TOKEN", TOKEN)
        yield authority


def grant(url, *methods, secret=False):
    headers = "\nheaders = { Authorization = 'Bearer ${API_TOKEN}' }" * secret
    return f"[[network.http]]\nurl = '{url}'\nmethods = {[*methods] or ['GET', 'HEAD']}{headers}"


@contextlib.contextmanager
def trusted_server(folder):
    """A TLS server, with the application's environment set to trust it."""
    with application_environment(folder) as authority, serving(authority) as server:
        yield server
