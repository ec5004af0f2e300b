"""GET and HEAD over connections that are kept open.

botocore signs them, but takes three times the CPU to send them. obstore hangs in a forked process.
`scripts/measure reading` races all three.
"""

import base64
import http.client
import os
import select
import ssl
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from botocore.utils import get_environ_proxies

from feedrate.errors import StorageError, quoted
from feedrate.storage.retries import CONNECT_S, SILENCE_S, connection_failure

_idle: defaultdict[str, deque[http.client.HTTPConnection]] = defaultdict(deque)
os.register_at_fork(after_in_child=_idle.clear)


class Address(NamedTuple):
    region: str
    endpoint: str
    scheme: str
    host: str
    base: str  # the path before a key

    @property
    def amazons(self) -> bool:
        return (urlsplit(self.endpoint).hostname or "").endswith(".amazonaws.com")


@cache
def _trust(bundle: str | None) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=bundle)


@cache
def _proxy(scheme: str, host: str) -> tuple[str, dict[str, str]] | None:
    """Its address, and the headers that it wants."""
    if not (url := get_environ_proxies(f"{scheme}://{host}").get(scheme)):
        return None
    parts, headers = urlsplit(url if "://" in url else f"http://{url}"), {}
    if parts.username:
        login = unquote(f"{parts.username}:{parts.password or ''}").encode()
        headers["Proxy-Authorization"] = f"Basic {base64.b64encode(login).decode()}"
    return f"{parts.hostname}:{parts.port or 80}", headers


def _connection(server: Address, bundle: str | None) -> http.client.HTTPConnection:
    with suppress(IndexError):
        while connection := _idle[server.host].pop():
            poll = select.poll()
            poll.register(connection.sock, select.POLLIN)
            if not poll.poll(0):
                return connection
            connection.close()  # the server has hung up
    proxy = _proxy(server.scheme, server.host)
    host, timeout = proxy[0] if proxy else server.host, CONNECT_S
    if server.scheme == "https":
        trust = _trust(bundle)
        connection = http.client.HTTPSConnection(host, timeout=timeout, context=trust)
        if proxy:
            connection.set_tunnel(server.host, headers=proxy[1])
    else:
        connection = http.client.HTTPConnection(host, timeout=timeout)
    connection.connect()
    connection.sock.settimeout(SILENCE_S)
    return connection


class Reply:
    """Sends one request. `url` is for messages."""

    def __init__(
        self,
        url: str,
        at: Address,
        bundle: str | None,
        method: str,
        target: str,
        headers: dict[str, str],
    ) -> None:
        self._url, self._at = url, at
        self._connection: http.client.HTTPConnection | None = None
        if at.scheme == "http" and (proxy := _proxy(at.scheme, at.host)):
            target, headers = f"http://{at.host}{target}", headers | proxy[1]
        with self._guarded():
            self._connection = _connection(at, bundle)
            self._connection.request(method, target, headers=headers)
            self._response = self._connection.getresponse()
        self.status, self.headers = self._response.status, self._response.headers
        self.past_the_end = self.status == 416

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except (OSError, http.client.HTTPException) as error:
            if self._connection:
                self._connection.close()
            raise connection_failure(self._url, self._at.host, error) from None

    def read(self) -> bytes:
        with self._guarded():
            return self._response.read()

    def read_into(self, target: memoryview) -> int:
        """0 only at the true end of the body."""
        with self._guarded():
            count = self._response.readinto(target)
            if not count and len(target) and self._response.length:
                raise http.client.IncompleteRead(b"")
        return count

    def object_size(self, offset: int) -> int:
        """Raises unless the reply starts at the offset that was asked for."""
        sent, _, total = self.headers.get("Content-Range", "").partition("/")
        if self.status == 206 and sent.startswith(f"bytes {offset}-"):
            return int(total)
        if self.status == 200 and not offset:
            return int(self.headers["Content-Length"])
        raise StorageError(f"{quoted(self._url)}: {self._at.host} does not serve ranges.")

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection and connection.sock and self._response.length == 0:
            self._response.close()
            _idle[self._at.host].append(connection)
        elif connection:
            self._response.close()
            connection.close()
