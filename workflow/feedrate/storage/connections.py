"""GET and HEAD over connections that are kept open.

botocore signs them, but does not send them: see `scripts/measure reading` for what that saves.
"""

import base64
import http.client
import os
import re
import select
import ssl
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from urllib.parse import quote, unquote, urlsplit

from botocore.utils import get_environ_proxies

from feedrate.storage import retries
from feedrate.storage.bucket import Address, Bucket, broken
from feedrate.storage.s3path import S3Path

_idle: defaultdict[str, deque[http.client.HTTPConnection]] = defaultdict(deque)
os.register_at_fork(after_in_child=_idle.clear)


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
    host, timeout = proxy[0] if proxy else server.host, retries.CONNECT_S
    if server.scheme == "https":
        trust = _trust(bundle)
        connection = http.client.HTTPSConnection(host, timeout=timeout, context=trust)
        if proxy:
            connection.set_tunnel(server.host, headers=proxy[1])
    else:
        connection = http.client.HTTPConnection(host, timeout=timeout)
    connection.connect()
    connection.sock.settimeout(retries.SILENCE_S)
    return connection


class Reply:
    """To one request, whatever its status. `query` is sent as it is."""

    def __init__(
        self,
        path: S3Path,
        method: str,
        headers: Mapping[str, str],
        query: str = "",
        server: Bucket | None = None,
    ) -> None:
        server = server or path.server
        self._path, self._at = path, (at := server.address)
        self._connection: http.client.HTTPConnection | None = None
        target = at.base + quote(path.key, "/~", errors="surrogateescape") + query
        headers = server.signed(at, method, target, headers)
        if at.scheme == "http" and (proxy := _proxy(at.scheme, at.host)):
            target, headers = f"http://{at.host}{target}", headers | proxy[1]
        with self._guarded():
            self._connection = _connection(at, server.ca_bundle)
            self._connection.request(method, target, headers=headers)
            self._response = self._connection.getresponse()
        self.status, self.headers = self._response.status, self._response.headers

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except (OSError, http.client.HTTPException) as error:
            if self._connection:
                self._connection.close()
            raise broken(self._path, self._at.host, error) from None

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

    def raise_refusal(self) -> None:
        code = re.search(rb"<Code>(\w+)</Code>", self.read())
        if (region := self.headers.get("x-amz-bucket-region", self._at.region)) != self._at.region:
            self._path.server.move(region)
            raise retries.Passing("the bucket is in another region")
        raise retries.refusal(self._path, self.status, code[1].decode() if code else "")

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection and connection.sock and self._response.length == 0:
            self._response.close()
            _idle[self._at.host].append(connection)
        elif connection:
            self._response.close()
            connection.close()
