"""Counts the requests and bytes that any library takes from S3, by standing in for the server.

It runs during the delivery check, which is not timed. It signs each request anew, so it answers
only on loopback, only to reads of one bucket, and only to a key that it has just made up.
"""

import multiprocessing
import os
import secrets
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from feedrate.errors import StorageError
from feedrate.storage import S3Path
from feedrate.storage.connections import Reply
from feedrate.storage.retries import TransientError

_ASKED = ("Range", "If-Match", "If-None-Match")
_ANSWERED = ("Content-Length", "Content-Range", "Content-Type", "ETag", "Last-Modified")


class Meter(ThreadingHTTPServer):
    """From its making on, this process and its children reach S3 through it."""

    request_queue_size = 1024

    def __init__(self, folder: S3Path) -> None:
        self.bucket, self.upstream, self.key = folder.bucket, folder.server, secrets.token_hex(16)
        forking = multiprocessing.get_context("fork")
        self._counts, self._taken, self._lock = forking.RawArray("q", 2), [0, 0], threading.Lock()
        super().__init__(("127.0.0.1", 0), _Relay)
        # Not a thread: TileDB holds the GIL while it waits for an answer.
        forking.Process(target=self.serve_forever, daemon=True).start()

        endpoint = f"http://127.0.0.1:{self.server_address[1]}"
        for name in ("SESSION_TOKEN", "CREDENTIAL_EXPIRATION", "IGNORE_CONFIGURED_ENDPOINT_URLS"):
            os.environ.pop(f"AWS_{name}", None)
        os.environ.update(dict.fromkeys(("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"), endpoint))
        os.environ.update(AWS_ACCESS_KEY_ID=self.key, AWS_SECRET_ACCESS_KEY=secrets.token_hex(16))
        direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
        direct = ",".join(filter(None, (direct, "127.0.0.1")))
        os.environ.update(no_proxy=direct, NO_PROXY=direct)

    def server_bind(self) -> None:
        """Without HTTPServer's look-up of the host's name."""
        self.socket.bind(self.server_address)
        self.server_address = self.socket.getsockname()

    def handle_error(self, *_: object) -> None:
        """Clients hang up on streams that they have no more use for."""

    def add(self, requests: int, size: int) -> None:
        with self._lock:
            self._counts[0] += requests
            self._counts[1] += size

    def take(self) -> list[int]:
        """The requests and bytes since the last call."""
        before, self._taken = self._taken, list(self._counts)
        return [now - then for now, then in zip(self._taken, before, strict=True)]


class _Relay(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True
    server: Meter

    def do_GET(self) -> None:
        meter = self.server
        path, mark, query = self.path.partition("?")
        bucket, _, key = unquote(path[1:]).partition("/")
        if bucket != meter.bucket or f"={meter.key}/" not in self.headers.get("Authorization", ""):
            self.send_error(403)
            return
        if key or self.command != "HEAD":  # that one is ours, for the bucket's region
            meter.add(1, 0)
        headers = {name: self.headers[name] for name in _ASKED if name in self.headers}
        # A failure is passed on as a dropped connection, so that the library retries as it would.
        self.close_connection = True
        with suppress(TransientError, StorageError):
            reply = meter.upstream.request(key, self.command, headers, mark + query)
            with closing(reply):
                self._pass_on(reply)

    do_HEAD = do_GET

    def _pass_on(self, reply: Reply) -> None:
        self.send_response(reply.status)
        for name in (name for name in _ANSWERED if name in reply.headers):
            self.send_header(name, reply.headers[name])
        if not (sized := "Content-Length" in reply.headers):
            self.send_header("Connection", "close")
        self.end_headers()
        block = memoryview(bytearray(1 << 18))
        while count := reply.read_into(block):
            self.server.add(0, count)
            self.wfile.write(block[:count])
        self.close_connection = not sized

    def log_message(self, format: str, *args: object) -> None:
        pass
